"""The runtime's limits: the fixed ones, and those that are settings."""

import math
from dataclasses import dataclass, fields

from rlspark.core.errors import InputError

MIB = 2**20
MAX_VALUE_BYTES = 1024 * MIB
MAX_TASK_DEPTH = 32
HEARTBEAT_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class Limits:
    """When a node is parked or given up, and when a compute process is recycled."""

    tasks_in_flight: int = 64
    """Per worker. A node at this many is parked until it is down to half."""
    node_memory_mb: float = 8192
    """Per worker. A node above it is parked until it is under 90% of it."""
    process_memory_mb: float = 4096
    """A compute process above it is replaced between two tasks."""
    late_after: float = 2.0
    """Seconds of silence after which a node is parked and its tasks get backup attempts."""
    lost_after: float = 6.0
    """Seconds of silence after which a node is given up and launched again."""
    backup_after: float = 10.0
    """Seconds for which a task runs on a node that is parked for memory before it gets a backup attempt."""
    node_losses: int = 20
    """Nodes that may be lost while they run one task before that task fails."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            whole = setting.type is int
            if not isinstance(value, int if whole else (int, float)) or math.isnan(value) or value <= 0:
                kind = "whole number" if whole else "number"
                raise InputError(f"Limits.{setting.name} must be a positive {kind}, not {value!r}.")
        if not 2 * HEARTBEAT_SECONDS <= self.late_after <= self.lost_after:
            raise InputError(
                f"Limits.late_after ({self.late_after}) must be at least {2 * HEARTBEAT_SECONDS} seconds, which is two "
                f"heartbeats, and at most lost_after ({self.lost_after})."
            )
