"""The backend for a SparkContext. It uses Spark's private interface."""

import logging
import pickle
import re
import threading
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, Any

from rlspark.jvm.gateway import forget_jvm, reason_for
from rlspark.runtime.driver.scheduler.capacity import Demand
from rlspark.runtime.driver.spark.backend import Backend, T, shows_no_task
from rlspark.runtime.driver.spark.interpreter import drivers_python
from rlspark.runtime.driver.spark.task import node_task
from rlspark.runtime.node.entry import NodeConfig

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_JOB_GROUP = "rlspark-nodes"
_POOL_PROPERTY = "spark.scheduler.pool"


class ClassicBackend(Backend):
    def __init__(self, spark_context: Any, is_ours: bool) -> None:
        self.spark_context, self.master, self._is_ours = spark_context, spark_context.master, is_ours
        self.settings = dict(spark_context.getConf().getAll())
        self.can_grow = self.settings.get("spark.dynamicAllocation.enabled", "false").lower() == "true"
        self._pool = spark_context.getLocalProperty(_POOL_PROPERTY)  # a property of the caller's thread
        self._scala = spark_context._jsc.sc()
        self._tracker = spark_context._jsc.statusTracker()
        self._array_to_text = spark_context._jvm.java.util.Arrays.toString
        self._profile = self._scala.resourceProfileManager().defaultResourceProfile()
        self._demands: dict[int, Demand] = {}
        self._decommissioning = self._scala.taskScheduler().executorsPendingDecommission()

    def session(self) -> "SparkSession":
        from pyspark.sql import SparkSession

        return SparkSession(self.spark_context)

    def version(self) -> str:
        return str(self.spark_context.version)

    def python(self) -> str:
        return str(self.spark_context.pythonExec)

    def slots(self) -> int:
        return int(self._scala.maxNumConcurrentTasks(self._profile))

    def is_stopped(self) -> bool:
        return bool(self._scala.isStopped())

    def active_jobs(self) -> tuple[set[int], list[Demand]]:
        active = self._ids(self._tracker.getActiveJobIds())
        nodes = self._ids(self._tracker.getJobIdsForGroup(_JOB_GROUP))
        self._demands = {job: self._demands.get(job) or self._demand_of(job) for job in active - nodes}
        return active & nodes, list(self._demands.values())

    def decommissioning_executors(self) -> frozenset[str]:
        if self._decommissioning.isEmpty():
            return frozenset()
        return frozenset(self._decommissioning.keySet().mkString(" ").split())

    def node_jobs(self, config: NodeConfig, bundle: bytes) -> "RddJobs":
        return RddJobs(self.spark_context, config, bundle, self._pool)

    def run_tasks(self, function: Callable[[], T], count: int) -> list[T]:
        return list(self.spark_context.range(count, numSlices=count).map(lambda _: function()).collect())

    def close(self) -> None:
        if self._is_ours:
            try:
                self.spark_context.stop()
            except Exception:  # the JVM is dead; without this no later context could start
                forget_jvm()

    def _demand_of(self, job: int) -> Demand:
        info, stages = self._tracker.getJobInfo(job), self._scala.dagScheduler().stageIdToStage()
        widest, at_once = 1, 0
        for stage_id in self._ids(info.stageIds()) if info else ():
            found = stages.get(stage_id)
            if found.isDefined():
                stage = found.get()
                widest = max(widest, stage.numTasks())
                if stage.rdd().isBarrier():
                    # With a resource profile of its own, each task may need a whole executor.
                    is_plain = stage.resourceProfileId() == self._profile.id()
                    at_once = max(at_once, stage.numTasks() if is_plain else self.slots())
        return Demand(widest, at_once)

    def _ids(self, java_array: object) -> set[int]:
        # As text, because py4j makes a call for each element of an array.
        return set(map(int, re.findall(r"\d+", self._array_to_text(java_array))))


class RddJobs:
    def __init__(self, spark_context: Any, config: NodeConfig, bundle: bytes, pool: str | None) -> None:
        self._spark_context, self._pool = spark_context, pool
        self._config = pickle.dumps(config)
        for name in ("py4j.clientserver", "py4j.java_gateway"):
            logging.getLogger(name).addFilter(shows_no_task)
        self._bundle = spark_context.broadcast(bundle) if bundle else None
        idle_timeout = spark_context._jsc.sc().conf().getTimeAsSeconds("spark.python.worker.idleTimeoutSeconds", "0")
        self._writer = _result_writer(idle_timeout / 3 or None)

    def launch(self, launch: int, workers: int, all_workers: int) -> "RddJob":
        context, bundle = self._spark_context, self._bundle
        # For each job, since they belong to this thread's connection to the JVM, which Py4J replaces if it breaks.
        context.setJobGroup(_JOB_GROUP, "rlspark node")
        context.setLocalProperty(_POOL_PROPERTY, self._pool)
        task = node_task(self._config, lambda: bundle.value if bundle else b"", launch, workers, all_workers)

        def run(partition: Iterator[int]) -> Iterator[str]:
            list(partition)  # Spark discards a Python worker that leaves its input unread
            yield task()

        rdd = context.range(1, numSlices=1).mapPartitions(run)
        rdd._jrdd_deserializer = self._writer
        with drivers_python():
            return RddJob(context, rdd)

    def close(self) -> None:
        if self._bundle is not None:
            self._bundle.destroy()


class RddJob:
    def __init__(self, spark_context: Any, rdd: Any) -> None:
        self._spark_context = spark_context
        # A blocking collect() in a thread would be sent again, outside our job group, after Ctrl-C.
        self._action = rdd._jrdd.collectAsync()

    def is_done(self) -> bool:
        return bool(self._action.isDone())

    def cancel(self) -> None:
        self._action.cancel(True)

    def failed_attempts(self) -> int:
        tracker = self._spark_context.statusTracker()
        job = tracker.getJobInfo(self._action.jobIds()[0])
        stage = job and tracker.getStageInfo(job.stageIds[0])
        return int(stage.numFailedTasks) if stage else 0

    def is_on_one_of(self, executors: frozenset[str]) -> bool:
        job = self._spark_context.statusTracker().getJobInfo(self._action.jobIds()[0])
        latest = job and self._spark_context._jsc.sc().statusStore().taskList(job.stageIds[0], 0, 1)
        return bool(job) and latest.nonEmpty() and latest.head().executorId() in executors

    def exit_reason(self) -> tuple[str, bool]:
        try:
            return bytes(self._action.get()[-1]).decode(), True
        except Exception as error:
            return reason_for(error), False


def _result_writer(keep_alive_seconds: float | None) -> object:
    """A PySpark serializer for the task's one line of text. Empty records before it keep Spark's idle timeout away."""

    # Local, so that it is pickled by value and an executor that lacks rlspark can say so.
    class Writer:
        def dump_stream(self, result: Iterator[str], stream: IO[bytes]) -> None:
            ended = threading.Event()

            def keep_alive() -> None:
                while not ended.wait(keep_alive_seconds):
                    stream.write(bytes(4))
                    stream.flush()

            thread = threading.Thread(target=keep_alive, name="rlspark-keep-alive", daemon=True)
            thread.start()
            try:
                text = "".join(result).encode(errors="replace")
            finally:
                ended.set()
                thread.join()
            stream.write(len(text).to_bytes(4, "big") + text)

    return Writer()
