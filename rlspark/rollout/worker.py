"""The worker's half of the collector: restores one shard of worlds if it has to, and steps it under a noisy policy."""

import uuid
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rlspark.envs.guard import Guard
from rlspark.envs.info import Summary
from rlspark.envs.pool import world_pool
from rlspark.envs.simulator import Simulator
from rlspark.envs.world import Options, Stepping
from rlspark.envs.worlds import Worlds
from rlspark.policy.actions import DiscreteActions
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.rollout.experience import Experience, Group, RunningEpisodes
from rlspark.runtime.current import current

_SEEDS = 2**31


@dataclass(frozen=True)
class Request:
    """What all shards of one iteration share.

    Attributes:
        kind: The simulator's key, the engine and the way of stepping.
        group: Worlds that stay together, in whole blocks.
        keep: Whether the experience stays on the workers.
    """

    kind: tuple[str, type[Worlds], Stepping]
    run: str
    seed: int
    iteration: int
    block: int
    policy: Policy
    horizon: int
    std: float | Array
    noise: Array | None
    options: Options
    limits: Array
    group: int
    keep: bool


@dataclass(frozen=True)
class ColdStart:
    """What a worker needs only if it does not hold the shard. For the first episodes, the simulator is enough.

    Attributes:
        saved: Each world's snapshot or, for an engine with none, a checksum of its latest observation.
        lineages: Each world's actions since its reset, or None where they are too many to keep.
        options: Those of the resets, by iteration.
    """

    simulator: Simulator
    saved: Array | None
    lineages: list[Array | None]
    options: dict[int, Options]


class Rollout(NamedTuple):
    """One shard's iteration.

    Attributes:
        summaries: Of the episodes that ended, in the order of `experience.ends`.
        restarted: Whether an episode was given up because it could not be restored.
    """

    experience: Experience
    summaries: list[Summary]
    errors: list[str]
    episodes: RunningEpisodes
    saved: Array
    state_id: str
    restarted: bool


def roll_out(
    request: Request, start: int, episodes: RunningEpisodes, state_id: str | None, cold: ColdStart | None
) -> Rollout | None:
    """Continues the episodes of the worlds from `start` on. None if this process lacks them and got no `cold`."""
    pool = world_pool(current().cache)
    if cold is None and not pool.find(state_id):
        return None

    def build() -> Worlds:
        assert cold is not None
        return request.kind[1](cold.simulator)

    episodes, size = RunningEpisodes(*map(np.copy, episodes)), len(episodes.seed)
    noise, seeds = _draw(request, start, size)
    with pool.borrow(request.kind, build, (request.run, start)) as entry:
        worlds: Worlds = entry.value
        worlds.resize(size)
        lost = np.zeros(0, int) if cold is None else _restore(worlds, episodes, cold)
        guard = Guard(worlds)
        if len(lost):
            _begin(guard, episodes, lost, seeds[-1], request)
        experience, summaries = _step(guard, episodes, request, noise, seeds, request.limits[start : start + size])
        saved = worlds.snapshot() if worlds.has_snapshots else checksums(worlds.simulator, episodes.observation)
        entry.state_id = uuid.uuid4().hex
        if request.keep:
            groups = enumerate(experience.split(size // request.group))
            entry.groups = [Group(start + index * request.group, each, {}) for index, each in groups]
            experience = experience.summary(with_samples=not worlds.has_snapshots)
    restarted = bool(cold and cold.saved is not None and len(lost))
    return Rollout(experience, summaries, guard.errors, episodes, saved, entry.state_id, restarted)


def visit(state_id: str, again: Any, function: Callable[..., Any], *args: Any) -> tuple[str, bool, Any] | None:
    """Calls `function` on the experience that is kept here. With `again`, the arguments of `roll_out`, it comes first.

    Returns the state's id, `restarted` and the result, or None if there is no such experience.
    """
    restarted = False
    if again is not None and (rollout := roll_out(*again)):
        state_id, restarted = rollout.state_id, rollout.restarted
    entry = world_pool(current().cache).find(state_id)
    return None if entry is None else (state_id, restarted, function(entry.groups, *args))


def release(run: str, keep: list[int]) -> None:
    world_pool(current().cache).release(run, keep)


def checksums(simulator: Simulator, observations: Array) -> Array:
    return np.array([zlib.crc32(row.tobytes()) for row in simulator.observations.encode(observations)], np.uint32)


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


def _restore(worlds: Worlds, episodes: RunningEpisodes, cold: ColdStart) -> Array:
    """Brings the worlds to where their episodes stand. Returns the rows of those that have to start afresh."""
    if cold.saved is None or not worlds.is_restorable:
        return np.arange(worlds.size)
    if worlds.has_snapshots:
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
    return np.flatnonzero(lost | (checksums(worlds.simulator, episodes.observation) != cold.saved))


def _begin(guard: Guard, episodes: RunningEpisodes, rows: Array, seeds: Array, request: Request) -> None:
    """Starts new episodes in `rows`."""
    episodes.observation[rows], episodes.seed[rows] = guard.reset(rows, seeds[rows], request.options)
    episodes.iteration[rows], episodes.length[rows], episodes.total[rows] = request.iteration, 0, 0.0
    episodes.memory[rows] = request.policy.network.initial_memory()


def _step(
    guard: Guard, episodes: RunningEpisodes, request: Request, noise: Array, seeds: Array, limits: Array
) -> tuple[Experience, list[Summary]]:
    worlds, policy = guard.worlds, request.policy
    layout = replace(worlds.simulator.observations, raw_images=policy.observations.raw_images)
    shape, blocks = (request.horizon, worlds.size), (worlds.size // request.block, request.block)
    observations, finals = np.empty((2, request.horizon + 1, worlds.size), layout.dtype)
    memories, final_memories = np.empty((2, request.horizon + 1, *episodes.memory.shape), np.float32)
    outputs, samples = np.empty((2, *noise.shape), np.float32)
    rewards, returns, lengths = np.empty((3, *shape))
    distances, summaries = np.full(shape, np.nan), np.full(shape, {}, object)
    terminated, ended, dropped = np.zeros((3, *shape), bool)

    for time in range(request.horizon):
        observations[time], memories[time] = episodes.observation, episodes.memory
        inputs = policy.inputs(episodes.observation.reshape(blocks))
        output, memory = policy.network.apply(policy.parameters, inputs, memories[time].reshape(*blocks, -1))
        outputs[time], episodes.memory[:] = output.reshape(worlds.size, -1), memory.reshape(worlds.size, -1)
        actions = policy.actions.decode(np.add(outputs[time], noise[time], out=samples[time]))
        step = guard.step(actions, None, episodes.seed, observations[time])
        episodes.observation[:], rewards[time], terminated[time] = step.observations, step.rewards, step.terminated
        episodes.total[:] += step.rewards
        episodes.length[:] += 1
        ended[time] = step.terminated | step.truncated | (episodes.length >= limits)
        if len(rows := ended[time].nonzero()[0]):
            finals[time, rows], final_memories[time, rows] = step.observations[rows], episodes.memory[rows]
            returns[time], lengths[time], dropped[time, list(step.dropped)] = episodes.total, episodes.length, True
            whole = rows[~dropped[time, rows]]
            distances[time, whole], summaries[time, whole] = worlds.distance(whole), worlds.summaries(whole)
            _begin(guard, episodes, rows, seeds[time], request)
    observations[-1], memories[-1] = episodes.observation, episodes.memory

    steps = observations, memories, outputs, samples, rewards, terminated, ended, dropped
    ends = ended.T.nonzero()[::-1]
    at_ends = (array[ends] for array in (finals, final_memories, returns, lengths, distances))
    statistics = _statistics(layout.encode(observations[:-1]), request.block)
    return Experience._make([*steps, *at_ends, *statistics]), summaries[ends].tolist()


def _statistics(flat: Array, block: int) -> tuple[Array, Array]:
    """Each block's mean and summed squared deviations, apart so that no block changes another's rounding."""
    by_block = flat.reshape(len(flat), flat.shape[1] // block, block, -1).swapaxes(0, 1).astype(np.float64, order="C")
    rows = by_block.reshape(len(by_block), len(flat) * block, -1)
    means = rows.mean(axis=1)
    return means, np.square(rows - means[:, None], out=rows).sum(axis=1)
