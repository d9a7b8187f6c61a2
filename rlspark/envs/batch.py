"""Several copies of one environment ("worlds"), stepped together."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from rlspark.core.errors import RLSparkError
from rlspark.envs.distance import forward_position, trailing_metres
from rlspark.envs.simulator import Simulator
from rlspark.policy.arrays import Array


class NotFiniteError(RLSparkError, ArithmeticError):
    """An observation, reward or loss was NaN or infinite."""


class Steps(NamedTuple):
    """One row for each world that was stepped: flat float32 observations, float64 rewards and two flags."""

    observations: Array
    rewards: Array
    terminated: Array
    truncated: Array


class Batch(Protocol):
    """A world's episode depends only on its seed and its actions. A world that has ended waits for `reset`."""

    size: int

    def reset(self, world: int, seed: int) -> Array:
        """Starts an episode, and returns its first observation, flat."""
        ...

    def step(self, actions: Array, worlds: Sequence[int] | None = None) -> Steps:
        """Steps `worlds` (by default all), each with its row of `actions` as `Simulator.actions.decode` gives them."""
        ...

    def distance(self, world: int) -> float | None:
        """The metres walked since the reset, or None if the environment is not a walking robot."""
        ...

    def trailing(self, world: int) -> float:
        """The world's `trailing_metres`."""
        ...

    def close(self) -> None: ...


class GymnasiumBatch:
    """A batch of any environment, stepped one world after another."""

    def __init__(self, simulator: Simulator, size: int) -> None:
        self.size = size
        self._simulator = simulator
        self._envs = [simulator.make() for _ in range(size)]
        self._starts: list[float | None] = [None] * size
        self._seeds = [0] * size

    def reset(self, world: int, seed: int) -> Array:
        self._seeds[world] = int(seed)
        observation, _ = self._envs[world].reset(seed=int(seed))
        self._starts[world] = forward_position(self._envs[world])
        row = self._simulator.observations.flatten(observation).copy()
        require_finite(self._simulator, row[None], np.zeros(1), [int(seed)])
        return row

    def step(self, actions: Array, worlds: Sequence[int] | None = None) -> Steps:
        worlds = range(self.size) if worlds is None else worlds
        layout, count = self._simulator.observations, len(worlds)
        steps = Steps(np.empty((count, layout.size), np.float32), np.empty(count), *np.empty((2, count), bool))
        # A copy, because some environments change the action in place.
        for row, (world, action) in enumerate(zip(worlds, actions.copy(), strict=True)):
            observation, reward, steps.terminated[row], steps.truncated[row], _ = self._envs[world].step(action)
            steps.observations[row] = layout.flatten(observation)
            steps.rewards[row : row + 1] = reward
        require_finite(self._simulator, steps.observations, steps.rewards, [self._seeds[world] for world in worlds])
        return steps

    def distance(self, world: int) -> float | None:
        start, position = self._starts[world], forward_position(self._envs[world])
        return None if start is None or position is None else position - start

    def trailing(self, world: int) -> float:
        return trailing_metres(self._envs[world])

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()


def require_finite(simulator: Simulator, observations: Array, rewards: Array, seeds: Sequence[int]) -> None:
    """Raises `NotFiniteError`, naming the element and the episode's seed, for a NaN or infinite value."""
    if np.isfinite(observations).all() and np.isfinite(rewards).all():
        return
    values = np.column_stack([observations, rewards])
    row, column = np.argwhere(~np.isfinite(values))[0]
    source = "the reward" if column == observations.shape[1] else simulator.observations.name_of(column)
    raise NotFiniteError(
        f"{simulator.name} returned {values[row, column]} for {source}, in the episode from reset(seed={seeds[row]})."
    )
