"""Chooses the fastest batch for a simulator, and keeps it warm between tasks."""

from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager

from rlspark.core.cache import WarmCache
from rlspark.envs.batch import Batch, GymnasiumBatch
from rlspark.envs.simulator import Simulator
from rlspark.envs.warm import Loan, warm_pool


def make_batch(simulator: Simulator, size: int) -> Batch:
    """A new batch of `size` worlds, for the caller to close."""
    return GymnasiumBatch(simulator, size)


@contextmanager
def borrow_batch(simulator: Simulator, size: int, cache: WarmCache) -> Iterator[Batch]:
    """A warm batch for episodes that begin and end within one task."""
    with borrow_owned_batch(simulator, size, cache, None) as loan:
        yield loan.value


def borrow_owned_batch(
    simulator: Simulator, size: int, cache: WarmCache, owner: Hashable
) -> AbstractContextManager[Loan]:
    """A warm batch for episodes that span tasks. The loan's `mark` is None unless `owner` was the last to use it."""
    return warm_pool(cache).loan(("batch", simulator.key, size), size, lambda: make_batch(simulator, size), owner)
