"""What the collector gives an algorithm."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlspark.policy.normaliser import Normaliser
from rlspark.policy.observations import Observations
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.storage.states import stored_as

_BY_STEP = ("observations", "memories", "outputs", "samples", "rewards", "terminated", "ended", "dropped")
_BY_ENDING = ("final_observations", "final_memories")


@stored_as("experience")
class Experience(NamedTuple):
    """One iteration's steps. The first eight arrays are shaped [horizon, worlds, ...].

    Attributes:
        observations: Raw, as a structured array, with one row more for the observation after the last step.
        memories: The policy's memory before each step, with one row more too.
        outputs: The network's outputs.
        samples: The outputs plus noise, which `actions.decode` turns into the actions.
        terminated: Whether the episode came to a true ending, after which nothing has a value.
        ended: Whether it ended in any way. The next row of `observations` then starts a new one.
        dropped: Whether the step gave nothing to learn from, because it failed or only reset a vector's world. It
            counts as ended, with no reward and an unchanged observation.
        final_observations, final_memories: The last of each episode that ended, in the order of `ends`.
        means, squares: The statistics of each block's observations.
    """

    observations: Array
    memories: Array
    outputs: Array
    samples: Array
    rewards: Array
    terminated: Array
    ended: Array
    dropped: Array
    final_observations: Array
    final_memories: Array
    means: Array
    squares: Array

    @classmethod
    def blank(cls, layout: Observations, policy: Policy, horizon: int, worlds: int) -> "Experience":
        """Zeros of the right shapes, with which a learner can compile before there are workers."""
        observations = np.zeros((horizon + 1, worlds), layout.dtype)
        memories = np.tile(policy.network.initial_memory(), (horizon + 1, worlds, 1))
        outputs = np.zeros((horizon, worlds, policy.actions.size), np.float32)
        flags = np.zeros((horizon, worlds), bool)
        return cls(
            observations=observations,
            memories=memories,
            outputs=outputs,
            samples=outputs,
            rewards=np.zeros((horizon, worlds)),
            terminated=flags,
            ended=flags,
            dropped=flags,
            final_observations=observations[0, :0],
            final_memories=memories[0, :0],
            means=np.zeros(0),
            squares=np.zeros(0),
        )

    @classmethod
    def join(cls, shards: Sequence["Experience"]) -> "Experience":
        if len(shards) == 1:
            return shards[0]
        columns = zip(cls._fields, zip(*shards, strict=True), strict=True)
        return cls._make(np.concatenate(arrays, axis=1 if name in _BY_STEP else 0) for name, arrays in columns)

    def split(self, count: int) -> list["Experience"]:
        """So many groups of worlds, each of whole blocks."""
        endings = self.ended.sum(axis=0).reshape(count, -1).sum(axis=1)

        def pieces(name: str, array: Array) -> list[Array]:
            if name in _BY_STEP:
                return np.split(array, count, axis=1)
            return np.split(array, np.cumsum(endings)[:-1] if name in _BY_ENDING else count)

        columns = map(pieces, self._fields, self)
        return [Experience(*arrays) for arrays in zip(*columns, strict=True)]

    @property
    def ends(self) -> tuple[Array, Array]:
        """The times and the worlds at which episodes ended, by world and then by time."""
        worlds, times = self.ended.T.nonzero()
        return times, worlds

    @property
    def observed(self) -> Normaliser:
        """The statistics of the environment's observations, flat, without the images that the policy takes raw."""
        counts = np.full(len(self.means), self.rewards.size / len(self.means))
        return Normaliser.pooled(counts, self.means, self.squares)


class Group(NamedTuple):
    """The experience of the worlds from `first` on, which gives one gradient."""

    first: int
    experience: Experience
