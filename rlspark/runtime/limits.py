"""The runtime's limits: the fixed ones, and those that are settings."""

import os
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from rlspark.errors import InputError
from rlspark.settings import Count, Settings, setting

MIB = 2**20
MAX_VALUE_BYTES = 1024 * MIB
MAX_TASK_DEPTH = 32
HEARTBEAT_SECONDS = 0.5

Limit = Annotated[float, Meta(gt=0)]
"""Seconds or megabytes. Infinity turns the limit off."""


@dataclass(frozen=True, kw_only=True)
class Limits(Settings):
    """When a node is parked or given up, and when a compute process is replaced."""

    tasks_in_flight: Count = setting(64, "Per worker. A node at this many is parked until it is down to half.")
    node_memory_mb: Limit | None = setting(
        None, "Per worker. A node above it is parked until it is under 90%. By default, its share of the executor's."
    )
    process_memory_mb: Limit | None = setting(
        None, "A compute process above it is replaced between two tasks. By default, three quarters of that share."
    )
    late_after: Limit = setting(2.0, "Seconds of silence after which a node is parked and its tasks get backups.")
    lost_after: Limit = setting(6.0, "Seconds of silence after which a node is given up and launched again.")
    backup_after: Limit = setting(10.0, "Seconds that a task runs on a node parked for memory before it gets a backup.")
    node_losses: Count = setting(20, "Nodes that may be lost while they run one task before that task fails.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 2 * HEARTBEAT_SECONDS <= self.late_after <= self.lost_after:
            raise InputError(
                f"Limits.late_after ({self.late_after}) must be at least {2 * HEARTBEAT_SECONDS} seconds, which is two "
                f"heartbeats, and at most lost_after ({self.lost_after})."
            )

    def _title(self, name: str) -> str:
        return f"Limits.{name}"


def address_space_advice() -> str:
    """What to add to an error that may come from Spark's cap on this process's memory. Empty if there is no cap."""
    megabytes = int(os.environ.get("PYSPARK_EXECUTOR_MEMORY_MB", 0))
    if megabytes <= 0:
        return ""
    return (
        f"spark.executor.pyspark.memory caps each worker's address space at {megabytes} MB, and libraries such as JAX "
        "reserve much more than they use. Raise it, or unset it and give the memory as spark.executor.memoryOverhead."
    )
