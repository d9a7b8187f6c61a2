"""Plays whole episodes of a policy on the stock environment."""

import html
import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from rlspark.envs.info import SUCCESS, mean_figures, terrain_kind
from rlspark.envs.simulator import Simulator
from rlspark.rollout.jobs import run_jobs
from rlspark.runs.experiments.evaluator import (
    MAX_STEPS,
    Episode,
    Evaluator,
    as_played,
    episode_seeds,
    jobs_of,
    playable,
)
from rlspark.runs.run import as_policy
from rlspark.runtime.current import Tasks, require_context
from rlspark.settings import Count, checked
from rlspark.sim.terrain.settings import DIFFICULTIES, KINDS
from rlspark.tasks.levels import SIZE

log = logging.getLogger(__name__)

MAX_TASKS = 1000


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
        return float(np.mean(self._of_whole_episodes("return")))

    @property
    def std_return(self) -> float:
        return float(np.std(self._of_whole_episodes("return")))

    @property
    def mean_length(self) -> float:
        return float(np.mean(self._of_whole_episodes("length")))

    @property
    def figures(self) -> dict[str, float]:
        """The means of what the task itself measures of an episode, such as `distance`."""
        names = sorted({name for episode in self for name in episode if is_figure(name)})
        return {name: float(np.mean([each[name] for each in self if name in each])) for name in names}

    @property
    def mean_distance(self) -> float | None:
        return self.figures.get("distance")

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

    @property
    def terrain(self) -> dict[str, list[dict[str, float]]]:
        """For each kind of terrain that was played, the `episodes` and the `success_rate` at each `size`."""
        results = defaultdict(list)
        for episode in self:
            if kind := terrain_kind(episode):
                results[KINDS.index(kind), episode[f"final_{SIZE}"]].append(
                    episode[SUCCESS] * ("env_errors" not in episode)
                )
        table = defaultdict(list)
        for (number, size), successes in sorted(results.items()):
            row = {"size": size, "episodes": len(successes), "success_rate": float(np.mean(successes))}
            table[KINDS[number]].append(row)
        return dict(table)

    def __str__(self) -> str:
        text = f"{len(self):,} episodes: return {self.mean_return:,.1f} +/- {self.std_return:,.1f}"
        text += f", length {self.mean_length:,.0f}"
        for name, value in self.figures.items():
            text += f", {name} {value:,.1f} m" if name == "distance" else f", {name} {value:,.4g}"
        families: dict[str, list[str]] = {}
        for name, value in self.info.items():
            family, _, member = name.rpartition("/")
            families.setdefault(family, []).append(f"{member} {value:,.4g}")
        text += "".join(f", {each}" for each in families.pop("", []))
        if self.env_errors:
            text += f"; {self.env_errors:,} were cut short by errors, and are left out"
        for family, members in families.items():
            text += f"\n{family}: {', '.join(members)}"
        for kind, rows in self.terrain.items():
            text += f"\n{kind} succeeds in " + ", ".join(_successes(kind, **row) for row in rows)
        return text

    def _repr_html_(self) -> str:
        return "".join(f"<p>{html.escape(line)}</p>" for line in str(self).splitlines())

    def _of_whole_episodes(self, name: str) -> list[float]:
        return [episode[name] for episode in self if "env_errors" not in episode] or [math.nan]


def _successes(kind: str, size: float, episodes: float, success_rate: float) -> str:
    text = f"{round(success_rate * episodes)} of {episodes}"
    return f"{text} at {size:.3g} {DIFFICULTIES[kind][1]}" if kind in DIFFICULTIES else text


def evaluate(
    rl: Tasks,
    env: object,
    policy: object,
    *,
    episodes: int = 100,
    seed: int = 0,
    max_steps: int = MAX_STEPS,
    log_info: Sequence[str] | None = None,
    options: Mapping[str, object] | None = None,
    simulator: str | None = None,
) -> Evaluation:
    """Plays `episodes` episodes on the workers. The results do not depend on how many workers there are.

    The result is a list with a dict for each episode: `seed`, `return`, `length` and, for a walking robot, `distance`
    in metres. It has the attributes `mean_return`, `std_return`, `mean_length`, `mean_distance` and `success_rate`.

    Each task has a copy of the policy. So that the copies do not repeat each other, the generators of NumPy, `random`,
    PyTorch and Gymnasium's spaces that it uses are seeded for each episode, and put back afterwards. A JAX key that it
    holds and splits is refused, and another library's generator is not seen: seed those from a NumPy generator.

    Args:
        env: A `Simulator`, or anything that `Simulator` takes.
        policy: A policy, a `Run`, a run folder, or any function from an observation to an action. If it has a `reset`
            method, that is called before each episode.
        seed: Episode i starts from `reset(seed=seed + i)`.
        max_steps: Cuts an episode that the environment itself does not end.
        log_info: Keys of `info`, as in `train`. A run's own `env` brings those of the run.
        options: Those of each `reset`, such as a curriculum's.
        simulator: "mujoco" or "pybullet", to play a `RobotTask` in another simulator than its own. For a `Run` or a
            run folder, the default is the one that it trained in.
    """
    require_context(rl)
    seeds = episode_seeds(episodes, seed)
    max_steps = checked("max_steps", max_steps, Count)
    played = as_played(env, policy, simulator, log_info, options)
    evaluator = Evaluator(playable(played), as_policy(policy, played), max_steps)
    jobs = jobs_of([{}], seeds, size=math.ceil(len(seeds) / MAX_TASKS))
    parts = run_jobs(rl, Evaluator.scores, evaluator, jobs)
    result = Evaluation(episode for part in parts for episode in part)
    if max_steps == MAX_STEPS and any(episode["length"] == max_steps for episode in result):
        log.warning("Episodes of %s were cut at %d steps. Set max_steps to play on.", played.name, max_steps)
    return result


def is_figure(name: str) -> bool:
    """Whether this entry of an episode is one that the task measures."""
    return name not in ("seed", "return", "length", "env_errors", "error") and not is_from_info(name)


def is_from_info(name: str) -> bool:
    return name.startswith(("final_", "total_")) or name == SUCCESS


def as_simulator(env: object) -> Simulator:
    return env if isinstance(env, Simulator) else Simulator(env)
