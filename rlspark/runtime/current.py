"""What an algorithm needs of a context, and how a task finds its own."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

from rlspark.errors import InputError, RLSparkError
from rlspark.runtime.cache import WarmCache

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class Usage(Protocol):
    """What a context's workers and pipeline have done so far."""

    @property
    def workers(self) -> int: ...
    @property
    def unfinished(self) -> int: ...
    @property
    def busy_seconds(self) -> float: ...
    @property
    def bytes_up(self) -> int: ...
    @property
    def bytes_down(self) -> int: ...


class Tasks(Protocol):
    """What `RLContext`, `current()` and `InlineContext` share. Code above the runtime asks for nothing else."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...
    def map(self, fn: Callable[..., Any], /, *iterables: Iterable[Any]) -> list[Any]: ...
    def put(self, value: Any) -> Any: ...
    def sync(self, futures: Any, timeout: float | None = None) -> Any: ...
    def cancel(self, futures: object) -> None: ...
    def worker_ids(self) -> list[str]: ...

    def usage(self) -> Usage | None:
        """None where a context has no workers of its own to measure."""

    @property
    def spark_session(self) -> "SparkSession":
        """For DataFrames. Raises `RLSparkError` inside a task."""


class TaskContext(Tasks, Protocol):
    cache: WarmCache


running: ContextVar[TaskContext] = ContextVar("running")


def current() -> TaskContext:
    """Inside a task: `submit`, `map`, `put` and `sync` for tasks of its own, and `cache` for warm state."""
    try:
        return running.get()
    except LookupError:
        raise RLSparkError("rlspark.current() works only inside a task. On the driver, use the RLContext.") from None


def require_context(rl: object) -> None:
    """Catches a call that leaves the context out."""
    if not callable(getattr(rl, "submit", None)):
        raise InputError(
            f"The first argument must be an RLContext, not {rl!r}. Open one with rlspark.RLContext(), "
            "or use rlspark.InlineContext() to stay in this process."
        )
