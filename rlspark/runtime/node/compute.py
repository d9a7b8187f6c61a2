"""The compute process: it runs users' functions, one at a time, and dies with its parent."""

import ctypes
import logging
import os
import pickle
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from rlspark.errors import SerializationError
from rlspark.runtime.borrowing import call_with_borrowed
from rlspark.runtime.bundle import Bundle
from rlspark.runtime.cache import WarmCache
from rlspark.runtime.current import running
from rlspark.runtime.futures import dump_with_futures, load_with_futures
from rlspark.runtime.memory import keep_freed_buffers
from rlspark.runtime.node.channel import Call, Channel, Ready
from rlspark.runtime.node.nested import RunningTask, TaskRequestSink
from rlspark.runtime.outcomes import Failure, TaskOutcome
from rlspark.runtime.pipeline.messages import Finished, Logged
from rlspark.runtime.serialization import carries_a_class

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
        self._bundles: dict[int, Bundle] = {}
        self._function_bytes: dict[int, bytes] = {}
        self._functions: dict[int, Callable[..., object]] = {}

    def serve(self) -> None:
        self._channel.send(Ready())
        while True:
            calls = [message for message in self._channel.read() if isinstance(message, Call)]  # not late replies
            while calls:
                self._run(calls.pop(0))

    def _run(self, call: Call) -> None:
        started = time.perf_counter()
        sink = TaskRequestSink(self._channel, call.attempt, call.depth)
        token = running.set(RunningTask(sink, self._cache))
        outcome: TaskOutcome
        try:
            outcome, futures = dump_with_futures(self._invoke(call), "the task's result")
            if futures:
                raise SerializationError("A task cannot return a future. Return rlspark.current().sync(...) of it.")
        except BaseException as error:
            outcome = Failure.of(error)
        sink.is_open = False
        running.reset(token)
        for stream in (sys.stdout, sys.stderr):
            with suppress(ValueError, OSError):  # the task closed it
                stream.flush()
        self._channel.send(Finished(call.attempt, outcome, time.perf_counter() - started))

    def _invoke(self, call: Call) -> object:
        function, args, kwargs = self._unpack(call)

        def start_clock_and_call(*args: object, **kwargs: object) -> object:
            self._channel.send(Ready())
            return function(*args, **kwargs)

        return call_with_borrowed(start_clock_and_call if call.is_timed else function, args, kwargs, self._cache)

    def _unpack(self, call: Call) -> tuple[Callable[..., object], tuple[object, ...], dict[str, object]]:
        for key in call.freed:
            self._functions.pop(key, None)
            self._function_bytes.pop(key, None)
            self._bundles.pop(key, None)
        if call.function in call.values:
            self._function_bytes[call.function] = call.values[call.function]
        inputs = _Inputs(call.values)
        for key in call.bundles:  # they never change, so tasks can share them
            if key in call.values:
                self._bundles[key] = pickle.loads(call.values[key])
            inputs[key] = self._bundles[key]
        try:
            function = self._functions.get(call.function)
            if function is None:
                function = load_with_futures(self._function_bytes[call.function], inputs.__getitem__)
                # A process has one copy of a class that travels by value, and another task's may have overwritten it.
                if not carries_a_class(self._function_bytes[call.function]):
                    self._functions[call.function] = function
            args, kwargs = load_with_futures(call.arguments, inputs.__getitem__)
        except ModuleNotFoundError as error:
            raise SerializationError(
                f"The executor on {socket.gethostname()} ({sys.executable}) lacks the module {error.name!r}, which "
                "the task needs. Install it there, or send it along with RLContext(py_files=[...])."
            ) from error
        except Exception as error:
            raise SerializationError(f"Cannot unpickle the task on {socket.gethostname()}: {error!r}") from error
        return function, args, kwargs


class _Inputs(dict[int, object]):
    """Each input is unpickled for this task alone, once, so a task that changes it harms no other."""

    def __init__(self, values: dict[int, bytes]) -> None:
        super().__init__()
        self._values = values

    def __missing__(self, key: int) -> object:
        self[key] = load_with_futures(self._values[key], self.__getitem__)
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
