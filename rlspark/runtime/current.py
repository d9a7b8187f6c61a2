"""What an algorithm needs of a context, and how a task finds its own."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, Protocol

from rlspark.errors import RLSparkError
from rlspark.runtime.cache import WarmCache


class Tasks(Protocol):
    """The methods that `RLContext`, `current()` and `InlineContext` share."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...
    def map(self, fn: Callable[..., Any], /, *iterables: Iterable[Any]) -> list[Any]: ...
    def put(self, value: Any) -> Any: ...
    def sync(self, futures: Any, timeout: float | None = None) -> Any: ...
    def worker_ids(self) -> list[str]: ...


class TaskContext(Tasks, Protocol):
    cache: WarmCache


running: ContextVar[TaskContext] = ContextVar("running")


def current() -> TaskContext:
    """Inside a task: `submit`, `map`, `put` and `sync` for tasks of its own, and `cache` for warm state."""
    try:
        return running.get()
    except LookupError:
        raise RLSparkError("rlspark.current() works only inside a task. On the driver, use the RLContext.") from None
