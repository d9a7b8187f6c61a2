"""A group whose sums go through the driver, with a round of tasks for each. Its members need only the pipeline."""

import math
import time
import uuid
from collections.abc import Sequence
from functools import reduce

import numpy as np

from rlspark.runtime.cache import WarmCache
from rlspark.runtime.current import Tasks, current
from rlspark.runtime.group.job import BrokenGroupError, Ended, Job, Outcome, Running, T, Vector
from rlspark.runtime.group.member import Seat
from rlspark.runtime.group.tasks import results_of, submit_to


class Relay:
    """`seconds` is how long it serves before the members try to reach each other again."""

    def __init__(self, workers: Sequence[str], seconds: float = math.inf) -> None:
        self._workers = workers
        self.expires_at = time.monotonic() + seconds

    def run(self, rl: Tasks, job: Job[T], parcels: Sequence[object] | None) -> Outcome[T]:
        workers, parcels = self._workers, parcels or [None] * len(self._workers)
        if len(workers) == 1:
            outcome: Outcome[T] = results_of(rl, [submit_to(rl, workers[0], _run_alone, job, parcels[0])])[0]
            return outcome
        name, shared = uuid.uuid4().hex, rl.put(job)
        seats = [(worker, Seat(name, rank)) for rank, worker in enumerate(workers)]
        steps = results_of(
            rl, [submit_to(rl, worker, _begin, seat, shared, parcels[seat.rank]) for worker, seat in seats]
        )
        while not isinstance(steps[0], Ended):
            total = rl.put(reduce(np.add, steps))
            steps = results_of(rl, [submit_to(rl, worker, _resume, seat, total) for worker, seat in seats])
        return Outcome.of(job, steps)

    def close(self, rl: Tasks) -> None:
        """Its members hold nothing between jobs."""


def _run_alone(job: Job[T], parcel: object) -> Outcome[T]:
    return Outcome.of(job, [Running(job, 0, parcel).finish(lambda own: own)])


def _begin(seat: Seat, job: Job[object], parcel: object) -> Vector | Ended:
    return _advance(seat, Running(job, seat.rank, parcel), None)


def _resume(seat: Seat, total: Vector) -> Vector | Ended:
    if (running := _paused().pop(seat, None)) is None:
        raise BrokenGroupError("a worker was replaced")
    return _advance(seat, running, total)


def _advance(seat: Seat, running: Running, total: Vector | None) -> Vector | Ended:
    step = running.advance(total)
    if not isinstance(step, Ended):
        _paused()[seat] = running
    return step


def _paused() -> WarmCache:
    """Two, since a lost member's task may run beside this worker's own. Those of a broken job are pushed out."""
    paused: WarmCache = current().cache.setdefault("rlspark.programs", WarmCache(2))
    return paused
