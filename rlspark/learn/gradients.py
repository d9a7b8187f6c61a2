"""The update loop as JAX compiles it. Importing this module loads JAX."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic

import jax
import numpy as np

from rlspark.learn.arrays import Figures
from rlspark.learn.forward import Forward
from rlspark.learn.optimisers import Learner
from rlspark.learn.update import B, R, Scheduled, T, Term, Turn, Update, gradient_of
from rlspark.policy.device import on_device
from rlspark.policy.network import Inputs, Network
from rlspark.policy.parameters import Array, Parameters, flatten, sorted_shapes, unflatten

_CHUNK_ROWS = 1024


def scan(turns: Sequence[Turn[T, B, R]], learned: T, rates: R, name: str, threads: int) -> tuple[T, Figures]:
    steps, data, orders = zip(*turns, strict=True)
    result: tuple[T, Figures] = jax.device_get(_scan(steps, *place((data, orders, learned, rates), name, threads)))
    return result


class JaxHalves(Generic[B, Scheduled]):
    """The optimiser runs in NumPy, since the sum of gradients arrives in the host's memory."""

    def __init__(
        self, update: Update[B, Scheduled], learner: Learner, batches: Sequence[B], rates: Scheduled, threads: int
    ) -> None:
        self._update, self._learner, self._rates, self._threads = update, Learner(*learner), rates, threads
        self._batches = place(list(batches), "", threads)
        self._shapes = sorted_shapes(learner.parameters)

    def gradient(self, batch: int, rows: Array, out: Array) -> Figures:
        parameters = place(self._learner.parameters, "", self._threads)
        gradients, figures = _gradient(self._update.terms, parameters, self._batches[batch], rows, self._rates)
        out[:] = flatten(gradients, self._shapes)
        return {name: np.asarray(value) for name, value in figures.items()}

    def apply(self, gradient: Array) -> None:
        gradients = unflatten(gradient, self._shapes)
        self._learner = self._update.optimiser(self._learner, gradients, self._rates.learning_rate)

    def learner(self) -> Learner:
        return self._learner


def outputs(network: Network, parameters: Parameters, inputs: Inputs) -> Array:
    """In chunks of one size, so that memory stays bounded and it compiles once."""
    count = len(jax.tree.leaves(inputs)[0])
    parameters = on_device(parameters)
    chunks = [np.minimum(np.arange(start, start + _CHUNK_ROWS), count - 1) for start in range(0, count, _CHUNK_ROWS)]
    return np.concatenate([_apply(Forward(network), parameters, _take(inputs, rows)) for rows in chunks])[:count]


def place(tree: T, name: str, threads: int) -> T:
    """An array that stands in the tree twice, as an observation that both networks see, is copied once."""
    leaves, structure = jax.tree.flatten(tree)
    placed = on_device({id(leaf): leaf for leaf in leaves}, name, threads)
    result: T = jax.tree.unflatten(structure, [placed[id(leaf)] for leaf in leaves])
    return result


@partial(jax.jit, static_argnums=0)
def _scan(
    steps: tuple[Callable[[T, B, R], tuple[T, Figures]], ...],
    data: tuple[B, ...],
    orders: tuple[Array, ...],
    learned: T,
    rates: R,
) -> tuple[T, Figures]:
    def one_step(turn: int, learned: T, rows: Array) -> tuple[T, Figures]:
        return steps[turn](learned, _take(data[turn], rows), rates)

    def one_round(learned: T, orders: tuple[Array, ...]) -> tuple[T, Figures]:
        metrics: Figures = {}
        for turn, order in enumerate(orders):
            learned, each = jax.lax.scan(partial(one_step, turn), learned, order)
            metrics |= _means(each)
        return learned, metrics

    learned, metrics = jax.lax.scan(one_round, learned, orders)
    return learned, _means(metrics)


@partial(jax.jit, static_argnums=0)
def _gradient(
    terms: tuple[Term[B, R], ...], parameters: Parameters, batch: B, rows: Array, rates: R
) -> tuple[Parameters, Figures]:
    return gradient_of(terms, parameters, _take(batch, rows), rates)


_apply = jax.jit(Forward.__call__, static_argnums=0)


def _means(metrics: Figures) -> Figures:
    return {name: values.mean(axis=0) for name, values in metrics.items()}


def _take(tree: T, rows: Array) -> T:
    taken: T = jax.tree.map(lambda array: array[rows], tree)
    return taken
