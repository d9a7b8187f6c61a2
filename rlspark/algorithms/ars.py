"""Augmented random search (Mania, Guy and Recht, 2018), version V2-t. Unlike the paper's, the policy has biases."""

from dataclasses import dataclass

import numpy as np

from rlspark.algorithms import bounds
from rlspark.algorithms.noise import weighted_directions
from rlspark.algorithms.protocol import State
from rlspark.algorithms.search import Search
from rlspark.policy.arrays import Array


@dataclass(frozen=True, kw_only=True)
class ARS(Search):
    """Steps along the best directions, by default with a linear policy. It also has the settings of `Search`.

    Attributes:
        top: How many directions count: those whose better candidate scored highest. By default half of `pairs`.
        learning_rate: The step size.
    """

    pairs: int = 16
    sigma: float | None = 0.03
    hidden: tuple[int, ...] = ()
    top: int | None = None
    learning_rate: float = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        bounds.whole(self, "top", 1, self.pairs, optional=True)
        bounds.positive(self, "learning_rate")

    def _move(self, state: State, parameters: Array, scores: Array) -> tuple[Array, State]:
        weights = self.learning_rate * top_weights(scores, self.top or (self.pairs + 1) // 2)
        return parameters + weighted_directions(state["seed"], state["iteration"], weights, parameters.size), {}


def top_weights(scores: Array, top: int) -> Array:
    """Each direction's weight, from `scores` [pairs, 2]: its difference over the spread of the top scores, or 0."""
    # A capped score, such as a time limit, ties many pairs. Those that tell their two sides apart go first.
    best = np.lexsort((scores.min(axis=1), -scores.max(axis=1)))[:top]
    weights = np.zeros(len(scores))
    if spread := scores[best].std():
        weights[best] = (scores[best, 0] - scores[best, 1]) / (top * spread)
    return weights
