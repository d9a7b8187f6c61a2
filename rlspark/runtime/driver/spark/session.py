"""Finds the user's Spark, or starts a quiet one of our own."""

import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rlspark.errors import InputError, RLSparkError
from rlspark.jvm import gateway as jvm
from rlspark.runtime.driver.spark.backend import Backend
from rlspark.runtime.driver.spark.classic import ClassicBackend
from rlspark.runtime.driver.spark.connect import ConnectBackend, open_connect
from rlspark.runtime.driver.spark.settings import is_on_this_machine
from rlspark.storage.secrets import without_credentials

if TYPE_CHECKING:
    from pyspark import SparkContext

_MASTER = re.compile(
    r"local(\[([1-9]\d*|\*)(, *\d+)?\])?|local-cluster\[\d+, *\d+, *\d+\]|yarn|(spark|k8s)://\S+"
    r"|sc://([\w.-]+|\[[\w:.]+\])(:\d+)?(/(;\S*)?)?"
)
_SPARK_VARIABLES = ("SPARK_REMOTE", "PYSPARK_SUBMIT_ARGS", "SPARK_CONF_DIR")


def check_master(master: object) -> None:
    if master is not None and not (isinstance(master, str) and _MASTER.fullmatch(master)):
        raise InputError(
            f"Unknown master {without_credentials(repr(master))}. Use local[N], local[*], "
            "local-cluster[executors,cores,MiB], spark://host:port, yarn, k8s://URL or sc://host:port/;option=value."
        )


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_spark_set_up() -> bool:
    """Whether the environment or this process has a Spark, or settings for one, that the user expects to be used."""
    context_class = getattr(sys.modules.get("pyspark"), "SparkContext", None)
    is_active = getattr(context_class, "_active_spark_context", None) or _active_connect_session()
    return bool(is_active or jvm.is_submitted() or any(map(os.environ.get, _SPARK_VARIABLES)))


def open_session(spark: object, master: str | None, max_workers: int | None, min_workers: int) -> Backend:
    """`spark` is a SparkContext, a SparkSession of either kind, or None for the active one or else a new one."""
    import pyspark

    jvm.check_not_forked()
    context_class = getattr(pyspark, "SparkContext", None)  # a client for Spark Connect alone has none
    if spark is None:
        spark = getattr(context_class, "_active_spark_context", None)
    if spark is None and master is None:
        spark = _active_connect_session()
        master = os.environ.get("SPARK_REMOTE") if spark is None else None
    if spark is None:
        if master is not None and master.startswith("sc://"):
            return open_connect(master)
        slots = max_workers or max(local_cores(), min_workers)
        return ClassicBackend(_start(master, f"local[{slots}]"), is_ours=True)
    if isinstance(spark, _connect_session_class() or ()):
        if master is not None:
            raise InputError("Give either a Spark Connect session or a master, not both.")
        return ConnectBackend(spark)
    borrowed = getattr(spark, "sparkContext", spark)
    if not isinstance(borrowed, context_class or ()):
        advice = f" Write RLContext(master={spark!r})." if isinstance(spark, str) else ""
        raise InputError(
            without_credentials(f"RLContext takes a SparkContext or a SparkSession, not {spark!r}.{advice}")
        )
    if borrowed._jsc is None:
        raise InputError("That SparkContext has been stopped. Create a new one, or call RLContext() without it.")
    if master is not None and master != borrowed.master:
        raise InputError(
            f"master={master.partition(';')[0]!r} was given, but this process already has a SparkContext on "
            f"{borrowed.master}. Leave master out, or stop that context first."
        )
    return ClassicBackend(borrowed, is_ours=False)


def _connect_session_class() -> Any:
    """None unless the program has imported it, which takes a second and needs more packages."""
    return getattr(sys.modules.get("pyspark.sql.connect.session"), "SparkSession", None)


def _active_connect_session() -> object:
    session_class = _connect_session_class()
    return session_class and session_class.getActiveSession()


def _start(master: str | None, default_master: str) -> "SparkContext":
    from pyspark import SparkConf, SparkContext

    if master is None and not jvm.is_submitted() and "--master" not in os.environ.get("PYSPARK_SUBMIT_ARGS", ""):
        master = default_master
    defaults = {"PYSPARK_PYTHON": sys.executable}
    if is_local := master is not None and master.startswith("local"):
        defaults["SPARK_LOCAL_IP"] = "127.0.0.1"
    with jvm.environment_defaults(defaults), _interrupt_handler_kept(), jvm.jvm_killed_if_interrupted():
        jvm.jvm()
        conf = SparkConf().setIfMissing("spark.app.name", "rlspark").set("spark.ui.showConsoleProgress", "false")
        if master is not None:
            conf.setMaster(master)
        if master == "yarn":
            # It makes YARN send PySpark to the executors. spark-submit sets it only if it is told the master itself.
            conf.set("spark.yarn.isPython", "true")
        if is_on_this_machine(conf.get("spark.master", "")):
            # Spark's ports on loopback would otherwise serve any local user, and its tasks hold the run's secret.
            conf.setIfMissing("spark.authenticate", "true")
        if not jvm.is_submitted():
            conf.setIfMissing("spark.ui.enabled", "false").setIfMissing("spark.log.level", "WARN")
            conf.setIfMissing("spark.master.rest.enabled", "false")
            conf.setIfMissing("spark.executor.extraJavaOptions", jvm.JVM_OPTIONS)
            if conf.get("spark.app.name") == "pyspark-shell":
                conf.setAppName("rlspark")
            if is_local:  # a JVM that was started for HDFS has not seen the variable
                conf.setIfMissing("spark.driver.host", os.environ["SPARK_LOCAL_IP"])
            if is_on_this_machine(conf.get("spark.master", "")) and os.environ["PYSPARK_PYTHON"] == sys.executable:
                conf.setIfMissing("spark.python.daemon.module", "rlspark.runtime.node.daemon")
            if is_local and os.getcwd() not in map(os.path.abspath, sys.path):
                # Spark starts Python with -m in the working directory, which may be a stranger's run folder.
                conf.setIfMissing("spark.executorEnv.PYTHONSAFEPATH", "rlspark")
        try:
            return SparkContext(conf=conf)
        except Exception as error:
            cause = f"{jvm.reason_for(error)}{jvm.log_tail()}"
            raise RLSparkError(f"Spark could not start on {conf.get('spark.master')}: {cause}") from None


@contextmanager
def _interrupt_handler_kept() -> Iterator[None]:
    """PySpark's own handler answers Ctrl-C by cancelling every job, and so every node."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
