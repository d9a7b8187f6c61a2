"""The checks of `rlspark doctor`, in the order in which a run would meet each problem."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from rlspark.cli.doctor.findings import (
    Finding,
    Level,
    PythonReport,
    check_driver,
    check_executors,
    check_failed_job,
    pipeline_fix,
)
from rlspark.errors import InputError, RLSparkError
from rlspark.jvm.java import check_java_version, find_java
from rlspark.runtime.context import RLContext
from rlspark.runtime.driver.spark.backend import Backend
from rlspark.runtime.driver.spark.session import check_master, open_session
from rlspark.runtime.driver.spark.settings import is_on_this_machine
from rlspark.runtime.group.driver import PATH_VARIABLE, obstacle_to
from rlspark.runtime.group.job import BrokenGroupError
from rlspark.runtime.group.peers import Peers
from rlspark.runtime.pipeline.choice import check_reach, parse_pipeline

T = TypeVar("T")

_MODULES = (
    *("rlspark", "numpy", "cloudpickle", "zmq", "kafka", "crc32c", "cryptography", "psutil", "msgspec"),
    *("gymnasium", "jax", "llvmlite", "mujoco"),
    *(() if sys.platform == "darwin" else ("pybullet", "pybullet_envs_gymnasium")),
)
_CONNECT_SECONDS = 5
_SETTLE_SECONDS = 3
"""Executors start together, so once none has come for this long, the rest are not waited for."""

# A process for itself: an import may crash, and PyBullet prints from C. Each line tells of one step.
_IMPORTER = """
import importlib, json, os, sys
report = open(os.dup(1), "w", buffering=1)
os.dup2(2, 1)
for name in sys.argv[1:]:
    print(json.dumps([name, None, "importing it ended Python"]), file=report)
    try:
        outcome = str(getattr(importlib.import_module(name), "__version__", "")), None
    except BaseException as error:
        outcome = None, f"{type(error).__name__}: {error}"[:300]
    print(json.dumps([name, *outcome]), file=report)
"""


def examine(
    master: str | None, pipeline: str | None, modules: list[str], timeout: float
) -> Generator[Finding, None, None]:
    """Goes on after a failure as far as later checks can still tell something."""
    pipeline = pipeline or os.environ.get("RLSPARK_PIPELINE") or "direct"
    check_master(master)
    check_reach(parse_pipeline(pipeline), master or "", {})
    is_connect = (master or os.environ.get("SPARK_REMOTE", "")).startswith("sc://")
    needs = [_pyspark()] if is_connect else [_java(), _pyspark()]
    needs += [_master(master)] if master and master.startswith("spark://") else []
    yield from needs
    report = _reporter([*_MODULES, *modules])
    driver = report()
    yield from check_driver(driver)
    if any(finding.level is Level.FAIL for finding in needs):
        return
    try:
        spark = _within(timeout, lambda: open_session(None, master, None, 1))
    except InputError:
        raise
    except (RLSparkError, TimeoutError) as error:
        fix = "Check --master and --conf, and that pyspark here has the version of the cluster's Spark."
        yield Finding(Level.FAIL, "Spark", str(error) or f"Spark did not start within {timeout} s.", fix)
        return
    try:
        yield from _examine_cluster(spark, driver, report, pipeline, timeout)
    finally:
        spark.close()


def _examine_cluster(
    spark: Backend, driver: PythonReport, report: Callable[[], PythonReport], pipeline: str, timeout: float
) -> Iterator[Finding]:
    try:
        slots = _await_slots(spark, timeout)
        yield Finding(Level.OK, "Spark", f"{spark.version()} on {spark.master}")
        findings = list(check_executors(driver, _within(timeout, lambda: spark.run_tasks(report, slots))))
    except TimeoutError:
        findings = [_no_executors(spark, timeout)]
    except Exception as error:
        findings = [check_failed_job(str(getattr(error, "java_exception", error)), spark.python())]
    yield from findings
    if all(finding.level is not Level.FAIL for finding in findings):
        yield from _pipeline(spark.spark_context or spark.session(), pipeline, slots, timeout)


def _java() -> Finding:
    try:
        java = find_java()
        version = check_java_version(java)
    except RLSparkError as error:
        seen, _, fix = str(error).partition(" Install ")
        return Finding(Level.FAIL, "Java", seen, f"Install {fix}")
    return Finding(Level.OK, "Java", f"{version} ({java})")


def _pyspark() -> Finding:
    try:
        from pyspark.version import __version__ as version
    except ImportError as error:
        return Finding(Level.FAIL, "PySpark", str(error), "Install the cluster's version: pip install pyspark==VERSION")
    if home := os.environ.get("SPARK_HOME"):
        found = [jar.stem.split("-", 2)[2] for jar in Path(home).glob("jars/spark-core_*-*.jar")]
        fix = "Unset SPARK_HOME to use PySpark's own Spark, or install the pyspark of that version."
        if not found:
            return Finding(Level.FAIL, "PySpark", f"SPARK_HOME is {home}, which holds no Spark.", fix)
        if found[0].split(".")[:2] != version.split(".")[:2]:
            return Finding(Level.FAIL, "PySpark", f"It is {version}, but SPARK_HOME holds Spark {found[0]}.", fix)
    return Finding(Level.OK, "PySpark", version)


def _master(url: str) -> Finding:
    """Spark itself takes a minute to give up on a master that is not there."""
    problems = []
    for address in url.removeprefix("spark://").split(","):
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 2**16):
            raise InputError(f"Write a standalone master as spark://host:port, usually with port 7077, not {url!r}.")
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
            return Finding(Level.OK, "Master", f"{address} answers")
        except (OSError, UnicodeError) as error:
            problems.append(f"{address} does not answer: {error}")
    fix = "Start the master, and use the URL at the top of its web page. Open its port to this machine."
    return Finding(Level.FAIL, "Master", "\n".join(problems), fix)


def _reporter(modules: list[str]) -> Callable[[], PythonReport]:
    importer = _IMPORTER

    # Pickled by value and free of rlspark's names, so that it runs on an executor that lacks rlspark.
    def report() -> Any:
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "JAX_PLATFORMS": "cpu"}
        outcomes: dict[str, list[str | None]] = {}
        while left := [name for name in modules if name not in outcomes]:
            done = subprocess.run([sys.executable, "-c", importer, *left], env=environment, capture_output=True)
            outcomes[left[0]] = [None, done.stderr.decode(errors="replace")[-300:] or "Python did not start"]
            outcomes.update((name, outcome) for name, *outcome in map(json.loads, done.stdout.splitlines()))
        return {
            "host": socket.gethostname(),
            "executable": sys.executable,
            "python": sys.version.split()[0],
            "versions": {name: version for name, (version, error) in outcomes.items() if not error},
            "errors": {name: error for name, (_, error) in outcomes.items() if error},
        }

    return report


def _await_slots(spark: Backend, timeout: float) -> int:
    slots, changed_at = spark.slots(), time.monotonic()
    if is_on_this_machine(spark.master) or (spark.can_grow and not slots):
        return max(1, slots)
    while time.monotonic() - changed_at < (_SETTLE_SECONDS if slots else timeout) and not spark.is_stopped():
        time.sleep(0.1)
        if (now := spark.slots()) != slots:
            slots, changed_at = now, time.monotonic()
    if not slots:
        raise TimeoutError
    return slots


def _no_executors(spark: Backend, timeout: float) -> Finding:
    host = spark.settings.get("spark.driver.host")
    fix = (
        "On the master's web page, look for live workers with free cores and at least spark.executor.memory. "
        f"Executors must reach the driver at {host}: if they cannot, set spark.driver.host. "
        "pyspark here must have the version of the cluster's Spark. On a slow cluster, raise --timeout."
    )
    return Finding(Level.FAIL, "Executors", f"No executor of {spark.master} ran a task within {timeout} s.", fix)


def _pipeline(spark: Any, pipeline: str, slots: int, timeout: float) -> list[Finding]:
    try:
        with RLContext(spark, pipeline=pipeline, min_workers=slots, startup_timeout=timeout) as rl:
            seconds = []
            for _ in range(20):
                began = time.perf_counter()
                rl.sync(rl.submit(int), timeout)
                seconds.append(time.perf_counter() - began)
            workers = rl.worker_ids()
            sums = [_sums(rl, workers)] if len(workers) > 1 else []
    except (RLSparkError, TimeoutError) as error:
        return [Finding(Level.FAIL, "Pipeline", str(error), pipeline_fix(pipeline))]
    median = sorted(seconds)[len(seconds) // 2]
    seen = f"{pipeline} reaches {len(workers)} worker(s); a task takes {median * 1e3:.1f} ms"
    return [Finding(Level.OK, "Pipeline", seen), *sums]


def _sums(rl: RLContext, workers: list[str]) -> Finding:
    try:
        obstacle = obstacle_to(rl, Peers(workers), rl.limits)
    except InputError as error:
        return Finding(Level.FAIL, "Gradients", str(error), f"Correct or unset {PATH_VARIABLE}.")
    except BrokenGroupError as error:
        return Finding(Level.WARN, "Gradients", f"They could not be checked, because {error}.", "Run this again.")
    if not obstacle:
        return Finding(Level.OK, "Gradients", "The workers reach each other, and add them among themselves")
    fix = f"For many workers, let executors open TCP connections to each other on any port, and unset {PATH_VARIABLE}."
    return Finding(Level.WARN, "Gradients", f"They go through the driver, which is slower, because {obstacle}.", fix)


def _within(timeout: float, work: Callable[[], T]) -> T:
    """Spark's calls have no time limit of their own."""
    outcome: Future[T] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    return outcome.result(timeout)
