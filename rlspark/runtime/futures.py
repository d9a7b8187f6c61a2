"""The handle on a task's result or a `put` value, and how handles travel inside other values."""

import concurrent.futures
import pickle
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Generic, Protocol, cast

from typing_extensions import TypeVar

from rlspark.errors import SerializationError
from rlspark.runtime.outcomes import CANCELLED, Failure, TaskOutcome
from rlspark.runtime.serialization import SCALARS, Arguments, Share, dump, dump_scalars, load_returned

T_co = TypeVar("T_co", covariant=True, default=object)

_UNREAD = object()
_futures_met: ContextVar[list["Future"]] = ContextVar("futures_met")
_look_up: ContextVar[Callable[[int], object]] = ContextVar("look_up")


class FutureOwner(Protocol):
    """The context that made a future."""

    def release(self, key: int) -> None:
        """The handle is gone. The garbage collector calls this, so it takes no lock."""

    def withdraw(self, key: int) -> None:
        """The task is cancelled."""

    def run_callback(self, callback: Callable[["Future"], object], future: "Future") -> None: ...

    def before_result(self, future: "Future", timeout: float | None) -> None: ...


class _EncodedError(Exception):
    """Marks a future as failed until a user's thread unpickles the real exception."""


class Future(concurrent.futures.Future[Any], Generic[T_co]):
    """A `concurrent.futures.Future` that can also be an argument of another task.

    Its value lives, on the driver and the nodes, while this handle or an unfinished task refers to it. Unpickling can
    run a user's code, so it waits for the first `result()`, and never happens on the controller's thread.
    """

    is_bundle = False

    def __init__(self, owner: FutureOwner, key: int, contents: "tuple[Future, ...]" = ()) -> None:
        super().__init__()
        self.owner = owner
        self.key = key
        self.contents = contents
        """The futures inside a `put` value, at any depth."""
        self.outcome: TaskOutcome | None = None
        self._value: object = _UNREAD
        self._error: BaseException | None = None

    def resolve(self, outcome: TaskOutcome) -> None:
        if outcome == CANCELLED:
            self._cancel_here()
            return
        self.outcome = outcome
        with suppress(concurrent.futures.InvalidStateError):  # the user cancelled it a moment ago
            if isinstance(outcome, Failure):
                self.set_exception(_EncodedError())
            else:
                self.set_result(None)

    def cancel(self) -> bool:
        """Stops the task, queued or running. False if it has already finished."""
        if self._cancel_here():
            self.owner.withdraw(self.key)
        return self.cancelled()

    def _cancel_here(self) -> bool:
        with self._condition:
            if self.done() or not super().cancel():
                return False
            self.set_running_or_notify_cancel()
            return True

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self.owner.before_result(self, timeout)
        super().exception(timeout)
        with self._condition:
            if self._value is _UNREAD:
                self._read()
        return self._error

    def result(self, timeout: float | None = None) -> T_co:
        error = self.exception(timeout)
        if error is None:
            return cast("T_co", self._value)
        # A copy, because a raised exception holds the callers' frames, and this future would keep all theirs alive.
        raise self.outcome.to_exception() if isinstance(self.outcome, Failure) else error

    def _read(self) -> None:
        assert self.outcome is not None
        value = None
        if isinstance(self.outcome, Failure):
            self._error = self.outcome.to_exception()
        else:
            inner = {future.key: future for future in self.contents}
            try:
                value = load_with_futures(self.outcome, lambda key: inner[key].result(), load_returned)
            except Exception as error:
                self._error = SerializationError(f"Cannot unpickle a task's result here: {error!r}")
                self._error.__cause__ = error
        self._value = value

    def add_done_callback(self, fn: Callable[["Future"], object]) -> None:
        if self.done():
            super().add_done_callback(fn)  # type: ignore[arg-type]
        else:
            owner = self.owner
            super().add_done_callback(lambda future: owner.run_callback(fn, future))  # type: ignore[arg-type]

    def __repr__(self) -> str:
        ended = "cancelled" if self.cancelled() else "failed" if isinstance(self.outcome, Failure) else "finished"
        return f"<rlspark.Future {self.key}: {ended if self.done() else 'pending'}>"

    def __reduce__(self) -> tuple[object, ...]:
        met = _futures_met.get(None)
        if met is None:
            raise SerializationError("A future can be passed to a task, but not stored. Store what sync returns.")
        met.append(self)
        return _value_of, (self.key,)

    def __deepcopy__(self, memo: object) -> "Future":
        return self

    def __copy__(self) -> "Future":
        return self

    def __del__(self) -> None:
        self.owner.release(self.key)


def dump_with_futures(value: object, label: str, share: Share | None = None) -> tuple[bytes, list[Future]]:
    """A snapshot of `value`, and the futures that it holds. `label` says what it is in an error."""
    if type(value) in SCALARS:
        return dump_scalars(value, label), []
    met: list[Future] = []
    token = _futures_met.set(met)
    try:
        return dump(value, label, share), met
    finally:
        _futures_met.reset(token)


def dump_arguments(
    args: tuple[object, ...], kwargs: dict[str, object], label: str, share: Share
) -> tuple[bytes, list[Future]]:
    if not kwargs and SCALARS.issuperset(map(type, args)):
        return dump_scalars((args, kwargs), label), []
    return dump_with_futures(Arguments((args, kwargs)), label, share)


def load_with_futures(
    data: bytes, look_up: Callable[[int], object], unpickle: Callable[[bytes], object] = pickle.loads
) -> Any:
    """The value in `data`, with `look_up(key)` in the place of each future."""
    token = _look_up.set(look_up)
    try:
        return unpickle(data)
    finally:
        _look_up.reset(token)


def _value_of(key: int) -> object:
    return _look_up.get()(key)
