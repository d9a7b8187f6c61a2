"""Where the driver, the broker and the driver's link saturate, from the costs that costs.py measures.

In each round the driver puts one value, and every worker, on a node of its own, runs one task on it.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

from rlspark.runtime.limits import HEARTBEAT_SECONDS
from rlspark.runtime.pipeline.kafka.topics import DOWN_PARTITIONS

MOST_WORKERS = 100_000
LINK_MEGABYTES_PER_SECOND = 1250


class Costs(NamedTuple):
    """CPU seconds for a task, and for a megabyte."""

    task: float
    put: float
    delivered: float
    returned: float


class Workload(NamedTuple):
    task_seconds: float
    megabytes_down: float
    megabytes_up: float


def cores_used(costs: Costs, work: Workload, workers: int, messages_per_task: float = 1) -> float:
    """A heartbeat goes one way, so it counts as half a task."""
    each = costs.task * messages_per_task + costs.delivered * work.megabytes_down + costs.returned * work.megabytes_up
    rounds = (costs.put * work.megabytes_down + workers * each) / work.task_seconds
    return rounds + workers * costs.task / 2 / HEARTBEAT_SECONDS


def broker_cores_used(costs: Costs, work: Workload, workers: int) -> float:
    """A task is two writes and two reads, but every node that shares a partition reads what goes down it."""
    readers = math.ceil(workers / DOWN_PARTITIONS)
    return cores_used(costs, work, workers, messages_per_task=(3 + readers) / 4)


def link_share_used(work: Workload, workers: int) -> float:
    """Of the busier direction of a 10 Gbit/s link, at the driver or, with Kafka, at the broker."""
    return workers * max(work.megabytes_down, work.megabytes_up) / work.task_seconds / LINK_MEGABYTES_PER_SECOND


def saturation(load: Callable[[int], float], capacity: float = 1) -> int:
    """The most workers, up to `MOST_WORKERS`, whose load is within the capacity."""
    return bisect_right(range(1, MOST_WORKERS + 1), capacity, key=load)
