"""Search directions rebuilt from seeds, so that a candidate travels as an index and never as a vector."""

import numpy as np
from numpy.typing import NDArray

_DIRECTIONS, _EPISODES = 1, 2


def direction(seed: int, generation: int, pair: int, size: int) -> NDArray[np.float32]:
    """The standard normal vector that the two candidates of `pair` follow, one each way."""
    return np.random.default_rng([seed, _DIRECTIONS, generation, pair]).standard_normal(size, dtype=np.float32)


def episode_seed(seed: int, generation: int, pair: int, episode: int) -> int:
    """The reset seed that both candidates of `pair` get, so that luck cancels out of their difference."""
    return int(np.random.SeedSequence([seed, _EPISODES, generation, pair, episode]).generate_state(1)[0])


def weighted_directions(seed: int, generation: int, weights: NDArray[np.float64], size: int) -> NDArray[np.float32]:
    """The sum of each pair's direction times its weight, in pair order and with one direction in memory at a time."""
    total = np.zeros(size, np.float32)
    for pair in np.flatnonzero(weights):
        total += np.float32(weights[pair]) * direction(seed, generation, int(pair), size)
    return total
