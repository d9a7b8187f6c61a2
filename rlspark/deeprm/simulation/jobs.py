"""The limits of a cluster, its jobs, and job sets laid out as arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from rlspark.deeprm.policies.cluster import Cluster
from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.settings import checked

MAX_JOBS = 10_000
MAX_RESOURCES = 32
MAX_CAPACITY = 1_000_000
LAST_ARRIVAL = 1_000_000_000
NEVER = 2**31 - 1  # the arrival tick of the padding that brings job sets to one length

Horizon = Annotated[int, Meta(ge=2, le=256)]
_Capacity = Annotated[
    tuple[Annotated[int, Meta(ge=1, le=MAX_CAPACITY)], ...], Meta(min_length=1, max_length=MAX_RESOURCES)
]


def checked_cluster(capacity: object, slots: object, horizon: object, backlog: object) -> Cluster:
    return Cluster(
        checked("capacity", capacity, _Capacity),
        checked("slots", slots, Annotated[int, Meta(ge=1, le=128)]),
        checked("horizon", horizon, Horizon),
        checked("backlog", backlog, Annotated[int, Meta(ge=0, le=MAX_JOBS)]),
    )


@dataclass(frozen=True)
class Job:
    """Arrives at tick `arrival` (1 or later), then holds `demand` units of each resource for `duration` ticks."""

    arrival: int
    duration: int
    demand: tuple[int, ...]


class JobSets(NamedTuple):
    """Jobs in order of arrival. Here and in the whole package, the last axis counts episodes."""

    arrival: Array  # [job, episode]
    duration: Array  # [job, episode]
    demand: Array  # [resource, job, episode]

    @property
    def episodes(self) -> int:
        return int(self.arrival.shape[-1])

    @property
    def job_count(self) -> int:
        return int(np.sum(self.arrival != NEVER))

    def take(self, episodes: Array) -> "JobSets":
        return JobSets(*(np.ascontiguousarray(part[..., episodes]) for part in self))


def empty_jobsets(resources: int, jobs: int, episodes: int) -> JobSets:
    shape = (max(jobs, 1), episodes)
    return JobSets(np.full(shape, NEVER, np.int32), np.ones(shape, np.int32), np.zeros((resources, *shape), np.int32))


def jobset_of(cluster: Cluster, jobs: Iterable[Job]) -> JobSets:
    """One checked job set. Jobs that arrive in the same tick keep their order."""
    if not isinstance(jobs, Iterable):
        raise InputError(f"jobs must be a list of rlspark.deeprm.Job, not {jobs!r}.")
    jobs = list(jobs)
    checked("The number of jobs in an episode", len(jobs), Annotated[int, Meta(ge=0, le=MAX_JOBS)])
    for index, job in enumerate(jobs):
        _check_job(cluster, job, f"jobs[{index}]")
    jobset = empty_jobsets(cluster.resources, len(jobs), 1)
    for row, job in enumerate(sorted(jobs, key=lambda job: job.arrival)):
        jobset.arrival[row], jobset.duration[row], jobset.demand[:, row, 0] = job.arrival, job.duration, job.demand
    return jobset


def _check_job(cluster: Cluster, job: Job, name: str) -> None:
    if not isinstance(job, Job):
        raise InputError(f"{name} must be an rlspark.deeprm.Job, not {job!r}.")
    checked(f"{name}.arrival", job.arrival, Annotated[int, Meta(ge=1, le=LAST_ARRIVAL)])
    durations = Annotated[int, Meta(ge=1, le=cluster.horizon - 1)]
    checked(f"{name}.duration, with horizon={cluster.horizon},", job.duration, durations)
    if not isinstance(job.demand, Sequence | np.ndarray) or len(job.demand) != cluster.resources:
        raise InputError(f"{name}.demand must have {cluster.resources} numbers, one a resource, not {job.demand!r}.")
    for resource, (units, capacity) in enumerate(zip(job.demand, cluster.capacity, strict=True)):
        checked(f"{name}.demand[{resource}]", units, Annotated[int, Meta(ge=0, le=capacity)])
