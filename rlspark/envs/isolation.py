"""Worlds in a process of their own, where they can neither disturb others nor take them along in a crash."""

import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TypeVar, cast

import cloudpickle
import psutil

from rlspark.envs.world import Step, World
from rlspark.errors import RLSparkError
from rlspark.policy.parameters import Array
from rlspark.robots.state import ObjectState
from rlspark.runtime.outcomes import Failure
from rlspark.tasks.batch import EnvBatch, Options, Summary, Transition

T = TypeVar("T")
_CLOSE_SECONDS = 5.0


class Child:
    """An object that `build` makes in a child process, which ends with this one. A call replaces a child that ended."""

    def __init__(self, build: Callable[[], object], name: str) -> None:
        self._build, self._name = cloudpickle.dumps(build), name
        self._is_built = False
        self._start()

    def call(self, function: Callable[..., T], *arguments: object, timeout: float | None = None) -> T:
        """`function(object, *arguments)`. A call that takes over `timeout` seconds ends the child."""
        if self._connection.closed:
            self._start()
        if not self._is_built:  # which may take longer than any step
            self._exchange(id, (), None)
            self._is_built = True
        return cast(T, self._exchange(function, arguments, timeout))

    def close(self, patience: float = _CLOSE_SECONDS) -> None:
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()}, {os.getpid()})"],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )
        self._connection, self._is_built = Connection(ours.detach()), False
        # Not waited for, so that a batch's processes start side by side. The first call reports a failure.
        self._connection.send_bytes(self._build)

    def _exchange(
        self, function: Callable[..., object], arguments: tuple[object, ...], timeout: float | None
    ) -> object:
        try:
            self._connection.send((function, arguments))
            if timeout and not self._connection.poll(timeout):
                self.close(patience=0)
                what = function.__name__
                raise RLSparkError(f"A {what} of {self._name} took longer than step_timeout, {timeout:g} s.")
            result = self._connection.recv()
        except (EOFError, OSError):
            self.close()
            raise RLSparkError(f"The process of {self._name} ended with status {self._process.wait()}.") from None
        if isinstance(result, Failure):
            raise result.to_exception()
        return result


class IsolatedWorld(World):
    """Passes each call to a `World` in a `Child`."""

    def __init__(self, build: Callable[[], World], name: str, timeout: float | None) -> None:
        self._child, self._timeout = Child(build, name), timeout

    def reset(self, seed: int, options: Options = None) -> object:
        return self._child.call(World.reset, seed, options, timeout=self._timeout)

    def step(self, action: object) -> Step:
        return self._child.call(World.step, action, timeout=self._timeout)

    def summary(self) -> Summary:
        return self._child.call(World.summary, timeout=self._timeout)

    def objects(self) -> Mapping[str, ObjectState]:
        return self._child.call(World.objects, timeout=self._timeout)

    def close(self) -> None:
        self._child.close()


class IsolatedBatch(EnvBatch):
    """Passes each call to the batch of class `kind` that `build` makes in a `Child`."""

    def __init__(self, kind: type[EnvBatch], build: Callable[[], EnvBatch], name: str, timeout: float | None) -> None:
        self._kind, self._child, self._timeout = kind, Child(build, name), timeout
        self.block, self.recovery = kind.block, kind.recovery

    def resize(self, size: int) -> None:
        self._child.call(self._kind.resize, size)
        self.size = size

    def reset(self, rows: Array, seeds: Array, options: Options = None) -> Array:
        return self._child.call(self._kind.reset, rows, seeds, options, timeout=self._timeout)

    def step(self, actions: Array, rows: Array | None = None) -> Transition:
        return self._child.call(self._kind.step, actions, rows, timeout=self._timeout)

    def summaries(self, rows: Array) -> list[Summary]:
        return self._child.call(self._kind.summaries, rows)

    def snapshot(self) -> Array:
        return self._child.call(self._kind.snapshot)

    def restore(self, snapshot: Array) -> None:
        self._child.call(self._kind.restore, snapshot)

    def close(self) -> None:
        self._child.close()


def serve(descriptor: int, parent: int) -> None:
    """The child's main function."""
    # In a thread, because a step that hangs never comes back to find the connection closed.
    threading.Thread(target=lambda: (psutil.Process(parent).wait(), os._exit(1)), daemon=True).start()
    os.set_inheritable(descriptor, False)
    connection, built = Connection(descriptor), None
    with suppress(EOFError, OSError, KeyboardInterrupt):
        build = connection.recv_bytes()
        while True:
            function, arguments = connection.recv()
            try:
                built = pickle.loads(build)() if built is None else built
                reply = cloudpickle.dumps(function(built, *arguments))
            except Exception as error:
                reply = pickle.dumps(Failure.of(error))
            connection.send_bytes(reply)
    if built is not None:
        built.close()
