"""An update as two turns of one compiled loop, which run apart: the gradient, and the optimiser's step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from rlspark.learn.arrays import Figures
from rlspark.learn.kernels.scan import Loaded, Step, work_on
from rlspark.learn.optimisers import Learner, Optimiser
from rlspark.learn.update import B, HasLearningRate, R, Scheduled, Term, Update, gradient_of
from rlspark.policy.parameters import Array, Parameters, sorted_shapes, unflatten

_ONE_STEP_ON_NO_ROWS = work_on({}, np.zeros((1, 1, 0), np.int32))


class _Midway(NamedTuple):
    learner: Learner
    gradients: Parameters


class KernelHalves(Generic[B, Scheduled]):
    def __init__(self, update: Update[B, Scheduled], learner: Learner, batches: Sequence[B], rates: Scheduled) -> None:
        midway = _Midway(Learner(*learner), learner.parameters)
        turns: list[tuple[Step[_Midway], object]] = [
            (_Gradient(update.terms), batches[0]),
            (_Optimise(update.optimiser), None),
        ]
        self._loaded = Loaded(turns, midway, rates)
        self._batches = [self._loaded.arrays(0, batch) for batch in batches]
        self._names, self._shapes = list(learner.parameters), sorted_shapes(learner.parameters)
        self._no_gradient = work_on(self._batches[0], np.zeros((1, 0, 0), np.int32))
        self._no_step = _ONE_STEP_ON_NO_ROWS._replace(steps=0)

    def gradient(self, batch: int, rows: Array, out: Array) -> Figures:
        totals = self._loaded.totals[0]
        for total in totals.values():
            total[...] = 0
        self._loaded.run(1, [work_on(self._batches[batch], rows[None, None]), self._no_step])
        for name, part in unflatten(out, self._shapes).items():
            part[...] = self._loaded.state.gradients[name]
        return {name: total.copy() for name, total in totals.items()}

    def apply(self, gradient: Array) -> None:
        for name, part in unflatten(gradient, self._shapes).items():
            self._loaded.state.gradients[name][...] = part
        self._loaded.run(1, [self._no_gradient, _ONE_STEP_ON_NO_ROWS])

    def learner(self) -> Learner:
        parameters, moments = self._loaded.learned().learner
        return Learner({name: parameters[name] for name in self._names}, moments)


@dataclass(frozen=True)
class _Gradient(Generic[B, R]):
    terms: tuple[Term[B, R], ...]

    def __call__(self, midway: _Midway, batch: B, rates: R) -> tuple[_Midway, Figures]:
        gradients, metrics = gradient_of(self.terms, midway.learner.parameters, batch, rates)
        return midway._replace(gradients=gradients), metrics


@dataclass(frozen=True)
class _Optimise:
    optimiser: Optimiser

    def __call__(self, midway: _Midway, _: None, rates: HasLearningRate) -> tuple[_Midway, Figures]:
        return midway._replace(learner=self.optimiser(*midway, rates.learning_rate)), {}
