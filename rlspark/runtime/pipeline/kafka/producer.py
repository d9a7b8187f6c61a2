"""Queues messages, and writes them as batches of chunks on a thread of its own."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import inf

from rlspark.runtime.pipeline.kafka.chunks import CHUNK_BYTES, OVERHEAD_BYTES, Message, Splitter, chunk_count
from rlspark.runtime.pipeline.kafka.client import Record
from rlspark.runtime.pipeline.kafka.retries import ClientThread
from rlspark.runtime.pipeline.kafka.topics import TopicPartition

_RECORD_FRAMING_BYTES = 32

OnWritten = Callable[[int, int], None]
"""Gets the offsets of a message's first and last record, on the producer's thread."""


@dataclass
class _Outgoing:
    message: Message
    on_written: OnWritten | None
    values: Iterator[bytearray]
    remaining_bytes: int
    remaining_chunks: int
    first_offset: int | None = None


@dataclass
class _Chunk:
    record: Record
    outgoing: _Outgoing
    size: int
    is_last: bool


class Producer:
    """Writes messages in order for each partition. Partitions take turns, a batch each, so none waits for another."""

    def __init__(self, thread: ClientThread, secret: bytes, name: str) -> None:
        self._thread = thread
        self._secret = secret
        self._splitters: dict[TopicPartition, Splitter] = {}
        self._queues: dict[TopicPartition, deque[_Outgoing]] = {}
        self._changed = threading.Condition()
        self._closed = False
        self.unwritten_messages = 0
        self.unwritten_bytes = 0
        self.wrote_at = -inf
        thread.start(name, self._write_forever)

    def send(self, partition: TopicPartition, message: Message, on_written: OnWritten | None = None) -> None:
        """Queues a message. Any thread may call it."""
        size = len(message.body)
        with self._changed:
            if self._closed:
                return
            if partition not in self._splitters:
                self._splitters[partition] = Splitter(self._secret, partition)
            outgoing = _Outgoing(
                message, on_written, self._splitters[partition].split(message), size, chunk_count(size)
            )
            self._queues.setdefault(partition, deque()).append(outgoing)
            self.unwritten_messages += 1
            self.unwritten_bytes += size
            self._changed.notify_all()

    def close(self, deadline: float) -> None:
        """Lets the queued messages leave until `deadline`, and drops the rest."""
        with self._changed:
            self._changed.wait_for(lambda: not self.unwritten_messages, deadline - time.monotonic())
            self._closed = True
            self._queues.clear()
            self._changed.notify_all()

    def _write_forever(self) -> None:
        while chosen := self._choose():
            batches = {partition: [_next_chunk(*choice) for choice in choices] for partition, choices in chosen.items()}
            self._thread.retry(partial(self._write, batches))
            del chosen  # It would hold a large message until the next one comes.

    def _choose(self) -> dict[TopicPartition, list[tuple[_Outgoing, int, bool]]]:
        """Waits for work, and picks the chunks that fill a batch for each partition. Empty once closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._queues or self._closed)
            chosen = {partition: list(_fill_batch(queue)) for partition, queue in self._queues.items()}
            self._queues = {partition: queue for partition, queue in self._queues.items() if queue}
            return chosen

    def _write(self, batches: dict[TopicPartition, list[_Chunk]]) -> None:
        """Removes each batch that is written, so that a retry does not repeat it."""
        records = {partition: [chunk.record for chunk in chunks] for partition, chunks in batches.items()}
        for partition, base_offset in self._thread.client.produce(records):
            self.wrote_at, chunks = time.monotonic(), batches.pop(partition)
            for offset, chunk in enumerate(chunks, base_offset):
                if chunk.outgoing.first_offset is None:
                    chunk.outgoing.first_offset = offset
                if chunk.is_last and chunk.outgoing.on_written:
                    chunk.outgoing.on_written(chunk.outgoing.first_offset, offset)
            with self._changed:
                self.unwritten_bytes -= sum(chunk.size for chunk in chunks)
                self.unwritten_messages -= sum(chunk.is_last for chunk in chunks)
                self._changed.notify_all()


def _fill_batch(queue: deque[_Outgoing]) -> Iterator[tuple[_Outgoing, int, bool]]:
    """Takes chunks off the queue, at least one, and gives each one's message, its size and whether it is the last."""
    used = 0
    while queue:
        outgoing = queue[0]
        size = min(outgoing.remaining_bytes, CHUNK_BYTES)
        if used and used + size > CHUNK_BYTES:
            return
        used += size + 2 * len(outgoing.message.recipient) + OVERHEAD_BYTES + _RECORD_FRAMING_BYTES
        outgoing.remaining_bytes -= size
        outgoing.remaining_chunks -= 1
        if not outgoing.remaining_chunks:
            queue.popleft()
        yield outgoing, size, not outgoing.remaining_chunks


def _next_chunk(outgoing: _Outgoing, size: int, is_last: bool) -> _Chunk:
    return _Chunk(Record(outgoing.message.recipient, next(outgoing.values)), outgoing, size, is_last)
