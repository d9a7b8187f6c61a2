"""The tasks that a thread is waiting for, so that an error, an interrupt or a watchdog can give them up."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from rlspark.runtime.current import Tasks

awaited: ContextVar[list[list[Any]]] = ContextVar("awaited")


@contextmanager
def cancelled_on_error(rl: Tasks, futures: list[Any]) -> Iterator[list[Any]]:
    """On an error or an interrupt, cancels what is in `futures` by then, so that the context is free again."""
    (lists := awaited.get([])).append(futures)
    try:
        yield futures
    except BaseException:
        if futures:
            rl.cancel(futures)
        raise
    finally:
        lists.pop()
