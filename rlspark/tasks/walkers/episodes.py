"""Plays whole episodes inside one kernel, each with a network of its own, as evolution strategies need.

A lane whose episode ends takes the next one that waits, so lanes idle only while the last few episodes finish.
"""

import math
import sys
from collections.abc import Sequence
from functools import cache
from itertools import chain, pairwise
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlspark.policy.network import Activation
from rlspark.sim.algebra import join
from rlspark.sim.compiler import (
    Buffer,
    Kernel,
    Rows,
    Scalar,
    clip,
    equal,
    lane_number,
    loop,
    native_width,
    select,
    variable,
    vector,
    when,
    while_any,
)
from rlspark.sim.networks import Architecture, LaneNetwork
from rlspark.sim.simulation import Array
from rlspark.tasks.batch import Played
from rlspark.tasks.walkers import odometer
from rlspark.tasks.walkers.traced import Walker, WalkerTask

# Episodes and steps are counted in float32.
MAX_COUNT = 2**24


def play(
    walker: Walker,
    seeds: ArrayLike,
    layers: Sequence[tuple[Array, Array]],
    activation: str,
    *,
    shift: ArrayLike,
    scale: ArrayLike,
    clip: float,
    horizon: int,
    width: int | None = None,
) -> Played:
    """One episode for each seed, until the robot falls or `horizon` steps are made.

    An episode that stops being finite has `failed`, and its figures are 0.

    Each layer is weights [episodes, inputs, outputs] and biases [episodes, outputs]. A network's inputs are
    `(observation - shift) * scale`, within plus and minus `clip`, and its outputs are clipped to the actions' bounds.
    """
    angles = walker.start_angles(seeds)
    count, observed = len(angles), walker.observation_size
    sizes = (observed, *(biases.shape[-1] for _, biases in layers[:-1]), walker.action_size)
    shapes = [(weights.shape, biases.shape) for weights, biases in layers]
    needed = [((count, inputs, outputs), (count, outputs)) for inputs, outputs in pairwise(sizes)]
    if shapes != needed or not all(sizes):
        raise ValueError(f"The layers of {count} episodes must have the shapes {needed}, none empty, not {shapes}.")
    if activation not in get_args(Activation):
        raise ValueError(f"The activation must be one of {', '.join(get_args(Activation))}, not {activation!r}.")
    if not 1 <= horizon <= MAX_COUNT or count > MAX_COUNT:
        raise ValueError(f"Play at most {MAX_COUNT:,} episodes of 1 to {MAX_COUNT:,} steps, not {count} of {horizon}.")

    shared = [count, horizon], np.broadcast_to(shift, observed), np.broadcast_to(scale, observed), clip
    inputs = [np.ascontiguousarray(array, np.float32) for array in (*shared, angles, *chain(*layers))]
    results = _compile(walker, sizes, activation, width or native_width()).run(count, inputs).astype(np.float64)
    returns, lengths, distances, trailing = results[:, :4].T
    first, sums, squares = np.split(results[:, 4:], 3, axis=1)
    offsets = lengths[:, None] * first
    failed = np.isnan(returns)
    return Played(
        returns=np.where(failed, 0, returns),
        lengths=np.where(failed, 0, lengths),
        failed=failed,
        summaries=list(map(odometer.summary, *np.where(failed, 0, [distances, trailing]).tolist())),
        sums=np.where(failed[:, None], 0, sums + offsets),
        squares=np.where(failed[:, None], 0, squares + first * (2 * sums + offsets)),
    )


class _Player:
    """A kernel of one block, which takes its lanes' memory, the results, the shared inputs and each episode's."""

    def __init__(self, walker: Walker, sizes: tuple[int, ...], activation: str, width: int) -> None:
        self._width, self._lanes = width, Buffer()
        self._task = WalkerTask(walker, self._lanes)
        self._network = LaneNetwork(Architecture(sizes, activation), self._lanes)
        observed = walker.observation_size
        self._settings, self._angles = self._lanes.reserve(2), self._lanes.reserve(walker.action_size)
        self._observation = self._lanes.reserve(observed)
        # Return, length, distance and trailing. Then the first observation, and the sum and the sum of squares of the
        # differences from it, which float32 holds far more accurately than those of the observations.
        self._result = self._lanes.reserve(4 + 3 * observed)
        self._episode_inputs = {memory: Rows() for memory in (self._angles, *self._network.layers)}
        self._shared_inputs = {memory: Rows() for memory in (self._settings, *self._network.statistics)}
        self._results = Rows()
        inputs = *self._shared_inputs.values(), *self._episode_inputs.values()
        arguments: list[Buffer | Rows] = [self._lanes, self._results, *inputs]
        self._kernel = Kernel(self._play_all, arguments, width, walker.key + self._network.key)

    def run(self, count: int, inputs: list[NDArray[np.float32]]) -> NDArray[np.float32]:
        lanes, results = self._lanes.zeros(1, self._width), np.empty((count, self._result.columns), np.float32)
        self._kernel(1, *(array.ctypes.data for array in (lanes, results, *inputs)))
        return results

    def _play_all(self) -> None:
        for memory, rows in self._shared_inputs.items():
            rows.copy_to(memory, 0.0)
        count, horizon = self._settings[0], self._settings[1]
        episode, started = variable(-1.0), variable(0.0)
        with while_any(lambda _: (episode[0] >= 0) | (started[0] < count), sys.maxsize, masked=False):
            with when((episode[0] < 0) & (started[0] < count), masked=False), loop(self._width) as lane:
                chosen = equal(lane_number(), lane.value) & (episode[0] < 0) & (started[0] < count)
                # Unmasked, so that every lane knows how many episodes have started.
                with when(chosen, masked=False):
                    episode[0] = select(chosen, started[0], episode[0])
                    started[0] += 1
                    with when(chosen):
                        self._start(episode[0])
            with when(episode[0] >= 0), when(self._step() | (self._result[1] >= horizon)):
                self._results.copy_from(self._result, episode[0])
                episode[0] = -1.0

    def _start(self, episode: Scalar) -> None:
        for memory, rows in self._episode_inputs.items():
            rows.copy_to(memory, episode)
        observation = self._task.start(self._angles.load())
        self._observation.store(observation)
        self._result.store(join(*[0.0] * 4, observation, *[0.0] * 2 * len(observation)))

    def _step(self) -> Scalar:
        """Returns whether the episode cannot go on."""
        seen = self._observation.load()
        outputs = self._network(seen)
        observation, reward, fallen = self._task.step(vector(*(clip(x, -1.0, 1.0) for x in outputs)))
        self._observation.store(observation)

        total, length, _, _, *rest = self._result.load()
        first, sums, squares = vector(*rest).reshape(3, -1)
        offset, metres = seen - first, self._task.metres.load()
        self._result.store(join(total + reward, length + 1, metres, first, sums + offset, squares + offset * offset))
        return fallen | ~(abs(reward) < math.inf)


@cache
def _compile(walker: Walker, sizes: tuple[int, ...], activation: str, width: int) -> _Player:
    return _Player(walker, sizes, activation, width)
