"""A descent that the members of a group take together: each gives gradients, and all apply their sum."""

from collections.abc import Sequence

import numpy as np

from rlspark.learn.optimisers import Learner
from rlspark.learn.protocol import Metrics
from rlspark.learn.reducers import Descent
from rlspark.learn.update import B, Scheduled
from rlspark.policy.parameters import Array
from rlspark.rollout.experience import Group
from rlspark.runtime.group.job import Program, Vector, gathered

_UNIT = 2**24
_LARGEST = 127


def descend_together(
    descent: Descent[B, Scheduled], learners: Sequence[Learner], groups: Sequence[Group]
) -> Program[tuple[list[Learner], Metrics]]:
    """The networks after all steps, and the mean metrics. Each group gives an equal share of every minibatch."""
    horizon, worlds = groups[0].experience.rewards.shape
    minibatches, count = descent.minibatches, descent.minibatches.steps // (horizon * worlds)
    batches = [descent.batch_of(group.experience) for group in groups]
    orders = [minibatches.order(horizon, worlds, group.first) for group in groups]
    networks = [
        descent.backend.halves(update, learner, batches, rates)
        for update, learner, rates in zip(descent.updates, learners, descent.rates, strict=True)
    ]
    edges = np.cumsum([sum(array.size for array in learner.parameters.values()) for learner in learners])
    gradient = np.empty(edges[-1], np.float32)
    parts = np.split(gradient, edges[:-1])
    totals: list[Metrics] = [{} for _ in groups]

    for step in range(minibatches.count):
        units = np.zeros(len(gradient) + 1, np.int32)
        for index, (order, total) in enumerate(zip(orders, totals, strict=True)):
            for network, part in zip(networks, parts, strict=True):
                for name, value in network.gradient(index, order[step], out=part).items():
                    total[name] = total.get(name, 0.0) + float(value)
            add_in_fixed_point(units, gradient, 1 / count)
        gradient[:] = from_fixed_point((yield units))
        for network, part in zip(networks, parts, strict=True):
            network.apply(part)

    rows = {group.first // worlds: np.array([*total.values()]) for group, total in zip(groups, totals, strict=True)}
    means = (yield from gathered(rows, count)).mean(axis=0) / minibatches.count
    return [network.learner() for network in networks], dict(zip(totals[0], means.tolist(), strict=True))


def add_in_fixed_point(units: Vector, gradient: Array, weight: float) -> None:
    """Whole numbers add up alike in any order, and so on any number of workers.

    Elements are clipped to ±127, so weights that add up to 1 cannot overflow. The last of the units, which is one more
    than the gradient has, counts the gradients that were not finite.
    """
    if np.isfinite(gradient).all():
        units[:-1] += np.rint(gradient.clip(-_LARGEST, _LARGEST) * (_UNIT * weight)).astype(np.int32)
    else:
        units[-1] += 1


def from_fixed_point(units: Vector) -> Array:
    """The sum in float32. It is NaN if any of its gradients was not finite."""
    return units[:-1].astype(np.float32) * np.float32(np.nan if units[-1] else 1 / _UNIT)
