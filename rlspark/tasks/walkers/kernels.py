"""Many worlds of one walker, stepped together."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlspark.sim.algebra import join
from rlspark.sim.batch import Kernels
from rlspark.sim.bullet.batch import BulletBatch, compile_kernels
from rlspark.sim.compiler import Buffer, native_width, select
from rlspark.sim.simulation import Array
from rlspark.tasks.walkers.traced import Walker, WalkerTask


class WalkerBatch(BulletBatch):
    """`width`, the number of vector lanes, changes nothing but the speed."""

    def __init__(self, walker: Walker, size: int, width: int | None = None) -> None:
        kernels, self._task = _compile(walker, width or native_width())
        super().__init__(kernels, self._task.state, size)
        self.walker = walker

    def reset(self, rows: ArrayLike, seeds: ArrayLike) -> NDArray[np.float32]:
        """Starts an episode in each of these worlds, and returns their observations."""
        if np.shape(seeds) != (count := np.size(rows),):
            raise ValueError(f"{count} worlds need {count} seeds, not an array of shape {np.shape(seeds)}.")
        return self.start(rows, self.walker.start_angles(seeds))[:, :-2].copy()

    def step(self, actions: Array) -> tuple[NDArray[np.float32], NDArray[np.float64], NDArray[np.bool_]]:
        """The observations, rewards and `terminated` of all worlds. One that is not finite has a reward that is not."""
        if actions.shape != (self.size, self.walker.action_size):
            raise ValueError(f"The actions must have shape {self.size, self.walker.action_size}, not {actions.shape}.")
        outputs = self.advance(actions)
        return outputs[:, :-2].copy(), outputs[:, -2].astype(np.float64), outputs[:, -1] > 0

    def metres(self, rows: ArrayLike) -> NDArray[np.float64]:
        """[rows, 2]: how far the torso has come since the reset, and how far the hindmost foot is behind it, or 0."""
        return self.read(self._task.metres, rows)


@cache
def _compile(walker: Walker, width: int) -> tuple[Kernels, WalkerTask]:
    worlds, inputs, outputs = buffers = Buffer(), Buffer(), Buffer()
    task, actions = WalkerTask(walker, worlds), inputs.reserve(walker.action_size)
    observation, outcome = outputs.reserve(walker.observation_size), outputs.reserve(2)

    def start() -> None:
        observation.store(task.start(actions.load()))

    def step() -> None:
        seen, reward, fallen = task.step(actions.load())
        observation.store(seen)
        outcome.store(join(reward, select(fallen, 1.0, 0.0)))

    return compile_kernels(start, step, buffers, task.state, width, walker.key), task
