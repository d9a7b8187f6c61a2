"""The local controller: it joins a node's compute processes to the pipeline, and never runs a user's code."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import psutil

from rlspark.runtime.limits import HEARTBEAT_SECONDS, MIB
from rlspark.runtime.node.pool import Pool
from rlspark.runtime.pipeline import messages as wire
from rlspark.runtime.pipeline.links import PROBE_SECONDS, GapError, Incoming, Kind, Outgoing, Sealer
from rlspark.runtime.pipeline.transport import Address, NodeEnd

OUTPUT_CHARACTERS_PER_SECOND = 2 * MIB

_BATCH_SECONDS = 0.002
_BATCH_MESSAGES = 16
_BACKLOG_BYTES = 64 * MIB
_STUCK_SECONDS = 120
_EXIT_SECONDS = 10


class DriverUnreachableError(Exception):
    pass


def _end_process_in(seconds: float) -> None:
    """Replaces the earlier deadline. The kernel enforces it, so it holds whatever this process is blocked on."""
    signal.setitimer(signal.ITIMER_REAL, seconds)


@contextmanager
def _watchdog(seconds: float) -> Iterator[None]:
    handler = signal.signal(signal.SIGALRM, signal.SIG_DFL)
    _end_process_in(seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)  # Spark may give this process another task
        signal.signal(signal.SIGALRM, handler)


class LocalController:
    def __init__(self, name: str, secret: bytes, open_pool: Callable[[Callable[[wire.Up], None]], Pool]) -> None:
        self._name, self._secret = name, secret
        self._sealer = Sealer(secret)
        self._up, self._down = Outgoing(self._sealer, Kind.UP, name), Incoming()
        self._outbox = wire.UpParameters()
        self._flush_at = self._flushed_at = self._maintained_at = float("inf")
        self._output_allowance = OUTPUT_CHARACTERS_PER_SECOND * HEARTBEAT_SECONDS
        self._memory_bytes = 0
        self._stopping = threading.Event()
        self._pool = open_pool(self._report)

    def serve(self, address: Address, driver_silence_seconds: float) -> None:
        """Works until the driver dismisses this node, or stays silent."""
        with (
            _watchdog(max(driver_silence_seconds, _STUCK_SECONDS)),
            closing(self._pool),
            closing(address.connect(self._name, self._secret)) as end,
        ):
            while not all(process.is_ready for process in self._pool.processes):
                self._pool.read(end.receive(HEARTBEAT_SECONDS, self._pool.descriptors()).readable, time.monotonic())
            self._outbox.insert(
                0, wire.Hello(socket.gethostname(), os.getpid(), self._pool.workers, self._pool.memory_mb)
            )
            self._flush(end, time.monotonic())
            heartbeat = threading.Thread(target=self._beat, args=(end,), name="rlspark-heartbeat", daemon=True)
            heartbeat.start()
            try:
                self._work(end, address, driver_silence_seconds)
            except BaseException as error:
                _end_process_in(_EXIT_SECONDS)
                self._report(wire.Goodbye(str(error) or repr(error)))
                self._flush(end, time.monotonic())
                if not isinstance(error, GapError):
                    raise
            finally:
                _end_process_in(_EXIT_SECONDS)
                self._stopping.set()
                heartbeat.join()

    def _work(self, end: NodeEnd, address: Address, driver_silence_seconds: float) -> None:
        pool = self._pool
        now = self._maintained_at = time.monotonic()
        give_up_at = now + min(address.first_contact_seconds, driver_silence_seconds)
        while True:
            wake_at = min(self._maintained_at + HEARTBEAT_SECONDS, self._flush_at, pool.next_deadline())
            is_congested = end.backlog() > _BACKLOG_BYTES
            timeout = _BATCH_SECONDS if is_congested else max(0.0, wake_at - time.monotonic())
            messages, readable = end.receive(timeout, pool.descriptors())
            now = time.monotonic()
            if readable:
                pool.read(readable, now)
            messages.reverse()
            while messages:
                if len(messages[-1]) > MIB:  # gigabytes may have arrived at once, and working through them is progress
                    _end_process_in(_STUCK_SECONDS)
                envelope = self._sealer.open(messages.pop())  # so that each is freed once it is decrypted
                if envelope is None:
                    continue
                if envelope.kind == Kind.SHARED:
                    pool.values.receive_shared(int(envelope.name), envelope.body, now)
                elif envelope.name == self._name and envelope.kind == Kind.DISMISS:
                    return
                elif envelope.name == self._name and envelope.kind == Kind.DOWN and self._down.is_new(envelope):
                    give_up_at = now + driver_silence_seconds
                    for order in self._down.read(envelope):
                        pool.handle(order, now)
            if now - self._maintained_at >= HEARTBEAT_SECONDS:
                if now > give_up_at:
                    raise DriverUnreachableError(f"nothing came from the driver through {address}")
                self._maintain(end, now)
            if not is_congested:
                pool.advance(now)
            # Results of tasks that follow each other at once travel together.
            if self._outbox and (not pool.queue or now >= self._flush_at or len(self._outbox) >= _BATCH_MESSAGES):
                self._flush(end, now)

    def _maintain(self, end: NodeEnd, now: float) -> None:
        self._maintained_at = now
        _end_process_in(_STUCK_SECONDS)
        self._output_allowance = OUTPUT_CHARACTERS_PER_SECOND * HEARTBEAT_SECONDS
        self._pool.maintain(now, self._memory_bytes, end.is_fetching())
        if now - self._flushed_at > PROBE_SECONDS:
            self._flush(end, now)

    def _report(self, message: wire.Up) -> None:
        if isinstance(message, (wire.Printed, wire.Logged)):
            if self._output_allowance < 0:
                return
            self._output_allowance -= len(
                message.text if isinstance(message, wire.Printed) else str(message.record["msg"])
            )
            if self._output_allowance < 0:
                rate = OUTPUT_CHARACTERS_PER_SECOND // MIB
                self._outbox.append(wire.Printed("stderr", f"\n[rlspark: a node's output past {rate} MiB/s is cut]\n"))
        if not self._outbox:
            self._flush_at = time.monotonic() + _BATCH_SECONDS
        self._outbox.append(message)

    def _flush(self, end: NodeEnd, now: float) -> None:
        for batch in wire.in_batches(self._outbox):
            end.send(self._up.seal(wire.UpParameters(batch)))
        self._outbox.clear()
        self._flush_at, self._flushed_at = float("inf"), now

    def _beat(self, end: NodeEnd) -> None:
        beats, own = Outgoing(self._sealer, Kind.HEARTBEAT, self._name), psutil.Process()
        while True:
            self._memory_bytes = own.memory_info().rss + sum(process.memory_bytes() for process in self._pool.processes)
            end.send_heartbeat(beats.seal(wire.UpParameters([wire.Heartbeat(self._memory_bytes)])))
            if self._stopping.wait(HEARTBEAT_SECONDS):
                return
