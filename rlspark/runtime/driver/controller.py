"""The global controller: one thread that feeds events to the scheduler and carries out its instructions."""

import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import TypeVar

from rlspark.errors import RLSparkError
from rlspark.runtime.driver.links import NodeLinks
from rlspark.runtime.driver.relay import Relay
from rlspark.runtime.driver.scheduler.events import Congested, Event, NodeMessages
from rlspark.runtime.driver.scheduler.scheduler import Scheduler
from rlspark.runtime.driver.spark.backend import NodeHost
from rlspark.runtime.driver.spark.launcher import Launcher
from rlspark.runtime.driver.status import Status, snapshot
from rlspark.runtime.futures import Future
from rlspark.runtime.limits import HEARTBEAT_SECONDS, MIB
from rlspark.runtime.node.entry import NodeConfig
from rlspark.runtime.outcomes import CANCELLED, Failure
from rlspark.runtime.pipeline.messages import Logged, Printed, warning
from rlspark.runtime.pipeline.transport import DriverEnd
from rlspark.runtime.requests import Cancel, Release, Request

_TICK_SECONDS = 0.05
_LONGEST_STEP_SECONDS = 0.25
_QUIET_SECONDS = HEARTBEAT_SECONDS + 0.1
_BACKLOG_BYTES = 64 * MIB
_LAUNCHER_EXIT_SECONDS = 10.0

T = TypeVar("T")


class GlobalController:
    """Any thread may call the public methods."""

    def __init__(
        self,
        spark: NodeHost,
        end: DriverEnd,
        config: NodeConfig,
        bundle: bytes,
        workers: tuple[int, int | None],
        no_workers_timeout: float,
    ) -> None:
        self.keys = count(1)
        self.failure: Exception | None = None
        """Why no more tasks are taken."""
        self.launcher = Launcher(spark, config, bundle, workers, self._stop)
        self._end, self._pid = end, os.getpid()
        self._scheduler = Scheduler(config.limits, no_workers_timeout)
        self._links = NodeLinks(end, config.secret, self.launcher.admit)
        self._relay = Relay()
        self._inbox: deque[Request] = deque()
        self._futures: dict[int, Future] = {}
        self._status_requests: deque[queue.SimpleQueue[Status]] = deque()
        self._wakeup_reader, self._wakeup_writer = os.pipe()
        self._wakeup_lock = threading.Lock()
        self._is_asleep = self._is_congested = self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="rlspark-controller", daemon=True)
        self._thread.start()
        self.launcher.start()

    def post(self, requests: Sequence[Request], futures: Sequence[Future] = ()) -> None:
        self.check_open()
        for future in futures:
            self._futures[future.key] = future
        self._inbox.extend(requests)
        self._wake()
        if self.failure is not None:  # it stopped between the check and now
            self._end_futures()

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child's copy, which has none of the threads."""
        return os.getpid() != self._pid

    def check_process(self) -> None:
        if self.is_inherited:
            raise RLSparkError(
                "This RLContext belongs to the process that opened it, and this is a forked child. Share it between "
                "threads, or start the child with multiprocessing's 'spawn' method and open a context there."
            )

    def check_open(self) -> None:
        self.check_process()
        if self.failure is not None:
            raise type(self.failure)(*self.failure.args)

    def release(self, key: int) -> None:
        if self.failure is None:
            self._inbox.append(Release(key))

    def withdraw(self, key: int) -> None:
        self.check_process()
        self._inbox.append(Cancel(key))
        self._wake()

    def run_callback(self, callback: Callable[[Future], object], future: Future) -> None:
        self._relay.run_callback(callback, future)

    def before_result(self, future: Future, timeout: float | None) -> None:
        if future.outcome is None:
            self.check_process()

    def before_sync(self, futures: Sequence[Future], timeout: float | None) -> None:
        """The controller's thread resolves futures by itself."""

    @property
    def workers(self) -> int:
        return self._scheduler.table.workers

    def worker_ids(self) -> list[str]:
        return sorted(self._scheduler.table.available.copy())

    def catch_up_on_output(self) -> None:
        if not self.is_inherited:
            self._relay.catch_up()

    def status(self) -> Status:
        self.check_process()
        answer: queue.SimpleQueue[Status] = queue.SimpleQueue()
        self._status_requests.append(answer)
        self._wake()
        while self._thread.is_alive():
            with suppress(queue.Empty):
                return answer.get(timeout=_TICK_SECONDS)
        return self._snapshot()

    def close(self) -> None:
        if self.failure is None:
            self._is_closing = True
            self._stop(RLSparkError("This RLContext is closed. Create a new one, or use RLContext.get_or_create()."))
        self._thread.join()
        self._relay.close()

    def _stop(self, failure: Exception) -> None:
        self.failure = self.failure or failure
        self._wake()

    def _wake(self) -> None:
        if self._is_asleep:
            with self._wakeup_lock:
                if self._is_asleep:
                    self._is_asleep = False
                    os.write(self._wakeup_writer, b"!")

    def _run(self) -> None:
        try:
            self._serve()
        except RLSparkError as error:
            self._stop(error)
        except Exception as error:
            self._stop(RLSparkError(f"The global controller failed: {error!r}"))
            raise
        finally:
            self._shut_down()

    def _serve(self) -> None:
        # The scheduler's clock stands still while this thread is held up or the pipeline is down, so that neither
        # makes a node look silent.
        clock, next_tick, looked_at = 0.0, 0.0, time.monotonic()
        while True:
            self._is_asleep = True
            if self.failure is not None:
                return
            messages, woken = self._end.receive(
                0 if self._inbox or self._status_requests else _TICK_SECONDS, [self._wakeup_reader]
            )
            self._is_asleep = False
            if woken:
                os.read(self._wakeup_reader, 4096)
            now = time.monotonic()
            clock += 0.0 if self._end.is_down() else min(now - looked_at, _LONGEST_STEP_SECONDS)
            looked_at = now
            asking = _take_all(self._status_requests)
            is_tick = now >= next_tick
            if is_tick:
                next_tick = now + _TICK_SECONDS
            self._step(clock, messages, is_tick)
            for answer in asking:
                answer.put(self._snapshot())

    def _step(self, clock: float, messages: list[bytes], is_tick: bool) -> None:
        events: list[Event] = [*_take_all(self._inbox)]
        for event in self._links.events(messages):
            events.append(event)
            if type(event) is NodeMessages:
                for message in event.messages:
                    if type(message) is Printed or type(message) is Logged:
                        self._relay.show(message)
        events += _take_all(self.launcher.lost)
        if (self._end.backlog() > _BACKLOG_BYTES) != self._is_congested:
            self._is_congested = not self._is_congested
            events.append(Congested(self._is_congested))
        if is_tick:
            events.append(self.launcher.tick)
        instructions = self._scheduler.handle(clock, events)
        self._links.carry_out(instructions, time.monotonic())
        for key, outcome in instructions.resolve:
            future = self._futures.pop(key, None)
            if future is not None:
                future.resolve(outcome)
        for name, _ in instructions.dismiss:
            self.launcher.retire(name)
        for text in instructions.warnings:
            self._relay.show(warning(text))
        if is_tick:
            self.launcher.has_work = bool(self._scheduler.graph.tasks)
            # By real time, since nodes must go on hearing from the driver while the pipeline is slow.
            self._links.probe(time.monotonic())
            for node in self._scheduler.table.nodes.values():
                if clock - node.heard_at > _QUIET_SECONDS:
                    self.launcher.check_on(node.name)

    def _snapshot(self) -> Status:
        links = self._links
        return snapshot(self._scheduler, links.bytes_up, links.bytes_down, links.rejected)

    def _end_futures(self) -> None:
        assert self.failure is not None
        outcome = CANCELLED if self._is_closing else Failure.of(type(self.failure)(*self.failure.args))
        with suppress(KeyError):
            while True:
                self._futures.popitem()[1].resolve(outcome)

    def _shut_down(self) -> None:
        self._end_futures()
        self.launcher.stop(timeout=0)
        with suppress(RLSparkError):  # the pipeline is what failed
            self._links.dismiss_all()
        self.launcher.stop(_LAUNCHER_EXIT_SECONDS)
        self._end.close()
        self._scheduler.clear()
        self._inbox.clear()
        with self._wakeup_lock:
            self._is_asleep = False
            os.close(self._wakeup_reader)
            os.close(self._wakeup_writer)


def _take_all(waiting: deque[T]) -> list[T]:
    return [waiting.popleft() for _ in range(len(waiting))] if waiting else []
