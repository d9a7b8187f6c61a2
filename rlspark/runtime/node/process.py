"""The local controller's handle on one compute process."""

import codecs
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

import psutil

from rlspark.cpu import hold_numpy
from rlspark.runtime.limits import address_space_advice
from rlspark.runtime.node.channel import Call, Channel
from rlspark.runtime.pipeline.messages import Printed, RunTask

PIPELINE_HOST = "RLSPARK_PIPELINE_HOST"
"""Tells a compute process through which of its machine's addresses other workers can reach it: that towards this."""
_PIPE_BYTES = 65536
_EXIT_SECONDS = 0.5
_LOADING_SECONDS = 60.0
"""What a timed attempt gets, beyond its own limit, to import modules and build simulators."""


class ProcessConfig(NamedTuple):
    """How to start a compute process."""

    import_path: list[str]
    directory: str | None
    log_level: int
    environment: dict[str, str]
    gpus: tuple[str, ...] = ()
    """The addresses of the GPUs that Spark gave the node."""


def device_variables(gpus: tuple[str, ...], worker: int | None) -> dict[str, str]:
    """What shows a process its share of `gpus`, or keeps JAX on the CPU where there are none."""
    if not gpus:
        return {"JAX_PLATFORMS": "cpu"}
    # Workers may share a card, and JAX would otherwise take three quarters of it for the first.
    return {"CUDA_VISIBLE_DEVICES": gpus[(worker or 0) % len(gpus)], "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class ComputeProcess:
    """Start it from the main thread: the kernel kills it when the thread that started it ends."""

    def __init__(self, config: ProcessConfig, worker: int | None = None, has_gpu: bool = False) -> None:
        self.has_gpu = has_gpu
        self.worker = worker
        """Which of the node's workers it is. None for a spare, which runs tasks while a parent waits."""
        self.is_ready = False
        self.is_blocked = False
        self.run: RunTask | None = None
        self.deadline = float("inf")
        self.affinities: dict[str, None] = {}
        self.memory_checked_at = 0.0
        self._kept: set[int] = set()
        """The functions and bundles that the process has been sent."""
        self._freed: list[int] = []

        environment = {
            **os.environ,
            **config.environment,
            "PYTHONPATH": os.pathsep.join(config.import_path),
            **device_variables(config.gpus if has_gpu else (), worker),
        }
        environment.pop("PYTHON_WORKER_FACTORY_SECRET", None)
        environment.setdefault("PJRT_NPROC", "1")
        hold_numpy(environment)
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = map(str, (theirs.fileno(), os.getpid(), config.log_level))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", "from rlspark.runtime.node.compute import main; main()", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                cwd=config.directory,
                env=environment,
                process_group=0,
            )
        self.channel = Channel(ours)
        self.descriptor = ours.fileno()
        self._stats = psutil.Process(self._process.pid)
        assert self._process.stdout and self._process.stderr
        self._pipes = {"stdout": self._process.stdout, "stderr": self._process.stderr}
        decoder = codecs.getincrementaldecoder("utf-8")
        self.outputs = {pipe.fileno(): (name, decoder("replace")) for name, pipe in self._pipes.items()}
        for descriptor in self.outputs:
            os.set_blocking(descriptor, False)

    def start(self, run: RunTask, values: dict[int, bytes], now: float) -> None:
        self.run = run
        self.start_clock(now + _LOADING_SECONDS)
        for key in (run.function, *run.bundles):
            if key in self._kept:
                del values[key]
            self._kept.add(key)
        freed, self._freed = self._freed, []
        self.channel.send(
            Call(
                run.attempt, run.depth, run.function, run.arguments, values, run.bundles, freed, run.timeout is not None
            )
        )

    def start_clock(self, now: float) -> None:
        if self.run is not None and self.run.timeout is not None:
            self.deadline = now + self.run.timeout

    def finish(self) -> None:
        self.run, self.deadline, self.is_blocked = None, float("inf"), False

    def forget(self, key: int) -> None:
        if key in self._kept:
            self._kept.remove(key)
            self._freed.append(key)

    def read_output(self, descriptor: int) -> list[Printed]:
        stream, decoder = self.outputs[descriptor]
        try:
            data = os.read(descriptor, _PIPE_BYTES)
        except BlockingIOError:
            return []
        if not data:
            del self.outputs[descriptor]
        text = decoder.decode(data, final=not data)
        return [Printed(stream, text)] if text else []

    def read_all_output(self) -> list[Printed]:
        return [printed for descriptor in list(self.outputs) for printed in self.read_output(descriptor)]

    def memory_bytes(self) -> int:
        try:
            return int(self._stats.memory_info().rss)
        except psutil.Error:
            return 0

    def exit_reason(self) -> str:
        try:
            status = self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "the compute process closed its connection"
        advice = address_space_advice() and f". {address_space_advice()}"
        if status >= 0:
            return f"the compute process exited with status {status}{advice}"
        name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
        hint = ", which is also how a machine that is out of memory ends a process" if name == "SIGKILL" else ""
        return f"the compute process was killed by {name}{hint}{advice}"

    def kill(self) -> None:
        """Ends the process and whatever its tasks started."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self.channel.connection.close()
        for pipe in self._pipes.values():
            pipe.close()
        self.outputs.clear()
