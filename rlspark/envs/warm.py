"""Keeps idle environments in a compute process, within a budget counted in worlds (a PyBullet world is 30 MB)."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rlspark.core.cache import WarmCache

WARM_WORLDS = 12
# The budget stretches this far for running episodes that keep coming back, such as those of concurrent runs.
BUSY_WORLDS = 64


@dataclass
class Loan:
    """An environment or a batch of them.

    Attributes:
        kind: Loans of one kind can stand in for each other.
        owner: Whose episodes are running in it, if anyone's.
        mark: The owner's note of how far those episodes have come.
    """

    value: Any
    kind: Hashable
    worlds: int
    owner: Hashable = None
    mark: Hashable = None


class WarmPool:
    def __init__(self) -> None:
        self._idle: list[Loan] = []
        self._displaced: deque[Hashable] = deque(maxlen=1024)

    @contextmanager
    def loan(self, kind: Hashable, worlds: int, build: Callable[[], Any], owner: Hashable = None) -> Iterator[Loan]:
        """Lends the owner's own entry if it is here, else a spare or a new one. It is closed if the borrower fails."""
        loan = self._take(kind, worlds, owner) or Loan(build(), kind, worlds)
        if loan.owner != owner:
            loan.owner, loan.mark = owner, None
        try:
            yield loan
        except BaseException:
            loan.value.close()
            raise
        self._idle.append(loan)

    def _take(self, kind: Hashable, worlds: int, owner: Hashable) -> Loan | None:
        for wanted in (owner, None):
            for index, loan in enumerate(self._idle):
                if (loan.kind, loan.owner) == (kind, wanted):
                    return self._idle.pop(index)
        budget = BUSY_WORLDS if owner is not None and owner in self._displaced else WARM_WORLDS
        spare = None
        while self._idle and sum(loan.worlds for loan in self._idle) + worlds > budget:
            oldest = self._idle.pop(0)
            self._displaced.append(oldest.owner)
            if spare is None and oldest.kind == kind:
                spare = oldest
            else:
                oldest.value.close()
        return spare

    def close(self) -> None:
        while self._idle:
            self._idle.pop().value.close()


def warm_pool(cache: WarmCache) -> WarmPool:
    pool: WarmPool = cache.setdefault("rlspark.envs", WarmPool())
    return pool
