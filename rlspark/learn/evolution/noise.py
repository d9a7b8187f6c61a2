"""Search directions rebuilt from seeds, so that a candidate travels as an index and never as a vector."""

from dataclasses import dataclass

import numpy as np

from rlspark.policy.parameters import Array
from rlspark.rollout.placement import workers_of
from rlspark.runtime.current import Tasks

_DIRECTIONS, _EPISODES = 1, 2
_UNIT = 2**32
# About as many as the driver draws in the time of a round trip.
_DRIVER_NUMBERS = 100_000


@dataclass(frozen=True)
class Generation:
    """Candidate `2 * pair` is `centre` plus `sigma` times the pair's direction, and the next is `centre` minus it."""

    centre: Array
    pairs: int
    sigma: float
    seed: int
    number: int

    def vectors(self, indices: range) -> Array:
        """The parameters of these candidates, [indices, size]."""
        pairs = range(indices.start // 2, (indices.stop + 1) // 2)
        offsets = np.float32(self.sigma) * np.array([self.direction(pair) for pair in pairs])
        vectors = np.stack([self.centre + offsets, self.centre - offsets], axis=1).reshape(-1, self.centre.size)
        return vectors[indices.start % 2 :][: len(indices)]

    def players(self, episodes: int, indices: range) -> tuple[Array, Array]:
        """Their parameters and reset seeds. A pair shares its seeds, so that luck cancels out of its difference."""
        pairs = range(indices.start // 2, (indices.stop + 1) // 2)
        seeds = np.repeat([pair_seeds(self.seed, self.number, pair, episodes) for pair in pairs], 2, axis=0)
        return self.vectors(indices), seeds[indices.start % 2 :][: len(indices)]

    def direction(self, pair: int) -> Array:
        rng = np.random.default_rng([self.seed, _DIRECTIONS, self.number, pair])
        return rng.standard_normal(self.centre.size, dtype=np.float32)

    def weighted_directions(self, rl: Tasks, weights: Array) -> Array:
        """The sum of each pair's direction times its weight. Where that is much work, the workers share it."""
        pairs, scale = np.flatnonzero(weights), np.abs(weights).max() / _UNIT or 1.0
        if len(pairs) * self.centre.size <= _DRIVER_NUMBERS:
            total = self._add_up(pairs, weights[pairs] / scale)
        else:
            shared, shares = rl.put(self), np.array_split(pairs, min(len(workers_of(rl)), len(pairs)))
            parts = [rl.submit(Generation._add_up, shared, each, weights[each] / scale) for each in shares]
            total = np.sum(rl.sync(parts), axis=0)
        return np.asarray(total * scale, np.float32)

    def _add_up(self, pairs: Array, weights: Array) -> Array:
        """In whole numbers, which add up alike in any order."""
        total = np.zeros(self.centre.size, np.int64)
        for pair, weight in zip(pairs.tolist(), weights.astype(np.float32), strict=True):
            total += (weight * self.direction(pair)).astype(np.int64)
        return total


def pair_seeds(seed: int, generation: int, pair: int, episodes: int) -> Array:
    return np.random.SeedSequence([seed, _EPISODES, generation, pair]).generate_state(episodes).astype(np.int64)
