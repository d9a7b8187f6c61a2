"""`remote`: how a function's tasks are retried, timed and placed."""

import functools
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Generic, NamedTuple, ParamSpec, TypeVar, overload

from rlspark.runtime.limits import Limit
from rlspark.settings import Whole, checked

P = ParamSpec("P")
R = TypeVar("R")


class TaskOptions(NamedTuple):
    retries: int = 3
    attempt_timeout: float | None = None
    affinity: str | None = None
    gpu: bool = False
    worker: str | None = None


class RemoteFunction(Generic[P, R]):
    """A function with task options. Calling it runs it locally."""

    __name__: str

    def __init__(self, function: Callable[P, R], options: TaskOptions) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.options = options

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "RemoteFunction[..., R]":
        """In a class, it binds as the function itself would."""
        bind = getattr(type(self.function), "__get__", None)
        bound = self.function if bind is None else bind(self.function, instance, owner)
        return self if bound is self.function else RemoteFunction(bound, self.options)


@overload
def remote(
    fn: Callable[P, R],
    *,
    retries: int | None = None,
    attempt_timeout: float | None = None,
    affinity: Hashable = None,
    gpu: bool | None = None,
) -> RemoteFunction[P, R]: ...
@overload
def remote(
    fn: None = None,
    *,
    retries: int | None = None,
    attempt_timeout: float | None = None,
    affinity: Hashable = None,
    gpu: bool | None = None,
) -> Callable[[Callable[P, R]], RemoteFunction[P, R]]: ...
def remote(
    fn: Callable[..., object] | None = None,
    *,
    retries: int | None = None,
    attempt_timeout: float | None = None,
    affinity: Hashable = None,
    gpu: bool | None = None,
) -> object:
    """Attaches task options to a function, as a decorator or a plain call. Those not given stay as they were.

    Args:
        retries: Further attempts after a crash or a timeout, by default 3. An exception is never retried.
        attempt_timeout: Seconds after which an attempt is killed.
        affinity: Tasks with an equal value prefer the same compute process, and so find its `cache` warm.
        gpu: Lets the task use a GPU that Spark gave its node. Without one, it runs on the CPU like any other.
    """
    if retries is not None:
        retries = checked("retries", retries, Whole)
    if attempt_timeout is not None:
        attempt_timeout = checked("attempt_timeout", attempt_timeout, Limit)
    if gpu is not None:
        gpu = checked("gpu", gpu, bool)
    if fn is None:
        return functools.partial(remote, retries=retries, attempt_timeout=attempt_timeout, affinity=affinity, gpu=gpu)
    # Its text stands for the affinity, so that no object of the user's is unpickled by a controller.
    given = (retries, attempt_timeout, None if affinity is None else repr(affinity), gpu, None)
    function, earlier = (fn, _DEFAULTS) if isinstance(fn, classmethod) else split_options(fn)
    options = TaskOptions._make(old if new is None else new for new, old in zip(given, earlier, strict=True))
    return RemoteFunction(function, options)


def pinned(fn: Callable[P, R], worker_id: str) -> RemoteFunction[P, R]:
    """`fn`, with its tasks run by the compute process of one of a context's `worker_ids()`, however idle the rest are.

    While that worker is not among `worker_ids()`, they run anywhere. So do tasks that a task submits, because the
    worker's process might be the one that waits for them.
    """
    function, options = split_options(fn)
    return RemoteFunction(function, options._replace(worker=checked("worker_id", worker_id, str)))


_DEFAULTS = TaskOptions()


def split_options(fn: Callable[P, R]) -> tuple[Callable[P, R], TaskOptions]:
    """The plain function behind `fn`, and its options."""
    if type(fn) is RemoteFunction:
        return fn.function, fn.options
    if type(fn) is functools.partial:
        return fn, split_options(fn.func)[1]
    if type(fn) is MethodType:
        return fn, split_options(fn.__func__)[1]
    if not callable(fn):
        raise TypeError(f"A task needs a function, not {fn!r}. Pass the function itself, then its arguments.")
    return fn, _DEFAULTS
