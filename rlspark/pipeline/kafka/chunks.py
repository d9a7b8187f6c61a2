"""Cuts messages into records that a broker with default limits accepts, and puts them together again.

Every record carries a MAC over its place (topic and partition), its addressee, its position in its sender's stream and
its bytes. A partition keeps order, so a copy of a record always comes after the original, and is known by a position
that is not new. Nothing else is kept of a record that fails either check.
"""

import hmac
import secrets
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from blake3 import blake3

CHUNK_BYTES = 900_000
"""Leaves room for headers under the smallest default limit of any broker version, 1,000,012 bytes."""

_MAC_BYTES = 16
_HEADER = struct.Struct(">8sQII?")  # sender, message number, chunk index, chunk count, is_pointer
OVERHEAD_BYTES = _MAC_BYTES + _HEADER.size


class Place(NamedTuple):
    topic: str
    partition: int


class Message(NamedTuple):
    body: bytes
    addressee: bytes = b""
    """The record's Kafka key. It tells apart the nodes that share a partition."""
    is_pointer: bool = False
    """Whether the body says where a shared value lies, and is not itself for the layer above."""


def _keyed(secret: bytes, place: Place, addressee: bytes) -> blake3:
    purpose = b"rlspark kafka chunk 1 %s %d %s" % (place.topic.encode(), place.partition, addressee)
    return blake3(key=hmac.digest(secret, purpose, "sha256"))


def chunk_count(size: int) -> int:
    return max(1, -(-size // CHUNK_BYTES))


class Cutter:
    """One sender's stream of records to one partition."""

    def __init__(self, secret: bytes, place: Place) -> None:
        self._secret = secret
        self._place = place
        self._sender = secrets.token_bytes(8)
        self._number = 0

    def cut(self, message: Message) -> Iterator[bytes]:
        """The values of the message's records, made one at a time. Use them up before cutting the next message."""
        self._number += 1
        body, count = memoryview(message.body), chunk_count(len(message.body))
        for index in range(count):
            header = _HEADER.pack(self._sender, self._number, index, count, message.is_pointer)
            piece = body[index * CHUNK_BYTES : (index + 1) * CHUNK_BYTES]
            mac = _keyed(self._secret, self._place, message.addressee)
            mac.update(header)
            mac.update(piece)
            yield b"".join((mac.digest()[:_MAC_BYTES], header, piece))


@dataclass
class _Stream:
    position: tuple[int, int] = (0, 0)
    heard_at: float = 0
    pieces: list[memoryview] = field(default_factory=list)


class Joiner:
    """Makes messages of the records that one partition holds for `addressee`, from any number of senders."""

    def __init__(self, secret: bytes, place: Place, addressee: bytes = b"") -> None:
        self._mac = _keyed(secret, place, addressee)
        self._addressee = addressee
        self._streams: dict[bytes, _Stream] = {}
        self._unfinished: dict[bytes, _Stream] = {}

    def add(self, key: bytes | None, value: bytes | None, now: float = 0) -> Message | None:
        """Takes the partition's next record, and returns the message that it completes."""
        if key != self._addressee or value is None or not self._is_authentic(memoryview(value)):
            return None
        sender, number, index, count, is_pointer = _HEADER.unpack_from(value, _MAC_BYTES)
        stream = self._streams.setdefault(sender, _Stream())
        if (number, index) <= stream.position:
            return None
        if number != stream.position[0] or index != len(stream.pieces):
            # A new message, or one with a hole because retention took a part of it.
            stream.pieces.clear()
        stream.position, stream.heard_at = (number, index), now
        if index == len(stream.pieces):
            stream.pieces.append(memoryview(value)[OVERHEAD_BYTES:])
        if len(stream.pieces) < count:
            self._unfinished[sender] = stream
            return None
        self._unfinished.pop(sender, None)
        body = b"".join(stream.pieces)
        stream.pieces.clear()
        return Message(body, self._addressee, is_pointer)

    def drop_unfinished(self, silent_since: float) -> None:
        """Frees what senders that died in mid-message left behind."""
        for sender, stream in list(self._unfinished.items()):
            if stream.heard_at < silent_since:
                self._unfinished.pop(sender).pieces.clear()

    def _is_authentic(self, value: memoryview) -> bool:
        mac = self._mac.copy()
        mac.update(value[_MAC_BYTES:])
        return hmac.compare_digest(mac.digest()[:_MAC_BYTES], value[:_MAC_BYTES])
