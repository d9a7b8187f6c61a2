"""A member's sealed connections to the others, over ZeroMQ."""

import os
import socket
import struct
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

import zmq

from rlspark.runtime.group.job import BrokenGroupError
from rlspark.runtime.limits import HEARTBEAT_SECONDS, MAX_VALUE_BYTES
from rlspark.runtime.node.process import PIPELINE_HOST
from rlspark.runtime.pipeline.cipher import Cipher
from rlspark.runtime.pipeline.direct import resolve
from rlspark.runtime.pipeline.transport import join_address

CONNECT_SECONDS = 4.0
_CHECK_MS, _LONGEST_MS = 50, 2**31 - 1
_ANY_PORT = 9
# The sender, the receiver, and the number of the message between those two.
_HEADER = struct.Struct("!IIQ")
_POLLOUT, _EVENTS, _NOBLOCK = int(zmq.POLLOUT), int(zmq.EVENTS), int(zmq.NOBLOCK)


class Contact(NamedTuple):
    host: str
    port: int


class Mailbox:
    """It is used for one group and never mended. Closing it breaks its peers' connections, which is how they learn."""

    def __init__(self, secret: bytes, rank: int, lost_after: float) -> None:
        self.rank = rank
        self._lost_after_ms = round(min(1000 * lost_after, _LONGEST_MS))
        self.contacts: list[Contact] = []
        self.traffic = 0
        self._cipher = Cipher(secret, "group")
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._links: dict[int, zmq.Socket[bytes]] = {}
        self._arrived: defaultdict[int, deque[bytes]] = defaultdict(deque)
        self._sent: Counter[int] = Counter()
        self._received: Counter[int] = Counter()
        host = _own_address()
        self._inbox = self._open(zmq.PULL, host)
        self._inbox.setsockopt(zmq.MAXMSGSIZE, 2 * MAX_VALUE_BYTES)
        self._inbox.setsockopt(zmq.RCVTIMEO, _CHECK_MS)
        self._inbox.bind(f"tcp://{join_address(host, 0)}")
        self.contact = Contact(host, int(self._inbox.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2]))

    def connect(self, peers: Iterable[int]) -> list[int]:
        """Returns those that it cannot reach."""
        new = {peer: self._dial(self.contacts[peer]) for peer in peers if peer not in self._links}
        self._links |= new
        deadline = time.monotonic() + CONNECT_SECONDS

        def is_connected(link: zmq.Socket[bytes]) -> bool:
            return bool(link.poll(round(1000 * max(deadline - time.monotonic(), 0)), zmq.POLLOUT))

        return [peer for peer, link in new.items() if not is_connected(link)]

    def send(self, peer: int, body: bytes | memoryview) -> None:
        if peer not in self._links:
            self.connect([peer])
        self._sent[peer] += 1
        message = self._cipher.seal(_HEADER.pack(self.rank, peer, self._sent[peer]), body)
        self.traffic += len(message)
        try:
            self._links[peer].send(message, _NOBLOCK, copy=False)
        except zmq.Again:
            raise self._lost(peer) from None

    def receive(self, peer: int) -> bytes:
        """The peer's next message, for as long as all connections hold."""
        self.wait_for(peer, float("inf"))
        return self._arrived[peer].popleft()

    def wait_for(self, peer: int, seconds: float) -> bool:
        if peer not in self._links:
            self.connect([peer])
        arrived, deadline = self._arrived[peer], time.monotonic() + seconds
        while not arrived:
            try:
                self._take(self._inbox.recv())
            except zmq.Again:
                self._check_links()
                if time.monotonic() > deadline:
                    return False
        return True

    def close(self) -> None:
        self._context.destroy(linger=0)

    def _take(self, message: bytes) -> None:
        if (opened := self._cipher.open(message)) is None:
            return
        sender, receiver, number = _HEADER.unpack(opened.header)
        if receiver != self.rank or number > self._received[sender] + 1:
            raise self._lost(sender)
        if number > self._received[sender]:
            self._received[sender] = number
            self._arrived[sender].append(opened.body)
            self.traffic += len(message)

    def _check_links(self) -> None:
        for peer, link in self._links.items():
            if not link.getsockopt(_EVENTS) & _POLLOUT:  # type: ignore[operator]
                raise self._lost(peer)

    def _lost(self, peer: int) -> BrokenGroupError:
        return BrokenGroupError(f"a worker on {self.contact.host} lost touch with one on {self.contacts[peer].host}")

    def _dial(self, contact: Contact) -> zmq.Socket[bytes]:
        """A socket that can be written to only while it is connected, and that never connects again."""
        link = self._open(zmq.PUSH, contact.host)
        link.setsockopt(zmq.IMMEDIATE, 1)
        link.setsockopt(zmq.RECONNECT_IVL, -1)
        # ZeroMQ's own thread answers these, so they tell a frozen or cut off peer from one that is only busy.
        link.setsockopt(zmq.HEARTBEAT_IVL, round(1000 * HEARTBEAT_SECONDS))
        link.setsockopt(zmq.HEARTBEAT_TIMEOUT, self._lost_after_ms)
        link.connect(f"tcp://{join_address(*contact)}")
        return link

    def _open(self, kind: int, host: str) -> zmq.Socket[bytes]:
        opened = self._context.socket(kind)
        opened.setsockopt(zmq.IPV6, ":" in host)
        opened.setsockopt(zmq.LINGER, 0)
        opened.set_hwm(0)
        return opened


def _own_address() -> str:
    """That from which this machine reaches the pipeline. Connecting a UDP socket finds it, and sends nothing."""
    address = resolve(os.environ[PIPELINE_HOST])
    family, kind, *_, target = socket.getaddrinfo(address, _ANY_PORT, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as unused:
        unused.connect(target)
        return str(unused.getsockname()[0])
