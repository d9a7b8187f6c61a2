"""Messages between a local controller and one of its compute processes, over a socket pair."""

import pickle
import socket
import struct
import threading
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple, get_args

from rlspark.runtime.limits import MIB
from rlspark.runtime.pipeline.messages import Reply, Up

_LENGTH = struct.Struct("!Q")
_READ_BYTES = 256 * 1024
_SEND_BUFFER_BYTES = 2 * MIB


class Call(NamedTuple):
    """To a compute process: run this."""

    attempt: int
    depth: int
    function: int
    arguments: bytes
    values: dict[int, bytes]
    """Every input, less the function and the bundles that the process has already."""
    bundles: tuple[int, ...]
    freed: list[int]
    """Functions and bundles that the process has, and no task will need again."""
    is_timed: bool


class Ready(NamedTuple):
    """From a compute process: it has started, or has loaded a timed task, so an attempt's clock leaves out imports."""


# A message travels as its kind's number and a plain tuple, because pickle imports a class anew for each message.
_KINDS: tuple[type[tuple[object, ...]], ...] = (Call, Ready, Reply, *get_args(Up))
_NUMBERS = {kind: number for number, kind in enumerate(_KINDS)}


class Channel:
    """`send` never blocks, so a frozen peer cannot hold up the sender."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        self._received = bytearray()
        self._chunk = memoryview(bytearray(_READ_BYTES))
        self._unsent: deque[memoryview] = deque()
        self._send_lock = threading.Lock()

    def send(self, message: Call | Ready | Reply | Up) -> None:
        body = pickle.dumps((_NUMBERS[type(message)], message[:]), pickle.HIGHEST_PROTOCOL)
        header, sent = _LENGTH.pack(len(body)), 0
        with self._send_lock:
            if not self._unsent:
                try:
                    sent = self.connection.sendmsg((header, body), (), socket.MSG_DONTWAIT)
                except BlockingIOError:
                    pass
                except OSError:  # the peer is gone, which `read` reports
                    return
            if sent < len(header) + len(body):
                was_idle = not self._unsent
                self._unsent += memoryview(header)[sent:], memoryview(body)[max(0, sent - len(header)) :]
                if was_idle:
                    threading.Thread(target=self._send_rest, name="rlspark-channel", daemon=True).start()

    def _send_rest(self) -> None:
        while True:
            with suppress(OSError):
                self.connection.sendall(self._unsent[0])
            with self._send_lock:
                self._unsent.popleft()
                if not self._unsent:
                    return

    def read(self) -> list[Any]:
        """Waits for some bytes, and returns the messages that they complete.

        Raises:
            EOFError: The peer is gone.
        """
        try:
            count = self.connection.recv_into(self._chunk)
        except ConnectionError:
            count = 0
        if not count:
            raise EOFError
        received = self._received
        received += self._chunk[:count]
        messages = []
        while len(received) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(received)[0]
            if len(received) < end:
                break
            number, fields = pickle.loads(memoryview(received)[_LENGTH.size : end])
            messages.append(tuple.__new__(_KINDS[number], fields))
            del received[:end]
        return messages
