"""`submit`, `map`, `put` and `sync`, which are the same on the driver and inside a task."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, KeysView, Sequence, ValuesView
from functools import cached_property
from itertools import islice
from typing import Any, Protocol, TypeVar, overload
from weakref import WeakKeyDictionary

from rlspark.errors import InputError
from rlspark.runtime.bundle import Bundle
from rlspark.runtime.futures import Future, FutureOwner, dump_arguments, dump_with_futures
from rlspark.runtime.limits import MIB
from rlspark.runtime.options import TaskOptions, split_options
from rlspark.runtime.requests import Put, Request, Submit
from rlspark.runtime.serialization import dump
from rlspark.runtime.trees import replace_leaves
from rlspark.settings import Whole, checked

_KEPT_FUNCTIONS = 128
_KEPT_FUNCTION_BYTES = 64 * MIB
_TASKS_PER_POST = 256

T = TypeVar("T")
_Call = tuple[tuple[object, ...], dict[str, object]]


class RequestSink(FutureOwner, Protocol):
    """Takes a submitter's requests to the scheduler."""

    @property
    def keys(self) -> Iterator[int]: ...

    def post(self, requests: Sequence[Request], futures: Sequence[Future] = ()) -> None:
        """Passes `requests` to the scheduler, and resolves each of `futures` when its task ends."""

    def before_sync(self, futures: Sequence[Future], timeout: float | None) -> None: ...


class Submitter:
    def __init__(self, sink: RequestSink) -> None:
        self._sink = sink
        self._functions: OrderedDict[bytes, Future] = OrderedDict()
        self._function_bytes = 0
        self._functions_lock = threading.Lock()

    def submit(self, fn: Callable[..., T], /, *args: object, **kwargs: object) -> Future[T]:
        """Runs `fn(*args, **kwargs)` on a worker. A future among the arguments is replaced by its value."""
        return self._start(*self._prepare(fn), [(args, kwargs)])[0]

    def map(self, fn: Callable[..., T], /, *iterables: Iterable[object]) -> list[Future[T]]:
        """One task for each item, with several iterables zipped as in the built-in `map`."""
        if not iterables:
            raise TypeError("map needs at least one iterable after the function.")
        prepared = self._prepare(fn)
        calls: Iterator[_Call] = ((args, {}) for args in zip(*iterables, strict=False))
        futures: list[Future[T]] = []
        try:
            while started := self._start(*prepared, islice(calls, _TASKS_PER_POST)):
                futures += started
        except BaseException:
            for future in futures:  # the caller never gets these handles, so it could not stop them
                future.cancel()
            raise
        return futures

    def put(self, value: T) -> Future[T]:
        """A snapshot of `value` that travels to each node once. A task that is given the handle gets the value."""
        return self._store(*dump_with_futures(value, "the value given to put", self._share))

    @overload
    def sync(self, futures: Future[T], timeout: float | None = None) -> T: ...
    @overload
    def sync(self, futures: list[Future[T]], timeout: float | None = None) -> list[T]: ...
    @overload
    def sync(self, futures: object, timeout: float | None = None) -> Any: ...
    def sync(self, futures: object, timeout: float | None = None) -> Any:
        """Waits for a future, or those in a list, tuple or dict, and returns their values in the same shape.

        Raises the exception of the first that failed, in the order given. A timeout cancels nothing.
        """
        futures = in_order(futures)
        self._wait_for(futures_in(futures), timeout)
        return replace_leaves(futures, Future, Future.result)

    def _wait_for(self, awaited: list[Future], timeout: float | None) -> None:
        """Until all have ended, or the first that has failed is known."""
        deadline = None if timeout is None else time.monotonic() + timeout
        self._sink.before_sync(awaited, timeout)
        for future in awaited:
            try:
                error = future.exception(None if deadline is None else max(0.0, deadline - time.monotonic()))
            except TimeoutError:
                pending = sum(not future.done() for future in awaited)
                raise TimeoutError(f"{pending} of {len(awaited)} tasks are unfinished after {timeout} s.") from None
            if error is not None:
                break

    def cancel(self, futures: object) -> None:
        """Stops queued and running tasks, and those that depend on them. Finished ones keep their results."""
        # Last first, so that no queued task starts in the place of one that has just been stopped.
        for future in reversed(all_futures(futures)):
            future.cancel()

    def _prepare(self, fn: Callable[..., object]) -> tuple[str, Future, TaskOptions]:
        function, options = split_options(fn)
        name = name_of(fn)
        # Pickled at every call, so that a task sees today's code and variables. Equal bytes travel once.
        data, inner = dump_with_futures(function, f"the function {name!r}", self._share)
        if inner:
            return name, self._store(data, inner, is_code=True), options
        with self._functions_lock:
            handle = self._functions.get(data)
            if handle is None:
                handle = self._functions[data] = self._store(data, inner, is_code=True)
                self._function_bytes += len(data)
                self._trim_functions()
            self._functions.move_to_end(data)
        return name, handle, options

    def _trim_functions(self) -> None:
        while len(self._functions) > (_KEPT_FUNCTIONS if self._function_bytes <= _KEPT_FUNCTION_BYTES else 1):
            self._function_bytes -= len(self._functions.popitem(last=False)[0])

    @cached_property
    def _bundles(self) -> WeakKeyDictionary[Bundle, Future]:
        return WeakKeyDictionary()

    def _share(self, bundle: Bundle) -> Future:
        """A bundle travels as a value of its own, so each worker is sent it once, however many values hold it."""
        with self._functions_lock:
            handle = self._bundles.get(bundle)
            if handle is None:
                handle = self._bundles[bundle] = self._store(dump(bundle, "an environment's files"), [], is_code=True)
                handle.is_bundle = True
        return handle

    def _store(self, data: bytes, inner: list[Future], is_code: bool = False) -> Future[Any]:
        handle = Future(self._sink, next(self._sink.keys), tuple(self._with_contents(inner)))
        handle.resolve(data)
        self._sink.post([Put(handle.key, data, is_code)])
        return handle

    def _start(self, name: str, function: Future, options: TaskOptions, calls: Iterable[_Call]) -> list[Future[Any]]:
        label = f"the arguments of {name!r}"
        requests, futures, held = [], [], []
        share = self._share
        for args, kwargs in calls:
            arguments, inner = dump_arguments(args, kwargs, label, share)
            held.append(self._with_contents([function, *inner]))
            futures.append(Future(self._sink, next(self._sink.keys)))
            inputs = tuple([future.key for future in held[-1]])
            bundles = tuple([future.key for future in held[-1] if future.is_bundle]) if len(inputs) > 1 else ()
            requests.append(Submit(futures[-1].key, name, function.key, arguments, inputs, options, bundles))
        if requests:
            self._sink.post(requests, futures)
        return futures

    def _with_contents(self, futures: list[Future]) -> Iterable[Future]:
        found = {}
        for future in futures:
            if future.owner is not self._sink:
                raise InputError(f"{future!r} belongs to another context or task. Pass the value that sync returns.")
            found[future.key] = future
            for inner in future.contents:
                found[inner.key] = inner
        return found.values()


def in_order(futures: object) -> object:
    """What was given to `sync`, in a shape that can hold the values."""
    if isinstance(futures, (list, tuple, Future)):
        return futures
    if isinstance(futures, set | frozenset) or (isinstance(futures, dict) and futures_in(list(futures))):
        raise TypeError("sync cannot put values in the place of a set's members or a dict's keys. Give it a list.")
    return list(futures) if isinstance(futures, Iterator | KeysView | ValuesView | deque) else futures


def futures_in(tree: object) -> list[Future]:
    """The futures in `tree`, in order."""
    found: list[Future] = []

    def note(future: Future) -> Future:
        found.append(future)
        return future

    replace_leaves(tree, Future, note)
    return found


def all_futures(futures: object) -> list[Future]:
    """Where no shape has to be kept, any iterable will do."""
    if isinstance(futures, Future):
        return [futures]
    if not isinstance(futures, Iterable):
        raise TypeError(f"Expected a future or several of them, not {futures!r}.")
    return futures_in(list(futures.items() if isinstance(futures, dict) else futures))


def checked_count(count: int, awaited: list[Future]) -> int:
    """The `count` of a `wait`."""
    count = int(checked("count", count, Whole))
    if count > max(1, len(awaited)):
        raise InputError(f"count must be from 0 to the number of futures, {len(awaited)}, not {count!r}.")
    return count


def name_of(function: Callable[..., object]) -> str:
    return getattr(function, "__name__", type(function).__name__)
