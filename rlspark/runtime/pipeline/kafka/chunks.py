"""Splits messages into records that a broker with default limits accepts, and puts them together again.

Every record is sealed for its topic and partition, with its recipient and its position in its sender's stream, so that
another client's record can neither spoil a message nor take up memory. A partition keeps order, so a copy of a record
always comes after the original, and is known by a position that is not new.
"""

import secrets
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rlspark.runtime.pipeline import cipher
from rlspark.runtime.pipeline.kafka.topics import TopicPartition
from rlspark.runtime.pipeline.transport import Buffer

CHUNK_BYTES = 900_000
"""Leaves room for headers under the smallest default limit of any broker version, 1,000,012 bytes."""

_HEADER = struct.Struct(">8sQII?")  # sender, message number, chunk index, chunk count, is_pointer; then the recipient
OVERHEAD_BYTES = cipher.OVERHEAD_BYTES + _HEADER.size
"""What a record's value holds beside its chunk and its recipient."""


class Message(NamedTuple):
    body: Buffer
    recipient: bytes = b""
    """The record's Kafka key. It tells apart the nodes that share a partition."""
    is_pointer: bool = False
    """Whether the body says where a shared value lies, and is not itself for the layer above."""


def _cipher_for(secret: bytes, partition: TopicPartition) -> cipher.Cipher:
    return cipher.Cipher(secret, f"chunk {partition.topic} {partition.partition}")


def chunk_count(size: int) -> int:
    return max(1, -(-size // CHUNK_BYTES))


class Splitter:
    """One sender's stream of records to one partition."""

    def __init__(self, secret: bytes, partition: TopicPartition) -> None:
        self._cipher = _cipher_for(secret, partition)
        self._sender = secrets.token_bytes(8)
        self._number = 0

    def split(self, message: Message) -> Iterator[bytearray]:
        """The values of the message's records, made one at a time. Use them up before splitting the next message."""
        self._number += 1
        body, count = memoryview(message.body), chunk_count(len(message.body))
        for index in range(count):
            header = _HEADER.pack(self._sender, self._number, index, count, message.is_pointer)
            chunk = body[index * CHUNK_BYTES : (index + 1) * CHUNK_BYTES]
            yield self._cipher.seal(header + message.recipient, chunk)


@dataclass
class _Stream:
    position: tuple[int, int] = (0, 0)
    heard_at: float = 0
    chunks: list[bytes] = field(default_factory=list)


class Assembler:
    """Makes messages of the records that one partition holds for `recipient`, from any number of senders."""

    def __init__(self, secret: bytes, partition: TopicPartition, recipient: bytes = b"") -> None:
        self._cipher = _cipher_for(secret, partition)
        self.partition = partition
        self._recipient = recipient
        self._streams: dict[bytes, _Stream] = {}
        self._unfinished: dict[bytes, _Stream] = {}

    def add(self, records: Iterable[tuple[bytes | None, Buffer | None]], now: float) -> list[Message]:
        """Takes the keys and values of the partition's next records, and returns the messages that they complete."""
        return [message for key, value in records if (message := self._add(key, value, now))]

    def _add(self, key: bytes | None, value: Buffer | None, now: float) -> Message | None:
        opened = self._cipher.open(value) if key == self._recipient and value else None
        if opened is None or opened.header[_HEADER.size :] != self._recipient:
            return None
        sender, number, index, count, is_pointer = _HEADER.unpack_from(opened.header)
        stream = self._streams.setdefault(sender, _Stream())
        if (number, index) <= stream.position:
            return None
        if number != stream.position[0] or index != len(stream.chunks):
            # A new message, or one of which retention removed a part.
            stream.chunks.clear()
        stream.position, stream.heard_at = (number, index), now
        if index == len(stream.chunks):
            stream.chunks.append(opened.body)
        if len(stream.chunks) < count:
            self._unfinished[sender] = stream
            return None
        self._unfinished.pop(sender, None)
        body = b"".join(stream.chunks)
        stream.chunks.clear()
        return Message(body, self._recipient, is_pointer)

    def drop_unfinished(self, silent_since: float) -> None:
        """Frees what senders that died in mid-message left behind."""
        for sender, stream in list(self._unfinished.items()):
            if stream.heard_at < silent_since:
                self._unfinished.pop(sender).chunks.clear()
