"""Optimisers on one vector of parameters, in NumPy or JAX alike, so that only a learner that needs JAX loads it.

Each takes a gradient and its moments, and gives the step at a learning rate of 1 and the new moments.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rlspark.policy.parameters import Array, Parameters

Moments: TypeAlias = dict[str, Any]


class Learner(NamedTuple):
    """One network's parameters, and the moments for all of them laid end to end in the order of their names."""

    parameters: Parameters
    moments: Moments


def no_moments(size: int) -> Moments:
    """The moments before the first step."""
    return {"count": np.zeros((), np.int32), "mu": np.zeros(size, np.float32), "nu": np.zeros(size, np.float32)}


def adam(gradient: Array, moments: Moments, decay: float = 0.999, epsilon: float = 1e-8) -> tuple[Array, Moments]:
    """Kingma and Ba (2015). `decay` is that of the second moment."""
    count = moments["count"] + 1
    mu = 0.9 * moments["mu"] + 0.1 * gradient
    nu = decay * moments["nu"] + (1 - decay) * gradient**2
    steps = count.astype(gradient.dtype)
    step = mu / (1 - 0.9**steps) / ((nu / (1 - decay**steps)) ** 0.5 + epsilon)
    return step, {"count": count, "mu": mu, "nu": nu}


def clipped_adam(vector: Array, gradient: Array, moments: Moments, rates: Any) -> tuple[Array, Moments]:
    """`vector` after a step of `rates.learning_rate` down the gradient, scaled to at most `rates.max_grad_norm`."""
    norm = (gradient**2).sum() ** 0.5
    step, moments = adam(gradient * (rates.max_grad_norm / norm.clip(rates.max_grad_norm)), moments, epsilon=1e-5)
    return vector - rates.learning_rate * step, moments


def rmsprop(gradient: Array, moments: Moments) -> tuple[Array, Moments]:
    """As in the code of Mao et al. (2016): decay 0.9, and epsilon inside the root."""
    nu = 0.9 * moments["nu"] + 0.1 * gradient**2
    return gradient / (nu + 1e-9) ** 0.5, {**moments, "count": moments["count"] + 1, "nu": nu}


def annealed(start: float, end: float, steps: int, total: int) -> float:
    """A value that moves evenly from `start` to `end` over `total` steps, and then stays."""
    return start + (end - start) * min(steps / total, 1.0)
