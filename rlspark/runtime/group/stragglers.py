"""Which member holds the others up for so long that the group is quicker without it."""

import math
from collections import Counter
from collections.abc import Mapping
from statistics import median

# A first job compiles, and any may meet a hiccup.
_SLOW_JOBS = 5
# The slowest member has to take this much longer than a job would without it.
_LEAST_FACTOR, _LEAST_SECONDS = 1.5, 0.02
BENCHED_SECONDS = 120.0


class Stragglers:
    """It reads no clock."""

    def __init__(self) -> None:
        self._slow_jobs: Counter[str] = Counter()
        self._benched_until: dict[str, float] = {}

    def fit(self, workers: list[str], now: float) -> list[str]:
        """Those that are not sitting out, if there are any."""
        self._benched_until = {worker: until for worker, until in self._benched_until.items() if until > now}
        return [worker for worker in workers if worker not in self._benched_until] or workers

    def note(self, seconds: Mapping[str, float], pieces: Mapping[str, int], workers: int, now: float) -> str | None:
        """Takes in one job, and returns the member that has to sit out, if any.

        Args:
            pieces: Each member's share of the work, in equal pieces that can move.
            workers: All that are fit, members or not.
        """
        if len(seconds) < 2:
            return None
        slowest = max(seconds, key=seconds.__getitem__)
        usual = median(seconds[member] / pieces[member] for member in seconds if member != slowest)
        without = usual * math.ceil(sum(pieces.values()) / max(workers - 1, 1))
        bound = max(_LEAST_FACTOR * without, without + _LEAST_SECONDS)
        self._slow_jobs = Counter({each: self._slow_jobs[each] + 1 for each in seconds if seconds[each] > bound})
        if self._slow_jobs[slowest] < _SLOW_JOBS:
            return None
        del self._slow_jobs[slowest]
        self._benched_until[slowest] = now + BENCHED_SECONDS
        return slowest
