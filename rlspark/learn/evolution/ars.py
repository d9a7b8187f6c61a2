"""Augmented random search (Mania, Guy and Recht, 2018), version V2-t. Unlike the paper's, the policy has biases."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.evolution.search import Search
from rlspark.learn.evolution.settings import Pairs
from rlspark.learn.optimisers import Optimiser, Plain
from rlspark.learn.protocol import Widths
from rlspark.policy.parameters import Array
from rlspark.settings import Count, Positive, derived, setting


@dataclass(frozen=True, kw_only=True)
class ARS(Search):
    """Steps along the best directions, by default with a linear policy. On a walker, `fitness` is "distance"."""

    pairs: Pairs = setting(16, "Directions in a generation.")
    sigma: Positive = setting(0.03, "The standard deviation of the noise on each parameter.")
    hidden: Widths = setting((), "The widths of the hidden layers.")
    top: Count = derived("How many directions count: those that scored highest. By default half.")
    learning_rate: Positive = setting(0.02, "The step size.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.top and isinstance(self.pairs, int) and self.top > self.pairs:
            raise InputError(f"ARS's top must be a whole number, from 1 to {self.pairs:,} (pairs), not {self.top}.")

    def _derived(self, env: Simulator, asked: Self) -> Self:
        if self.pairs == "auto":
            self = replace(self, pairs=max(self._layers(env)["pairs"], self.top or 0))
        self = super()._derived(env, asked)
        return replace(self, top=self.top or (self._pairs + 1) // 2)

    def _weigh(self, scores: Array) -> Array:
        return top_weights(scores, self.top)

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
