"""The four topics of a run, and what they retain.

A node reads the one partition of `down` that its name hashes to, and skips what is for others. From `shared` it fetches
only the values that it is pointed to. The driver writes a shared value again when a node needs one that is past half
its retention time, or has 512 MiB of newer values behind it.
"""

import secrets
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rlspark.runtime.limits import MIB

DOWN_PARTITIONS = 16
SHARED_RETENTION_BYTES = 2048 * MIB
SEGMENT_BYTES = 64 * MIB


class TopicPartition(NamedTuple):
    topic: str
    partition: int


class NewTopic(NamedTuple):
    name: str
    partitions: int
    configs: Mapping[str, object]


@dataclass(frozen=True)
class Topics:
    retention_seconds: float
    prefix: str = field(default_factory=lambda: f"rlspark-{secrets.token_hex(8)}")

    @property
    def up(self) -> TopicPartition:
        return TopicPartition(f"{self.prefix}-up", 0)

    @property
    def heartbeats(self) -> TopicPartition:
        return TopicPartition(f"{self.prefix}-heartbeats", 0)

    @property
    def shared(self) -> TopicPartition:
        return TopicPartition(f"{self.prefix}-shared", 0)

    def down(self, node: str) -> TopicPartition:
        return TopicPartition(f"{self.prefix}-down", zlib.crc32(node.encode()) % DOWN_PARTITIONS)

    def definitions(self) -> list[NewTopic]:
        # Consumers keep up, so a partition need not hold a whole message. A shared value is the exception:
        # it is read after it has been written.
        return [
            self._define(self.up.topic, 1, 1024 * MIB),
            self._define(self.heartbeats.topic, 1, 64 * MIB),
            self._define(self.shared.topic, 1, SHARED_RETENTION_BYTES),
            self._define(self.down("").topic, DOWN_PARTITIONS, 256 * MIB),
        ]

    def names(self) -> list[str]:
        return [topic.name for topic in self.definitions()]

    def _define(self, name: str, partitions: int, retention_bytes: int) -> NewTopic:
        configs = {
            "cleanup.policy": "delete",
            "retention.bytes": retention_bytes,
            "retention.ms": int(self.retention_seconds * 1000),
            # Retention removes whole segments, which are 1 GiB by default.
            "segment.bytes": SEGMENT_BYTES,
            "compression.type": "producer",
            # Retention then goes by the broker's clock, however wrong a node's is.
            "message.timestamp.type": "LogAppendTime",
        }
        return NewTopic(name, partitions, configs)
