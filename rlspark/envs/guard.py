"""What happens to a step or a reset that raises, crashes, hangs, or gives a NaN or an infinity."""

from contextlib import suppress

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.errors import NotFiniteError, RLSparkError
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.storage.secrets import without_credentials
from rlspark.tasks.batch import EnvBatch, Options, Played, Transition

_BLOWN_UP = " (if the robot's state is not finite, its Robot needs the motors' armature or a shorter timestep)"
ADVICE = 'To drop such steps and go on, set on_env_error="reset" (--on-env-error reset), also at a resume.'


class Guard:
    """Wraps any batch. It raises what goes wrong there, or keeps its text, as the simulator's `on_env_error` says."""

    def __init__(self, worlds: EnvBatch, env: Simulator) -> None:
        self.worlds, self.env = worlds, env
        self._errors: list[str] = []

    @property
    def size(self) -> int:
        return self.worlds.size

    @property
    def block(self) -> int:
        return self.worlds.block

    def resize(self, size: int) -> None:
        self.worlds.resize(size)

    def close(self) -> None:
        self.worlds.close()

    def take_errors(self) -> list[str]:
        """The texts of the errors that were survived since the last call."""
        errors, self._errors = self._errors, []
        return errors

    def reset(self, rows: Array, seeds: Array, options: Options) -> tuple[Array, Array]:
        """The first observations and their seeds. After a reset that fails, the next seed is tried."""
        if not self.env.stepping.survives_errors or self.worlds.recovery == "restart":
            observations = self.worlds.reset(rows, seeds, options)
            for row, error in self._not_finite(observations, np.zeros(0)).items():
                raise _advised(error, seeds[row])
            return observations, seeds
        if self.worlds.recovery == "snapshot":  # such an engine resets many worlds for the price of one
            with suppress(Exception):
                observations = self.worlds.reset(rows, seeds, options)
                if not self._not_finite(observations, np.zeros(0)):
                    return observations, seeds
        observations, seeds = np.empty(len(rows), self.env.observations.dtype), seeds.copy()
        for index in range(len(rows)):
            while failure := self._try_reset(
                rows[index : index + 1], seeds[index : index + 1], options, observations[index:]
            ):
                self.note(failure, seeds[index])
                seeds[index] += 1
        return observations, seeds

    def step(self, actions: Array, rows: Array | None, seeds: Array, before: Array) -> Transition:
        """A step that is dropped leaves the observation as it was `before`, earns nothing, and is truncated."""
        step = self.worlds.step(actions, rows)
        dropped = {**self._not_finite(step.observations, step.rewards), **step.dropped}
        if not dropped:
            return step
        step = Transition._make([*map(np.copy, step[:4]), dropped])
        for index, error in sorted(dropped.items()):
            if error is not None:
                self.note(error, seeds[index])
            step.observations[index], step.rewards[index] = before[index], 0
            step.terminated[index], step.truncated[index] = False, True
        return step

    def play(self, policy: Policy, vectors: Array, players: Array, seeds: Array, horizon: int) -> Played | None:
        """`EnvBatch.play`, with an error for each episode that failed."""
        played = self.worlds.play(policy, vectors, players, seeds, horizon)
        if played is None:
            return None
        for seed in seeds[played.failed]:
            self.note(NotFiniteError(f"{self.env.name} returned nan."), seed)
        return played._replace(errors=self.take_errors())

    def note(self, error: Exception, seed: int) -> None:
        if not self.env.stepping.survives_errors:
            raise _advised(error, seed)
        self._errors.append(describe(error, seed))
        check_count(self.env, len(self._errors), self._errors[-1])

    def _try_reset(self, row: Array, seed: Array, options: Options, into: Array) -> Exception | None:
        try:
            into[:1] = self.worlds.reset(row, seed, options)
        except Exception as error:
            return error
        return self._not_finite(into[:1], np.zeros(0)).get(0)

    def _not_finite(self, observations: Array, rewards: Array) -> dict[int, Exception]:
        found = self.env.observations.not_finite(observations)
        if not np.isfinite(rewards).all():
            found = {
                row: ("the reward", rewards[row]) for row in np.flatnonzero(~np.isfinite(rewards)).tolist()
            } | found
        hint = _BLOWN_UP if found and self.env.task else ""
        return {
            row: NotFiniteError(f"{self.env.name} returned {value} for {name}{hint}.")
            for row, (name, value) in found.items()
        }


def describe(error: Exception, seed: int) -> str:
    what = f"{type(error).__name__}: {error}"[:2000].rstrip(".")
    return without_credentials(f"{what}, in the episode from reset(seed={seed})")


def error_metrics(env: Simulator, count: int, example: str | None) -> dict[str, int | str | None]:
    """What an iteration reports of the errors that it survived. The loop adds up `env_errors`, and logs the text."""
    if not env.stepping.survives_errors:
        return {}
    return {"env_errors": count, "new_env_errors": count, "env_error": example}


def check_count(env: Simulator, count: float, example: str) -> None:
    if count > (limit := env.stepping.max_env_errors):
        raise RLSparkError(
            f"{env.name} has failed more than max_env_errors ({limit:,}) times, as with {example}. "
            "Mend it, or resume with a higher max_env_errors (--max-env-errors)."
        )


def _advised(error: Exception, seed: int) -> Exception:
    """The user's own exception keeps its type and its message."""
    where = f"in the episode from reset(seed={seed}). {ADVICE}"
    if type(error) in (NotFiniteError, RLSparkError):
        return type(error)(f"{str(error).rstrip('.')}, {where}")
    error.add_note(f"The environment raised this {where}")
    return error
