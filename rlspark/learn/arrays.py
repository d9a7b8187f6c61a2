"""What losses and optimisers need beyond the array API, for the arrays of any backend."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import TypeAlias

import numpy as np

from rlspark.policy.actions import DiscreteActions
from rlspark.policy.parameters import Array, Parameters

Figures: TypeAlias = dict[str, Array]
_JAX = "jax.numpy"


def namespace_of(parameters: Parameters) -> ModuleType:
    return next(iter(parameters.values())).__array_namespace__()


def stop_gradient(x: Array) -> Array:
    """The same values, as constants to the gradient."""
    xp = x.__array_namespace__()
    if xp is np:
        return x
    home = sys.modules["jax.lax"] if xp.__name__ == _JAX else xp
    stopped: Array = home.stop_gradient(x)
    return stopped


def mean_gradient(
    loss: Callable[[Parameters], tuple[Array, Figures]], parameters: Parameters
) -> tuple[Parameters, Figures]:
    """Inside a backend's step: the gradient of the mean over a loss's rows, and the means of its metrics."""

    def means(parameters: Parameters) -> tuple[Array, Figures]:
        losses, metrics = loss(parameters)
        return losses.mean(), {name: values.mean(axis=0) for name, values in metrics.items()}

    xp = namespace_of(parameters)
    if xp.__name__ == _JAX:
        gradients, metrics = sys.modules["jax"].grad(means, has_aux=True)(parameters)
    else:
        gradients, metrics = xp.mean_gradient(loss, parameters)
    return gradients, metrics


def log_softmax(logits: Array) -> Array:
    """Log-probabilities along the last axis."""
    xp = logits.__array_namespace__()
    shifted = logits - stop_gradient(xp.max(logits, axis=-1, keepdims=True))
    logs: Array = shifted - xp.log(xp.sum(xp.exp(shifted), axis=-1, keepdims=True))
    return logs


def log_probabilities(outputs: Array, actions: DiscreteActions) -> Array:
    """For each output, the log-probability of its choice among those of the same element of the action."""
    xp = outputs.__array_namespace__()
    groups = [log_softmax(outputs[..., group]) for group in actions.groups]
    logs: Array = groups[0] if len(groups) == 1 else xp.concat(groups, axis=-1)
    return logs


def one_hot(choices: Array, actions: DiscreteActions) -> Array:
    """Float32 [rows, outputs], for NumPy's `choices` [rows, elements] that count from 0."""
    encoded = np.zeros((len(choices), actions.size), np.float32)
    columns = choices.astype(np.intp) + [group.start for group in actions.groups]
    np.put_along_axis(encoded, columns, 1.0, axis=-1)
    return encoded
