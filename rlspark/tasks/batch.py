"""`EnvBatch`: copies of one environment that step together, and the records of their steps and episodes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Literal, NamedTuple, TypeAlias

import gymnasium
import numpy as np

from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.storage.states import stored_as

Env: TypeAlias = gymnasium.Env[object, object]
Options: TypeAlias = dict[str, object] | None
Summary: TypeAlias = dict[str, float]
"""An episode's figures by name: those of its `Scoring`, its last `is_success`, and `final_KEY` and `total_KEY` for each
logged key of `info`. A name that starts with "_" serves a fitness, and is not shown."""
Recovery: TypeAlias = Literal["snapshot", "replay", "restart"]
"""How a lost world comes back: from a snapshot, by replaying its actions, or in a new episode."""

TRAINING_EPISODE = "training_episode"
"""An option that the collector gives a batch with snapshots: "first" for a world's first episode, and then "next"."""


class Transition(NamedTuple):
    """One row for each world that was stepped. The observations are a structured array, and the rewards float64.

    Attributes:
        dropped: The positions whose step gave nothing, with the exception if there was one. Their episodes are over.
    """

    observations: Array
    rewards: Array
    terminated: Array
    truncated: Array
    dropped: Mapping[int, Exception | None] = {}

    @classmethod
    def blank(cls, count: int, dtype: np.dtype[np.void]) -> "Transition":
        return cls(np.zeros(count, dtype), np.zeros(count), np.zeros(count, bool), np.zeros(count, bool))


@stored_as("played episodes")
class Played(NamedTuple):
    """One row for each episode that has ended.

    Attributes:
        failed: Whether an error cut it short.
        errors: The texts of the errors that were survived meanwhile.
        sums, squares: The sums of an episode's flat observations and of their squares. Only the first may have them.
    """

    returns: Array
    lengths: Array
    failed: Array
    summaries: Sequence[Summary]
    errors: Sequence[str] = ()
    sums: Array = np.zeros((0, 0))
    squares: Array = np.zeros((0, 0))

    @classmethod
    def empty(cls) -> "Played":
        return cls(np.zeros(0), np.zeros(0), np.zeros(0, bool), [])

    @classmethod
    def join(cls, parts: Sequence["Played"]) -> "Played":
        return cls(
            returns=np.concatenate([part.returns for part in parts]),
            lengths=np.concatenate([part.lengths for part in parts]),
            failed=np.concatenate([part.failed for part in parts]),
            summaries=list(chain.from_iterable(part.summaries for part in parts)),
            errors=list(chain.from_iterable(part.errors for part in parts)),
            sums=np.concatenate([part.sums for part in parts]),
            squares=np.concatenate([part.squares for part in parts]),
        )

    def take(self, indices: Array) -> "Played":
        """These episodes, without the errors and the sums."""
        summaries = [self.summaries[index] for index in indices.tolist()]
        return Played(self.returns[indices], self.lengths[indices], self.failed[indices], summaries)

    def figure(self, name: str) -> Array:
        """Each episode's figure of this name, or 0 where it has none."""
        return np.array([summary.get(name, 0.0) for summary in self.summaries])

    @property
    def observed(self) -> Normaliser:
        """The statistics of the observations in the episodes that have `sums`."""
        counts = np.maximum(self.lengths[: len(self.sums)], 1)
        means = self.sums / counts[:, None]
        return Normaliser.pooled(counts, means, np.maximum(self.squares - self.sums * means, 0))


class EnvBatch(ABC):
    """A world's episode depends only on its seed, its options and its actions. One that has ended waits for `reset`.

    Only where the option `TRAINING_EPISODE` is "next" may it depend on the world's last episode too.

    `rows` is an array of the numbers of some worlds.

    Attributes:
        block: Worlds that are worth stepping together. They share a random stream and stay on one worker.
    """

    size = 0
    block = 1
    recovery: Recovery = "replay"

    @abstractmethod
    def resize(self, size: int) -> None:
        """Adds or removes worlds at the end. Those that stay keep their episodes."""

    @abstractmethod
    def reset(self, rows: Array, seeds: Array, options: Options = None) -> Array:
        """Starts episodes, and returns their first observations."""

    @abstractmethod
    def step(self, actions: Array, rows: Array | None = None) -> Transition:
        """Steps `rows`, or else all worlds, with actions as `Actions.decode` gives them.

        Where the recovery is by snapshot, the worlds outside `rows` lose their episodes.
        """

    @abstractmethod
    def summaries(self, rows: Array) -> list[Summary]:
        """Each world's figures for its episode so far."""

    def snapshot(self) -> Array:
        """All that decides the worlds' futures, one row for each."""
        raise NotImplementedError

    def restore(self, snapshot: Array) -> None:
        """Puts a snapshot's rows, which may come from other batches, into the first worlds."""
        raise NotImplementedError

    def play(self, policy: Policy, vectors: Array, players: Array, seeds: Array, horizon: int) -> Played | None:
        """An episode from each seed with the flat parameters `vectors[players[i]]`, if it can run this policy itself.

        An episode that stopped being finite has `failed`.
        """
        return None

    def close(self) -> None:
        self.resize(0)


class CompiledBatch(EnvBatch):
    """A batch whose kernel steps all of its worlds in one call."""

    block = 32
    recovery = "snapshot"
    # While the other worlds are copies of the first of these, they need no new snapshot.
    _copied_for: Array | None = None

    @abstractmethod
    def _allocate(self, size: int) -> None: ...

    @abstractmethod
    def _reset(self, rows: Array, seeds: Array, options: Options) -> Array: ...

    @abstractmethod
    def _step_all(self, actions: Array) -> Transition: ...

    @abstractmethod
    def _restore(self, snapshot: Array) -> None: ...

    def resize(self, size: int) -> None:
        if size == self.size:
            return
        kept = self.snapshot()[:size] if self.size and size else None
        if size:
            self._allocate(size)
        self.size = size
        if kept is not None:
            self.restore(kept)

    def reset(self, rows: Array, seeds: Array, options: Options = None) -> Array:
        self._copied_for = None
        return self._reset(rows, seeds, options)

    def restore(self, snapshot: Array) -> None:
        self._copied_for = None
        self._restore(snapshot)

    def step(self, actions: Array, rows: Array | None = None) -> Transition:
        """The worlds outside `rows` step as copies of the first inside, so they meet no fault that it does not."""
        if rows is None:
            self._copied_for = None
            return self._step_all(actions)
        positions = np.zeros(self.size, int)
        positions[rows] = np.arange(len(rows))
        is_copied = self._copied_for is not None and np.array_equal(rows, self._copied_for)
        if len(rows) < self.size and not is_copied:
            self.restore(self.snapshot()[rows[positions]])
        self._copied_for = rows.copy()
        step = self._step_all(actions[positions])
        return Transition(step.observations[rows], step.rewards[rows], step.terminated[rows], step.truncated[rows])
