"""The four topics of a run, and what they retain."""

import secrets
import zlib
from dataclasses import dataclass, field

from rlspark.pipeline.kafka.chunks import Place
from rlspark.pipeline.kafka.client import Topic

_MIB = 2**20
DOWN_PARTITIONS = 16
SHARED_RETENTION_BYTES = 2048 * _MIB


@dataclass(frozen=True)
class Topics:
    retention_seconds: float
    prefix: str = field(default_factory=lambda: f"rlspark-{secrets.token_hex(8)}")

    @property
    def up(self) -> Place:
        return Place(f"{self.prefix}-up", 0)

    @property
    def beats(self) -> Place:
        return Place(f"{self.prefix}-beats", 0)

    @property
    def shared(self) -> Place:
        return Place(f"{self.prefix}-shared", 0)

    def down(self, node: str) -> Place:
        return Place(f"{self.prefix}-down", zlib.crc32(node.encode()) % DOWN_PARTITIONS)

    def definitions(self) -> list[Topic]:
        # Readers keep up with writers, so a partition need not hold a whole message. A shared value is the exception:
        # it is read after it has been written.
        return [
            self._define(self.up, 1, 1024 * _MIB),
            self._define(self.beats, 1, 64 * _MIB),
            self._define(self.shared, 1, SHARED_RETENTION_BYTES),
            self._define(self.down(""), DOWN_PARTITIONS, 256 * _MIB),
        ]

    def names(self) -> list[str]:
        return [topic.name for topic in self.definitions()]

    def _define(self, place: Place, partitions: int, retention_bytes: int) -> Topic:
        configs = {
            "cleanup.policy": "delete",
            "retention.bytes": retention_bytes,
            "retention.ms": int(self.retention_seconds * 1000),
            # Retention removes whole segments, which are 1 GiB by default.
            "segment.bytes": 64 * _MIB,
            "compression.type": "producer",
            # Retention then goes by the broker's clock, however wrong a node's is.
            "message.timestamp.type": "LogAppendTime",
        }
        return Topic(place.topic, partitions, configs)
