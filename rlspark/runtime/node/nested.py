"""What `rlspark.current()` returns inside a task: its requests go up through the local controller."""

import os
import select
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from itertools import count
from typing import NoReturn

from rlspark.errors import RLSparkError
from rlspark.runtime.cache import WarmCache
from rlspark.runtime.futures import Future
from rlspark.runtime.limits import MAX_TASK_DEPTH
from rlspark.runtime.node.channel import Channel
from rlspark.runtime.pipeline.messages import Await, Nested, Reply, Resumed, in_batches
from rlspark.runtime.requests import Cancel, Release, Request
from rlspark.runtime.submitter import Submitter

_KEYS_PER_ATTEMPT = 2**40


class TaskRequestSink:
    """A future of a task's own is resolved only while that task waits in `sync` or `result`."""

    def __init__(self, channel: Channel, attempt: int, depth: int) -> None:
        # Negative, so that they need no agreement with the driver's.
        self.keys = count(-attempt * _KEYS_PER_ATTEMPT, -1)
        self.is_open = True
        self._pid = os.getpid()
        self._channel, self._attempt, self._depth = channel, attempt, depth
        self._pending: weakref.WeakValueDictionary[int, Future] | None = None
        self._released: deque[Request] = deque()
        self._waiting = threading.RLock()

    def post(self, requests: Sequence[Request], futures: Sequence[Future] = ()) -> None:
        self._check_open()
        if futures and self._depth + 1 >= MAX_TASK_DEPTH:
            raise RLSparkError(f"Tasks nest at most {MAX_TASK_DEPTH} deep. Call the function directly below that.")
        if self._pending is None:
            self._pending = weakref.WeakValueDictionary()
        self._pending.update({future.key: future for future in futures})
        released = [self._released.popleft() for _ in range(len(self._released))]
        for batch in in_batches([*requests, *released]):
            self._channel.send(Nested(self._attempt, list(batch)))

    def release(self, key: int) -> None:
        if self.is_open:
            self._released.append(Release(key))

    def withdraw(self, key: int) -> None:
        self.post([Cancel(key)])

    def run_callback(self, callback: Callable[[Future], object], future: Future) -> None:
        callback(future)

    def before_result(self, future: Future, timeout: float | None) -> None:
        if not future.done():
            self.before_sync([future], timeout)
        if not future.done():
            raise TimeoutError

    def before_sync(self, futures: Sequence[Future], timeout: float | None) -> None:
        with self._waiting:
            unresolved = deque(future for future in futures if future.owner is self and not future.done())
            if not unresolved:
                return
            self._check_open()
            deadline = None if timeout is None else time.monotonic() + timeout
            self._channel.send(Await(self._attempt, [future.key for future in unresolved]))
            try:
                while unresolved:
                    if not unresolved[0].done():
                        if not self._take_replies(deadline):
                            return
                    elif not isinstance(unresolved.popleft().outcome, bytes):
                        return
            finally:
                self._channel.send(Resumed(self._attempt))

    def _take_replies(self, deadline: float | None) -> bool:
        assert self._pending is not None
        left = None if deadline is None else max(0.0, deadline - time.monotonic())
        if not select.select([self._channel.connection], [], [], left)[0]:
            return False
        for reply in self._channel.read():
            assert isinstance(reply, Reply)
            future = self._pending.pop(reply.key, None)
            if future is not None:
                future.resolve(reply.outcome)
        return True

    def _check_open(self) -> None:
        if os.getpid() != self._pid:
            raise RLSparkError("A process that a task forked cannot use rlspark.current(). Use it in the task itself.")
        if not self.is_open:
            raise RLSparkError(
                "The task that this context or future belongs to has ended. Call rlspark.current() anew."
            )


class RunningTask(Submitter):
    def __init__(self, sink: TaskRequestSink, cache: WarmCache) -> None:
        super().__init__(sink)
        self.cache = cache

    def worker_ids(self) -> list[str]:
        """One id that stands for any worker, since a task's children cannot be pinned."""
        return ["any"]

    def usage(self) -> None:
        return None

    @property
    def spark_session(self) -> NoReturn:
        raise RLSparkError("A task cannot reach Spark. Make DataFrames on the driver, with the RLContext.")
