"""What the launcher needs from Spark. Classic Spark and Spark Connect each provide it."""

import logging
import math
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Protocol, TypeVar

from rlspark.runtime.driver.scheduler.capacity import Demand
from rlspark.runtime.node.entry import NodeConfig

if TYPE_CHECKING:
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

T = TypeVar("T")
LAUNCHER_THREAD = "rlspark-launcher"
"""Starts the name of each thread that hands a node's task to Spark."""


def shows_no_task(record: logging.LogRecord) -> bool:
    """A log filter. At DEBUG level Spark's clients log all that they send, and a node's task holds the run's secret."""
    return record.levelno > logging.DEBUG or not threading.current_thread().name.startswith(LAUNCHER_THREAD)


class NodeJob(Protocol):
    """One Spark job of one long task."""

    def is_done(self) -> bool: ...

    def cancel(self) -> None: ...

    def failed_attempts(self) -> int: ...

    def is_on_one_of(self, executors: frozenset[str]) -> bool: ...

    def exit_reason(self) -> tuple[str, bool]:
        """Why the finished job ended, and whether that was the node's own report and not Spark's."""


class NodeJobs(Protocol):
    """Starts one context's nodes. Use it on a thread that runs no other jobs."""

    def launch(self, launch: int, workers: int, all_workers: int) -> NodeJob: ...

    def close(self) -> None: ...


class NodeHost(Protocol):
    """What gives a context its nodes."""

    master: str
    """Without credentials."""
    settings: Mapping[str, str]
    spark_context: "SparkContext | None"
    """None on Spark Connect, and without Spark."""
    can_grow: bool
    """Whether executors may be added for jobs that wait."""
    longest_driver_silence: float = math.inf
    """Seconds after which a node must end by itself, where Spark is slow to end a dead driver's tasks."""

    def session(self) -> "SparkSession": ...

    def slots(self) -> int: ...

    def is_stopped(self) -> bool: ...

    def active_jobs(self) -> tuple[set[int], list[Demand]]:
        """The ids of the running or waiting jobs that are nodes, of any context, and what each other job can use."""

    def decommissioning_executors(self) -> frozenset[str]: ...

    def node_jobs(self, config: NodeConfig, bundle: bytes) -> NodeJobs: ...

    def close(self) -> None:
        """Stops Spark, unless it was borrowed."""


class Backend(NodeHost, Protocol):
    """Spark itself."""

    def version(self) -> str: ...

    def python(self) -> str:
        """What executors run."""

    def run_tasks(self, function: Callable[[], T], count: int) -> list[T]:
        """An ordinary job of `count` tasks, each of which calls `function`."""
