"""The worker's half of the collector: restores one shard of worlds if it has to, and steps it under a noisy policy."""

import uuid
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlspark.envs.engines import Engine
from rlspark.envs.guard import Guard
from rlspark.envs.pool import world_pool
from rlspark.envs.simulator import Simulator
from rlspark.envs.world import Stepping
from rlspark.policy.actions import DiscreteActions
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.rollout.experience import Experience
from rlspark.rollout.report import Report
from rlspark.rollout.state import RunningEpisodes
from rlspark.rollout.stepper import Stepper
from rlspark.runtime.current import current
from rlspark.tasks.batch import EnvBatch, Options

_SEEDS = 2**31


@dataclass(frozen=True)
class Request:
    """What all shards of one iteration share.

    Attributes:
        kind: The simulator's key, the engine and the way of stepping.
        group: Worlds that stay together, in whole blocks.
        saves: Whether the workers report what would restore the worlds.
    """

    kind: tuple[str, Engine, Stepping]
    run: str
    seed: int
    iteration: int
    block: int
    policy: Policy
    horizon: int
    std: float | Array
    noise: Array | None
    options: Options
    limits: Array | None
    group: int
    saves: bool = True

    @property
    def engine(self) -> Engine:
        return self.kind[1]


@dataclass(frozen=True)
class ColdStart:
    """What a worker needs only if it does not hold the shard. For the first episodes, the simulator is enough.

    The rest are the shard's part of the `CollectorState`.
    """

    simulator: Simulator
    saved: Array | None
    lineages: list[Array | None]
    options: dict[int, Options]


class Rollout(NamedTuple):
    """One shard's iteration."""

    experience: Experience
    report: Report


def roll_out(
    request: Request, start: int, episodes: RunningEpisodes, state_id: str | None, cold: ColdStart | None
) -> Rollout | None:
    """Continues the episodes of the worlds from `start` on. None if this process lacks them and got no `cold`."""
    pool = world_pool(current().cache)
    if cold is None and not pool.find(state_id):
        return None

    def build() -> Guard:
        assert cold is not None
        return request.engine.open(cold.simulator)

    episodes, size = RunningEpisodes(*map(np.copy, episodes)), len(episodes.seed)
    noise, seeds = _draw(request, start, size)
    limits = np.full(size, np.inf) if request.limits is None else request.limits[start : start + size]
    with pool.borrow(request.kind, build, (request.run, start)) as entry:
        guard = entry.value
        worlds = guard.worlds
        worlds.resize(size)
        stepper = Stepper(guard, request.policy, episodes, request.iteration, request.options)
        lost = np.zeros(0, int) if cold is None else _restore(worlds, episodes, cold)
        if len(lost):
            stepper.begin(lost, seeds[-1])
        experience, finished, times = stepper.run(noise, seeds, limits, request.block)
        saved = _saved(guard, episodes) if request.saves else None
        entry.state_id, entry.kept = uuid.uuid4().hex, None
    report = Report(
        finished=finished,
        finish_times=times,
        steps=int(np.count_nonzero(~experience.dropped)),
        state_ids=[entry.state_id],
        restarted=bool(cold and cold.saved is not None and len(lost)),
        episodes=episodes,
        saved=saved,
        samples=experience.samples if worlds.recovery == "replay" else experience.samples[:, :0],
    )
    return Rollout(experience, report)


def release(run: str, keep: list[int]) -> None:
    world_pool(current().cache).release(run, keep)


def checksums(simulator: Simulator, observations: Array) -> Array:
    return np.array([zlib.crc32(row.tobytes()) for row in simulator.observations.encode(observations)], np.uint32)


def _saved(guard: Guard, episodes: RunningEpisodes) -> Array:
    has_snapshots = guard.worlds.recovery == "snapshot"
    return guard.worlds.snapshot() if has_snapshots else checksums(guard.env, episodes.observation)


def _draw(request: Request, start: int, size: int) -> tuple[Array, Array]:
    """The noise [horizon, worlds, outputs] and the reset seeds [horizon + 1, worlds], from each block's own stream."""
    actions, noise, seeds = request.policy.actions, [], []
    shape = request.horizon, request.block, actions.size
    for first in range(start, start + size, request.block):
        rng = np.random.default_rng([request.seed, request.iteration, first])
        if isinstance(actions, DiscreteActions):
            # The largest of logits plus Gumbel noise is a draw from their softmax.
            noise.append(rng.gumbel(size=shape).astype(np.float32))
        else:
            noise.append(rng.standard_normal(shape, np.float32))
        seeds.append(rng.integers(_SEEDS, size=(request.horizon + 1, request.block)))
    drawn = np.concatenate(noise, axis=1) if request.noise is None else request.noise[:, start : start + size]
    return drawn * np.float32(request.std), np.concatenate(seeds, axis=1)


def _restore(worlds: EnvBatch, episodes: RunningEpisodes, cold: ColdStart) -> Array:
    """Brings the worlds to where their episodes stand. Returns the rows of those that have to start afresh."""
    if cold.saved is None or worlds.recovery == "restart":
        return np.arange(worlds.size)
    if worlds.recovery == "snapshot":
        worlds.restore(cold.saved)
        return np.zeros(0, int)
    lost = np.array([lineage is None for lineage in cold.lineages])
    for row in np.flatnonzero(~lost)[:, None]:
        try:
            options = cold.options.get(episodes.iteration[row[0]])
            episodes.observation[row] = worlds.reset(row, episodes.seed[row], options)
            for action in np.asarray(cold.lineages[row[0]]):
                episodes.observation[row], _, terminated, truncated, dropped = worlds.step(action[None], row)
                if terminated[0] or truncated[0] or dropped:
                    lost[row] = True
                    break
        except Exception:  # if the fault lasts, the new episode's reset reports it
            lost[row] = True
    return np.flatnonzero(lost | (checksums(cold.simulator, episodes.observation) != cold.saved))
