"""A job log in seconds, the usual schedulers of batch systems, and the measures of a schedule."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlspark.deeprm.policies.backfill import SHORTEST_SECONDS, Plan
from rlspark.policy.parameters import Array

HEADINGS = ("bounded slowdown", "mean wait (h)", "95% wait (h)", "longest wait (h)", "utilisation (%)")
_Z_BITS = 12


class Window(NamedTuple):
    """Consecutive jobs, in order of arrival from time 0. Times are in seconds, and demands are whole units."""

    arrival: Array
    duration: Array
    estimate: Array  # the run time that schedulers go by
    demand: Array  # [job, resource]
    capacity: Array
    share: Array  # the largest that the job takes of any resource
    by_size: Array  # the jobs, ordered so that neighbours have like demands and estimates

    @classmethod
    def of(cls, arrival: Array, duration: Array, estimate: Array, demand: Array, capacity: Array) -> "Window":
        given = [np.array(part, float, order="C") for part in (arrival, duration, estimate, demand, capacity)]
        return cls._make([*given, np.max(demand / capacity, axis=1), _z_order([estimate, *demand.T])])

    @property
    def sizes(self) -> Array:
        """What a `BackfillPolicy` sees."""
        return np.stack([self.estimate, self.share], axis=1)


def _z_order(columns: list[Array]) -> Array:
    """Sorts rows by the interleaved bits of their quantiles, so that a run of rows is alike in every column."""
    quantiles = np.array([np.searchsorted(np.sort(column), column) * 2**_Z_BITS // len(column) for column in columns])
    return np.lexsort([2 ** np.arange(len(columns)) @ (quantiles >> bit & 1) for bit in range(_Z_BITS)])


def baseline_plan(name: str, jobs: Window) -> Plan:
    """The plan of "fcfs", "easy" or "sjf", which starts the shortest job that fits."""
    if name == "sjf":
        return Plan(jobs.estimate, reserve_after=np.inf)
    return Plan(jobs.arrival, reserve_after=0, backfill=name == "easy")


def bounded_slowdowns(wait: Array, duration: Array) -> Array:
    """The bound keeps the briefest jobs from deciding the mean."""
    slowdowns: Array = np.maximum((wait + duration) / np.maximum(duration, SHORTEST_SECONDS), 1)
    return slowdowns


class Measures(NamedTuple):
    """Over all the jobs of some windows. Waits are in seconds."""

    bounded_slowdown: float
    mean_wait: float
    wait_95: float
    longest_wait: float
    utilisation: float  # of the busiest resource, from each window's first arrival to its last end

    @classmethod
    def of(cls, windows: Sequence[Window], starts: Sequence[Array]) -> "Measures":
        wait = np.concat(starts) - np.concat([jobs.arrival for jobs in windows])
        slowdown = bounded_slowdowns(wait, np.concat([jobs.duration for jobs in windows]))
        used = sum(jobs.duration @ jobs.demand / jobs.capacity for jobs in windows)
        span = sum(np.max(start + jobs.duration) for jobs, start in zip(windows, starts, strict=True))
        return cls(
            *map(float, (slowdown.mean(), wait.mean(), np.percentile(wait, 95), wait.max(), np.max(used) / span))
        )

    @property
    def shown(self) -> Array:
        """In the units of the HEADINGS."""
        shown: Array = np.array(self) / [1, 3600, 3600, 3600, 0.01]
        return shown
