"""Settings that follow from the number of worlds, and where a learner runs."""

import math

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError

MAX_BATCH_NUMBERS = 2**28
# A shorter horizon would leave workers waiting for the slowest, and advantages leaning on the value network.
_SHORTEST_HORIZON = 64
_MOST_MINIBATCHES = 32
# A gradient of so many multiplications takes about 40 ms, which is many round trips.
_WORTH_SHARING = 10**9
_LEAST_SHARED_MINIBATCH = 1024
# Of each minibatch. With fewer, a group's fixed costs would rival those of its gradient.
GROUP_ROWS = 128
# PPO's clip bounds what one iteration can learn, however many steps it has.
LEAST_ITERATIONS = 120


def require_small_batch(env: Simulator, steps: int) -> None:
    """Raises `InputError` for an iteration whose observations would fill the driver's memory."""
    if (size := steps * env.observations.size) > MAX_BATCH_NUMBERS:
        raise InputError(
            f"An iteration of {env.name} holds {size:,} observed numbers. The limit is {MAX_BATCH_NUMBERS:,}. "
            "Lower horizon, or make the observation smaller."
        )


def worlds_for(workers: int, least: int, block: int) -> int:
    """At least `least` worlds, and the same for each worker: one, or four blocks where they step in blocks."""
    return workers * block * max(math.ceil(least / (workers * block)), 1 if block == 1 else 4)


def worlds_within(steps: int, usual: int, horizon: int, block: int) -> int:
    """`usual` worlds, halved until a run of `steps` has enough iterations or only one block is left."""
    worlds = usual
    while worlds // 2 >= block and steps < LEAST_ITERATIONS * worlds * horizon:
        worlds //= 2
    return worlds


def horizon_for(worlds: int, usual_worlds: int, usual_horizon: int) -> int:
    """The horizon for more worlds than usual, which keeps the batch near its usual size."""
    return max(usual_horizon * usual_worlds // worlds, min(usual_horizon, _SHORTEST_HORIZON))


def minibatch_for(batch: int, usual: int) -> int:
    return max(usual, batch // _MOST_MINIBATCHES)


def sequence_for(sequence: int, horizon: int) -> int:
    """`sequence`, raised until it divides the horizon."""
    return next(n for n in range(min(sequence, horizon), horizon + 1) if horizon % n == 0)


def group_for(worlds: int, block: int, minibatch: int) -> int:
    """The fewest worlds, in whole blocks and dividing `worlds`, whose share of a minibatch is worth a gradient."""
    sizes = range(block, worlds + 1, block)
    return next((size for size in sizes if worlds % size == 0 and minibatch * size >= GROUP_ROWS * worlds), worlds)


def is_worth_sharing(minibatch: int, inputs: int, hidden: tuple[int, ...]) -> bool:
    """Whether workers should compute the gradients of two networks, forwards and twice backwards."""
    weights = sum(map(math.prod, zip((inputs, *hidden), hidden, strict=False)))
    return minibatch >= _LEAST_SHARED_MINIBATCH and 2 * 3 * minibatch * weights >= _WORTH_SHARING
