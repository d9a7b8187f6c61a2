"""Evolution strategies (Salimans et al., 2017): mirrored samples, centred ranks and Adam."""

from dataclasses import dataclass

import numpy as np

from rlspark.learn.evolution.search import Search
from rlspark.learn.optimisers import Adam, Optimiser, annealed
from rlspark.policy.parameters import Array
from rlspark.settings import Count, Positive, Share, setting


@dataclass(frozen=True, kw_only=True)
class ES(Search):
    """Follows the gradient of the candidates' ranks.

    On an unmodified walker of PyBullet or MuJoCo, `fitness` is "distance", `sigma` 0.05 and `learning_rate` 0.02.
    These were tuned on Walker2D alone.
    """

    learning_rate: Positive = setting(0.05, "Adam's step size.")
    final_learning_share: Share = setting(1.0, "The share of the learning rate that is left after `anneal_steps`.")
    anneal_steps: Count = setting(1_000_000, "The steps over which the learning rate falls. `train` takes the budget.")
    weight_decay: Share = setting(0.005, "Each generation shrinks the weights by this times the learning rate.")

    def _weigh(self, scores: Array) -> Array:
        along, against = centred_ranks(scores).T
        return np.asarray((along - against) / scores.size)

    def _optimiser(self) -> Optimiser:
        return Optimiser(Adam(), weight_decay=self.weight_decay)

    def _learning_rate(self, steps: int) -> float:
        return annealed(1.0, self.final_learning_share, steps, self.anneal_steps) * self.learning_rate


def centred_ranks(scores: Array) -> Array:
    """Each score's rank, from -0.5 to 0.5, in the shape given. Equal scores share the mean of their ranks."""
    ordered = np.sort(scores, axis=None)
    ranks: Array = (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right") - 1) / 2
    return ranks / (scores.size - 1) - 0.5
