"""A cluster, and what a scheduler may know of it.

The functions run on NumPy and JAX arrays alike, and their last axis counts episodes.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from rlspark.policy.parameters import Array

IDLE_CAP = 10


@dataclass(frozen=True)
class Cluster:
    """`capacity` units of each resource, booked up to `horizon` ticks ahead. A scheduler sees `slots` waiting jobs."""

    capacity: tuple[int, ...] = (10, 10)
    slots: int = 10
    horizon: int = 20
    backlog: int = 60

    @property
    def resources(self) -> int:
        return len(self.capacity)


class View(NamedTuple):
    """All that a scheduler may know. An empty slot has duration 0 and no demand."""

    free: Array  # [resource, ticks ahead, episode]
    duration: Array  # [slot, episode]
    demand: Array  # [resource, slot, episode]
    backlog: Array  # [episode]
    idle: Array  # [episode]
    rate: Array = np.array(0.5)  # [episode]: see `arrival_rate`. No observation shows it, so a policy counts for itself


def arrival_rate(busy_ticks: Array, ticks: Array) -> Array:
    """The chance that a job arrives in a tick, as estimated from `ticks` of which `busy_ticks` brought one."""
    rate: Array = (busy_ticks + 0.5) / (ticks + 1)
    return rate


def namespace(array: Array) -> ModuleType:
    return array.__array_namespace__()


def indices(count: int) -> Array:
    """0 to `count` - 1, as a column that broadcasts over episodes."""
    return np.arange(count, dtype=np.int32)[:, None]


def capacities(cluster: Cluster) -> Array:
    return np.array(cluster.capacity, np.int32)[:, None, None]


def fits_now(view: View) -> Array:
    """[slot, episode]: the slot holds a job that can start at once and run to its end."""
    xp = namespace(view.free)
    ahead = indices(view.free.shape[1])[:, None]
    short = exceeds(view.demand[:, None], view.free[:, :, None])
    fits: Array = (view.duration > 0) & ~xp.any(short & (ahead < view.duration), axis=0)
    return fits


def exceeds(demand: Array, free: Array) -> Array:
    # A loop over the few resources fuses into one pass, where a reduction over them would be a pass of its own.
    short: Array = demand[0] > free[0]
    for resource in range(1, len(free)):
        short = short | (demand[resource] > free[resource])
    return short
