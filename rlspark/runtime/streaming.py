"""`stream`: an ordered, lazy map with back-pressure. Quick items travel in batches, sized from what they cost."""

import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any, NamedTuple

from rlspark.runtime.borrowing import call_with_borrowed
from rlspark.runtime.current import current
from rlspark.runtime.futures import Future, dump_with_futures, load_with_futures
from rlspark.runtime.limits import MIB
from rlspark.runtime.options import RemoteFunction, TaskOptions
from rlspark.runtime.outcomes import Failure
from rlspark.runtime.serialization import SCALARS, load_returned
from rlspark.runtime.submitter import Submitter

BATCHES_PER_WORKER = 4
MAX_BATCH_ITEMS = 512
_BATCH_SECONDS = 0.02
_BATCH_BYTES = MIB
# A batch is sized from earlier items. Where its own turn out far larger or slower, it ends early.
_CUTOFF_SECONDS = 1.0
_CUTOFF_BYTES = 8 * MIB


class _Snapshot(NamedTuple):
    """An item or result pickled by itself, so that batching cannot make it share objects with its neighbours."""

    data: bytes
    inputs: dict[int, object]
    """The futures in it by key, which arrive as their values."""


def _dump_item(value: object, label: str) -> object:
    if type(value) in SCALARS:
        return value
    data, futures = dump_with_futures(value, label)
    return _Snapshot(data, {future.key: future for future in futures})


def _load_item(dumped: object, unpickle: Callable[[bytes], object]) -> object:
    return load_with_futures(dumped.data, dumped.inputs.__getitem__, unpickle) if type(dumped) is _Snapshot else dumped


def _size(dumped: object) -> int:
    return len(dumped.data) if type(dumped) is _Snapshot else 0


class _Results(NamedTuple):
    values: list[object]
    seconds: float
    failure: Failure | None


def _run_batch(function: Callable[..., object], batch: list[object]) -> _Results:
    started, cache = time.perf_counter(), current().cache
    values, failure, size = [], None, 0
    try:
        for dumped in batch:
            value = call_with_borrowed(function, (_load_item(dumped, pickle.loads),), {}, cache)
            values.append(_dump_item(value, "the task's result"))
            size += _size(values[-1])
            if size > _CUTOFF_BYTES or time.perf_counter() - started > _CUTOFF_SECONDS:
                break
    except BaseException as error:
        failure = Failure.of(error)
    return _Results(values, time.perf_counter() - started, failure)


class _Source:
    def __init__(self, items: Iterator[object]) -> None:
        self.has_ended = self.was_slow = False
        self.error: Exception | None = None
        self._items = items

    def take(self, most: int) -> list[object]:
        batch: list[object] = []
        room, deadline, self.was_slow = _BATCH_BYTES, time.monotonic() + _BATCH_SECONDS, False
        try:
            while len(batch) < most and room > 0 and not self.was_slow:
                batch.append(next(self._items))
                room -= _size(batch[-1])
                self.was_slow = time.monotonic() > deadline
        except Exception as error:
            self.has_ended, self.error = True, None if isinstance(error, StopIteration) else error
        return batch


def stream(
    tasks: Submitter,
    function: Future,
    name: str,
    options: TaskOptions,
    items: Iterator[object],
    workers: Callable[[], int],
) -> Generator[Any, None, None]:
    """Yields the function's value for each item. An error, the source's too, comes after the values before it."""
    runner = RemoteFunction(_run_batch, options)
    runner.__name__ = name
    dumped = map(partial(_dump_item, label=f"an item for {name!r}"), items)
    return _in_batches(tasks, partial(tasks.submit, runner, function), _Source(dumped), workers, options)


def _in_batches(
    tasks: Submitter,
    submit: Callable[[list[object]], Future[_Results]],
    source: _Source,
    workers: Callable[[], int],
    options: TaskOptions,
) -> Generator[Any, None, None]:
    pending: deque[tuple[Future[_Results], list[object]]] = deque()
    size, yielded = 1, 0
    try:
        while True:
            window = BATCHES_PER_WORKER * max(1, workers())
            while not source.has_ended and len(pending) < window:
                if batch := source.take(size):
                    pending.append((submit(batch), batch))
                if source.was_slow and pending[0][0].done():  # a result does not wait for a slow source
                    break
            if not pending:
                break
            values, seconds, failure = tasks.sync(pending[0][0])
            rest = pending.popleft()[1][len(values) :]
            yield from (_load_item(dumped, load_returned) for dumped in values)
            if failure is not None:
                raise failure.to_exception()
            if rest:
                yield from _in_batches(tasks, submit, _Source(iter(rest)), workers, options)
            yielded += len(values) + len(rest)
            if options.attempt_timeout is None:  # which is a limit for each item
                fullness = max(seconds / _BATCH_SECONDS, sum(map(_size, values)) / _BATCH_BYTES, 1e-9)
                # Never further ahead than the caller has already read, so that taking a few items costs a few.
                size = max(1, int(min(len(values) / fullness, yielded / window, MAX_BATCH_ITEMS)))
        if source.error is not None:
            raise source.error
    finally:
        for future, _ in pending:
            future.cancel()
