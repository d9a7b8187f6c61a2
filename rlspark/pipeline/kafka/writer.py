"""Queues messages, and writes them on a lane as batches of chunks."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf

from rlspark.pipeline.kafka.chunks import CHUNK_BYTES, OVERHEAD_BYTES, Cutter, Message, Place, chunk_count
from rlspark.pipeline.kafka.client import Record
from rlspark.pipeline.kafka.lanes import Lane

_RECORD_FRAMING_BYTES = 32

Written = Callable[[int, int], None]
"""Gets the offsets of a message's first and last record, on the writer's thread."""


@dataclass
class _Outgoing:
    message: Message
    written: Written | None
    values: Iterator[bytes]
    uncut_bytes: int
    uncut_chunks: int
    first_offset: int | None = None


@dataclass
class _Piece:
    record: Record
    owner: _Outgoing
    size: int
    is_last: bool


class Writer:
    """Writes messages in order for each partition. Partitions take turns, a batch each, so none waits for another."""

    def __init__(self, lane: Lane, secret: bytes, name: str) -> None:
        self._lane = lane
        self._secret = secret
        self._cutters: dict[Place, Cutter] = {}
        self._queues: dict[Place, deque[_Outgoing]] = {}
        self._changed = threading.Condition()
        self._stopped = False
        self.unwritten_messages = 0
        self.unwritten_bytes = 0
        self.wrote_at = -inf
        lane.start(name, self._write_forever)

    def put(self, place: Place, message: Message, written: Written | None = None) -> None:
        """Queues a message. Any thread may call it."""
        size = len(message.body)
        with self._changed:
            if self._stopped:
                return
            if place not in self._cutters:
                self._cutters[place] = Cutter(self._secret, place)
            outgoing = _Outgoing(message, written, self._cutters[place].cut(message), size, chunk_count(size))
            self._queues.setdefault(place, deque()).append(outgoing)
            self.unwritten_messages += 1
            self.unwritten_bytes += size
            self._changed.notify_all()

    def stop(self, deadline: float) -> None:
        """Lets the queued messages leave until `deadline`, and drops the rest."""
        with self._changed:
            self._changed.wait_for(lambda: not self.unwritten_messages, deadline - time.monotonic())
            self._stopped = True
            self._queues.clear()
            self._changed.notify_all()

    def _write_forever(self) -> None:
        while chosen := self._choose():
            self._write({place: [_cut(*choice) for choice in choices] for place, choices in chosen.items()})
            del chosen  # It would hold a large message until the next one comes.

    def _choose(self) -> dict[Place, list[tuple[_Outgoing, int, bool]]]:
        """Waits for work, and picks the chunks that fill a batch for each partition. Empty once stopped."""
        with self._changed:
            self._changed.wait_for(lambda: self._queues or self._stopped)
            chosen = {place: list(_fill_batch(queue)) for place, queue in self._queues.items()}
            self._queues = {place: queue for place, queue in self._queues.items() if queue}
            return chosen

    def _write(self, batches: dict[Place, list[_Piece]]) -> None:
        records = {place: [piece.record for piece in pieces] for place, pieces in batches.items()}
        offsets = self._lane.persist(lambda: self._lane.client.write(records))
        self.wrote_at = time.monotonic()
        for place, pieces in batches.items():
            for offset, piece in enumerate(pieces, offsets[place]):
                if piece.owner.first_offset is None:
                    piece.owner.first_offset = offset
                if piece.is_last and piece.owner.written:
                    piece.owner.written(piece.owner.first_offset, offset)
            with self._changed:
                self.unwritten_bytes -= sum(piece.size for piece in pieces)
                self.unwritten_messages -= sum(piece.is_last for piece in pieces)
                self._changed.notify_all()


def _fill_batch(queue: deque[_Outgoing]) -> Iterator[tuple[_Outgoing, int, bool]]:
    """Takes chunks off the queue, at least one, and gives each one's message, its size and whether it is the last."""
    used = 0
    while queue:
        outgoing = queue[0]
        size = min(outgoing.uncut_bytes, CHUNK_BYTES)
        if used and used + size > CHUNK_BYTES:
            return
        used += size + len(outgoing.message.addressee) + OVERHEAD_BYTES + _RECORD_FRAMING_BYTES
        outgoing.uncut_bytes -= size
        outgoing.uncut_chunks -= 1
        if not outgoing.uncut_chunks:
            queue.popleft()
        yield outgoing, size, not outgoing.uncut_chunks


def _cut(outgoing: _Outgoing, size: int, is_last: bool) -> _Piece:
    return _Piece(Record(outgoing.message.addressee, next(outgoing.values)), outgoing, size, is_last)
