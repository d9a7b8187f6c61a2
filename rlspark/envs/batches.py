"""Chooses the fastest batch for a simulator, and keeps it warm between tasks."""

from collections.abc import Iterator
from contextlib import contextmanager

from rlspark.core.cache import WarmCache
from rlspark.envs.batch import Batch, GymnasiumBatch
from rlspark.envs.robots import RobotBatch, is_stock_robot
from rlspark.envs.simulator import Simulator
from rlspark.envs.warm import warm_pool


def make_batch(simulator: Simulator, size: int) -> Batch:
    """A new batch of `size` worlds, for the caller to close."""
    return RobotBatch(simulator, size) if is_stock_robot(simulator) else GymnasiumBatch(simulator, size)


@contextmanager
def borrow_batch(simulator: Simulator, size: int, cache: WarmCache) -> Iterator[Batch]:
    """A warm batch for episodes that begin and end within one task."""
    with warm_pool(cache).loan((simulator.key, size), size, lambda: make_batch(simulator, size)) as loan:
        yield loan.value
