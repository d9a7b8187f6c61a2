"""Evolution strategies (Salimans et al., 2017): mirrored samples, centred ranks and Adam."""

from dataclasses import dataclass

import numpy as np

from rlspark.algorithms import bounds
from rlspark.algorithms.noise import weighted_directions
from rlspark.algorithms.protocol import State
from rlspark.algorithms.search import Search
from rlspark.policy.arrays import Array

_FIRST_DECAY, _SECOND_DECAY, _EPSILON = 0.9, 0.999, 1e-8


@dataclass(frozen=True, kw_only=True)
class ES(Search):
    """Follows the gradient of the candidates' ranks. It also has the settings of `Search`.

    Attributes:
        learning_rate: Adam's step size. By default 0.02 for walking robots, else 0.05.
        weight_decay: Each generation shrinks the parameters by the share `learning_rate * weight_decay`.
    """

    learning_rate: float | None = None
    weight_decay: float = 0.005

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learning_rate is not None:
            bounds.positive(self, "learning_rate")
        bounds.number(self, "weight_decay", 0, 1)

    def _move(self, state: State, parameters: Array, scores: Array) -> tuple[Array, State]:
        along, against = centred_ranks(scores).T
        weights = (along - against) / scores.size
        gradient = weighted_directions(state["seed"], state["iteration"], weights, parameters.size)
        ascent, moments = adam(gradient, state.get("adam"))
        rate = self.learning_rate or (0.02 if state["walks"] else 0.05)
        # The decay stays outside Adam, which would blow it up to a full step once all candidates tie.
        return parameters + rate * (ascent - self.weight_decay * parameters), {"adam": moments}


def centred_ranks(scores: Array) -> Array:
    """Each score's rank, from -0.5 to 0.5, in the shape given. Equal scores share the mean of their ranks."""
    ordered = np.sort(scores, axis=None)
    ranks: Array = (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right") - 1) / 2
    return ranks / (scores.size - 1) - 0.5


def adam(gradient: Array, moments: State | None) -> tuple[Array, State]:
    """The step of Adam (Kingma and Ba, 2015) at a learning rate of 1, and the new moments."""
    moments = moments or {"count": 0, "first": 0.0, "second": 0.0}
    count = moments["count"] + 1
    first = _FIRST_DECAY * moments["first"] + (1 - _FIRST_DECAY) * gradient
    second = _SECOND_DECAY * moments["second"] + (1 - _SECOND_DECAY) * np.square(gradient)
    step = first / (1 - _FIRST_DECAY**count) / (np.sqrt(second / (1 - _SECOND_DECAY**count)) + _EPSILON)
    return step, {"count": count, "first": first, "second": second}
