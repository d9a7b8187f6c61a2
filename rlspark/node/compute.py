"""The compute process: it runs users' functions, one at a time, and dies with its parent."""

import ctypes
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rlspark.core.borrowing import call_with_loans
from rlspark.core.cache import WarmCache
from rlspark.core.current import running
from rlspark.core.errors import SerializationError
from rlspark.core.outcomes import Failure, Outcome
from rlspark.core.returning import carries_a_class
from rlspark.core.serialization import dump, load
from rlspark.node.allocator import keep_freed_buffers
from rlspark.node.channel import Channel, Job, Ready
from rlspark.node.nested import RunningTask, TaskDesk
from rlspark.pipeline.messages import Finished, Logged

_PR_SET_PDEATHSIG = 1
_RECORD_FIELDS = ("name", "levelno", "levelname", "pathname", "filename", "module", "lineno", "funcName", "created")


class _ToDriver(logging.Handler):
    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = {field: getattr(record, field) for field in _RECORD_FIELDS}
            self._channel.send(Logged({**fields, "msg": self.format(record)}))
        except Exception:
            self.handleError(record)


class Worker:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._cache = WarmCache()
        self._function_bytes: dict[int, bytes] = {}
        self._functions: dict[int, Callable[..., Any]] = {}

    def serve(self) -> None:
        self._channel.send(Ready())
        while True:
            jobs = [message for message in self._channel.read() if isinstance(message, Job)]  # not late replies
            while jobs:
                self._run(jobs.pop(0))

    def _run(self, job: Job) -> None:
        started = time.perf_counter()
        desk = TaskDesk(self._channel, job.attempt, job.depth)
        token = running.set(RunningTask(desk, self._cache))
        outcome: Outcome
        try:
            outcome, futures = dump(self._call(job), "the task's result")
            if futures:
                raise SerializationError("A task cannot return a future. Return rlspark.current().sync(...) of it.")
        except BaseException as error:
            outcome = Failure.of(error)
        desk.is_open = False
        running.reset(token)
        for stream in (sys.stdout, sys.stderr):
            with suppress(ValueError, OSError):  # the task closed it
                stream.flush()
        self._channel.send(Finished(job.attempt, outcome, time.perf_counter() - started))

    def _call(self, job: Job) -> Any:
        function, args, kwargs = self._unpack(job)

        def start_clock_and_call(*args: Any, **kwargs: Any) -> Any:
            self._channel.send(Ready())
            return function(*args, **kwargs)

        return call_with_loans(start_clock_and_call if job.is_timed else function, args, kwargs, self._cache)

    def _unpack(self, job: Job) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
        for stale in job.stale_functions:
            self._functions.pop(stale, None)
            del self._function_bytes[stale]
        if job.function in job.values:
            self._function_bytes[job.function] = job.values[job.function]
        inputs = _Inputs(job.values)
        try:
            function = self._functions.get(job.function)
            if function is None:
                function = load(self._function_bytes[job.function], inputs.__getitem__)
                # A process has one copy of a class that travels by value, and another task's may have overwritten it.
                if not carries_a_class(self._function_bytes[job.function]):
                    self._functions[job.function] = function
            args, kwargs = load(job.arguments, inputs.__getitem__)
        except ModuleNotFoundError as error:
            raise SerializationError(
                f"The executor on {socket.gethostname()} ({sys.executable}) lacks the module {error.name!r}, which "
                "the task needs. Install it there, or send it along with RLContext(py_files=[...])."
            ) from error
        except Exception as error:
            raise SerializationError(f"Cannot unpickle the task on {socket.gethostname()}: {error!r}") from error
        return function, args, kwargs


class _Inputs(dict[int, Any]):
    """Each input is unpickled for this task alone, once, so a task that changes it harms no other."""

    def __init__(self, values: dict[int, bytes]) -> None:
        super().__init__()
        self._values = values

    def __missing__(self, key: int) -> Any:
        self[key] = load(self._values[key], self.__getitem__)
        return self[key]


def main() -> None:
    descriptor, parent, log_level = map(int, sys.argv[1:])
    del sys.argv[1:]
    if sys.platform == "linux":
        # Watching the socket is not enough: a task that holds the GIL would never look.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    keep_freed_buffers()
    # A child of the task's must not hold the socket open, or this process's death would go unnoticed.
    os.set_inheritable(descriptor, False)
    channel = Channel(socket.socket(fileno=descriptor))
    os.register_at_fork(after_in_child=channel.connection.close)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True, encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    logging.basicConfig(level=log_level, format="%(message)s", handlers=[_ToDriver(channel)])
    with suppress(EOFError):
        Worker(channel).serve()
