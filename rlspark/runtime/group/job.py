"""What a group runs, and what comes of it."""

import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Vector: TypeAlias = NDArray[np.int32]
Program: TypeAlias = Generator[Vector, Vector, T]
"""Yields a vector, which it gives up, and is sent the sum of all members'. All must yield the same sizes."""


class Job(Protocol[T_co]):
    """Every member gets the same."""

    def program(self, rank: int, parcel: Any) -> Program[Any]:
        """`parcel` is what the driver sent to this member alone, or None."""
        ...

    def merge(self, results: list[Any]) -> T_co:
        """Makes one value of the programs' results, on a worker if it can, so that the driver reads only one."""
        ...


class BrokenGroupError(Exception):
    """A member was lost, or lost touch with another. The job can be run again on a new group."""


class Ended(NamedTuple):
    """One member's program. `seconds` leave out its waits, and `traffic` is the bytes that it sent and received."""

    result: object
    seconds: float
    traffic: int


class Outcome(NamedTuple, Generic[T]):
    """`seconds` has each member's, and `traffic` is the busiest one's."""

    value: T
    seconds: list[float]
    traffic: int

    @classmethod
    def of(cls, job: Job[T], ends: Sequence[Ended]) -> "Outcome[T]":
        value = job.merge([end.result for end in ends])
        return cls(value, [end.seconds for end in ends], max(end.traffic for end in ends))


class Running:
    """A program, and the time that it has taken."""

    def __init__(self, job: Job[object], rank: int, parcel: object) -> None:
        self._program = job.program(rank, parcel)
        self._seconds = 0.0

    def finish(self, add: Callable[[Vector], Vector]) -> Ended:
        """Runs it to its end. `add` gives the sum of all members' vectors."""
        step = self.advance()
        while not isinstance(step, Ended):
            step = self.advance(add(step))
        return step

    def advance(self, total: Vector | None = None) -> Vector | Ended:
        began = time.perf_counter()
        try:
            return next(self._program) if total is None else self._program.send(total)
        except StopIteration as stop:
            return Ended(stop.value, self._seconds + time.perf_counter() - began, 0)
        finally:
            self._seconds += time.perf_counter() - began


def gathered(rows: dict[int, NDArray[np.float64]], count: int) -> Program[NDArray[np.float64]]:
    """A table of `count` rows, of which each member gives some. The others add zeros to their bits, so it is exact."""
    table = np.zeros((count, len(next(iter(rows.values())))))
    for index, row in rows.items():
        table[index] = row
    total = yield table.ravel().view(np.int32)
    return total.view(np.float64).reshape(table.shape)
