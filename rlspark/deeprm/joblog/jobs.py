"""The jobs of a log that ran, fitted to a cluster and split for training and testing. Times are in seconds."""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rlspark.deeprm.joblog.trace import Trace
from rlspark.deeprm.simulation.jobs import MAX_CAPACITY
from rlspark.deeprm.simulation.replay import Window
from rlspark.errors import InputError
from rlspark.policy.parameters import Array

if TYPE_CHECKING:
    from rlspark.deeprm.joblog.reader import Log

FINE_UNITS = 720_720  # divisible by 1 to 16, so that halves, thirds and the like still fill a resource exactly
ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class JobLog:
    """In order of arrival. The jobs from `split` on are held out."""

    arrival: Array
    duration: Array
    estimate: Array
    demand: Array  # [resource, job], in whole units and at most the capacity
    capacity: tuple[int, ...]
    too_large: Array  # the jobs that asked for more
    split: int
    summary: str

    def part(self, held_out: bool) -> Array:
        """The jobs that a replay runs. Those larger than the cluster could never start."""
        in_part = (np.arange(len(self.arrival)) >= self.split) == held_out
        if len(rows := np.flatnonzero(in_part & ~self.too_large)):
            return rows
        use, fix = ("held out to test on", "larger") if held_out else ("left to train on", "smaller")
        others = ", or a larger capacity" * bool(self.too_large.any())
        raise InputError(f"No job of the log is {use}. Give a longer log, or a {fix} holdout{others}.")

    def window(self, rows: Array, speed: float = 1) -> Window:
        """These jobs, arriving `speed` times as often."""
        times = (self.arrival[rows] - self.arrival[rows[0]]) / speed, self.duration[rows], self.estimate[rows]
        return Window.of(*times, self.demand[:, rows].T, np.array(self.capacity))

    @property
    def report(self) -> str:
        return f"{self.summary} {self.too_large.sum():,} left out as larger than the capacity."

    @cached_property
    def checksum(self) -> int:
        parts = self.arrival, self.duration, self.estimate, self.demand, np.array(self.capacity)
        return zlib.crc32(b"".join(part.tobytes() for part in parts))


def load_jobs(trace: Trace) -> JobLog:
    if not (path := Path(trace.path)).is_file():
        raise InputError(f"The job log {trace.path} {'is not a regular file' if path.exists() else 'does not exist'}.")
    status = path.stat()
    return _load(trace, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=1)
def _load(trace: Trace, _version: object) -> JobLog:
    from rlspark.deeprm.joblog.reader import read_log  # pandas is slow to import, and the workers read no log

    log = read_log(trace)
    rows, skipped = _usable_rows(trace, log)
    amounts, notes = np.nan_to_num(log.demand[:, rows]), list(log.notes)
    limits = _limits(trace, log, amounts)
    units = [_in_units(np.minimum(amount, limit), limit) for amount, limit in zip(amounts, limits, strict=True)]
    demand, capacity = np.stack([demand for demand, _ in units]), tuple(capacity for _, capacity in units)
    split = len(rows) - math.ceil(len(rows) * trace.holdout - ROUNDING)

    estimate = duration = log.duration[rows]
    if log.estimate is not None:
        if not (known := log.estimate[rows] > 0).any():
            raise InputError(f"No job of {trace.path} has a requested time. Leave out --estimates.")
        estimate = np.where(known, log.estimate[rows], np.nanmax(log.estimate[rows]))
        notes += [] if known.all() else [f"Unknown requested times, taken as the longest: {np.sum(~known):,}."]
    if unknown := np.isnan(log.demand[:, rows]).sum():
        notes.append(f"Unknown demands, taken as 0: {unknown:,}.")
    resources = ", ".join(f"{name} {limit:g}" for name, limit in zip(log.names[2:], limits, strict=True))
    origin = "" if trace.capacity or log.capacity else " (the largest demands; set it with --capacity)"
    summary = (
        f"{trace.path}: {len(rows):,} jobs, of which the last {len(rows) - split:,} are for testing. "
        f"Capacity: {resources}{origin}.\n{' '.join([*notes, skipped])}."
    )
    too_large = np.any(amounts > np.array(limits)[:, None], axis=0)
    return JobLog(log.arrival[rows], duration, estimate, demand, capacity, too_large, split, summary)


def _usable_rows(trace: Trace, log: "Log") -> tuple[Array, str]:
    """The rows of jobs that ran, in order of arrival, and a sentence on the others."""
    faults = np.stack([np.isnan(log.arrival), ~(log.duration > 0), ~np.any(log.demand > 0, axis=0)])
    unusable = faults.any(axis=0)
    skipped = f"{unusable.sum():,} skipped"
    if unusable.any():
        first = unusable.argmax()
        place = f"line {log.line[first]}, column {log.names[faults[:, first].argmax()]!r}"
        skipped += f" for lack of an arrival, a duration or a demand (the first: {place})"
    rows = np.flatnonzero(~unusable)
    if not len(rows):
        raise InputError(f"The job log {trace.path} holds no usable job: {skipped}.")
    return rows[np.argsort(log.arrival[rows], kind="stable")], skipped


def _limits(trace: Trace, log: "Log", amounts: Array) -> tuple[float, ...]:
    limits = trace.capacity or log.capacity or tuple(float(largest) or 1.0 for largest in amounts.max(axis=1))
    if len(limits) not in (1, len(amounts)):
        raise InputError(f"capacity has {len(limits)} numbers, but {trace.path} has the resources {log.names[2:]}.")
    return limits * (len(amounts) // len(limits))


def _in_units(amounts: Array, limit: float) -> tuple[Array, int]:
    """Whole numbers stay as they are. Fractions and huge amounts become fine shares of the capacity."""
    if limit <= MAX_CAPACITY and limit % 1 == 0 and not np.any(amounts % 1):
        return amounts.astype(np.int32), int(limit)
    return np.floor(amounts / limit * FINE_UNITS + ROUNDING).astype(np.int32), FINE_UNITS
