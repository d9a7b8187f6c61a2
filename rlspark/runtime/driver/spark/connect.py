"""The backend for Spark Connect, where a node is a query of one row that calls a Python function."""

import hashlib
import math
import pickle
import re
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from rlspark.errors import InputError, RLSparkError
from rlspark.jvm.gateway import environment_defaults, reason_for
from rlspark.runtime.driver.scheduler.capacity import Demand
from rlspark.runtime.driver.spark.backend import LAUNCHER_THREAD, Backend, T, shows_no_task
from rlspark.runtime.driver.spark.settings import workers_per_node
from rlspark.runtime.driver.spark.task import node_task
from rlspark.runtime.node.entry import NodeConfig
from rlspark.storage.secrets import without_credentials

if TYPE_CHECKING:
    from pyspark.sql.connect.session import SparkSession
    from pyspark.sql.connect.shell.progress import ProgressHandler, StageInfo

DRIVER_SILENCE_SECONDS = 30.0
"""The server would keep a dead client's tasks for over five minutes."""
_SLOTS_SECONDS = 5.0
_RETRIES = 4
"""About 4 s in all. PySpark's own 15 take ten minutes, in silence."""
_INSTALL = "rlspark needs PySpark 4 with its client for Spark Connect: pip install 'pyspark[connect]>=4'"


def open_connect(url: str) -> "ConnectBackend":
    """A session of our own on the server."""
    with ExitStack() as cleanup:
        # PySpark's functions read this variable, and the builder would leave it set for later classic sessions.
        cleanup.enter_context(environment_defaults({"SPARK_CONNECT_MODE_ENABLED": "1"}))
        try:
            from pyspark.sql.connect.client.retries import DefaultPolicy
            from pyspark.sql.connect.session import SparkSession
        except ImportError as error:
            raise InputError(f"{_INSTALL} ({error})") from None
        try:
            session = SparkSession.builder.remote(url).create()
            cleanup.callback(session.stop)
            session.client.set_retry_policies([DefaultPolicy(max_retries=_RETRIES)])
            backend = ConnectBackend(session)
        except Exception as error:
            problem = f"Spark Connect at {url.partition(';')[0]} gave no session: {reason_for(error)}"
            raise RLSparkError(without_credentials(problem)) from None
        backend.cleanup.push(cleanup.pop_all())
        return backend


class ConnectBackend(Backend):
    def __init__(self, session: "SparkSession") -> None:
        if not hasattr(session, "registerProgressHandler"):
            raise InputError(_INSTALL)
        if session.is_stopped:
            raise InputError("That SparkSession has been stopped. Create a new one.")
        self.spark_context, self.master, self.settings = None, f"sc://{session.client.host}", session.conf.getAll
        self.can_grow = True  # a platform may add machines without any of Spark's settings saying so
        self.longest_driver_silence = DRIVER_SILENCE_SECONDS
        self.cleanup = ExitStack()
        self._session = session
        self._slots, self._slots_at = 1, -math.inf
        self._demands: dict[str, Demand] = {}
        handler = cast("ProgressHandler", self._note_progress)  # PySpark takes any function, and declares a class
        session.registerProgressHandler(handler)
        self.cleanup.callback(session.removeProgressHandler, handler)

    def session(self) -> Any:
        return self._session

    def version(self) -> str:
        return str(self._session.version)

    def python(self) -> str:
        return str(self.settings.get("spark.pyspark.python", "the server's PYSPARK_PYTHON"))

    def slots(self) -> int:
        """An estimate: a range is split by the default parallelism. Explaining one needs no free slot."""
        if time.monotonic() - self._slots_at > _SLOTS_SECONDS:
            (plan,) = self._session.sql("EXPLAIN SELECT * FROM range(1)").collect()[0]
            cores = int(splits[1]) if (splits := re.search(r"splits=(\d+)", plan)) else 1
            self._slots, self._slots_at = max(1, cores // workers_per_node(self.settings)), time.monotonic()
        return self._slots

    def is_stopped(self) -> bool:
        return bool(self._session.is_stopped)

    def active_jobs(self) -> tuple[set[int], list[Demand]]:
        """Only this session's queries can be seen."""
        nodes = {id(job) for job in threading.enumerate() if isinstance(job, QueryJob) and job.session is self._session}
        return nodes, list(self._demands.copy().values())

    def decommissioning_executors(self) -> frozenset[str]:
        return frozenset()  # a client is not told

    def node_jobs(self, config: NodeConfig, bundle: bytes) -> "QueryJobs":
        return QueryJobs(self._session, config, bundle)

    def run_tasks(self, function: Callable[[], T], count: int) -> list[T]:
        return _run_tasks(self._session, function, count)

    def close(self) -> None:
        self.cleanup.close()

    def _note_progress(self, stages: Iterable["StageInfo"], inflight_tasks: int, operation_id: str, done: bool) -> None:
        """PySpark calls this on the thread that waits for the query."""
        if done:
            self._demands.pop(operation_id, None)
        elif not isinstance(threading.current_thread(), QueryJob):
            self._demands[operation_id] = Demand(max(stage.num_tasks for stage in stages))


class QueryJobs:
    def __init__(self, session: "SparkSession", config: NodeConfig, bundle: bytes) -> None:
        from pyspark.sql.connect.logging import logger

        logger.addFilter(shows_no_task)
        self._session, self._config = session, pickle.dumps(config)
        self._read_bundle = _upload(session, bundle) if bundle else bytes

    def launch(self, launch: int, workers: int, all_workers: int) -> "QueryJob":
        job = QueryJob(self._session, node_task(self._config, self._read_bundle, launch, workers, all_workers))
        job.start()
        return job

    def close(self) -> None:
        """An uploaded file stays until its session ends."""


class QueryJob(threading.Thread):
    """A thread, because a query blocks its caller, and takes the tag that cancels it from the calling thread."""

    def __init__(self, session: "SparkSession", task: Callable[[], str]) -> None:
        super().__init__(name=f"{LAUNCHER_THREAD}-{uuid.uuid4().hex}", daemon=True)
        self.session, self._task = session, task
        self._exit_reason = "", False

    def run(self) -> None:
        try:
            self.session.addTag(self.name)
            self._exit_reason = _run_tasks(self.session, self._task, 1)[0], True
        except Exception as error:
            self._exit_reason = reason_for(error), False

    def is_done(self) -> bool:
        return not self.is_alive()

    def cancel(self) -> None:
        while self.is_alive() and not self.session.interruptTag(self.name):  # the query may not have arrived yet
            self.join(0.1)

    def failed_attempts(self) -> int:
        return 0  # a client is not told

    def is_on_one_of(self, executors: frozenset[str]) -> bool:
        return False

    def exit_reason(self) -> tuple[str, bool]:
        return self._exit_reason


def _run_tasks(session: "SparkSession", function: Callable[[], T], count: int) -> list[T]:
    from pyspark.sql.connect.udf import UserDefinedFunction
    from pyspark.sql.types import BinaryType

    # Not an Arrow function, so that executors need no pyarrow.
    call = UserDefinedFunction(lambda: pickle.dumps(function()), BinaryType(), name="rlspark", deterministic=False)
    return [pickle.loads(result) for (result,) in session.range(0, count, 1, count).select(call()).collect()]


def _upload(session: "SparkSession", content: bytes) -> Callable[[], bytes]:
    """Returns what reads the content on an executor. A query itself may hold only 128 MB."""
    name = f"rlspark-{hashlib.sha256(content).hexdigest()}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        session.addArtifact(str(Path(folder, name)), file=True)

    def read() -> bytes:
        from pyspark import SparkFiles

        return Path(SparkFiles.get(name)).read_bytes()

    return read
