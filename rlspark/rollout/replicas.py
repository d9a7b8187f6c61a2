"""A member of a group that collects and learns. It keeps its worlds, and a replica of what is learned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import crc32c
import numpy as np

from rlspark.envs.pool import world_pool
from rlspark.envs.simulator import Simulator
from rlspark.policy.policy import Policy
from rlspark.rollout.experience import Group
from rlspark.rollout.placement import Shard
from rlspark.rollout.report import Report
from rlspark.rollout.state import PastIteration, RunningEpisodes
from rlspark.rollout.worker import ColdStart, Request, Rollout, roll_out
from rlspark.runtime.current import current
from rlspark.runtime.group.job import Program
from rlspark.runtime.serialization import Interned
from rlspark.storage.states import fields_of

S = TypeVar("S")
Figures: TypeAlias = dict[str, float]
Learn: TypeAlias = Callable[[Simulator, S, list[Group]], Program[tuple[S, Figures]]]
"""One member's learning, from the replica and its own groups' experience. All members must end alike."""


@dataclass(frozen=True)
class Common(Generic[S]):
    """What the driver sends to all members when one lacks something."""

    env: Simulator
    replica: S
    trail: tuple[PastIteration, ...]


Starts: TypeAlias = dict[int, tuple[RunningEpisodes, ColdStart]]
"""What restores each of a member's shards, by its start."""
Parcel: TypeAlias = tuple[Common[S], Starts]


class _Kept(NamedTuple, Generic[S]):
    env: Simulator
    replica: S
    episodes: RunningEpisodes


class Result(NamedTuple, Generic[S]):
    replica: S
    figures: Figures
    report: Report


@dataclass(frozen=True)
class Iteration(Generic[S]):
    """The driver's order. Its result is None, and nothing has changed, if a member needs a `Parcel` first."""

    request: Request
    shards: list[Shard]
    members: list[str]
    checksum: int
    learn: Interned[Learn[S]]

    def program(self, rank: int, parcel: Parcel[S] | None) -> Program[tuple[object, dict[int, Report]] | None]:
        shards = [shard for shard in self.shards if shard.worker == self.members[rank]]
        held = self._held(shards) if parcel is None else parcel[0]
        (lacking,) = yield np.array([held is None], np.int32)
        if lacking or held is None:
            return None

        rollouts = {shard.start: self._roll_out(shard, parcel) for shard in shards}
        groups = [
            Group((shard.start + index) * self.request.group, experience)
            for shard in shards
            for index, experience in enumerate(rollouts[shard.start].experience.split(shard.stop - shard.start))
        ]
        replica, figures = yield from self.learn.value(held.env, held.replica, groups)

        reports = {}
        for start, (_, report) in rollouts.items():
            if entry := world_pool(current().cache).find(report.state_ids[0]):
                entry.kept = _Kept(held.env, replica, report.episodes)
            reports[start] = report if self.request.saves else report._replace(episodes=RunningEpisodes.none())
        return None if rank else (replica, figures), reports

    def merge(self, results: list[Any]) -> Result[S] | None:
        if results[0] is None:
            return None
        replica, figures = results[0][0]
        reports = {start: report for _, each in results for start, report in each.items()}
        return Result(replica, figures, Report.join([reports[shard.start] for shard in self.shards]))

    def _held(self, shards: list[Shard]) -> _Kept[S] | None:
        """The checksum shows a state that the caller has changed, and a member whose CPU rounds in another way."""
        first, *others = map(_kept_with, shards)
        return first if first and all(others) and checksum(first.replica) == self.checksum else None

    def _roll_out(self, shard: Shard, parcel: Parcel[S] | None) -> Rollout:
        """A shard that is not here is restored from its snapshot, and then repeats the iterations since."""
        state_id, requests, cold = shard.state_id, [self.request], None
        if kept := _kept_with(shard):
            size = (shard.stop - shard.start) * self.request.group  # its last worlds may have gone to a new worker
            episodes = RunningEpisodes(*(column[:size] for column in kept.episodes))
        else:
            assert parcel is not None
            common, starts = parcel
            episodes, cold = starts[shard.start]
            first = self.request.iteration - len(common.trail)
            requests[:0] = [_repeating(self.request, past, number) for number, past in enumerate(common.trail, first)]
        for request in requests:
            rollout = roll_out(request, shard.start * request.group, episodes, state_id, cold)
            assert rollout is not None
            episodes, (state_id,), cold = rollout.report.episodes, rollout.report.state_ids, None
        assert rollout is not None
        return rollout


def checksum(tree: object, so_far: int = 0) -> int:
    """Of a state's arrays and plain values."""
    if isinstance(tree, np.ndarray):
        return crc32c.crc32c(tree.tobytes(), so_far)
    named = tree if isinstance(tree, Mapping) else fields_of(tree)
    if not named:
        return crc32c.crc32c(repr(tree).encode(), so_far)
    for child in named.values():
        so_far = checksum(child, so_far)
    return so_far


def _kept_with(shard: Shard) -> _Kept[Any] | None:
    entry = world_pool(current().cache).find(shard.state_id)
    return None if entry is None else entry.kept


def _repeating(now: Request, past: PastIteration, iteration: int) -> Request:
    policy = now.policy
    return replace(
        now,
        iteration=iteration,
        policy=Policy.of(policy.network, past.parameters, past.normaliser, policy.observations, policy.actions),
        horizon=past.horizon,
        std=past.std,
        options=past.options,
        limits=past.limits,
        saves=False,
    )
