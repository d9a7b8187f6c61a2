"""What `evaluate`, `evaluate_grid` and `rollouts` share: a policy, its environment, and the jobs for the workers.

To play a policy under many conditions, make an `Evaluator`, cut the work with `jobs_of`, and give both to `run_jobs`.
"""

import copy
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple, TypeAlias

from rlspark.envs.guard import describe
from rlspark.envs.pool import world_pool
from rlspark.envs.simulator import Simulator
from rlspark.envs.world import World
from rlspark.policy.policy import Policy
from rlspark.rollout.solo import PolicyFunction, SoloEpisode
from rlspark.runs.experiments.points import Point
from rlspark.runs.experiments.seeding import PolicyRandomness
from rlspark.runs.run import env_for
from rlspark.runtime.current import current
from rlspark.settings import Count, Whole, checked

log = logging.getLogger(__name__)

MAX_STEPS = 100_000

Episode: TypeAlias = dict[str, float]


class Job(NamedTuple):
    """The episodes that one task plays, with the environment's arguments `point`, which is at `point_index`."""

    number: int
    point_index: int
    point: Point
    seeds: range


def jobs_of(points: Sequence[Point], seeds: range, size: int) -> Iterator[Job]:
    """Every seed at every point, in that order, in jobs of up to `size` episodes."""
    starts = range(0, len(seeds), size)
    for number, (index, start) in enumerate(product(range(len(points)), starts)):
        yield Job(number, index, points[index], seeds[start : start + size])


@dataclass(frozen=True)
class Evaluator:
    """Plays a policy in the stock environment. Its methods run in tasks."""

    env: Simulator
    policy: PolicyFunction
    max_steps: int

    def scores(self, job: Job) -> list[Episode]:
        with self.world_at(job.point) as world:
            return [self.score(world, seed) for seed in job.seeds]

    def score(self, world: World, seed: int) -> Episode:
        with self.episode(world, seed) as episode:
            try:
                episode.play()
            except Exception as error:
                if not self.env.stepping.survives_errors:
                    raise
                log.warning("An evaluation's episode was cut short by %s.", describe(error, seed))
                return {"seed": seed, **episode.figures, "env_errors": 1}
        return {"seed": seed, **episode.figures}

    @contextmanager
    def world_at(self, point: Point) -> Iterator[World]:
        """Only a world with the environment's own arguments is kept warm, since a grid has too many others."""
        if point:
            with closing(self.env.make_world(**point)) as world:
                yield world
        else:
            kind = self.env.key, self.env.stepping
            with world_pool(current().cache).borrow(kind, self.env.make_world) as entry:
                yield entry.value

    @contextmanager
    def episode(self, world: World, seed: int) -> Iterator[SoloEpisode]:
        """An episode to play inside the block, where the policy's random generators are seeded for it."""
        with self._randomness.seeded(seed):
            yield SoloEpisode(world, with_own_memory(self.policy), seed, self.env.reset_options, self.max_steps)

    @cached_property
    def _randomness(self) -> PolicyRandomness:
        return PolicyRandomness(self.policy)


def with_own_memory(policy: PolicyFunction) -> PolicyFunction:
    """So that playing in the caller's process leaves the caller's recurrent policy as it was."""
    return copy.copy(policy) if isinstance(policy, Policy) else policy


def as_played(
    env: object,
    policy: object,
    simulator: str | None,
    log_info: Sequence[str] | None,
    options: Mapping[str, object] | None = None,
) -> Simulator:
    """The environment with the keywords of `evaluate` applied."""
    played = env_for(policy, env, simulator)
    played = played.with_reset_options(None if options is None else dict(options))
    if log_info is None:
        return played
    return played.with_stepping(log_info=checked("log_info", log_info, tuple[str, ...]))


def with_robots_of(env: Simulator, points: Sequence[Point]) -> Simulator:
    """`env`, with the files of the robots that a grid names, which the executors may lack."""
    return env.with_robots_among(value for point in points for value in point.values())


def playable(env: Simulator) -> Simulator:
    """`env`, isolated where training would be. Alone in a task, a world can meet another only inside PyBullet."""
    # An environment may be fit to play and not to train in, and one that fails will fail again with its seed named.
    with suppress(Exception):
        return env.checked() if env.uses_pybullet else env
    return env


def episode_seeds(episodes: int, seed: int) -> range:
    first = checked("seed", seed, Whole)
    return range(first, first + checked("episodes", episodes, Count))
