"""Plays whole episodes of a policy on the stock environment."""

import html
import logging
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import islice
from typing import Any

import numpy as np

from rlspark.envs.guard import describe
from rlspark.envs.info import SUCCESS, mean_figures
from rlspark.envs.pool import world_pool
from rlspark.envs.simulator import Simulator
from rlspark.envs.world import World, play
from rlspark.errors import InputError
from rlspark.rollout.placement import cancelled_on_error
from rlspark.runs.experiments.seeding import PolicyRandomness
from rlspark.runs.run import as_policy, env_for
from rlspark.runtime.current import Tasks, current
from rlspark.settings import Count, Whole, checked

log = logging.getLogger(__name__)

MAX_STEPS = 100_000
MAX_TASKS = 1000

Episode = dict[str, float]


class Evaluation(list[Episode]):
    """One dict for each episode, with its `seed`, `return`, `length` and, for a robot, `distance` in metres.

    It also has `is_success` where the environment reports that, and `final_KEY` and `total_KEY` for `log_info`.
    An episode that `on_env_error="reset"` cut short has `env_errors`. It counts as no success, and in no other mean.
    """

    @property
    def env_errors(self) -> int:
        return sum("env_errors" in episode for episode in self)

    @property
    def mean_return(self) -> float:
        return self._of_whole_episodes(np.mean, "return")

    @property
    def std_return(self) -> float:
        return self._of_whole_episodes(np.std, "return")

    @property
    def mean_length(self) -> float:
        return self._of_whole_episodes(np.mean, "length")

    @property
    def mean_distance(self) -> float | None:
        distances = [episode["distance"] for episode in self if "distance" in episode]
        return float(np.mean(distances)) if distances else None

    @property
    def info(self) -> dict[str, float]:
        """The means of what was logged from `info`, with `success_rate` for `is_success`."""
        whole = [each for each in self if "env_errors" not in each]
        means = mean_figures([{name: value for name, value in each.items() if is_from_info(name)} for each in whole])
        if "success_rate" in means:
            means["success_rate"] *= len(whole) / len(self)
        return means

    @property
    def success_rate(self) -> float | None:
        return self.info.get("success_rate")

    def __str__(self) -> str:
        distance = "" if self.mean_distance is None else f", distance {self.mean_distance:,.1f} m"
        return (
            f"{len(self):,} episodes: return {self.mean_return:,.1f} +/- {self.std_return:,.1f}, "
            f"length {self.mean_length:,.0f}{distance}"
            + "".join(f", {name} {value:,.4g}" for name, value in self.info.items())
            + (f"; {self.env_errors:,} were cut short by errors, and are left out" if self.env_errors else "")
        )

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(str(self))}</p>"

    def _of_whole_episodes(self, statistic: Callable[[list[float]], Any], name: str) -> float:
        values = [episode[name] for episode in self if "env_errors" not in episode]
        return float(statistic(values)) if values else math.nan


def evaluate(
    rl: Tasks,
    env: Any,
    policy: Any,
    *,
    episodes: int = 100,
    seed: int = 0,
    max_steps: int = MAX_STEPS,
    log_info: Sequence[str] | None = None,
    options: Mapping[str, Any] | None = None,
    simulator: str | None = None,
) -> Evaluation:
    """Plays `episodes` episodes on the workers. The results do not depend on how many workers there are.

    Args:
        env: A `Simulator`, or anything that `Simulator` takes.
        policy: A policy, a `Run`, a run folder, or any function from an observation to an action. If it has a `reset`
            method, that is called before each episode. Its NumPy and Python generators are seeded for each episode.
        seed: Episode i starts from `reset(seed=seed + i)`.
        max_steps: Cuts an episode that the environment itself does not end.
        log_info: Keys of `info`, as in `train`. A run's own `env` brings those of the run.
        options: Those of each `reset`, such as a curriculum's.
        simulator: "mujoco" or "pybullet", to play a `RobotTask` in another simulator than its own.
    """
    require_context(rl)
    seeds = episode_seeds(episodes, seed)
    max_steps = checked("max_steps", max_steps, Count)
    env = as_played(env, policy, simulator, log_info, options)
    shared = rl.put(Evaluator(playable(env), as_policy(policy, env), max_steps))
    size = math.ceil(len(seeds) / MAX_TASKS)
    with cancelled_on_error(rl, []) as futures:
        for start in range(0, len(seeds), size):
            futures.append(rl.submit(Evaluator.play_all, shared, seeds[start : start + size]))
        result = Evaluation(episode for part in rl.sync(futures) for episode in part)
    if max_steps == MAX_STEPS and any(episode["length"] == max_steps for episode in result):
        log.warning("Episodes of %s were cut at %d steps. Set max_steps to play on.", env.name, max_steps)
    return result


@dataclass(frozen=True)
class Evaluator:
    """What all tasks of an evaluation share."""

    env: Simulator
    policy: Callable[[Any], Any]
    max_steps: int

    @cached_property
    def randomness(self) -> PolicyRandomness:
        return PolicyRandomness(self.policy)

    def play_all(self, seeds: range) -> list[Episode]:
        with world_pool(current().cache).borrow((self.env.key, self.env.stepping), self.env.make_world) as entry:
            return [self.play_one(entry.value, seed) for seed in seeds]

    def play_one(self, world: World, seed: int) -> Episode:
        with self.randomness.seeded(seed):
            return self._score(world, seed)

    def _score(self, world: World, seed: int) -> Episode:
        rewards = []
        try:
            for step in islice(play(world, self.policy, seed, self.env.reset_options), 1, self.max_steps + 1):
                rewards.append(step.reward)
        except Exception as error:
            if not self.env.stepping.survives_errors:
                raise
            log.warning("An evaluation's episode was cut short by %s.", describe(error, seed))
            return {"seed": seed, "return": sum(rewards), "length": len(rewards), "env_errors": 1}
        episode = {"seed": seed, "return": reduce(operator.add, rewards), "length": len(rewards)}
        return episode | ({} if math.isnan(metres := world.distance()) else {"distance": metres}) | world.summary()


def is_from_info(name: str) -> bool:
    return name.startswith(("final_", "total_")) or name == SUCCESS


def as_played(
    env: Any,
    policy: Any,
    simulator: str | None,
    log_info: Sequence[str] | None,
    options: Mapping[str, Any] | None = None,
) -> Simulator:
    """The environment with the keywords of `evaluate` applied."""
    played = env_for(policy, env, simulator).with_reset_options(None if options is None else dict(options))
    return played if log_info is None else played.with_stepping(log_info=checked("log_info", log_info, tuple[str, ...]))


def playable(env: Simulator) -> Simulator:
    """`env`, isolated where training would be. Alone in a task, a world can meet another only inside PyBullet."""
    # An environment may be fit to play and not to train in, and one that fails will fail again with its seed named.
    with suppress(Exception):
        return env.checked() if env.uses_pybullet else env
    return env


def episode_seeds(episodes: int, seed: int) -> range:
    first = checked("seed", seed, Whole)
    return range(first, first + checked("episodes", episodes, Count))


def as_simulator(env: Any) -> Simulator:
    return env if isinstance(env, Simulator) else Simulator(env)


def require_context(rl: object) -> None:
    if not all(hasattr(rl, verb) for verb in ("submit", "put", "sync")):
        raise InputError(f"The first argument must be an RLContext, not {rl!r}. Open one with rlspark.RLContext().")
