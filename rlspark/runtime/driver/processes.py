"""Nodes as children of the driver, for a command that uses only this machine and so need not wait for a JVM."""

import math
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from rlspark.runtime.driver.scheduler.capacity import Demand
from rlspark.runtime.driver.spark.backend import Backend, NodeHost
from rlspark.runtime.driver.spark.session import local_cores, open_session
from rlspark.runtime.node.entry import NodeConfig, node_name, run_node

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# Each node costs a process of its own, and passes on its workers' results one at a time.
_WORKERS_PER_NODE = 4
_REASON_CHARACTERS = 500


class LocalProcesses(NodeHost):
    """Stands in for Spark on `local[workers]`, which starts only if a DataFrame is needed."""

    def __init__(self, workers: int | None = None) -> None:
        self.workers = workers or local_cores()
        self.master = f"local[{self.workers}]"
        self.settings: Mapping[str, str] = {"spark.master": self.master, "spark.task.cpus": str(_WORKERS_PER_NODE)}
        self.spark_context = None
        self.can_grow = False
        self._children: list[_Child] = []
        self._spark: Backend | None = None
        self._starting_spark = threading.Lock()

    def session(self) -> "SparkSession":
        with self._starting_spark:
            self._spark = self._spark or open_session(None, None, self.workers, 1)
        return self._spark.session()

    def slots(self) -> int:
        return math.ceil(self.workers / _WORKERS_PER_NODE)

    def is_stopped(self) -> bool:
        return False

    def active_jobs(self) -> tuple[set[int], list[Demand]]:
        return {child.launch for child in self._children if not child.is_done()}, []

    def decommissioning_executors(self) -> frozenset[str]:
        return frozenset()

    def node_jobs(self, config: NodeConfig, bundle: bytes) -> "_Children":
        return _Children(config, bundle, self._children)

    def close(self) -> None:
        if self._spark is not None:
            self._spark.close()


class _Children:
    def __init__(self, config: NodeConfig, bundle: bytes, children: list["_Child"]) -> None:
        self._config, self._bundle, self._children = config, bundle, children

    def launch(self, launch: int, workers: int, all_workers: int) -> "_Child":
        node = partial(run_node, self._config, self._bundle, node_name(launch, 0), workers, all_workers, ())
        self._children.append(_Child(launch, pickle.dumps(node), self._config.driver_path))
        return self._children[-1]

    def close(self) -> None:
        while self._children:
            self._children.pop().cancel()


class _Child:
    """One node. Its settings hold the context's secret, so they go through a pipe and not among its arguments."""

    def __init__(self, launch: int, node: bytes, import_path: list[str]) -> None:
        self.launch = launch
        self._output = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115 - the node keeps writing to it
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", "from rlspark.runtime.node.entry import main; main()"],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(import_path)},
            start_new_session=True,  # Ctrl-C is for the driver, which checkpoints and then dismisses the node
        )
        assert self._process.stdin is not None
        self._input = self._process.stdin
        with suppress(BrokenPipeError):  # it failed to start, and `exit_reason` says why
            self._input.write(node)
            self._input.flush()

    def is_done(self) -> bool:
        return self._process.poll() is not None

    def cancel(self) -> None:
        self._process.kill()
        self._process.wait()
        self._output.close()
        with suppress(BrokenPipeError):
            self._input.close()

    def failed_attempts(self) -> int:
        return int(self.is_done())

    def is_on_one_of(self, executors: frozenset[str]) -> bool:
        return False

    def exit_reason(self) -> tuple[str, bool]:
        self._output.seek(0)
        output, status = self._output.read().strip()[-_REASON_CHARACTERS:], self._process.returncode
        self.cancel()
        return f"The node's process ended with status {status}. {output}".strip(), status > 0
