"""Reducers: where the gradients of an iteration's experience are computed, and how they are brought together."""

import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from typing import Generic, Protocol

import numpy as np

from rlspark.learn.optimisers import Learner
from rlspark.learn.protocol import Metrics
from rlspark.learn.update import B, Backend, Scheduled, Update, descend
from rlspark.policy.parameters import Array, Parameters, flatten, sorted_shapes, unflatten
from rlspark.rollout.collection import Collection
from rlspark.rollout.experience import Experience, Group
from rlspark.runtime.current import Tasks

_UNIT = 2**24
_LARGEST = 127


@dataclass(frozen=True)
class Minibatches:
    """`epochs` passes over `steps` steps, `size` at a time, in runs of `sequence` steps of one world."""

    seed: tuple[int, ...]
    steps: int
    size: int
    epochs: int
    sequence: int = 1

    @property
    def count(self) -> int:
        """The gradient steps of all passes."""
        return self.epochs * self._in_a_pass

    def order(self, horizon: int, worlds: int, *seed: int) -> Array:
        """Each gradient step's rows among those of so many worlds, by time and then by world: [count, rows].

        Some of the worlds give their share of each minibatch. A pass leaves out a remainder.
        """
        rng = np.random.default_rng([*self.seed, *seed])
        runs = horizon * worlds // self.sequence
        size = max(min(self.size, self.steps) * runs // self.steps, 1)
        passes = [np.resize(rng.permutation(runs), self._in_a_pass * size) for _ in range(self.epochs)]
        order = np.array(passes, np.int32)
        if self.sequence > 1:
            rows = np.arange(horizon * worlds, dtype=np.int32).reshape(-1, self.sequence, worlds)
            order = rows.swapaxes(1, 2).reshape(runs, self.sequence)[order]
        return order.reshape(self.count, -1)

    @property
    def _in_a_pass(self) -> int:
        return max(self.steps // max(self.size, self.sequence), 1)


@dataclass(frozen=True)
class Descent(Generic[B, Scheduled]):
    """An iteration's learning, in a form that can travel. `updates` and `rates` have an element for each network."""

    backend: Backend
    batch_of: Callable[[Experience], B]
    minibatches: Minibatches
    updates: tuple[Update[B, Scheduled], ...]
    rates: tuple[Scheduled, ...]


class Reducer(Protocol):
    def __call__(self, descent: Descent[B, Scheduled], learners: Sequence[Learner]) -> tuple[list[Learner], Metrics]:
        """The networks after all of the descent's steps, and its mean metrics."""
        ...


@dataclass(frozen=True)
class OnDriver:
    """The driver has all the experience. The networks share nothing, so each has a core to itself."""

    experience: Experience

    def __call__(self, descent: Descent[B, Scheduled], learners: Sequence[Learner]) -> tuple[list[Learner], Metrics]:
        batch = descent.batch_of(self.experience)
        order = descent.minibatches.order(*self.experience.rewards.shape)

        def learn(index: int) -> tuple[Learner, Metrics]:
            update, rates = descent.updates[index], descent.rates[index]
            return descend(descent.backend, update, learners[index], batch, order, rates, f"network {index}")

        with ThreadPoolExecutor(len(learners)) as pool:
            results = list(pool.map(learn, range(len(learners))))
        metrics = {name: value for _, each in results for name, value in each.items()}
        return [learner for learner, _ in results], metrics


@dataclass(frozen=True)
class OnWorkers:
    """Each group of worlds gives an equal share of every minibatch. The driver only adds and applies gradients."""

    rl: Tasks
    collection: Collection

    def __call__(self, descent: Descent[B, Scheduled], learners: Sequence[Learner]) -> tuple[list[Learner], Metrics]:
        shared, learners = self.rl.put(descent), list(learners)
        reports: list[Metrics] = []
        for number in range(descent.minibatches.count):
            parameters = self.rl.put([learner.parameters for learner in learners])
            results = self.collection.map(sum_gradients, shared, parameters, number)
            reports += [report for _, of_worker in results for report in of_worker]
            for index, (update, rates) in enumerate(zip(descent.updates, descent.rates, strict=True)):
                learner = learners[index]
                total = reduce(operator.add, (sums[index] for sums, _ in results))
                gradients = unflatten(total.vector(), sorted_shapes(learner.parameters))
                learners[index] = descent.backend.optimise(update.optimiser, learner, gradients, rates.learning_rate)
        return learners, {name: float(np.mean([report[name] for report in reports])) for name in reports[0]}


@dataclass(frozen=True)
class FixedPoint:
    """A weighted sum of gradients in whole numbers, which add up alike in any order and so on any number of workers.

    Elements are clipped to ±127, so weights that add up to 1 cannot overflow.
    """

    units: Array
    is_finite: bool = True

    @classmethod
    def of(cls, gradient: Array, weight: float) -> "FixedPoint":
        if not np.isfinite(gradient).all():
            return cls(np.zeros(gradient.shape, np.int32), is_finite=False)
        return cls(np.rint(gradient.clip(-_LARGEST, _LARGEST) * (_UNIT * weight)).astype(np.int32))

    def __add__(self, other: "FixedPoint") -> "FixedPoint":
        return FixedPoint(self.units + other.units, self.is_finite and other.is_finite)

    def vector(self) -> Array:
        """The sum in float32. It is NaN if any of its gradients was not finite."""
        return self.units.astype(np.float32) / (_UNIT if self.is_finite else np.nan)


def sum_gradients(
    groups: list[Group], descent: Descent[B, Scheduled], parameters: list[Parameters], number: int
) -> tuple[list[FixedPoint], list[Metrics]]:
    """One worker's part of gradient step `number` for each network, and each group's metrics."""
    backend = descent.backend
    parameters, rates = backend.place((parameters, descent.rates))
    sums = [FixedPoint(np.zeros((), np.int32)) for _ in parameters]
    reports: list[Metrics] = []
    for group in groups:
        rewards = group.experience.rewards
        if not group.cache:
            batch = backend.place(descent.batch_of(group.experience))
            horizon, worlds = rewards.shape
            group.cache.update(batch=batch, order=descent.minibatches.order(horizon, worlds, group.first))
        batch, rows = group.cache["batch"], group.cache["order"][number]
        share = rewards.size / descent.minibatches.steps
        reports.append({})
        for index, update in enumerate(descent.updates):
            gradients, figures = backend.gradient(update.terms, parameters[index], batch, rows, rates[index])
            sums[index] += FixedPoint.of(flatten(gradients, sorted_shapes(gradients)), share)
            reports[-1] |= {name: float(value) for name, value in figures.items()}
    return sums, reports
