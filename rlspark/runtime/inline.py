"""Runs tasks in the calling process, for an algorithm that trains inside one worker."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from rlspark.runtime.borrowing import call_with_borrowed
from rlspark.runtime.cache import WarmCache
from rlspark.runtime.current import running
from rlspark.runtime.options import split_options
from rlspark.runtime.trees import replace_leaves


class InlineContext:
    """Each task runs as it is submitted, and `submit` raises what the task raises. Nothing is copied."""

    def __init__(self, cache: WarmCache | None = None) -> None:
        self.cache = WarmCache() if cache is None else cache

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        token = running.set(self)
        try:
            return InlineFuture(
                call_with_borrowed(split_options(fn)[0], self.sync(args), self.sync(kwargs), self.cache)
            )
        finally:
            running.reset(token)

    def map(self, fn: Callable[..., Any], /, *iterables: Iterable[Any]) -> list[Any]:
        return [self.submit(fn, *args) for args in zip(*iterables, strict=False)]

    def put(self, value: Any) -> Any:
        return InlineFuture(value)

    def sync(self, futures: Any, timeout: float | None = None) -> Any:
        return replace_leaves(futures, InlineFuture, lambda future: future.value)

    def worker_ids(self) -> list[str]:
        return ["inline"]


@dataclass(frozen=True)
class InlineFuture:
    value: Any
