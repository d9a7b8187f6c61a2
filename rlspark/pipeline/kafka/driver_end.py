"""The driver's end of the Kafka transport. It owns the run's topics."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from rlspark.pipeline.kafka.chunks import Message, Place
from rlspark.pipeline.kafka.client import LATEST, Client
from rlspark.pipeline.kafka.connection import Trouble
from rlspark.pipeline.kafka.end import KafkaEnd
from rlspark.pipeline.kafka.lanes import within_start_time
from rlspark.pipeline.kafka.node_end import POINTER, KafkaAddress
from rlspark.pipeline.kafka.settings import Kafka
from rlspark.pipeline.kafka.topics import SHARED_RETENTION_BYTES, Topics

log = logging.getLogger(__name__)

RETENTION_SECONDS = 600

# The reader of beats doubles as a probe: a broker that hangs, or is cut off, is noticed after the sum of these two.
_PROBE_WAIT = 0.4
_PROBE_GRACE = 0.8

_READ_WAIT = 2.0
_LAST_READ_SECONDS = 0.2
_DELETE_SECONDS = 3.0


@dataclass
class _Shared:
    size: int
    queued_at: float
    bytes_before: int
    """All that went into the shared topic before it."""
    pointer: bytes | None = None
    waiting: list[str] = field(default_factory=list)


class KafkaDriverEnd(KafkaEnd):
    """Creates the topics of a new run.

    Raises:
        PipelineError: The cluster refuses, or cannot be used within `bootstrap_timeout_ms`.
    """

    def __init__(self, settings: Kafka, secret: bytes) -> None:
        # What was written before an outage must still be there after it.
        topics = Topics(max(RETENTION_SECONDS, 2 * settings.config()["delivery_timeout_ms"] / 1000))
        _create(settings, topics)
        super().__init__(settings, topics, secret)
        self._shared: dict[int, _Shared] = {}
        self._shared_bytes = 0
        self._shared_lock = threading.Lock()
        self._probe = self._follow(topics.beats, 0, _PROBE_WAIT, self._deliver)
        self._follow(topics.up, 0, _READ_WAIT, self._deliver)

    @property
    def address(self) -> KafkaAddress:
        return KafkaAddress(self._settings, self._topics)

    def send(self, node: str, message: bytes) -> None:
        self._writer.put(self._topics.down(node), Message(message, node.encode()))

    def share(self, node: str, key: int, message: bytes) -> None:
        with self._shared_lock:
            shared = self._shared.get(key)
            if shared is None or (shared.pointer and self._may_expire(shared)):
                shared = self._shared[key] = _Shared(len(message), time.monotonic(), self._shared_bytes)
                self._shared_bytes += len(message)
                self._writer.put(self._topics.shared, Message(message), partial(self._announce, shared))
            if shared.pointer:
                self._point(node, shared.pointer)
            else:
                shared.waiting.append(node)

    def forget(self, key: int) -> None:
        self._shared.pop(key, None)

    def is_down(self) -> bool:
        return any(lane.is_failing for lane in self._lanes) or time.monotonic() > self._probe.due_at + _PROBE_GRACE

    def _may_expire(self, shared: _Shared) -> bool:
        """Whether retention could take the value before a node has read it."""
        written_since = self._shared_bytes - shared.bytes_before - shared.size
        return (
            time.monotonic() - shared.queued_at > self._topics.retention_seconds / 2
            or written_since > SHARED_RETENTION_BYTES / 4
        )

    def _announce(self, shared: _Shared, first_offset: int, last_offset: int) -> None:
        with self._shared_lock:
            shared.pointer = POINTER.pack(first_offset, last_offset, shared.size)
            for node in shared.waiting:
                self._point(node, shared.pointer)
            shared.waiting.clear()

    def _point(self, node: str, pointer: bytes) -> None:
        self._writer.put(self._topics.down(node), Message(pointer, node.encode(), is_pointer=True))

    def _after_close(self) -> None:
        # Deleting a topic takes its last messages from the nodes that have yet to read them.
        time.sleep(max(0, self._writer.wrote_at + _LAST_READ_SECONDS - time.monotonic()))
        try:
            _delete(self._settings, self._topics)
        except Trouble as trouble:
            log.warning("The Kafka topics %s-* could not be deleted: %s", self._topics.prefix, trouble)


def _create(settings: Kafka, topics: Topics) -> None:
    reached = created = False

    def create(client: Client) -> None:
        nonlocal reached, created
        if not created:
            client.controller()
            reached = True
            client.create_topics(topics.definitions())
            created = True
        # Leaders take a moment to open their partitions, which would look like an outage.
        for topic in topics.definitions():
            for partition in range(topic.partitions):
                client.offset(Place(topic.name, partition), LATEST)

    try:
        within_start_time(settings, topics, create)
    except BaseException:
        # A refusal or a Ctrl-C may leave some of the topics made.
        if reached:
            with suppress(Trouble):
                _delete(settings, topics)
        raise


def _delete(settings: Kafka, topics: Topics) -> None:
    client = Client(settings, topics.names(), _DELETE_SECONDS)
    for servers_left in reversed(range(len(settings.servers))):
        try:
            client.delete_topics()
            return
        except Trouble:
            if not servers_left:
                raise
        finally:
            client.reset()
