"""The loss terms of REINFORCE and of the warm start, for the update loop of `rlspark.learn`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlspark.deeprm.learning.networks import NETWORKS
from rlspark.deeprm.policies.cluster import Cluster, View, indices, namespace
from rlspark.learn.arrays import Figures, log_softmax
from rlspark.policy.parameters import Array, Parameters


class Decisions(NamedTuple):
    """The learner's own decisions. The last axis counts them, as the networks take it."""

    view: View
    action: Array
    advantage: Array
    is_real: Array  # False for those that only fill a batch up


class Demonstrations(NamedTuple):
    """A teacher's decisions. The first axis counts them, as the loop takes its minibatches."""

    view: View
    action: Array


class Rates(NamedTuple):
    learning_rate: float = 0.0
    entropy_bonus: float = 0.0


@dataclass(frozen=True)
class PolicyGradient:
    """REINFORCE (Williams, 1992) with an entropy bonus, as a function of the network's prepared weights.

    Both are one term, because two would each go backwards through the network.
    """

    network: str
    cluster: Cluster

    def __call__(self, prepared: Parameters, batch: Decisions, rates: Rates) -> tuple[Array, Figures]:
        scores = NETWORKS[self.network].fast_scores(self.cluster, prepared, batch.view)
        xp, logs = namespace(scores), log_softmax(scores.T).T
        entropy = -xp.sum(xp.exp(logs) * logs, axis=0) * batch.is_real
        gain = _of_action(logs, batch.action) * batch.advantage * batch.is_real
        return -gain - rates.entropy_bonus * entropy, {"entropy": entropy}


@dataclass(frozen=True)
class Imitation:
    """The cross-entropy of the actions that a teacher took."""

    network: str
    cluster: Cluster

    def __call__(self, parameters: Parameters, batch: Demonstrations, rates: Rates) -> tuple[Array, Figures]:
        scores = NETWORKS[self.network].scores(self.cluster, parameters, rows_last(batch.view))
        loss = -_of_action(log_softmax(scores.T).T, batch.action)
        is_right = scores.argmax(axis=0) == batch.action
        return loss, {"loss": loss, "accuracy": is_right.astype(np.float32)}


@dataclass(frozen=True)
class WeightPenalty:
    """`factor` times the sum of the squares of all parameters but the biases."""

    factor: float

    def __call__(self, parameters: Parameters, batch: Demonstrations, rates: Rates) -> tuple[Array, Figures]:
        xp = namespace(batch.action)
        squares = sum(xp.sum(array**2) for name, array in parameters.items() if not name.startswith("biases_"))
        return xp.full(batch.action.shape, self.factor * squares), {}


def rows_last(view: View) -> View:
    return View(*(namespace(part).moveaxis(part, 0, -1) for part in view))


def _of_action(values: Array, action: Array) -> Array:
    """[row], from `values` [action, row]."""
    chosen: Array = (values * (indices(len(values)) == action)).sum(axis=0)
    return chosen
