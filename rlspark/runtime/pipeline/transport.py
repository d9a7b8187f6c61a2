"""The interface of a transport: it moves opaque messages between the driver and its nodes.

Messages are sealed and numbered above this layer, in `links`, which drops forgeries and duplicates and notices gaps.
So a transport may repeat a message, pass on another client's bytes, or lose messages when a connection breaks. It must
deliver each message whole, and the first copies of what one end `send`s to another in order.

One thread uses an end, except that `NodeEnd.send_heartbeat` has a thread of its own. No call but `receive` waits for
the network.
"""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

Buffer = bytes | bytearray


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Received(NamedTuple):
    messages: list[bytes]
    readable: list[int]
    """Those of the watched file descriptors that can be read, or are closed."""


class End(Protocol):
    def receive(self, timeout: float, watch: Sequence[int] = ()) -> Received:
        """Waits up to `timeout` seconds for a message or a readable descriptor, and returns what has arrived.

        Raises:
            PipelineError: The transport has stayed down past its stated time.
        """

    def backlog(self) -> int:
        """Bytes accepted and not yet sent. Controllers start no new work while it is large, which bounds it."""

    def close(self) -> None:
        """Gives what was sent about a second to leave, and frees everything. Never raises."""


class NodeEnd(End, Protocol):
    def send(self, message: Buffer) -> None: ...

    def send_heartbeat(self, message: Buffer) -> None:
        """Sends a small message that never queues behind those of `send`, and may be dropped."""

    def is_fetching(self) -> bool:
        """Whether shared values are known to be on their way to this node."""


class Address(Protocol):
    """What a node needs to reach the driver. It is pickled into the Spark task, and its text shows no credential."""

    first_contact_seconds: ClassVar[float]
    """How long a new node waits for the driver's first message before it concludes that the address is wrong."""

    @property
    def host(self) -> str:
        """The driver, or a broker."""

    def connect(self, node: str, secret: bytes) -> NodeEnd:
        """Opens the end of `node`, which misses nothing that the driver sends after it has heard from that node."""


class DriverEnd(End, Protocol):
    @property
    def address(self) -> Address: ...

    def send(self, node: str, message: Buffer) -> None: ...

    def share(self, node: str, key: int, message: Buffer) -> None:
        """Delivers a large message that means the same to every node, in any order relative to `send`.

        A transport with storage writes it once for each `key`, however many nodes get it. Two messages under one
        key may differ in their bytes, since each sealing does, and either may be the one delivered.
        """

    def forget(self, key: int) -> None:
        """Drops what `share` remembers of `key`: the value is freed, or a node missed it and it is shared anew."""

    def is_down(self) -> bool:
        """Whether the transport itself is down or throttled, so that a node's silence says nothing about the node."""
