"""`stream`: an ordered, lazy map with back-pressure. Quick items travel in batches, sized from what they cost."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from rlspark.core.borrowing import call_with_loans
from rlspark.core.current import current
from rlspark.core.errors import SerializationError
from rlspark.core.futures import Future
from rlspark.core.limits import MIB
from rlspark.core.options import RemoteFunction, TaskOptions
from rlspark.core.outcomes import Failure
from rlspark.core.serialization import dump
from rlspark.core.submitter import Submitter

BATCHES_PER_WORKER = 4
MAX_BATCH_ITEMS = 512
_BATCH_SECONDS = 0.02
_BATCH_BYTES = MIB


@dataclass
class _Batch:
    """Not a list, so that a `Simulator` among the items is lent for its own item and not for the whole batch."""

    items: list[Any]


class _Results(NamedTuple):
    values: list[Any]
    seconds: float
    failure: Failure | None


def _run_batch(function: Callable[[Any], Any], batch: _Batch) -> _Results:
    started, cache = time.perf_counter(), current().cache
    values, failure = [], None
    try:
        for item in batch.items:
            values.append(call_with_loans(function, (item,), {}, cache))
    except BaseException as error:
        failure = Failure.of(error)
    return _Results(values, time.perf_counter() - started, failure)


def stream(
    tasks: Submitter,
    function: Future,
    name: str,
    options: TaskOptions,
    items: Iterator[Any],
    workers: Callable[[], int],
) -> Generator[Any, None, None]:
    """Yields the function's value for each item. An error, the source's too, comes after the values before it."""
    runner = RemoteFunction(_run_batch, options)
    runner.__name__ = name
    pending: deque[Future] = deque()
    size, item_bytes, yielded = 1, 1.0, 0
    is_exhausted, source_error = False, None
    try:
        while pending or not is_exhausted:
            window = BATCHES_PER_WORKER * max(1, workers())
            while not is_exhausted and len(pending) < window:
                batch, was_slow = _Batch([]), False
                try:
                    was_slow = _fill(batch.items, items, size)
                except StopIteration:
                    is_exhausted = True
                except Exception as error:
                    is_exhausted, source_error = True, error
                if batch.items:
                    try:
                        item_bytes = len(dump(batch.items[-1], f"an item for {name!r}")[0])
                        pending.append(tasks.submit(runner, function, batch))
                    except SerializationError as error:
                        is_exhausted, source_error = True, error
                if was_slow and pending and pending[0].done():  # a result does not wait for a slow source
                    break
            if not pending:
                break
            results: _Results = tasks.sync(pending[0])
            result_bytes = len(pending.popleft().outcome or b"")
            yield from results.values
            if results.failure is not None:
                raise results.failure.to_exception()
            count = len(results.values)
            yielded += count
            if options.attempt_timeout is None:  # which is a limit for each item
                by_time = _BATCH_SECONDS * count / max(results.seconds, 1e-9)
                by_bytes = _BATCH_BYTES / max(item_bytes, result_bytes / count)
                # Never further ahead than the caller has already read, so that taking a few items costs a few.
                size = max(1, int(min(by_time, by_bytes, yielded / window, MAX_BATCH_ITEMS)))
        if source_error is not None:
            raise source_error
    finally:
        for future in pending:
            future.cancel()


def _fill(batch: list[Any], items: Iterator[Any], size: int) -> bool:
    """Takes up to `size` items, and says whether the source was too slow for that."""
    deadline = time.monotonic() + _BATCH_SECONDS
    while len(batch) < size:
        batch.append(next(items))
        if time.monotonic() > deadline:
            return True
    return False
