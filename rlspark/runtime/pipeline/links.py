"""Encrypts and numbers messages, so that strangers read nothing and only authentic, new ones are ever unpickled.

A message's header is its kind, its number and a name. The kind and the name bind it to its direction and its node.
"""

import pickle
import struct
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

from rlspark.runtime.pipeline.cipher import Cipher

PROBE_SECONDS = 2.0
"""An idle link still carries an empty message this often, since only a later message shows that one was lost."""

_HEADER = struct.Struct("!BQ")


class Kind(IntEnum):
    UP = 0
    HEARTBEAT = 1
    DOWN = 2
    SHARED = 3
    """A large value for any node. The name is its key, and the body its bytes."""
    DISMISS = 4
    """Tells a node to end. It needs no number, because a node's name is never used again."""


class Envelope(NamedTuple):
    kind: int
    number: int
    name: str
    body: bytes


class Sealer:
    def __init__(self, secret: bytes) -> None:
        self._cipher = Cipher(secret, "link")

    def seal(self, kind: Kind, number: int, name: str, body: bytes) -> bytearray:
        return self._cipher.seal(_HEADER.pack(kind, number) + name.encode(), body)

    def open(self, message: bytes) -> Envelope | None:
        """The envelope, or None where the message was not sealed with this secret."""
        if (opened := self._cipher.open(message)) is None:
            return None
        kind, number = _HEADER.unpack_from(opened.header)
        return Envelope(kind, number, opened.header[_HEADER.size :].decode(), opened.body)


class Outgoing:
    """One node's messages of one kind."""

    def __init__(self, sealer: Sealer, kind: Kind, node: str) -> None:
        self._sealer, self._kind, self._node = sealer, kind, node
        self._number = 0

    def seal(self, parameters: Iterable[object]) -> bytearray:
        self._number += 1
        body = pickle.dumps(list(parameters), pickle.HIGHEST_PROTOCOL)
        return self._sealer.seal(self._kind, self._number, self._node, body)


class GapError(Exception):
    """A message was lost, so the two ends no longer agree. The node is replaced."""


class Incoming:
    """Accepts each number once, in order."""

    def __init__(self, gaps_allowed: bool = False) -> None:
        self._gaps_allowed = gaps_allowed
        self._number = 0

    def is_new(self, envelope: Envelope) -> bool:
        """False for a duplicate or a replay, which is not even a sign of life."""
        return envelope.number > self._number

    def read(self, envelope: Envelope) -> list[Any]:
        assert self.is_new(envelope)
        if envelope.number > self._number + 1 and not self._gaps_allowed:
            raise GapError(f"message {self._number + 1} was lost")
        self._number = envelope.number
        values: list[Any] = pickle.loads(envelope.body)
        return values
