"""The one JVM of this process, which Spark and Hadoop's file systems share."""

import atexit
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, NamedTuple

import psutil

from rlspark.errors import RLSparkError
from rlspark.jvm.java import check_java_version, find_java

if TYPE_CHECKING:
    from py4j.clientserver import ClientServerConnection
    from py4j.java_gateway import JavaGateway, JVMView

# The JVM only starts our processes, so a quick start and a quiet idle matter more than its peak speed.
# It names no garbage collector, because a JVM refuses to start if the site has named another.
JVM_OPTIONS = "-XX:TieredStopAtLevel=1"
_JVM_EXIT_SECONDS = 10
_JVM_MARKER = "RLSPARK_OWN_JVM"
_NOT_A_REASON = re.compile(r"\t|    |  File |Traceback|Driver stacktrace|\s*$")
_TASK_NUMBERS = re.compile(r".*most recent failure: Lost task .*?\(TID \d+\) ")


class _OwnJvm(NamedTuple):
    gateway: "JavaGateway"
    log: IO[str]


_own_jvms: list[_OwnJvm] = []
_is_forked_from_spark = False
_connections_at_fork: list["ClientServerConnection"] = []


def _gateway() -> "JavaGateway | None":
    return getattr(getattr(sys.modules.get("pyspark"), "SparkContext", None), "_gateway", None)


def _before_fork() -> None:
    """A child frees the connections of the threads that it lacks, and Py4J then shuts them down for the parent too."""
    if (gateway := _gateway()) is not None:
        _connections_at_fork.extend(gateway._gateway_client.deque)


def _after_fork() -> None:
    """A parent's JVM outlives its contexts, and a child would talk to it over the parent's connection."""
    global _is_forked_from_spark
    _own_jvms.clear()
    while _connections_at_fork:
        _connections_at_fork.pop().socket = None  # so that closing it does nothing
    _is_forked_from_spark = _gateway() is not None


os.register_at_fork(before=_before_fork, after_in_parent=_connections_at_fork.clear, after_in_child=_after_fork)
# Any call to the JVM imports PySpark's test helpers, which warn of a pandas that the program may never use.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning, r"pyspark\.testing")


def check_not_forked() -> None:
    if _is_forked_from_spark:
        raise RLSparkError(
            "This process was forked from one with a SparkContext, and cannot use that. Start it with "
            "multiprocessing's 'spawn' method."
        )


def is_submitted() -> bool:
    """Whether spark-submit started this process, and so has a JVM for it."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def jvm() -> "JVMView":
    """Py4J's view of the JVM, which is started if there is none."""
    from pyspark import SparkContext

    check_not_forked()
    with SparkContext._lock, jvm_killed_if_interrupted():
        if SparkContext._gateway is None and not is_submitted():
            _launch_jvm()
        SparkContext._ensure_initialized()
    return SparkContext._jvm


def forget_jvm() -> None:
    from pyspark import SparkContext

    SparkContext._active_spark_context = SparkContext._gateway = SparkContext._jvm = None


def _launch_jvm() -> None:
    """Starts the JVM with its output in a nameless file. It serves later contexts too, and ends with this process."""
    from pyspark import SparkConf, SparkContext
    from pyspark.java_gateway import launch_gateway

    java = find_java()
    log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115 - the JVM keeps writing to it
    defaults = {"SPARK_SUBMIT_OPTS": JVM_OPTIONS, _JVM_MARKER: "1"}
    try:
        with environment_defaults(defaults), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"os\.fork\(\) was called")  # JAX's; this child only runs Java
            gateway = launch_gateway(SparkConf(loadDefaults=False), popen_kwargs={"stdout": log, "stderr": log})  # type: ignore[no-untyped-call]
    except Exception as error:
        check_java_version(java)
        raise RLSparkError(f"Spark's JVM could not start: {error}{_tail(log)}") from None
    SparkContext._ensure_initialized(gateway=gateway)
    _own_jvms.append(_OwnJvm(gateway, log))


@atexit.register
def _end_jvms() -> None:
    """Registered on import, so that it runs after the open contexts have been closed."""
    for gateway, _ in _own_jvms:
        process = gateway.proc
        gateway.shutdown()  # or py4j goes on telling the JVM about collected objects, and logs the broken connection
        process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_JVM_EXIT_SECONDS)
        process.kill()


@contextmanager
def jvm_killed_if_interrupted() -> Iterator[None]:
    """A JVM left half started never ends, and refuses the next SparkContext."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception):
            # PySpark hands over the process only once it is up, so it is found by a variable that it inherited.
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if _JVM_MARKER in child.environ():
                        child.kill()
            if _own_jvms:
                _own_jvms.pop().gateway.shutdown()
                forget_jvm()
        raise


def log_tail() -> str:
    """What to add to an error, since the output of a JVM that we started is shown nowhere else."""
    return _tail(_own_jvms[-1].log) if _own_jvms else ""


def _tail(log: IO[str]) -> str:
    log.seek(0)
    lines = [line for line in log if not line.startswith("\t")]
    return "\nThe end of Spark's log:\n" + "".join(lines[-8:])


@contextmanager
def environment_defaults(defaults: dict[str, str]) -> Iterator[None]:
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def reason_for(error: Exception) -> str:
    """What an error from the JVM says, with its causes and without stack frames."""
    thrown = getattr(error, "java_exception", None)
    texts = [str(error)] if thrown is None else []
    while thrown is not None:
        if not any(str(thrown.getMessage()) in text for text in texts):
            texts.append(thrown.toString())
        thrown = thrown.getCause()
    lines = [line for text in texts for line in text.splitlines() if not _NOT_A_REASON.match(line)]
    return _TASK_NUMBERS.sub("", " ".join(dict.fromkeys(map(str.strip, lines))))[:1000]
