"""The update loop: loss terms and an optimiser, which a backend differentiates and repeats over minibatches.

A batch is a named tuple of arrays, or of trees of them, with a row for each sample. Rates are a named tuple of what is
the same for all rows and may change without a new compilation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from rlspark.errors import InputError
from rlspark.learn.arrays import Figures, mean_gradient
from rlspark.learn.optimisers import Learner, Optimiser
from rlspark.policy.network import Inputs, Network
from rlspark.policy.parameters import Array, Parameters


class HasLearningRate(Protocol):
    @property
    def learning_rate(self) -> float: ...


T = TypeVar("T")
B = TypeVar("B")
R = TypeVar("R")
Scheduled = TypeVar("Scheduled", bound=HasLearningRate)
B_contra = TypeVar("B_contra", contravariant=True)
R_contra = TypeVar("R_contra", contravariant=True)


class Term(Protocol[B_contra, R_contra]):
    """One term of a loss. It is hashable, and equal terms share a compilation.

    So that every backend can differentiate it, it takes its functions from `x.__array_namespace__()`, has no operation
    across rows, and selects by multiplying with a one-hot array.
    """

    def __call__(self, parameters: Parameters, batch: B_contra, rates: R_contra, /) -> tuple[Array, Figures]:
        """The loss of each row, and metrics with a row each too. The loop takes their means."""
        ...


@dataclass(frozen=True)
class Update(Generic[B, Scheduled]):
    """One gradient step of one network on a minibatch."""

    terms: tuple[Term[B, Scheduled], ...]
    optimiser: Optimiser

    def __call__(self, learner: Learner, batch: B, rates: Scheduled) -> tuple[Learner, Figures]:
        gradients, metrics = gradient_of(self.terms, learner.parameters, batch, rates)
        return self.optimiser(learner, gradients, rates.learning_rate), metrics


class Turn(NamedTuple, Generic[T, B, R]):
    """What the loop does in each round, in turn with the others.

    Attributes:
        step: Hashable. An `Update`, or a function around some, from what is learned, a minibatch and the rates.
        order: The rows of `data` in each minibatch: [rounds, steps in a round, rows].
    """

    step: Callable[[T, B, R], tuple[T, Figures]]
    data: B
    order: Array


class Backend(Protocol):
    """Compiles and runs the loop. It takes and returns NumPy's arrays."""

    def scan(self, turns: Sequence[Turn[T, B, R]], learned: T, rates: R, name: str = "") -> tuple[T, Figures]:
        """What is learned after all rounds, and mean metrics. Calls with different names can run side by side."""
        ...

    def halves(
        self, update: Update[B, Scheduled], learner: Learner, batches: Sequence[B], rates: Scheduled
    ) -> "Halves":
        """The update taken apart, so that gradients from elsewhere can be added in between."""
        ...

    def outputs(self, network: Network, parameters: Parameters, inputs: Inputs) -> Array:
        """Those of a network with no memory, for any number of rows."""
        ...


class Halves(Protocol):
    """One network as it learns. A flat gradient has the parameters in the order of their names."""

    def gradient(self, batch: int, rows: Array, out: Array) -> Figures:
        """Writes the flat gradient on some rows of one of the batches, and returns the metrics."""
        ...

    def apply(self, gradient: Array) -> None: ...

    def learner(self) -> Learner: ...


def descend(
    backend: Backend,
    update: Update[B, Scheduled],
    learner: Learner,
    batch: B,
    order: Array,
    rates: Scheduled,
    name: str = "",
) -> tuple[Learner, dict[str, float]]:
    """The learner after a step on each minibatch of `order`, which is [steps, rows], and the mean metrics."""
    learned, metrics = backend.scan([Turn(update, batch, order[None])], Learner(*learner), rates, name)
    in_order = {key: learned.parameters[key] for key in learner.parameters}  # JAX sorts a dict's keys
    return Learner(in_order, learned.moments), {key: float(value) for key, value in metrics.items()}


def gradient_of(
    terms: tuple[Term[B, R], ...], parameters: Parameters, batch: B, rates: R
) -> tuple[Parameters, Figures]:
    """Inside a backend's step: the gradient of the terms' sum, and their metrics, as means over the rows."""

    def loss(parameters: Parameters) -> tuple[Array, Figures]:
        (total, metrics), *others = (_checked(term, term(parameters, batch, rates)) for term in terms)
        for losses, more in others:
            total, metrics = total + losses, metrics | more
        return total, metrics

    return mean_gradient(loss, parameters)


def _checked(term: object, result: tuple[Array, Figures]) -> tuple[Array, Figures]:
    """Outputs [rows, 1] less targets [rows] broadcast to [rows, rows], which would train on the wrong loss."""
    name = type(term).__name__
    if not isinstance(result, tuple):
        raise InputError(f"The loss term {name} must return (losses, metrics), such as (loss, {{'loss': loss}}).")
    losses, metrics = result
    if len(np.shape(losses)) > 1:
        raise InputError(
            f"The loss term {name} must give one loss for each row, and gave the shape {np.shape(losses)}. "
            "Sum over the last axis, or take outputs[:, 0] of a network with one output."
        )
    for metric in (metric for metric, values in metrics.items() if not np.shape(values)):
        raise InputError(f"The metric {metric!r} of {name} must have a value for each row. The loop takes the mean.")
    return result
