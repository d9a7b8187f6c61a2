"""A node's end of the Kafka transport."""

import struct
from dataclasses import dataclass
from math import inf
from queue import Queue
from typing import ClassVar

from rlspark.errors import PipelineError
from rlspark.runtime.pipeline.kafka.chunks import Assembler, Message
from rlspark.runtime.pipeline.kafka.client import FETCH_BYTES, LATEST
from rlspark.runtime.pipeline.kafka.cluster import Cluster, Server
from rlspark.runtime.pipeline.kafka.end import Consumer, KafkaEnd
from rlspark.runtime.pipeline.kafka.producer import Producer
from rlspark.runtime.pipeline.kafka.retries import bootstrap
from rlspark.runtime.pipeline.kafka.settings import LOOPBACK_ADVICE, Kafka
from rlspark.runtime.pipeline.kafka.topics import Topics
from rlspark.runtime.pipeline.transport import Buffer

POINTER = struct.Struct(">qqQ")
"""Where a value lies in the shared topic: its first offset, its last offset and its size."""

_LOOPBACK_NAMES = ("127.0.0.1", "::1", "localhost")
_MOST_UNWRITTEN_HEARTBEATS = 8


@dataclass(frozen=True)
class KafkaAddress:
    settings: Kafka
    topics: Topics
    brokers: tuple[Server, ...] = ()
    """Those that the driver knows, so that a node can start after the bootstrap servers have gone."""
    first_contact_seconds: ClassVar[float] = inf
    """A node that has found the run's topics has the right address, however slow the cluster is."""

    @property
    def host(self) -> str:
        return (self.brokers or self.settings.servers)[0][0]

    def connect(self, node: str, secret: bytes) -> "KafkaNodeEnd":
        try:
            return KafkaNodeEnd(Cluster(self.settings, list(self.brokers)), self.topics, node, secret)
        except PipelineError as error:
            if not any(host in _LOOPBACK_NAMES for host, _ in self.settings.servers):
                raise
            raise PipelineError(f"{error}. {LOOPBACK_ADVICE}") from None


class KafkaNodeEnd(KafkaEnd):
    def __init__(self, cluster: Cluster, topics: Topics, node: str, secret: bytes) -> None:
        # Fixed before the driver can hear of this node, so nothing that the driver sends it lies before this offset.
        start = bootstrap(cluster, lambda client: client.offset(topics.down(node), LATEST))
        super().__init__(cluster, topics, secret)
        self._heartbeats = Producer(self._new_thread(), secret, "heartbeats")
        self._pointers: Queue[bytes | None] = Queue()
        self._shared_thread = self._new_thread()
        self._shared_thread.start("shared", self._read_shared_forever)
        self._consume(Assembler(secret, topics.down(node), node.encode()), start, self._route)

    def send(self, message: Buffer) -> None:
        self._producer.send(self._topics.up, Message(message))

    def send_heartbeat(self, message: Buffer) -> None:
        if self._heartbeats.unwritten_messages < _MOST_UNWRITTEN_HEARTBEATS:
            self._heartbeats.send(self._topics.heartbeats, Message(message))

    def is_fetching(self) -> bool:
        return self._pointers.unfinished_tasks > 0

    def _flush(self, deadline: float) -> None:
        super()._flush(deadline)
        self._heartbeats.close(deadline)
        self._pointers.put(None)

    def _route(self, messages: list[Message]) -> None:
        for message in messages:
            if message.is_pointer:
                self._pointers.put(bytes(message.body))
        self._deliver([message for message in messages if not message.is_pointer])

    def _read_shared_forever(self) -> None:
        while pointer := self._pointers.get():
            self._read_shared(*POINTER.unpack(pointer))
            self._pointers.task_done()

    def _read_shared(self, first_offset: int, last_offset: int, size: int) -> None:
        """Delivers nothing if retention has removed the value. The node then asks for it, and it is written anew."""
        consumer = Consumer(self._shared_thread, Assembler(self._secret, self._topics.shared), first_offset)
        while first_offset <= consumer.offset <= last_offset:
            # The broker sends the first batch whole whatever the limit, so a tight one leaves other values out.
            if messages := consumer.poll(size=max(1, min(size, FETCH_BYTES))):
                self._deliver(messages[:1])
                return
