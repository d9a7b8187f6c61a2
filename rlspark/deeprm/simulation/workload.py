"""Where job sets come from, and the paper's random workload."""

from dataclasses import dataclass, replace
from typing import Annotated, Protocol

import numpy as np
from msgspec import Meta

from rlspark.deeprm.policies.cluster import Cluster
from rlspark.deeprm.simulation.jobs import MAX_JOBS, NEVER, JobSets
from rlspark.errors import InputError
from rlspark.settings import Count, Settings, Share, checked, setting

# The first word of every seed, so that no seed makes training meet the job sets of a test.
TRAINING, TESTING, ACTIONS, WEIGHTS, TEACHING = range(5)
SHORT_SHARE = 0.8


class Workload(Protocol):
    @property
    def ticks(self) -> int:
        """An episode lasts at least this long."""

    @property
    def long(self) -> int:
        """The duration from which a job counts as long."""

    @property
    def most_jobs(self) -> int:
        """No job set has more."""

    @property
    def load(self) -> float:
        """The work that arrives, as a share of the capacity of the busiest resource."""

    @property
    def checksum(self) -> int:
        """Changes with whatever the environment's arguments leave open, such as a file's content."""

    def busier(self, factor: float) -> "Workload":
        """The same jobs, arriving `factor` times as often."""

    def load_sweep(self) -> list["Workload"]:
        """Light to heavy versions, for the figure of slowdown against load."""

    def draw(self, random: np.random.Generator, count: int) -> JobSets:
        """Job sets to train on."""

    def unseen(self, seed: int, count: int) -> JobSets:
        """Job sets to test on."""


@dataclass(frozen=True)
class RandomWorkload(Settings):
    """One job a tick with probability `rate`. Four in five are short, and each leans on one resource."""

    cluster: Cluster
    rate: Share = setting(0.7, "The chance that a job arrives in a tick.")
    ticks: Annotated[int, Meta(ge=2, le=MAX_JOBS)] = setting(50, "Jobs arrive in the ticks before this one.")
    longest: Count = setting(15, "The greatest duration.")
    largest: Count | None = setting(None, "The greatest demand. By default the capacity.")
    checksum = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.longest >= self.cluster.horizon:
            raise InputError(f"longest={self.longest} needs a horizon above it, not horizon={self.cluster.horizon}.")
        if self.largest is not None:
            checked("largest", self.largest, Annotated[int, Meta(ge=1, le=min(self.cluster.capacity))])

    def draw(self, random: np.random.Generator, count: int) -> JobSets:
        shape, resources = (self.ticks - 1, count), self.cluster.resources
        arrival = np.where(random.random(shape) < self.rate, np.arange(1, self.ticks)[:, None], NEVER)
        short, long = (random.integers(low, high, shape, endpoint=True) for low, high in self._durations())
        duration = np.where(random.random(shape) < SHORT_SHARE, short, long)
        minor, major = (random.integers(low, high, (resources, *shape), endpoint=True) for low, high in self._demands())
        demand = np.where(np.arange(resources)[:, None, None] == random.integers(resources, size=shape), major, minor)
        order, episode = np.argsort(arrival, axis=0, kind="stable"), np.arange(count)
        return JobSets(*(part[..., order, episode].astype(np.int32, order="C") for part in (arrival, duration, demand)))

    def unseen(self, seed: int, count: int) -> JobSets:
        return self.draw(np.random.default_rng([TESTING, seed]), count)

    def busier(self, factor: float) -> Workload:
        return replace(self, rate=min(self.rate * factor, 1))

    def load_sweep(self) -> list[Workload]:
        return [replace(self, rate=tenths / 10) for tenths in range(1, 11)]

    @property
    def long(self) -> int:
        return self._durations()[1][0]

    @property
    def most_jobs(self) -> int:
        return self.ticks - 1

    @property
    def load(self) -> float:
        short, long = np.mean(self._durations(), axis=1)
        minor, major = ((low + high) / 2 for low, high in self._demands())
        demand = np.ravel(minor + (major - minor) / self.cluster.resources) / self.cluster.capacity
        return float(self.rate * (SHORT_SHARE * short + (1 - SHORT_SHARE) * long) * demand.max())

    def _durations(self) -> list[tuple[int, int]]:
        return [(1, max(self.longest // 5, 1)), (max(2 * self.longest // 3, 1), self.longest)]

    def _demands(self) -> list[tuple[np.ndarray, np.ndarray]]:
        largest = np.array([self.largest or capacity for capacity in self.cluster.capacity])[:, None, None]
        return [(np.ones_like(largest), np.maximum(largest // 5, 1)), (np.maximum(largest // 2, 1), largest)]
