"""The driver's end of the Kafka transport. It owns the run's topics."""

import logging
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial

from rlspark.runtime.pipeline.kafka.chunks import Assembler, Message
from rlspark.runtime.pipeline.kafka.client import LATEST, Client, Record
from rlspark.runtime.pipeline.kafka.cluster import PROBE_INTERVAL_SECONDS, Cluster
from rlspark.runtime.pipeline.kafka.connection import BrokerError
from rlspark.runtime.pipeline.kafka.end import Consumer, KafkaEnd
from rlspark.runtime.pipeline.kafka.node_end import POINTER, KafkaAddress
from rlspark.runtime.pipeline.kafka.retries import bootstrap
from rlspark.runtime.pipeline.kafka.settings import Kafka
from rlspark.runtime.pipeline.kafka.topics import SHARED_RETENTION_BYTES, TopicPartition, Topics
from rlspark.runtime.pipeline.transport import Buffer

log = logging.getLogger(__name__)

RETENTION_SECONDS = 600

_LAST_READ_SECONDS = 0.2
_DELETE_SECONDS = 3.0


@dataclass
class _SharedValue:
    size: int
    queued_at: float
    bytes_before: int
    """All that went into the shared topic before it."""
    pointer: bytes | None = None
    waiting: set[str] = field(default_factory=set)
    """The nodes that get the pointer once the value is written."""


class KafkaDriverEnd(KafkaEnd):
    """Creates the topics of a new run.

    Raises:
        PipelineError: The cluster refuses, or cannot be used within `bootstrap_timeout_ms`.
    """

    def __init__(self, settings: Kafka, secret: bytes) -> None:
        # What was written before an outage must still be there after it.
        topics = Topics(max(RETENTION_SECONDS, 2 * settings.config()["delivery_timeout_ms"] / 1000))
        cluster = Cluster(settings)
        _create(cluster, topics)
        super().__init__(cluster, topics, secret)
        self._shared: dict[int, _SharedValue] = {}
        self._unwritten: dict[int, _SharedValue] = {}
        """Survives `forget`. A value that a quota delays looks lost to its nodes, and a copy would delay it more."""
        self._shared_bytes = 0
        self._shared_lock = threading.Lock()
        self._consume(Assembler(secret, topics.up), 0, self._deliver)
        cluster.note_probe(time.monotonic())
        heartbeats = Consumer(self._new_thread(), Assembler(secret, topics.heartbeats), 0)
        heartbeats.thread.start("heartbeats", partial(self._read_heartbeats_forever, heartbeats))

    @property
    def address(self) -> KafkaAddress:
        return KafkaAddress(self._cluster.settings, self._topics, tuple(self._cluster.brokers))

    def send(self, node: str, message: Buffer) -> None:
        self._producer.send(self._topics.down(node), Message(message, node.encode()))

    def share(self, node: str, key: int, message: Buffer) -> None:
        with self._shared_lock:
            value = self._shared.get(key)
            if value is None or (value.pointer and self._may_expire(value)):
                value = self._shared[key] = self._write_shared(key, message)
            if value.pointer:
                self._send_pointer(node, value.pointer)
            else:
                value.waiting.add(node)

    def forget(self, key: int) -> None:
        self._shared.pop(key, None)

    def is_down(self) -> bool:
        return self._cluster.is_down(time.monotonic())

    def _read_heartbeats_forever(self, consumer: Consumer) -> None:
        """Also sends probes along the heartbeats' own path.

        A leader that waits for a dead follower answers every fetch in time, with nothing. Only a record that fails
        to come back tells that apart from silent nodes.
        """
        thread, probe = consumer.thread, {self._topics.heartbeats: [Record(None, b"probe")]}
        while True:
            ((_, offset),) = thread.retry(lambda: list(thread.client.produce(probe)))
            next_probe_at = time.monotonic() + PROBE_INTERVAL_SECONDS
            while (wait := next_probe_at - time.monotonic()) > 0.001:
                before = consumer.offset
                self._deliver(consumer.poll(wait))
                if before <= offset < consumer.offset:
                    self._cluster.note_probe(time.monotonic())

    def _may_expire(self, value: _SharedValue) -> bool:
        """Whether retention could remove the value before a node has read it."""
        written_since = self._shared_bytes - value.bytes_before - value.size
        return (
            time.monotonic() - value.queued_at > self._topics.retention_seconds / 2
            or written_since > SHARED_RETENTION_BYTES / 4
        )

    def _write_shared(self, key: int, message: Buffer) -> _SharedValue:
        if key in self._unwritten:
            return self._unwritten[key]
        value = _SharedValue(len(message), time.monotonic(), self._shared_bytes)
        self._unwritten[key] = value
        self._shared_bytes += len(message)
        self._producer.send(self._topics.shared, Message(message), partial(self._on_written, key, value))
        return value

    def _on_written(self, key: int, value: _SharedValue, first_offset: int, last_offset: int) -> None:
        with self._shared_lock:
            self._unwritten.pop(key, None)
            value.pointer = POINTER.pack(first_offset, last_offset, value.size)
            while value.waiting:
                self._send_pointer(value.waiting.pop(), value.pointer)

    def _send_pointer(self, node: str, pointer: bytes) -> None:
        self._producer.send(self._topics.down(node), Message(pointer, node.encode(), is_pointer=True))

    def _after_close(self) -> None:
        self._unwritten.clear()
        # Deleting a topic takes its last messages from the nodes that have yet to read them.
        time.sleep(max(0, self._producer.wrote_at + _LAST_READ_SECONDS - time.monotonic()))
        try:
            _delete(self._cluster, self._topics)
        except BrokerError as error:
            log.warning("The Kafka topics %s-* could not be deleted: %s", self._topics.prefix, error)


def _create(cluster: Cluster, topics: Topics) -> None:
    created = False

    def create(client: Client) -> None:
        nonlocal created
        if not created:
            client.create_topics(topics.definitions())
            created = True
        # Leaders take a moment to open their partitions, which would look like an outage.
        for topic in topics.definitions():
            for index in range(topic.partitions):
                client.offset(TopicPartition(topic.name, index), LATEST)

    try:
        bootstrap(cluster, create)
    except BaseException:
        # If the cluster was reached, an error or a Ctrl-C may leave some of the topics made.
        if cluster.brokers:
            with suppress(BrokerError):
                _delete(cluster, topics)
        raise


def _delete(cluster: Cluster, topics: Topics) -> None:
    """Gives up sooner than `bootstrap`, since a user is waiting to exit."""
    deadline = time.monotonic() + _DELETE_SECONDS
    with closing(Client(cluster, _DELETE_SECONDS)) as client:
        # Metadata goes on naming a dead broker as the controller, at random, until its session has expired.
        for _ in range(2 * len(cluster.servers)):
            if time.monotonic() < deadline:
                with suppress(BrokerError):
                    return client.delete_topics(topics.names())
        return client.delete_topics(topics.names())
