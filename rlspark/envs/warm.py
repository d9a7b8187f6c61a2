"""Keeps idle environments in a compute process, within a budget counted in worlds (a PyBullet world is 30 MB)."""

import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rlspark.core.cache import WarmCache

WARM_WORLDS = 12
STALE_SECONDS = 120.0


@dataclass(eq=False)
class Loan:
    """An environment or a batch of them.

    Attributes:
        kind: Loans of one kind can stand in for each other.
        mark: Names the episodes that are running in it, if a borrower left some to continue later.
    """

    value: Any
    kind: Hashable
    worlds: int
    mark: Hashable = None
    returned_at: float = 0.0


class WarmPool:
    """Past its budget, a new entry replaces the oldest.

    The pool grows only when episodes that it displaced come back, as those of concurrent runs do. Otherwise they would
    push each other out in turn, and every task would begin with a replay.
    """

    def __init__(self) -> None:
        self._idle: list[Loan] = []
        self._displaced: deque[Hashable] = deque(maxlen=4096)

    def holds(self, kind: Hashable, mark: Hashable) -> bool:
        return any((loan.kind, loan.mark) == (kind, mark) for loan in self._idle)

    @contextmanager
    def loan(self, kind: Hashable, worlds: int, build: Callable[[], Any], mark: Hashable = None) -> Iterator[Loan]:
        """Lends the entry with `mark` if it is here, else a spare or a new one. It is closed if the borrower fails."""
        loan = self._take(kind, mark) or self._take(kind, None) or self._make_room(kind, worlds, mark)
        loan = loan or Loan(build(), kind, worlds)
        try:
            yield loan
        except BaseException:
            loan.value.close()
            raise
        loan.returned_at = time.monotonic()
        self._idle.append(loan)

    def _take(self, kind: Hashable, mark: Hashable) -> Loan | None:
        for index, loan in enumerate(self._idle):
            if (loan.kind, loan.mark) == (kind, mark):
                return self._idle.pop(index)
        return None

    def _make_room(self, kind: Hashable, worlds: int, mark: Hashable) -> Loan | None:
        """Closes old entries, but returns one of `kind` for re-use."""
        to_free = 0 if mark is not None and mark in self._displaced else worlds
        spare = None
        while self._idle and sum(loan.worlds for loan in self._idle) + worlds > WARM_WORLDS:
            if to_free <= 0 and time.monotonic() - self._idle[0].returned_at < STALE_SECONDS:
                break
            oldest = self._idle.pop(0)
            to_free -= oldest.worlds
            self._displaced.append(oldest.mark)
            if spare is None and oldest.kind == kind:
                spare, oldest.mark = oldest, None
            else:
                oldest.value.close()
        return spare

    def close(self) -> None:
        while self._idle:
            self._idle.pop().value.close()


def warm_pool(cache: WarmCache) -> WarmPool:
    pool: WarmPool = cache.setdefault("rlspark.envs", WarmPool())
    return pool
