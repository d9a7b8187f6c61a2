"""Plays a task's policy in the real simulator while one thing at a time gets harder."""

import logging
import math
import zlib
from contextlib import closing
from dataclasses import replace
from itertools import starmap
from typing import NamedTuple

import numpy as np

from rlspark.envs.info import SUCCESS
from rlspark.envs.simulator import Simulator
from rlspark.envs.world import World
from rlspark.errors import InputError, NotFiniteError
from rlspark.robots.robot import Robot
from rlspark.rollout.jobs import run_jobs
from rlspark.runs.experiments.evaluator import Evaluator, as_played, episode_seeds, playable
from rlspark.runs.reports.stress_report import Axis, Score, StressReport, Trial
from rlspark.runs.run import as_policy
from rlspark.runtime.current import Tasks, require_context
from rlspark.settings import Positive, checked
from rlspark.sim.terrain.settings import DIFFICULTIES, FLAT, Terrain
from rlspark.tasks.definition import Options, TaskDefinition
from rlspark.tasks.env import TaskEnv
from rlspark.tasks.levels import OPTION as TERRAIN
from rlspark.tasks.randomness import OPTION

log = logging.getLogger(__name__)

EPISODES, SECONDS = 6, 5.0
PUSH_SECONDS = 2.0
# So many episodes of a level make a job, unless there would be more jobs than this for a level.
_JOB_EPISODES, _MOST_JOBS = 2, 50


def axes_for(robot: Robot) -> list[Axis]:
    """Each is named after a setting of `Randomisation`. A push is a speed, so its impulse grows with the mass."""
    # Every task has room for a delay of five steps.
    delays = [round(steps * robot.step_seconds, 9) for steps in (1, 2, 3, 5)]
    payloads = [float(f"{share * robot.mass:.2g}") for share in (0.2, 0.4, 0.7, 1)]
    return [
        Axis("delay", "s", nominal=0, levels=[delay for delay in delays if delay <= 1]),
        Axis("payload", "kg", nominal=0, levels=payloads),
        Axis("friction", "x", nominal=1, levels=[0.1, 0.2, 0.4, 2]),
        Axis("push", "m/s", nominal=0, levels=[0.5, 1, 2, 3]),
    ]


def terrain_axes(terrain: Terrain | None) -> list[Axis]:
    """One for each kind that has levels."""
    if terrain is None:
        return []
    kinds = [kind for kind in DIFFICULTIES if kind in terrain.columns]
    return [Axis(kind, DIFFICULTIES[kind][1], 0, terrain.difficulties(kind), is_terrain=True) for kind in kinds]


def stress_test(
    rl: Tasks,
    env: object,
    policy: object,
    *,
    episodes: int = EPISODES,
    seconds: float | None = None,
    seed: int = 0,
    simulator: str | None = None,
) -> StressReport:
    """Scores a `RobotTask`'s policy over delay, payload, friction, pushes and its terrain, and says where it fails.

    Each level plays the same seeds, with the other axes at rest and the task's other randomisation as it is.
    On a terrain of tiles, the ground at rest is the flat floor.
    Print the report for its table, or call its `chart(out)` or `to_dict()`.

    Args:
        episodes: At each level.
        seconds: Cuts each episode. By default that is after 5 s, unless the task reports `is_success`.
        simulator: As in `evaluate`.
    """
    require_context(rl)
    seeds = episode_seeds(episodes, seed)
    played = as_played(env, policy, simulator, log_info=None)
    task = task_of(played)
    max_steps = _steps_to_play(played, task, seconds)
    axes, on_tiles = axes_for(task.robot), terrain_axes(task.robot.terrain if task.robot.is_floating else None)
    at_rest = {axis.name: axis.nominal for axis in axes} | {"push_seconds": PUSH_SECONDS}
    left_out = {} if task.robot.is_floating else dict.fromkeys(("payload", "push"), "The robot's base is not free.")
    levels = [(axis, level) for axis in axes + on_tiles if axis.name not in left_out for level in axis.levels]
    usual: Options = {OPTION: at_rest} | ({TERRAIN: {"kind": FLAT}} if on_tiles else {})

    def harder(axis: Axis, level: float) -> Options:
        if axis.is_terrain:
            return {**usual, TERRAIN: {"kind": axis.name, "level": axis.levels.index(level)}}
        return {**usual, OPTION: at_rest | {axis.name: level}}

    conditions = [usual, *starmap(harder, levels)]

    evaluator = Evaluator(playable(played), as_policy(policy, played), max_steps)
    size = max(_JOB_EPISODES, math.ceil(len(seeds) / _MOST_JOBS))
    shares = [seeds[start : start + size] for start in range(0, len(seeds), size)]
    jobs = (_Job(condition, share, condition is usual) for condition in conditions for share in shares)
    results = iter(run_jobs(rl, _play, evaluator, jobs))
    nominal, *stressed = [[trial for _ in shares for trial in next(results)] for _ in conditions]

    scores = [Score(axis, level, trials) for (axis, level), trials in zip(levels, stressed, strict=True)]
    for axis in axes:
        # Such an axis would pass for one that the policy withstands.
        if all(score.trials == nominal for score in scores if score.axis is axis):
            left_out.setdefault(axis.name, "It changed nothing in any episode.")
    scores = [score for score in scores if score.axis and score.axis.name not in left_out]
    seconds = round(max_steps * task.robot.step_seconds, 9)
    return StressReport(Score(None, 0, nominal), scores, left_out, seconds, can_fall=task.robot.is_floating)


def task_of(env: Simulator) -> TaskDefinition:
    with closing(env.make()) as live:
        if isinstance(live.unwrapped, TaskEnv):
            return live.unwrapped.task
    raise InputError(
        f"A stress test changes a RobotTask's robot, and {env.name} is none. "
        "To vary an environment's own arguments, use rlspark.evaluate_grid."
    )


def _steps_to_play(env: Simulator, task: TaskDefinition, seconds: float | None) -> int:
    if seconds is None and env.task and SUCCESS in env.task.record["terms"]:
        return task.max_episode_steps  # A cut would take away successes that come late.
    seconds = SECONDS if seconds is None else checked("seconds", seconds, Positive)
    return min(max(round(seconds / task.robot.step_seconds), 1), task.max_episode_steps)


class _Job(NamedTuple):
    options: Options
    seeds: range
    is_at_rest: bool


def _play(evaluator: Evaluator, job: _Job) -> list[Trial]:
    stressed = replace(evaluator, env=evaluator.env.with_reset_options(dict(job.options)))
    with stressed.world_at({}) as world:
        return [_trial(stressed, world, seed, job) for seed in job.seeds]


def _trial(evaluator: Evaluator, world: World, seed: int, job: _Job) -> Trial:
    """A simulation that diverges under stress counts as a fall. At rest, that is a fault of the task."""
    total = 0.0
    try:
        with evaluator.episode(world, seed) as episode:
            for step in episode.steps():
                total += step.reward
                seen = evaluator.env.observations.flatten(step.observation)
                if not np.isfinite(seen).all():
                    raise NotFiniteError(f"An observation of the episode seeded {seed} is not finite.")
    except NotFiniteError as error:
        if job.is_at_rest:
            raise
        log.warning("%s That counts as a fall, with the options %s.", error, job.options)
        return Trial(total, fell=True, succeeded=None, ending=0)
    succeeded = bool(step.info[SUCCESS]) if SUCCESS in step.info else None
    return Trial(total, fell=step.terminated and not succeeded, succeeded=succeeded, ending=zlib.crc32(seen.tobytes()))
