"""The hook through which an argument, such as a `Simulator`, becomes a live object for the length of one task."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

from rlspark.runtime.cache import WarmCache
from rlspark.runtime.trees import replace_leaves


class Borrowed:
    """Describes an object that is built where the task runs.

    It is found through lists, tuples and dicts. Inside any other object it stays a description.
    """

    def lend(self, cache: WarmCache) -> AbstractContextManager[object]:
        """Yields the live object for one task alone. It may come from `cache`, and go back there."""
        raise NotImplementedError


def call_with_borrowed(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object], cache: WarmCache
) -> object:
    """Calls `function` with each `Borrowed` among its arguments replaced by the live object."""
    with ExitStack() as stack:
        args, kwargs = replace_leaves((args, kwargs), Borrowed, lambda wanted: stack.enter_context(wanted.lend(cache)))
        return function(*args, **kwargs)
