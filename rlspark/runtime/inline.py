"""`InlineContext`: a context whose tasks run in the caller's process."""

import bdb
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NoReturn, Self

from rlspark.errors import RLSparkError, SerializationError
from rlspark.runtime.borrowing import call_with_borrowed
from rlspark.runtime.cache import WarmCache
from rlspark.runtime.current import running
from rlspark.runtime.futures import Future
from rlspark.runtime.options import split_options
from rlspark.runtime.submitter import all_futures, checked_count, in_order
from rlspark.runtime.trees import replace_leaves

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from rlspark.runtime.driver.status import Status


class InlineContext:
    """Runs tasks in the caller's process, for a debugger or a quick trial. It stands in for an `RLContext`.

    Each task runs as it is submitted, one at a time. Nothing is copied, retried or timed out.

    Args:
        cache: The warm state that tasks find in `current().cache`, if it is to be shared. It is then never closed.
    """

    def __init__(self, cache: WarmCache | None = None) -> None:
        self.cache = WarmCache() if cache is None else cache
        self._cleanup = ExitStack()
        if cache is None:
            self._cleanup.callback(_close_entries, self.cache)
        # Threads share the cache and its worlds, as the tasks of one worker do, so they have to take turns.
        self._turn = threading.RLock()
        self._session: SparkSession | None = None
        self._is_closed = False
        self._ended: Counter[str] = Counter()
        self._busy_seconds = 0.0

    def submit(self, fn: Callable[..., object], /, *args: object, **kwargs: object) -> Future:
        """Runs `fn(*args, **kwargs)` now. What it raises is raised by `sync`."""
        function, _ = split_options(fn)
        with self._turn:
            self._check_open()
            is_outermost = running.get(None) is not self
            token, began = running.set(self), time.monotonic()
            try:
                future = _Ended(lambda: call_with_borrowed(function, self.sync(args), self.sync(kwargs), self.cache))
            finally:
                running.reset(token)
            self._ended["failed" if future.exception() else "finished"] += 1
            if is_outermost:
                self._busy_seconds += time.monotonic() - began
        return future

    def map(self, fn: Callable[..., object], /, *iterables: Iterable[object]) -> list[Future]:
        """One task for each item, with several iterables zipped as in the built-in `map`."""
        if not iterables:
            raise TypeError("map needs at least one iterable after the function.")
        return [self.submit(fn, *args) for args in zip(*iterables, strict=False)]

    def put(self, value: object) -> Future:
        """A handle on `value` itself, not on a copy."""
        self._check_open()
        return _Ended(partial(replace_leaves, value, Future, Future.result))

    def sync(self, futures: object, timeout: float | None = None) -> Any:
        """The values of a future, or of those in a list, tuple or dict. Raises the first failure, in that order."""
        return replace_leaves(in_order(futures), Future, Future.result)

    def wait(self, futures: object, count: int = 1, timeout: float | None = None) -> tuple[list[Future], list[Future]]:
        """`(done, pending)`, of which the second is always empty."""
        done = all_futures(futures)
        checked_count(count, done)
        return done, []

    def cancel(self, futures: object) -> None:
        """Does nothing, since every task has ended."""

    def stream(self, fn: Callable[[Any], object], iterable: Iterable[object]) -> Generator[Any, None, None]:
        """`fn` of each item, computed when it is asked for."""
        return (self.submit(fn, item).result() for item in iterable)

    def worker_ids(self) -> list[str]:
        return ["inline"]

    def status(self) -> "Status":
        """The tasks so far. There are no nodes, and no traffic."""
        from rlspark.runtime.driver.status import Status

        states = "waiting", "queued", "running", "finished", "failed", "cancelled"
        return Status(
            nodes=(),
            tasks={state: self._ended[state] for state in states},
            values=0,
            reruns=0,
            busy_seconds=self._busy_seconds,
            bytes_up=0,
            bytes_down=0,
            rejected_messages=0,
        )

    def usage(self) -> None:
        return None

    @property
    def spark_session(self) -> "SparkSession":
        """For DataFrames: the active SparkSession, or else a local one that starts now and ends with this context."""
        from rlspark.runtime.driver.spark.session import open_session

        with self._turn:
            self._check_open()
            if self._session is None:
                try:
                    spark = open_session(None, master=None, max_workers=None, min_workers=1)
                except RLSparkError as error:
                    error.add_note("A DataFrame needs Spark even in an InlineContext. `evaluate` needs none.")
                    raise
                self._cleanup.callback(spark.close)
                self._session = spark.session()
            return self._session

    def close(self) -> None:
        """Closes the environments that tasks left warm, and any Spark that it started. Futures keep their values."""
        with self._turn:
            self._is_closed = True
            self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise SerializationError("an InlineContext stays in its process; inside a task, use rlspark.current()")

    def __repr__(self) -> str:
        return f"<rlspark.InlineContext{': closed' if self._is_closed else ''}>"

    def _check_open(self) -> None:
        if self._is_closed:
            raise RLSparkError("This InlineContext is closed. Open a new one.")


def _close_entries(cache: WarmCache) -> None:
    while cache:
        _, entry = cache.popitem()
        if hasattr(entry, "close"):
            entry.close()


class _NoOwner:
    """A future that has ended here holds nothing elsewhere, and is never waited for."""

    def release(self, key: int) -> None: ...
    def withdraw(self, key: int) -> None: ...
    def run_callback(self, callback: Callable[[Future], object], future: Future) -> None: ...
    def before_result(self, future: Future, timeout: float | None) -> None: ...


class _Ended(Future):
    """The outcome of `call`, as the very object that it returned or raised."""

    _keys = count()

    def __init__(self, call: Callable[[], object]) -> None:
        super().__init__(_NoOwner(), next(self._keys))
        try:
            self._value = call()
        except bdb.BdbQuit:  # leaving the debugger ends the program, and not just this task
            raise
        except Exception as error:
            self._value, self._error = None, error
            self.set_exception(error)
        else:
            self.set_result(None)

    def __repr__(self) -> str:
        return f"<rlspark.Future {self.key}: {'finished' if self._error is None else 'failed'}>"
