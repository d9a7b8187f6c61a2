"""The driver's links to its nodes: bytes become events, instructions become bytes, and dismissed nodes are ignored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rlspark.runtime.driver.scheduler.events import Instructions, NodeLost, NodeMessages
from rlspark.runtime.pipeline.links import PROBE_SECONDS, Envelope, GapError, Incoming, Kind, Outgoing, Sealer
from rlspark.runtime.pipeline.messages import DownParameters, in_batches
from rlspark.runtime.pipeline.transport import DriverEnd


@dataclass(slots=True)
class _Link:
    down: Outgoing
    up: Incoming
    beats: Incoming
    sent_at: float = float("-inf")


class NodeLinks:
    def __init__(self, end: DriverEnd, secret: bytes, admit: Callable[[str], bool]) -> None:
        self.bytes_up = self.bytes_down = 0
        """Without heartbeats and probes, so that the counts depend on the work and not on the time."""
        self.rejected = 0
        self._end, self._sealer, self._admit = end, Sealer(secret), admit
        self._links: dict[str, _Link] = {}
        self._sealed: dict[int, bytearray] = {}
        """Large values sent since the last probe. The tasks that share one are seldom placed all at once."""

    def events(self, messages: list[bytes]) -> Iterator[NodeMessages | NodeLost]:
        """Empties `messages`, so that a large one is freed as soon as it is decrypted."""
        messages.reverse()
        while messages:
            size, envelope = len(messages[-1]), self._sealer.open(messages.pop())
            if envelope is None or envelope.kind not in (Kind.UP, Kind.HEARTBEAT):
                self.rejected += 1
                continue
            link = self._links.get(envelope.name) or self._connect(envelope)
            if link is None:
                continue
            incoming = link.up if envelope.kind == Kind.UP else link.beats
            if not incoming.is_new(envelope):
                continue
            try:
                parameters = incoming.read(envelope)
            except GapError as gap:
                yield NodeLost(envelope.name, str(gap))
                continue
            if parameters and envelope.kind == Kind.UP:
                self.bytes_up += size
            yield NodeMessages(envelope.name, parameters)

    def _connect(self, envelope: Envelope) -> _Link | None:
        name = envelope.name
        if envelope.kind == Kind.HEARTBEAT:  # it may have overtaken the hello
            return None
        if envelope.number != 1 or not self._admit(name):
            self._dismiss(name)
            return None
        self._links[name] = _Link(Outgoing(self._sealer, Kind.DOWN, name), Incoming(), Incoming(gaps_allowed=True))
        return self._links[name]

    def carry_out(self, instructions: Instructions, now: float) -> None:
        for key in instructions.missed:
            self._end.forget(key)
        for name, parameters in instructions.send.items():
            self.bytes_down += self._send(name, parameters, now)
        sealed = self._sealed
        for name, key, data in instructions.share:
            if key not in sealed:
                sealed[key] = self._sealer.seal(Kind.SHARED, 0, str(key), data)
            self._end.share(name, key, sealed[key])
            self.bytes_down += len(sealed[key])
        for key in instructions.freed:
            sealed.pop(key, None)
            self._end.forget(key)
        for name, _ in instructions.dismiss:
            del self._links[name]
            self._dismiss(name)

    def probe(self, now: float) -> None:
        self._sealed.clear()
        for name, link in self._links.items():
            if now - link.sent_at > PROBE_SECONDS:
                self._send(name, DownParameters(), now)

    def dismiss_all(self) -> None:
        self._sealed.clear()
        while self._links:
            self._dismiss(self._links.popitem()[0])

    def _send(self, name: str, parameters: DownParameters, now: float) -> int:
        link = self._links[name]
        link.sent_at = now
        sent = 0
        for batch in in_batches(parameters):
            message = link.down.seal(DownParameters(batch))
            self._end.send(name, message)
            sent += len(message)
        return sent

    def _dismiss(self, name: str) -> None:
        self._end.send(name, self._sealer.seal(Kind.DISMISS, 0, name, b""))
