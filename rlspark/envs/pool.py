"""Keeps environments in a compute process between tasks."""

import time
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from rlspark.runtime.cache import WarmCache

# A PyBullet world takes 30 MB.
SPARE_WORLDS = 12
# A run releases its worlds as it ends, so this matters only where it could not.
ABANDONED_SECONDS = 900.0


class Closable(Protocol):
    def close(self) -> None: ...


T = TypeVar("T", bound=Closable)


@dataclass(eq=False)
class Entry(Generic[T]):
    """An environment or a batch of them.

    Attributes:
        kind: Entries of one kind can stand in for each other.
        owner: The run and the shard whose episodes are running in it, or None for a spare.
        state_id: Names the point that those episodes have reached.
        kept: Whatever else belongs to that point, and stays on this worker.
    """

    value: T
    kind: Hashable
    owner: tuple[str, int] | None = None
    state_id: str | None = None
    kept: Any = None
    returned_at: float = 0.0

    @property
    def worlds(self) -> int:
        """Its share of the budget, in which a block of compiled worlds counts as one."""
        return int(-(-getattr(self.value, "size", 1) // getattr(self.value, "block", 1)))


class WorldPool:
    """Running episodes stay until their run releases them. Spares stay within a budget, and the oldest go first."""

    def __init__(self) -> None:
        self._idle: list[Entry[Any]] = []

    def find(self, state_id: str | None) -> Entry[Any] | None:
        return next((entry for entry in self._idle if state_id is not None and entry.state_id == state_id), None)

    @contextmanager
    def borrow(
        self, kind: Hashable, build: Callable[[], T], owner: tuple[str, int] | None = None
    ) -> Iterator[Entry[T]]:
        """The owner's entry if it is here, else a spare or a new one. It is closed if the borrower fails."""
        entry = self._take(kind, owner) or self._take(kind, None) or Entry(build(), kind)
        entry.owner = owner
        try:
            yield entry
        except BaseException:
            entry.value.close()
            raise
        entry.returned_at = time.monotonic()
        self._idle.append(entry)
        self._trim()

    def release(self, run: str, keep: Collection[int] = ()) -> None:
        """Makes spares of a run's shards, other than those in `keep`."""
        for entry in self._idle:
            if entry.owner is not None and entry.owner[0] == run and entry.owner[1] not in keep:
                entry.owner = entry.state_id = entry.kept = None
        self._trim()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().value.close()

    def _take(self, kind: Hashable, owner: tuple[str, int] | None) -> Entry[Any] | None:
        for index, entry in enumerate(self._idle):
            if (entry.kind, entry.owner) == (kind, owner):
                return self._idle.pop(index)
        return None

    def _trim(self) -> None:
        abandoned = time.monotonic() - ABANDONED_SECONDS
        spares = [entry for entry in self._idle if entry.owner is None or entry.returned_at < abandoned]
        while len(spares) > 1 and sum(entry.worlds for entry in spares) > SPARE_WORLDS:
            self._idle.remove(oldest := spares.pop(0))
            oldest.value.close()
        if spares and spares[0].worlds > SPARE_WORLDS:
            spares[0].state_id = spares[0].kept = None
            spares[0].value.resize(SPARE_WORLDS)


def world_pool(cache: WarmCache) -> WorldPool:
    pool: WorldPool = cache.setdefault("rlspark.envs", WorldPool())
    return pool
