"""The settings with which so many workers reach a compiled task's usual score soonest.

More worlds help only if the run then takes fewer iterations. Each recipe is priced with costs that are typical of a
core, and not with this machine's, so that the same number of workers always gets the same settings.
docs/scaling.md has the measurements behind the numbers.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from rlspark.learn.sizing import GROUP_ROWS, LEAST_ITERATIONS

# A batch that is b times the usual takes b to these powers times the steps, the clip and the KL divergence.
_STEPS_POWER, _CLIP_POWER, _KL_POWER = 0.4, 0.4, 0.6
_LARGEST_CLIP = 0.4
# Nothing larger has been measured.
_MOST_GROWTH = 5.5
# With fewer in an iteration, the critic falls behind.
_LEAST_GRADIENT_STEPS = 16

_MULTIPLICATIONS_A_SECOND = 25e9
_NETWORK_BYTES_A_SECOND, _DRIVER_BYTES_A_SECOND = 1e9, 3e8
_CALL_SECONDS, _ROUND_SECONDS, _TASK_SECONDS, _DRIVER_SECONDS = 0.0005, 0.00035, 0.0003, 0.015


class StepCost(NamedTuple):
    """Seconds for one step of a worker's worlds: for the call, and for each world."""

    call: float
    world: float


IN_NUMPY, IN_ONE_KERNEL = StepCost(0.004, 25e-6), StepCost(0.0001, 2e-6)


class Usual(NamedTuple):
    """A task's own settings. `widths` are those of a network's inputs and hidden layers."""

    worlds: int
    horizon: int
    minibatch: int
    epochs: int
    block: int
    widths: tuple[int, ...]
    is_muon: bool
    step: StepCost


class Recipe(NamedTuple):
    """With no `groups`, the driver learns."""

    worlds: int
    minibatch: int
    groups: int


def quickest(usual: Usual, workers: int, steps: int | None = None) -> Recipe:
    """`steps` is a budget that is fixed, and has to last for enough iterations."""
    allowed = (
        recipe
        for recipe in _shared_recipes(usual, workers)
        if steps is None or steps >= LEAST_ITERATIONS * recipe.worlds * usual.horizon
    )
    on_driver = Recipe(usual.worlds, usual.minibatch, 0)
    return min([on_driver, *allowed], key=lambda recipe: _seconds(usual, recipe, workers))


def steps_factor(growth: float) -> float:
    return float(growth**_STEPS_POWER)


def widened(clip: float, target_kl: float, growth: float) -> tuple[float, float]:
    """A larger batch knows its direction better, and gains only if an iteration may then go further."""
    wider = min(clip * growth**_CLIP_POWER, max(clip, _LARGEST_CLIP))
    return round(wider, 3), round(target_kl * growth**_KL_POWER, 3)


def _shared_recipes(usual: Usual, workers: int) -> Iterator[Recipe]:
    """Up to a group for each worker, or a few more than the fewest, which few workers may share more evenly."""
    gradient_steps = min(usual.epochs * usual.worlds * usual.horizon // usual.minibatch, _LEAST_GRADIENT_STEPS)
    least_worlds = gradient_steps * GROUP_ROWS / (usual.epochs * usual.horizon)
    fewest = max(math.ceil(usual.minibatch / GROUP_ROWS), 2)
    for groups in range(fewest, max(workers, 2 * fewest) + 1 if workers > 1 else 0):
        worlds = groups * usual.block * math.ceil(max(least_worlds, usual.worlds / groups) / usual.block)
        if worlds <= _MOST_GROWTH * usual.worlds:
            yield Recipe(worlds, groups * GROUP_ROWS, groups)


def _seconds(usual: Usual, recipe: Recipe, workers: int) -> float:
    """To the score, as a multiple of the usual run's iterations."""
    growth = recipe.worlds / usual.worlds
    pieces = recipe.groups or max(recipe.worlds // usual.block, 1)
    share, busy = math.ceil(pieces / workers) / pieces, min(workers, pieces)
    batch = recipe.worlds * usual.horizon
    collecting = usual.horizon * (usual.step.call + usual.step.world * recipe.worlds * share)

    layers = [sorted(layer) for layer in pairwise(usual.widths)]
    weights = sum(map(math.prod, layers))
    # For one network: forwards and twice backwards, and five Newton-Schulz steps.
    gradients = usual.epochs * batch * 3 * weights / _MULTIPLICATIONS_A_SECOND
    optimiser = usual.is_muon * 5 * sum(n * n * (2 * m + n) for n, m in layers) / _MULTIPLICATIONS_A_SECOND
    gradient_steps = usual.epochs * batch / recipe.minibatch
    if recipe.groups:
        adding = _ROUND_SECONDS * math.log2(busy) + 2 * 2 * 4 * weights / _NETWORK_BYTES_A_SECOND
        learning = 2 * gradients * share + gradient_steps * (2 * optimiser + _CALL_SECONDS + adding)
    else:
        sending = busy * _TASK_SECONDS + 4 * batch * usual.widths[0] / _DRIVER_BYTES_A_SECOND
        learning = sending + gradients + gradient_steps * optimiser  # each network has a thread
    return (collecting + learning + _DRIVER_SECONDS) * steps_factor(growth) / growth
