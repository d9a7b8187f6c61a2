"""What the driver's end and a node's end have in common: lanes that fill an inbox, and waiting for it."""

import select
import socket
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from rlspark.core.errors import PipelineError
from rlspark.pipeline.kafka.chunks import Joiner, Message, Place
from rlspark.pipeline.kafka.client import EARLIEST, Expired
from rlspark.pipeline.kafka.lanes import Lane
from rlspark.pipeline.kafka.settings import Kafka
from rlspark.pipeline.kafka.topics import Topics
from rlspark.pipeline.kafka.writer import Writer
from rlspark.pipeline.transport import Received

_FLUSH_SECONDS = 1.0


class KafkaEnd:
    def __init__(self, settings: Kafka, topics: Topics, secret: bytes) -> None:
        self._settings = settings
        self._topics = topics
        self._secret = secret
        self._lanes: list[Lane] = []
        self._lock = threading.Lock()
        self._inbox: list[bytes] = []
        self._failure: str | None = None
        self._closed = False
        # One byte waits here exactly while there is news for `receive`.
        self._bell, self._bell_push = socket.socketpair()
        self._rung = False
        self._writer = Writer(self._new_lane(), secret, "write")

    def receive(self, timeout: float, watch: Sequence[int] = ()) -> Received:
        poller = select.poll()
        for descriptor in (self._bell.fileno(), *watch):
            poller.register(descriptor, select.POLLIN)
        ready = {descriptor for descriptor, _ in poller.poll(max(0, timeout) * 1000)}
        with self._lock:
            messages, self._inbox = self._inbox, []
            if self._failure and not messages:
                raise PipelineError(self._failure)
            if self._rung and not self._failure:
                self._bell.recv(1)
                self._rung = False
        return Received(messages, [descriptor for descriptor in watch if descriptor in ready])

    def backlog(self) -> int:
        return self._writer.unwritten_bytes

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            self._inbox.clear()
        self._stop_writers(time.monotonic() + _FLUSH_SECONDS)
        for lane in self._lanes:
            lane.stop()
        # A lane that is still connecting cannot be interrupted. It ends by itself.
        deadline = time.monotonic() + 0.5
        for lane in self._lanes:
            lane.join(deadline)
        self._bell.close()
        self._bell_push.close()
        self._after_close()

    def _stop_writers(self, deadline: float) -> None:
        self._writer.stop(deadline)

    def _after_close(self) -> None:
        pass

    def _new_lane(self) -> Lane:
        self._lanes.append(Lane(self._settings, self._topics, self._fail))
        return self._lanes[-1]

    def _follow(
        self, place: Place, offset: int, wait: float, take: Callable[[list[Message]], None], addressee: bytes = b""
    ) -> Lane:
        """Starts a lane that reads a partition from `offset` on, asking anew every `wait` seconds while it is quiet."""
        lane, joiner = self._new_lane(), Joiner(self._secret, place, addressee)

        def read_once(offset: int) -> int:
            try:
                records, offset = lane.persist(partial(lane.client.read, place, offset, wait), wait)
            except Expired:
                # The layer above notices what is missing, and the joiner drops what comes twice.
                return lane.persist(partial(lane.client.offset, place, EARLIEST))
            now = time.monotonic()
            if messages := [message for key, value in records if (message := joiner.add(key, value, now))]:
                take(messages)
            joiner.drop_unfinished(now - self._topics.retention_seconds)
            return offset

        def read_forever() -> None:
            position = offset
            while True:
                position = read_once(position)

        lane.start("read", read_forever)
        return lane

    def _deliver(self, messages: list[Message]) -> None:
        with self._lock:
            if not self._closed:
                self._inbox.extend(message.body for message in messages)
                self._ring()

    def _fail(self, cause: str) -> None:
        with self._lock:
            if not self._closed:
                self._failure = self._failure or cause
                self._ring()

    def _ring(self) -> None:
        if not self._rung:
            self._rung = True
            self._bell_push.send(b"!")
