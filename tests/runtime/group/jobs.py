import os
import signal
from dataclasses import dataclass

import numpy as np

from rlspark.runtime.group.job import gathered

SIZE = 50_000


@dataclass(frozen=True)
class Adding:
    """Adds up the ranks a few times. `mishap` befalls the last member between two sums."""

    members: int
    mishap: str = ""

    def program(self, rank, parcel):
        sums = []
        for turn in range(3):
            if turn == 1 and rank == self.members - 1 and self.mishap:
                befall(self.mishap)
            total = yield np.arange(SIZE, dtype=np.int32) * (rank + turn)
            sums.append(int(total.sum(dtype=np.int64)) // (SIZE * (SIZE - 1) // 2))
        table = yield from gathered({rank: np.array([np.pi * rank, -1e-300])}, self.members)
        return sums, table.tolist(), parcel

    def merge(self, results):
        return results

    def expected(self, parcels=None):
        ranks = range(self.members)
        sums = [sum(ranks) + turn * self.members for turn in range(3)]
        table = [[np.pi * rank, -1e-300] for rank in ranks]
        return [(sums, table, parcel) for parcel in parcels or [None] * self.members]


def befall(mishap):
    if mishap == "error":
        raise KeyError("of the job's own")
    os.kill(os.getpid(), getattr(signal, mishap))
