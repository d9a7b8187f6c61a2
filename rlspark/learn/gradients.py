"""Gradients and descent, compiled by JAX. Importing this module loads JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from rlspark.learn.optimisers import Learner, Moments, clipped_adam
from rlspark.policy.device import on_device
from rlspark.policy.network import CNN, MLP, Network, convolve
from rlspark.policy.parameters import Array, Parameters, flatten, sorted_shapes, unflatten

# Hashable. From parameters, a minibatch and the numbers that change without a compilation: a loss and metrics.
Loss: TypeAlias = Callable[[Parameters, Any, Any], tuple[Any, dict[str, Any]]]

_CHUNK_ROWS = 1024
_CHUNK_IMAGES = 8


def descend(
    loss: Loss, data: Any, learner: Learner, order: Array, rates: Any, name: str = ""
) -> tuple[Learner, dict[str, float]]:
    """One step of `clipped_adam` for each row of `order`, which lists rows of `data`. Also the mean metrics.

    Descents with different names can run side by side.
    """
    learned, metrics = jax.device_get(_descend(loss, *on_device((data, learner, order, rates), name)))
    return Learner(learner.parameters | learned.parameters, learned.moments), jax.tree.map(float, metrics)


def gradient(loss: Loss, data: Any, parameters: Parameters, rows: Array, rates: Any) -> tuple[Array, dict[str, float]]:
    """The gradient on some rows of `data`, flat, and the loss's metrics."""
    vector, metrics = _gradient(loss, data, parameters, rows, rates)
    return np.asarray(vector), jax.tree.map(float, metrics)


def apply_to_rows(network: Network, parameters: Parameters, inputs: Any) -> Array:
    """The outputs for any number of rows, in chunks of one size: memory stays bounded, and it compiles once."""
    count, parameters = len(jax.tree.leaves(inputs)[0]), on_device(parameters)
    chunks = [np.minimum(np.arange(start, start + _CHUNK_ROWS), count - 1) for start in range(0, count, _CHUNK_ROWS)]
    return np.concatenate([_apply(network, parameters, take(inputs, rows)) for rows in chunks])[:count]


def forward(network: Network, parameters: Parameters, inputs: Any) -> Any:
    """The outputs of a network with no memory."""
    memory = np.zeros((len(jax.tree.leaves(inputs)[0]), 0), np.float32)
    if type(network) is not CNN:
        return network.apply(parameters, inputs, memory)[0]
    # A few images stay in the CPU's cache, where computing them again for the gradient costs less than keeping them.
    features = jax.lax.map(jax.checkpoint(lambda row: convolve(parameters, row, 0)), inputs, batch_size=_CHUNK_IMAGES)
    return MLP.apply(network, parameters, features, memory)[0]


def unroll(network: Network, parameters: Parameters, inputs: Any, memory: Any, ended: Any) -> Any:
    """The outputs along sequences that start from `memory`. All else is shaped [sequences, time, ...]."""

    def step(memory: Any, now: Any) -> tuple[Any, Any]:
        outputs, memory = network.apply(parameters, now[0], memory)
        return jnp.where(now[1][:, None], network.initial_memory(), memory), outputs

    by_time = jax.tree.map(lambda array: array.swapaxes(0, 1), (inputs, ended))
    return jax.lax.scan(step, memory, by_time)[1].swapaxes(0, 1)


def in_sequences(tree: Any, worlds: int, length: int) -> Any:
    """Arrays with a row for each step, by time and then by world, as [sequences, length, ...]."""

    def regrouped(array: Array) -> Array:
        rest = array.shape[1:]
        return array.reshape(-1, length, worlds, *rest).swapaxes(1, 2).reshape(-1, length, *rest)

    return jax.tree.map(regrouped, tree)


def merge_rows(tree: Any) -> Any:
    """The arrays with their first two axes made one."""
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), tree)


def take(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda array: array[rows], tree)


_apply = jax.jit(forward, static_argnums=0)


@partial(jax.jit, static_argnums=0)
def _gradient(loss: Loss, data: Any, parameters: Parameters, rows: Any, rates: Any) -> tuple[Any, dict[str, Any]]:
    gradients, metrics = jax.grad(loss, has_aux=True)(parameters, take(data, rows), rates)
    return flatten(gradients, sorted_shapes(gradients), jnp), metrics


@partial(jax.jit, static_argnums=0)
def _descend(loss: Loss, data: Any, learner: Learner, order: Any, rates: Any) -> tuple[Learner, dict[str, Any]]:
    # Adam on one long vector is a few kernels to compile and run, and not a few for each layer.
    shapes = sorted_shapes(learner.parameters)

    def step(carried: tuple[Any, Moments], rows: Any) -> tuple[tuple[Any, Moments], dict[str, Any]]:
        vector, moments = carried
        slope, metrics = _gradient(loss, data, unflatten(vector, shapes), rows, rates)
        return clipped_adam(vector, slope, moments, rates), metrics

    (vector, moments), metrics = jax.lax.scan(step, (flatten(learner.parameters, shapes, jnp), learner.moments), order)
    return Learner(unflatten(vector, shapes), moments), jax.tree.map(jnp.mean, metrics)
