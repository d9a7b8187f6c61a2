"""The direct transport: nodes connect to a ZeroMQ socket on the driver, and no server is needed."""

import secrets
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import zmq

from rlspark.errors import PipelineError
from rlspark.runtime.limits import MAX_VALUE_BYTES
from rlspark.runtime.pipeline.transport import Buffer, Received, join_address

_LINGER_MS = 1000
_MESSAGES_PER_RECEIVE = 4096
# Plain integers, because arithmetic on ZeroMQ's enums costs more than sending a message.
_POLLIN, _EVENTS, _SNDMORE = int(zmq.POLLIN), int(zmq.EVENTS), int(zmq.SNDMORE)


class _ZeroMQEnd:
    def __init__(self, kind: int) -> None:
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._socket = self._open(kind)
        self._has_envelope = kind == zmq.ROUTER

    def _open(self, kind: int) -> zmq.Socket[bytes]:
        opened = self._context.socket(kind)
        opened.setsockopt(zmq.SNDHWM, 0)
        opened.setsockopt(zmq.MAXMSGSIZE, 2 * MAX_VALUE_BYTES)
        return opened

    def receive(self, timeout: float, watch: Sequence[int] = ()) -> Received:
        polled: list[Any] = [(self._socket, _POLLIN), *[(descriptor, _POLLIN) for descriptor in watch]]
        received = Received([], [])
        for source, _ in zmq.zmq_poll(polled, round(timeout * 1000)):
            if isinstance(source, int):
                received.readable.append(source)
            else:
                self._drain(received.messages)
        return received

    def _drain(self, messages: list[bytes]) -> None:
        for _ in range(_MESSAGES_PER_RECEIVE):
            messages.append(self._socket.recv_multipart()[-1] if self._has_envelope else self._socket.recv())
            if not self._socket.getsockopt(_EVENTS) & _POLLIN:  # type: ignore[operator]
                return

    def backlog(self) -> int:
        # Each peer has a queue of its own, which its limit of tasks in flight bounds. Counting them together would
        # let one frozen node hold up the rest.
        return 0

    def close(self) -> None:
        self._context.destroy(linger=_LINGER_MS)


@dataclass(frozen=True)
class DirectAddress:
    host: str
    port: int
    token: bytes = field(repr=False)
    """Starts each node's routing name, so that another client cannot take that name over."""
    is_ipv6: bool
    """A name may have addresses of both families, and the driver listens on one."""
    first_contact_seconds: ClassVar[float] = 20.0

    def connect(self, node: str, secret: bytes) -> "DirectNodeEnd":
        return DirectNodeEnd(self, node)


class DirectNodeEnd(_ZeroMQEnd):
    def __init__(self, address: DirectAddress, node: str) -> None:
        super().__init__(zmq.DEALER)
        self._socket.setsockopt(zmq.ROUTING_ID, address.token + node.encode())
        # A second connection keeps heartbeats from queueing behind a large result.
        self._heartbeats = self._open(zmq.DEALER)
        self._heartbeats.setsockopt(zmq.CONFLATE, 1)
        for connection in (self._socket, self._heartbeats):
            connection.setsockopt(zmq.IPV6, address.is_ipv6)
            connection.connect(f"tcp://{join_address(address.host, address.port)}")

    def send(self, message: Buffer) -> None:
        self._socket.send(message, copy=False)

    def send_heartbeat(self, message: Buffer) -> None:
        self._heartbeats.send(message)

    def is_fetching(self) -> bool:
        return False


class DirectDriverEnd(_ZeroMQEnd):
    """Listens on `bind`, by default `host`, and tells nodes to connect to `host`."""

    def __init__(self, host: str = "127.0.0.1", port: int | None = None, bind: str | None = None) -> None:
        super().__init__(zmq.ROUTER)
        self._socket.setsockopt(zmq.ROUTER_HANDOVER, 1)
        try:
            listening = resolve(bind or host)
            self._socket.setsockopt(zmq.IPV6, ":" in listening)
            self._socket.bind(f"tcp://{join_address(listening, port or 0)}")
        except (zmq.ZMQError, OSError, UnicodeError) as error:
            self.close()
            raise PipelineError(
                f"The direct pipeline cannot listen on {bind or host}, port {port or 'any'} ({error}). "
                'Give an address of this machine and a free port, as in pipeline="direct://host:port".'
            ) from None
        port = int(self._socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
        self.address = DirectAddress(host, port, secrets.token_hex(16).encode(), ":" in host + listening)

    def send(self, node: str, message: Buffer) -> None:
        self._socket.send(self.address.token + node.encode(), _SNDMORE)
        self._socket.send(message, copy=False)

    def share(self, node: str, key: int, message: Buffer) -> None:
        self.send(node, message)

    def forget(self, key: int) -> None:
        """Nothing is stored."""

    def is_down(self) -> bool:
        return False


def resolve(host: str) -> str:
    """An address of the host, of IPv4 if it has both, as the JVM chooses for Spark."""
    if ":" in host:
        return host
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return str(address[0])
