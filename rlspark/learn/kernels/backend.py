"""The compiled loop as a `Backend`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np

from rlspark.learn.arrays import Figures
from rlspark.learn.kernels.scan import scan
from rlspark.learn.optimisers import Learner, Optimiser
from rlspark.learn.update import B, Backend, R, T, Term, Turn, gradient_of
from rlspark.policy.network import MLP, Inputs, Network, features
from rlspark.policy.parameters import Array, Parameters, prefixed, unprefixed
from rlspark.sim.compiler.arrays.graph import Unsupported
from rlspark.sim.networks import CompiledForward

_GRADIENT = "gradient of "
_ONE_STEP_ON_NO_ROWS = np.zeros((1, 1, 0), np.int32)


@dataclass(frozen=True)
class KernelBackend:
    """Gives the same bits on every x86-64 CPU with FMA. A step that it cannot compile goes to `fallback`."""

    fallback: Backend

    def scan(self, turns: Sequence[Turn[T, B, R]], learned: T, rates: R, name: str = "") -> tuple[T, Figures]:
        try:
            return scan(turns, learned, rates)
        except Unsupported:
            return self.fallback.scan(turns, learned, rates, name)

    def gradient(
        self, terms: tuple[Term[B, R], ...], parameters: Parameters, batch: B, rows: Array, rates: R
    ) -> tuple[Parameters, Figures]:
        _, figures = self.scan([Turn(_Gradient(terms), batch, rows[None, None])], None, (parameters, rates))
        metrics = {name: value for name, value in figures.items() if not name.startswith(_GRADIENT)}
        return unprefixed(figures, _GRADIENT), metrics

    def optimise(self, optimiser: Optimiser, learner: Learner, gradients: Parameters, learning_rate: float) -> Learner:
        turn = Turn(_Optimise(optimiser), None, _ONE_STEP_ON_NO_ROWS)
        after, _ = self.scan([turn], Learner(*learner), (gradients, learning_rate))
        return Learner({name: after.parameters[name] for name in learner.parameters}, after.moments)

    def outputs(self, network: Network, parameters: Parameters, inputs: Inputs) -> Array:
        if type(network) is not MLP:
            return self.fallback.outputs(network, parameters, inputs)
        return CompiledForward(network, parameters)(features(inputs, 1))

    def place(self, tree: T) -> T:
        return tree


@dataclass(frozen=True)
class _Gradient(Generic[B, R]):
    """A step that learns nothing, and has the gradient among its metrics."""

    terms: tuple[Term[B, R], ...]

    def __call__(self, _: None, batch: B, given: tuple[Parameters, R]) -> tuple[None, Figures]:
        parameters, rates = given
        gradients, metrics = gradient_of(self.terms, parameters, batch, rates)
        return None, metrics | prefixed(gradients, _GRADIENT)


@dataclass(frozen=True)
class _Optimise:
    optimiser: Optimiser

    def __call__(self, learner: Learner, _: None, given: tuple[Parameters, float]) -> tuple[Learner, Figures]:
        return self.optimiser(learner, *given), {}
