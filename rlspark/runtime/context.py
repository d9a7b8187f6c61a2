"""`RLContext`: what users hold."""

import atexit
import concurrent.futures
import logging
import os
import pickle
import secrets
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing, suppress
from itertools import compress, islice
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NoReturn, Self, TypeVar

from msgspec import Meta

from rlspark.errors import InputError, NoWorkersError, RLSparkError, SerializationError
from rlspark.runtime.current import running
from rlspark.runtime.driver.controller import GlobalController
from rlspark.runtime.driver.processes import LocalProcesses
from rlspark.runtime.driver.py_files import pack
from rlspark.runtime.driver.spark.backend import NodeHost
from rlspark.runtime.driver.spark.session import check_master, open_session
from rlspark.runtime.driver.spark.settings import is_on_this_machine, thread_variables, worker_memory_mb
from rlspark.runtime.driver.status import Status
from rlspark.runtime.futures import Future
from rlspark.runtime.limits import Limit, Limits
from rlspark.runtime.node.entry import NodeConfig
from rlspark.runtime.options import split_options
from rlspark.runtime.pipeline.choice import begin_opening, driver_silence_seconds, parse_pipeline
from rlspark.runtime.pipeline.kafka.settings import Kafka
from rlspark.runtime.streaming import stream
from rlspark.runtime.submitter import Submitter, all_futures, checked_count, name_of
from rlspark.settings import Whole, checked

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

T = TypeVar("T")
_EXTRA_WAIT_SECONDS = 3.0
"""How long the constructor waits, beyond `min_workers`, for nodes that already have a slot."""


class RLContext(Submitter):
    """Keeps workers resident in Spark's slots, and runs functions on them. Several threads may share it.

    Args:
        spark: A SparkContext or SparkSession to borrow, classic or Spark Connect; it is never stopped. By default the
            active one, or else a new one that ends with this context.
        master: Where a new SparkContext runs, or a Spark Connect server as `sc://host:port`. By default on this
            machine's cores, or where spark-submit or `SPARK_REMOTE` says.
        max_workers: The most compute processes. By default one for each slot.
        min_workers: How many the constructor waits for.
        startup_timeout: Seconds without enough workers, at the start or later, that end in `NoWorkersError`.
        pipeline: `"direct"`, `"direct://host:port"`, `"kafka"`, `"kafka://host:port,..."` or a `Kafka`. By default
            the environment variable `RLSPARK_PIPELINE`, or else `"direct"`.
        py_files: Modules, packages, archives and data files that tasks need.
        limits: When nodes are parked and given up.
    """

    _open: ClassVar[list["RLContext"]] = []
    _creating: ClassVar[threading.Lock] = threading.Lock()

    def __init__(
        self,
        spark: object = None,
        *,
        master: str | None = None,
        max_workers: int | None = None,
        min_workers: int = 1,
        startup_timeout: float = 120,
        pipeline: str | Kafka | None = None,
        py_files: Iterable[str | os.PathLike[str]] = (),
        limits: Limits | None = None,
    ) -> None:
        if running.get(None) is not None:
            raise RLSparkError("A task cannot open an RLContext. Use rlspark.current() to create tasks from a task.")
        min_workers = checked("min_workers", min_workers, Whole)
        max_workers = checked("max_workers", max_workers, Annotated[int, Meta(ge=max(1, min_workers))] | None)
        startup_timeout = checked("startup_timeout", startup_timeout, Limit)
        if limits is not None and not isinstance(limits, Limits):
            raise InputError(f"limits must be an rlspark.Limits, not {limits!r}.")
        self.limits = limits or Limits()
        check_master(master)
        choice = parse_pipeline((os.environ.get("RLSPARK_PIPELINE") or "direct") if pipeline is None else pipeline)
        pickled_files = pickle.dumps(bundle) if (bundle := pack(py_files)).files else b""
        secret = secrets.token_bytes(32)
        self._closing = threading.Lock()
        with ExitStack() as cleanup:
            finish_opening = begin_opening(choice, master, secret, cleanup)
            self._spark: NodeHost = (
                spark if isinstance(spark, LocalProcesses) else open_session(spark, master, max_workers, min_workers)
            )
            cleanup.callback(self._spark.close)
            self.spark_context, settings = self._spark.spark_context, self._spark.settings
            end = finish_opening(self._spark.master, settings)
            is_here = is_on_this_machine(self._spark.master)
            config = NodeConfig(
                end.address,
                secret,
                self.limits,
                min(driver_silence_seconds(choice), self._spark.longest_driver_silence),
                log_level=min(logging.getLogger().getEffectiveLevel(), logging.INFO),
                driver_path=[os.path.abspath(entry) for entry in sys.path] if is_here else [],
                driver_directory=os.getcwd() if is_here else None,
                environment=thread_variables(settings),
                worker_memory_mb=worker_memory_mb(settings),
            )
            self._controller = GlobalController(
                self._spark, end, config, pickled_files, (min_workers, max_workers), startup_timeout
            )
            cleanup.callback(self._controller.close)
            super().__init__(self._controller)
            self._await_workers(min_workers, startup_timeout, can_gain_slots=not is_here)
            self._cleanup = cleanup.pop_all()
        self._open.append(self)
        atexit.register(self.close)

    @classmethod
    def get_or_create(cls, spark: object = None, **settings: Any) -> "RLContext":
        """The newest open context, whatever its settings, or else a new one. For notebook cells that are run again."""
        with cls._creating:
            for context in cls._open[::-1]:
                if context._controller.failure is None:
                    return context
                context.close()
            return cls(spark, **settings)

    @property
    def spark_session(self) -> "SparkSession":
        """The SparkSession underneath, for DataFrames."""
        return self._spark.session()

    def _wait_for(self, awaited: list[Future], timeout: float | None) -> None:
        try:
            super()._wait_for(awaited, timeout)
        finally:
            self._controller.catch_up_on_output()

    def wait(self, futures: object, count: int = 1, timeout: float | None = None) -> tuple[list[Future], list[Future]]:
        """Waits until `count` of the futures have ended or the time is up. Returns `(done, pending)`, each in order."""
        awaited = all_futures(futures)
        count = checked_count(count, awaited)
        unfinished = [future for future in awaited if not future.done()]
        lacking = min(count, len(awaited)) - (len(awaited) - len(unfinished))
        if lacking > 0:
            self._controller.check_process()
            with suppress(TimeoutError), closing(concurrent.futures.as_completed(unfinished, timeout)) as ending:  # type: ignore[type-var]
                list(islice(ending, lacking))
        ended = [future.done() for future in awaited]
        return list(compress(awaited, ended)), [future for future, done in zip(awaited, ended, strict=True) if not done]

    def stream(self, fn: Callable[..., T], iterable: Iterable[object]) -> Generator[T, None, None]:
        """`fn` of each item, in order. The iterable may be endless: it is read only a little ahead of the caller."""
        function, options = split_options(fn)
        return stream(self, self.put(function), name_of(fn), options, iter(iterable), lambda: self._controller.workers)

    def worker_ids(self) -> list[str]:
        """The sorted ids of the workers that can take work now. An id lasts as long as its node."""
        return self._controller.worker_ids()

    def status(self) -> Status:
        """The nodes, the tasks by state and the traffic so far. Print it, or let Jupyter show it as a table."""
        return self._controller.status()

    def usage(self) -> Status:
        return self.status()

    def close(self) -> None:
        """Cancels unfinished tasks and hands every slot back. Finished futures keep their values."""
        if self._controller.is_inherited:
            return
        with self._closing:
            if self in self._open:
                self._open.remove(self)
            atexit.unregister(self.close)
            self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise SerializationError("an RLContext stays on the driver; inside a task, use rlspark.current()")

    def __repr__(self) -> str:
        state = "closed" if self._controller.failure else f"{self._controller.workers} workers"
        return f"<rlspark.RLContext on {self._spark.master}: {state}>"

    def _await_workers(self, wanted: int, timeout: float, can_gain_slots: bool) -> None:
        controller, launcher = self._controller, self._controller.launcher
        deadline, extra_wait_until = time.monotonic() + timeout, float("inf")
        while True:
            controller.check_open()
            now, with_slots = time.monotonic(), launcher.slots_for_workers
            if controller.workers >= wanted:
                extra_wait_until = min(extra_wait_until, now + _EXTRA_WAIT_SECONDS, deadline)
                if now > extra_wait_until or (with_slots is not None and controller.workers >= with_slots):
                    return
            elif now > deadline or (not can_gain_slots and with_slots is not None and with_slots < wanted):
                raise NoWorkersError(
                    f"{controller.workers} of the {wanted} workers wanted have started. {launcher.tick.spark_status} "
                    "Free some slots or add executors, or change min_workers or startup_timeout."
                )
            time.sleep(0.01)
