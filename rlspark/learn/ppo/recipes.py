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

# A batch of b times the usual size takes b to this power times the steps.
_STEPS_POWER = 0.4
# The same for a larger minibatch, and the clip and the learning rate.
_CLIP_POWER, _LARGEST_CLIP = 0.6, 0.4
_RATE_POWER, _LEAST_RATE_SHARE = -0.5, 0.6
# With twice this, `Walk` on a terrain ends with a crouching gait and a lower score.
_MOST_GROWTH = 2.7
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


def quickest(usual: Usual, workers: int, steps: int, is_fixed: bool) -> Recipe:
    """Of those for which the budget lasts enough iterations. One that is not fixed grows by `steps_factor`."""

    def iterations(recipe: Recipe) -> float:
        return steps * (1 if is_fixed else steps_factor(usual, recipe)) / (recipe.worlds * usual.horizon)

    allowed = [recipe for recipe in _shared_recipes(usual, workers) if iterations(recipe) >= LEAST_ITERATIONS]
    on_driver = Recipe(usual.worlds, usual.minibatch, 0)
    return min([on_driver, *allowed], key=lambda recipe: _seconds(usual, recipe, workers))


def steps_factor(usual: Usual, recipe: Recipe) -> float:
    return float((recipe.worlds / usual.worlds) ** _STEPS_POWER)


def clip_and_rate(clip: float, learning_rate: float, growth: float) -> tuple[float, float]:
    """For a minibatch of `growth` times the usual size.

    Its gradients are less noisy, so an iteration may go further. They also agree from step to step, so at the usual
    rate they would overshoot.
    """
    wider = min(clip * growth**_CLIP_POWER, max(clip, _LARGEST_CLIP))
    slower = learning_rate * max(growth**_RATE_POWER, _LEAST_RATE_SHARE)
    return float(f"{wider:.3g}"), float(f"{slower:.3g}")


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
    return (collecting + learning + _DRIVER_SECONDS) * steps_factor(usual, recipe) / growth
