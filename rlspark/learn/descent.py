"""Minibatch descent over an iteration's experience: on the driver, or on the workers that collected it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from rlspark.learn.optimisers import Learner, clipped_adam
from rlspark.learn.protocol import Metrics
from rlspark.policy.parameters import Array, Parameters, flatten, sorted_shapes, unflatten
from rlspark.rollout.collection import Collection
from rlspark.rollout.experience import Experience, Group
from rlspark.runtime.current import Tasks

# For each network by name: its loss, and its data in rows.
Objective: TypeAlias = Callable[[Experience], dict[str, tuple[Any, Any]]]
Learners: TypeAlias = dict[str, Learner]

# Whole numbers add up alike in any order, so the sum of gradients does not depend on which groups share a worker.
_UNIT, _LARGEST = 2**24, 127


@dataclass(frozen=True)
class Descent:
    """`epochs` passes of Adam over minibatches of `minibatch` out of `steps`. `rates` are those of `clipped_adam`.

    A row of the objective's data holds `sequence` steps.
    """

    objective: Objective
    rates: Any
    key: tuple[int, ...]
    steps: int
    minibatch: int
    epochs: int
    sequence: int = 1

    def on_driver(self, learners: Learners, experience: Experience) -> tuple[Learners, Metrics]:
        # Imported here, so that only a process that computes gradients loads JAX.
        from rlspark.learn.gradients import descend

        problems, order = self.objective(experience), self._order(self.steps)
        # The networks share nothing, so each has a core to itself.
        with ThreadPoolExecutor(len(learners)) as pool:
            started = [
                pool.submit(descend, *problems[name], learners[name], order, self.rates, name) for name in learners
            ]
        results = [each.result() for each in started]
        metrics = {name: value for _, each in results for name, value in each.items()}
        return {name: learner for name, (learner, _) in zip(learners, results, strict=True)}, metrics

    def on_workers(self, rl: Tasks, learners: Learners, collection: Collection) -> tuple[Learners, Metrics]:
        """Each group of worlds gives an equal share of every minibatch. The driver only adds and applies gradients."""
        shared, reports = rl.put(self), []
        for number in range(self.epochs * self._minibatches):
            current = rl.put({name: learner.parameters for name, learner in learners.items()})
            sums, metrics = zip(*collection.map(_sum_gradients, shared, current, number), strict=True)
            reports += [report for worker in metrics for report in worker]
            gradients = {
                name: reduce(np.add, (each[name] for each in sums)).astype(np.float32) / _UNIT for name in learners
            }
            learners = {name: self._apply(learners[name], gradient) for name, gradient in gradients.items()}
        return learners, {name: float(np.mean([report[name] for report in reports])) for name in reports[0]}

    @property
    def _minibatches(self) -> int:
        return max(self.steps // max(self.minibatch, self.sequence), 1)

    def _order(self, steps: int, *key: int) -> Array:
        """For each gradient step, which rows it takes of those that hold `steps`. A pass leaves out a remainder."""
        rng, rows = np.random.default_rng([*self.key, *key]), steps // self.sequence
        size = max(min(self.minibatch, self.steps) * rows // self.steps, 1)
        passes = [np.resize(rng.permutation(rows), self._minibatches * size) for _ in range(self.epochs)]
        return np.array(passes, np.int32).reshape(-1, size)

    def _apply(self, learner: Learner, gradient: Array) -> Learner:
        shapes = sorted_shapes(learner.parameters)
        vector, moments = clipped_adam(flatten(learner.parameters, shapes), gradient, learner.moments, self.rates)
        return Learner(learner.parameters | unflatten(vector, shapes), moments)


def _sum_gradients(
    groups: list[Group], descent: Descent, parameters: dict[str, Parameters], number: int
) -> tuple[dict[str, Array], list[Metrics]]:
    """One worker's part of gradient step `number`, in fixed point, and each group's metrics."""
    from rlspark.learn.gradients import gradient
    from rlspark.policy.device import on_device

    sums, (placed, rates) = dict.fromkeys(parameters, np.zeros((), np.int32)), on_device((parameters, descent.rates))
    reports: list[Metrics] = []
    for group in groups:
        rows = group.experience.rewards.size
        if not group.cache:
            problems = descent.objective(group.experience)
            group.cache["problems"] = {name: (loss, on_device(data)) for name, (loss, data) in problems.items()}
            group.cache["order"] = descent._order(rows, group.first)
        reports.append({})
        for name, (loss, data) in group.cache["problems"].items():
            vector, metrics = gradient(loss, data, placed[name], group.cache["order"][number], rates)
            # A gradient that is not finite comes with a loss that is not, which the driver reports.
            with np.errstate(invalid="ignore"):
                share = np.rint(vector.clip(-_LARGEST, _LARGEST) * (_UNIT * rows / descent.steps)).astype(np.int32)
            sums[name], reports[-1] = sums[name] + share, reports[-1] | metrics
    return sums, reports
