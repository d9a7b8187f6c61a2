"""Optimisers as pure functions of parameters, gradients and moments, written once for the arrays of any backend."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from rlspark.learn.arrays import namespace_of
from rlspark.policy.parameters import Array, Parameters
from rlspark.storage.states import stored_as

_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
# The root mean square of a usual step of Adam, to which Muon's is scaled (Liu et al., 2025).
_ADAM_STEP = 0.2
_STEERING_STEP = 1.5
_MOST_STEERING = 30.0


@stored_as("moments")
class Moments(NamedTuple):
    """An optimiser's state: the steps taken, and the running means of each gradient and of its square."""

    steps: Array
    mu: Parameters
    nu: Parameters


@stored_as("learner")
class Learner(NamedTuple):
    """One network's parameters, and its optimiser's state."""

    parameters: Parameters
    moments: Moments

    @classmethod
    def new(cls, parameters: Parameters) -> Self:
        zeros = {name: np.zeros(array.shape, np.float32) for name, array in parameters.items()}
        return cls(parameters, Moments(np.zeros((), np.int32), zeros, zeros))


class Rule(Protocol):
    """Turns gradients into the steps at a learning rate of 1. It is hashable."""

    def __call__(self, gradients: Parameters, moments: Moments) -> tuple[Parameters, Moments]: ...


@dataclass(frozen=True)
class Plain:
    """The gradient itself."""

    def __call__(self, gradients: Parameters, moments: Moments) -> tuple[Parameters, Moments]:
        return gradients, moments


@dataclass(frozen=True)
class Adam:
    """Kingma and Ba (2015). `decay` is that of the second moment."""

    decay: float = 0.999
    epsilon: float = 1e-8

    def __call__(self, gradients: Parameters, moments: Moments) -> tuple[Parameters, Moments]:
        xp, count = namespace_of(gradients), moments.steps + 1
        time = xp.astype(count, xp.float32)
        first_bias, second_bias = 1 - 0.9**time, 1 - self.decay**time
        steps, mu, nu = {}, {}, {}
        for name, gradient in gradients.items():
            mu[name] = 0.9 * moments.mu[name] + 0.1 * gradient
            nu[name] = self.decay * moments.nu[name] + (1 - self.decay) * (gradient * gradient)
            steps[name] = mu[name] / first_bias / (xp.sqrt(nu[name] / second_bias) + self.epsilon)
        return steps, Moments(count, mu, nu)


@dataclass(frozen=True)
class RMSprop:
    """As in the code of Mao et al. (2016): decay 0.9, and epsilon inside the root."""

    def __call__(self, gradients: Parameters, moments: Moments) -> tuple[Parameters, Moments]:
        xp = namespace_of(gradients)
        steps, nu = {}, {}
        for name, gradient in gradients.items():
            nu[name] = 0.9 * moments.nu[name] + 0.1 * (gradient * gradient)
            steps[name] = gradient / xp.sqrt(nu[name] + 1e-9)
        return steps, Moments(moments.steps + 1, moments.mu, nu)


@dataclass(frozen=True)
class Muon:
    """Orthogonalised Nesterov momentum for `matrices` (Jordan et al., 2024), and Adam for the other parameters.

    Attributes:
        gain: The learning rate of the matrices, as a multiple of Adam's.
    """

    matrices: tuple[str, ...]
    gain: float = 1.0
    adam: Adam = Adam()

    def __call__(self, gradients: Parameters, moments: Moments) -> tuple[Parameters, Moments]:
        steps, after = self.adam(gradients, moments)
        for name in self.matrices:
            # Adam's first moment serves as the momentum, since orthogonalising removes its scale.
            lookahead = 0.9 * after.mu[name] + 0.1 * gradients[name]
            scale = self.gain * _ADAM_STEP * math.sqrt(max(lookahead.shape))
            steps[name] = scale * orthogonalised(lookahead)
        return steps, after


@dataclass(frozen=True)
class Optimiser:
    """Goes down a gradient: it clips it, applies the rule, and decays the weights.

    Attributes:
        max_norm: A longer gradient is scaled down to this norm.
        weight_decay: Each step shrinks the parameters by this times the learning rate. It stays outside the rule
            (Loshchilov and Hutter, 2019), which would blow it up to a full step where the gradient is zero.
        undecayed: The parameters that do not shrink.
    """

    rule: Rule = Adam()
    max_norm: float | None = None
    weight_decay: float = 0.0
    undecayed: tuple[str, ...] = ()

    def __call__(self, learner: Learner, gradients: Parameters, learning_rate: float) -> Learner:
        if self.max_norm is not None:
            gradients = clipped(gradients, self.max_norm)
        steps, moments = self.rule(gradients, learner.moments)
        parameters = {}
        for name, array in learner.parameters.items():
            is_decayed = self.weight_decay and name not in self.undecayed
            step = steps[name] + self.weight_decay * array if is_decayed else steps[name]
            parameters[name] = array - learning_rate * step
        return Learner(parameters, moments)


def clipped(gradients: Parameters, max_norm: float) -> Parameters:
    xp = namespace_of(gradients)
    # In the order of the names, so that the rounding does not depend on how the dict was made.
    squares = [xp.sum(gradients[name] * gradients[name]) for name in sorted(gradients)]
    scale = max_norm / xp.maximum(xp.sqrt(sum(squares[1:], squares[0])), max_norm)
    return {name: gradient * scale for name, gradient in gradients.items()}


def orthogonalised(matrix: Array) -> Array:
    """The matrix with its singular values brought near 1, by Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:  # the Gram matrix of the shorter side costs less
        return orthogonalised(matrix.T).T
    xp = matrix.__array_namespace__()
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    x: Array = matrix / (xp.sqrt(xp.sum(matrix * matrix)) + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        x = linear * x + (cubic * gram + quintic * (gram @ gram)) @ x
    return x


def hidden_matrices(parameters: Parameters, outputs: int) -> tuple[str, ...]:
    """The names of the weight matrices of all but the output layers.

    Our own layers are numbered. In a user's network, an output layer is known only by its width, `outputs`.
    """

    def is_hidden(name: str) -> bool:
        if layer := re.fullmatch(r"(\w*weights_)(\w+)", name):
            return not layer[2].isdigit() or f"{layer[1]}{int(layer[2]) + 1}" in parameters
        return bool(parameters[name].shape[1] != outputs)

    return tuple(name for name in sorted(parameters) if parameters[name].ndim == 2 and is_hidden(name))


def annealed(start: float, end: float, steps: int, total: int) -> float:
    """A value that moves evenly from `start` to `end` over `total` steps, and then stays."""
    return start + (end - start) * min(steps / total, 1.0)


def steered(factor: float, kl: float, target: float) -> float:
    """The next factor on a learning rate, which keeps the KL divergence within a factor of 2 of its target."""
    if kl > 2 * target:
        return max(factor / _STEERING_STEP, 1 / _MOST_STEERING)
    if kl < target / 2:
        return min(factor * _STEERING_STEP, _MOST_STEERING)
    return factor
