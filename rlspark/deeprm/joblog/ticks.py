"""A job log as a workload for DeepRM-v0: cut into ticks, and clipped to the horizon."""

import math
import zlib
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from rlspark.deeprm.joblog.jobs import ROUNDING, JobLog, load_jobs
from rlspark.deeprm.joblog.trace import Trace
from rlspark.deeprm.simulation.jobs import NEVER, Horizon, JobSets
from rlspark.deeprm.simulation.workload import Workload
from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.settings import checked

LONGEST_GAP = 500_000  # ticks; the cluster has long been empty by then, and a job set's arrivals stay within int32
UNCLIPPED_PERCENT = 99


@dataclass(frozen=True, eq=False)
class LogWorkload:
    """The usable jobs in order of arrival. Those from `split` on are held out."""

    trace: Trace
    tick: float  # seconds
    arrival: Array  # in ticks from the first, with fractions
    duration: Array
    demand: Array  # [resource, job]
    capacity: tuple[int, ...]
    split: int
    most_jobs: int
    long: int
    load: float
    checksum: int
    report: str
    speed: float = 1
    ticks = 0

    def draw(self, random: np.random.Generator, count: int) -> JobSets:
        if self.split == 0:
            raise InputError("No job of the log is left to train on. Give a longer log, or a smaller holdout.")
        return self._windows(random.integers(max(self.split - self.most_jobs, 0) + 1, size=count), self.split)

    def unseen(self, seed: int, count: int) -> JobSets:
        """The held-out jobs in consecutive job sets; an even spread of those, if there are more than `count`."""
        firsts = np.arange(self.split, len(self.arrival), self.most_jobs)
        if not len(firsts):
            raise InputError("No job of the log is held out to test on. Give a longer log, or a larger holdout.")
        count = min(count, len(firsts))
        return self._windows(firsts[np.arange(count) * len(firsts) // count], len(self.arrival))

    def busier(self, factor: float) -> Workload:
        return replace(self, speed=self.speed * factor, load=self.load * factor)

    def load_sweep(self) -> list[Workload]:
        return [self.busier(factor) for factor in (0.5, 0.75, 1, 1.5, 2)]

    def _windows(self, firsts: Array, end: int) -> JobSets:
        rows = firsts + np.arange(self.most_jobs)[:, None]
        real_job, rows = rows < end, np.minimum(rows, end - 1)
        ticks = np.floor(self.arrival[rows] / self.speed + ROUNDING)
        arrival = 1 + np.cumsum(np.minimum(np.diff(ticks, axis=0, prepend=ticks[:1]), LONGEST_GAP), axis=0)
        return JobSets(np.where(real_job, arrival, NEVER).astype(np.int32), self.duration[rows], self.demand[:, rows])


def load_trace(trace: Trace, horizon: int) -> LogWorkload:
    return _in_ticks(trace, load_jobs(trace), checked("horizon", horizon, Horizon) - 1)


@lru_cache(maxsize=1)
def _in_ticks(trace: Trace, log: JobLog, longest: int) -> LogWorkload:
    tick = trace.tick or _tick_for(log.duration, longest)
    arrival = (log.arrival - log.arrival[0]) / tick
    ticks = np.maximum(np.ceil(log.duration / tick - ROUNDING), 1)
    duration, too_long = np.minimum(ticks, longest).astype(np.int32), ticks > longest
    load = float(np.max(log.demand @ duration.astype(float) / log.capacity) / (arrival[-1] + 1))
    report = (
        f"{log.summary} {np.sum(too_long | log.too_large):,} clipped ({too_long.sum():,} to {longest} ticks, "
        f"{log.too_large.sum():,} to the capacity). Load: {load:.0%}.\nTick: {tick:g} s. "
        f"{np.mean(log.duration < tick):.0%} of the jobs are shorter, and count as one tick long. Slowdowns in ticks "
        "cannot be set beside published ones: --replay gives those, in seconds."
    )
    checksum = zlib.crc32(log.demand.tobytes(), zlib.crc32(duration.tobytes(), zlib.crc32(arrival.tobytes())))
    long, window = int(np.percentile(duration, 80)) + 1, min(trace.window, len(duration))
    jobs = arrival, duration, log.demand
    return LogWorkload(trace, tick, *jobs, log.capacity, log.split, window, long, load, checksum, report)


def _tick_for(seconds: Array, longest: int) -> float:
    needed = float(np.percentile(seconds, UNCLIPPED_PERCENT, method="higher")) / longest
    return float(math.ceil(needed)) if needed > 1 or not np.any(seconds % 1) else max(needed, 1e-9)
