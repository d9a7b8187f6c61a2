"""A log of rows that keeps only the latest, and that a checkpoint stores piece by piece."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rlspark.policy.parameters import Array


@dataclass(frozen=True, eq=False)
class Ring:
    """Rows `start` up to `stop`, numbered from the first that was ever appended.

    A ring shares its storage with those made from it. The storage has spare rows, so a ring stays whole until more
    than that many have been appended after it.

    Attributes:
        checksums: One for each row of `storage`, so that a checkpoint need not read the rows to vouch for them.
    """

    storage: Array
    checksums: NDArray[np.uint32]
    capacity: int
    stop: int = 0

    @classmethod
    def empty(cls, dtype: np.dtype[np.void], capacity: int, spare: int) -> "Ring":
        return cls(np.zeros(capacity + spare, dtype), np.zeros(capacity + spare, "<u4"), capacity)

    @property
    def start(self) -> int:
        return max(self.stop - self.capacity, 0)

    def appended(self, rows: Array) -> "Ring":
        stop = self.stop + len(rows)
        kept = np.ascontiguousarray(rows[-self.capacity :], self.storage.dtype)
        places = np.arange(stop - len(kept), stop) % len(self.storage)
        self.storage[places] = kept
        self.checksums[places] = [zlib.crc32(row.data) for row in kept.view(np.uint8).reshape(len(kept), kept.itemsize)]
        return replace(self, stop=stop)

    def checksum(self, rows: range) -> int:
        return zlib.crc32(self.checksums[np.arange(rows.start, rows.stop) % len(self.storage)].tobytes())

    def take(self, numbers: Array) -> Array:
        return np.asarray(self.storage.take(numbers % len(self.storage)))

    def column(self, field: str, numbers: Array) -> Array:
        return np.asarray(self.storage[field][numbers % len(self.storage)])
