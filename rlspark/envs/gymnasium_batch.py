"""A Gymnasium environment as a batch, stepped one world after another."""

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.envs.world import World
from rlspark.policy.parameters import Array
from rlspark.tasks.batch import EnvBatch, Options, Summary, Transition


class GymnasiumBatch(EnvBatch):
    """Where the simulator isolates its worlds, each is in a process of its own."""

    def __init__(self, simulator: Simulator) -> None:
        self._make, self._layout = simulator.make_world, simulator.observations
        self._worlds: list[World] = []

    def resize(self, size: int) -> None:
        while len(self._worlds) > size:
            self._worlds.pop().close()
        while len(self._worlds) < size:
            self._worlds.append(self._make())
        self.size = size

    def reset(self, rows: Array, seeds: Array, options: Options = None) -> Array:
        starts = zip(self._chosen(rows), seeds, strict=True)
        return np.array([self._layout.read(world.reset(seed, options)) for world, seed in starts], self._layout.dtype)

    def step(self, actions: Array, rows: Array | None = None) -> Transition:
        observations, rewards, terminated, truncated, _ = Transition.blank(len(actions), self._layout.dtype)
        dropped = {}
        for index, world in enumerate(self._chosen(rows)):
            try:
                step = world.step(actions[index])
                observations[index] = self._layout.read(step.observation)
            except Exception as error:
                dropped[index] = error
            else:
                rewards[index], terminated[index], truncated[index] = step.reward, step.terminated, step.truncated
        return Transition(observations, rewards, terminated, truncated, dropped)

    def summaries(self, rows: Array) -> list[Summary]:
        return [world.summary() for world in self._chosen(rows)]

    def _chosen(self, rows: Array | None) -> list[World]:
        return self._worlds if rows is None else [self._worlds[row] for row in rows.tolist()]
