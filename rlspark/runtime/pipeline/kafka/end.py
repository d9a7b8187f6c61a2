"""What the driver's end and a node's end have in common: a producer, and consumers that fill an inbox."""

import select
import socket
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from rlspark.errors import PipelineError
from rlspark.runtime.pipeline.kafka.chunks import Assembler, Message
from rlspark.runtime.pipeline.kafka.client import EARLIEST, FETCH_BYTES, OffsetOutOfRangeError
from rlspark.runtime.pipeline.kafka.cluster import Cluster
from rlspark.runtime.pipeline.kafka.producer import Producer
from rlspark.runtime.pipeline.kafka.retries import ClientThread
from rlspark.runtime.pipeline.kafka.topics import Topics
from rlspark.runtime.pipeline.transport import Received

FETCH_WAIT_SECONDS = 2.0
_FLUSH_SECONDS = 1.0


class Consumer:
    """Reads the messages of the assembler's partition, from `offset` on."""

    def __init__(self, thread: ClientThread, assembler: Assembler, offset: int) -> None:
        self.thread, self.offset = thread, offset
        self._assembler = assembler

    def poll(self, wait: float = FETCH_WAIT_SECONDS, size: int = FETCH_BYTES) -> list[Message]:
        """Fetches once. An offset that retention has removed is reset to the earliest."""
        client, partition = self.thread.client, self._assembler.partition
        try:
            records, self.offset = self.thread.retry(partial(client.fetch, partition, self.offset, wait, size))
        except OffsetOutOfRangeError:
            # The layer above notices what is missing, and the assembler drops what comes twice.
            self.offset = self.thread.retry(partial(client.offset, partition, EARLIEST))
            return []
        return self._assembler.add(records, time.monotonic())


class KafkaEnd:
    def __init__(self, cluster: Cluster, topics: Topics, secret: bytes) -> None:
        self._cluster = cluster
        self._topics = topics
        self._secret = secret
        self._threads: list[ClientThread] = []
        self._lock = threading.Lock()
        self._inbox: list[bytes] = []
        self._failure: str | None = None
        self._closed = False
        # The pair holds one byte exactly while `receive` has messages or a failure to report.
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._is_woken = False
        self._producer = Producer(self._new_thread(), secret, "produce")

    def receive(self, timeout: float, watch: Sequence[int] = ()) -> Received:
        poller = select.poll()
        for descriptor in (self._wakeup_reader.fileno(), *watch):
            poller.register(descriptor, select.POLLIN)
        ready = {descriptor for descriptor, _ in poller.poll(max(0, timeout) * 1000)}
        with self._lock:
            messages, self._inbox = self._inbox, []
            if self._failure and not messages:
                raise PipelineError(self._failure)
            if self._is_woken and not self._failure:
                self._wakeup_reader.recv(1)
                self._is_woken = False
        return Received(messages, [descriptor for descriptor in watch if descriptor in ready])

    def backlog(self) -> int:
        return self._producer.unwritten_bytes

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            self._inbox.clear()
        self._flush(time.monotonic() + _FLUSH_SECONDS)
        for thread in self._threads:
            thread.stop()
        # A thread that is still connecting cannot be interrupted. It ends by itself.
        deadline = time.monotonic() + 0.5
        for thread in self._threads:
            thread.join(deadline)
        self._wakeup_reader.close()
        self._wakeup_writer.close()
        self._after_close()

    def _flush(self, deadline: float) -> None:
        self._producer.close(deadline)

    def _after_close(self) -> None:
        pass

    def _new_thread(self) -> ClientThread:
        self._threads.append(ClientThread(self._cluster, self._fail))
        return self._threads[-1]

    def _consume(self, assembler: Assembler, offset: int, handle: Callable[[list[Message]], None]) -> None:
        """Starts a thread that passes a partition's messages to `handle`."""
        consumer = Consumer(self._new_thread(), assembler, offset)

        def poll_forever() -> None:
            while True:
                handle(consumer.poll())
                assembler.drop_unfinished(time.monotonic() - self._topics.retention_seconds)

        consumer.thread.start("consume", poll_forever)

    def _deliver(self, messages: list[Message]) -> None:
        with self._lock:
            if messages and not self._closed:
                self._inbox.extend(bytes(message.body) for message in messages)
                self._wake()

    def _fail(self, cause: str) -> None:
        with self._lock:
            if not self._closed:
                self._failure = self._failure or cause
                self._wake()

    def _wake(self) -> None:
        if not self._is_woken:
            self._is_woken = True
            self._wakeup_writer.send(b"!")
