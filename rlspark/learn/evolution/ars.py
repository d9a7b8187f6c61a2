"""Augmented random search (Mania, Guy and Recht, 2018), version V2-t. Unlike the paper's, the policy has biases."""

from dataclasses import dataclass

import numpy as np

from rlspark.errors import InputError
from rlspark.learn.evolution.search import Pairs, Search
from rlspark.learn.optimisers import Optimiser, Plain
from rlspark.learn.protocol import Widths
from rlspark.policy.parameters import Array
from rlspark.settings import Count, Positive, setting


@dataclass(frozen=True, kw_only=True)
class ARS(Search):
    """Steps along the best directions, by default with a linear policy. It also has the settings of `Search`."""

    pairs: Pairs = setting(16, "Directions in a generation.")
    sigma: Positive | None = setting(0.03, "The standard deviation of the noise on each parameter.")
    hidden: Widths = setting((), "The widths of the hidden layers.")
    top: Count | None = setting(None, "How many directions count: those that scored highest. By default half.")
    learning_rate: Positive = setting(0.02, "The step size.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.top and self.pairs != "auto" and self.top > self._pairs:
            raise InputError(f"ARS's top must be a whole number, from 1 to {self._pairs:,} (pairs), not {self.top}.")

    @property
    def _pairs(self) -> int:
        return max(super()._pairs, self.top or 0) if self.pairs == "auto" else super()._pairs

    def _weigh(self, scores: Array) -> Array:
        return top_weights(scores, self.top or (len(scores) + 1) // 2)

    def _optimiser(self) -> Optimiser:
        return Optimiser(Plain())

    def _learning_rate(self, steps: int) -> float:
        return self.learning_rate


def top_weights(scores: Array, top: int) -> Array:
    """Each direction's weight, from `scores` [pairs, 2]: its difference over the spread of the top scores, or 0."""
    # A capped score, such as a time limit, ties many pairs. Those that tell their two sides apart go first.
    best = np.lexsort((scores.min(axis=1), -scores.max(axis=1)))[:top]
    weights = np.zeros(len(scores))
    if spread := scores[best].std():
        weights[best] = (scores[best, 0] - scores[best, 1]) / (top * spread)
    return weights
