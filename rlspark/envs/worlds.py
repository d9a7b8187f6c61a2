"""`Worlds`: a batch of copies of one environment, stepped together by an engine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rlspark.envs.info import Summary
from rlspark.envs.simulator import Simulator
from rlspark.envs.world import Options, Step, World
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy

ENGINES: dict[str, type["Worlds"]] = {}


class Transition(NamedTuple):
    """One row for each world that was stepped. The observations are a structured array, and the rewards float64.

    Attributes:
        dropped: The positions whose step gave nothing, with the exception if there was one. Their episodes are over.
    """

    observations: Array
    rewards: Array
    terminated: Array
    truncated: Array
    dropped: Mapping[int, Exception | None] = {}


class Played(NamedTuple):
    """One row for each whole episode. `sums` and `squares` add up its flat observations and their squares.

    Attributes:
        summaries: An array of `Summary` objects, or an empty one.
        failed: Whether an error cut each episode short.
        errors: An array of the texts of the errors that were survived.
    """

    returns: Array
    lengths: Array
    distances: Array
    trailing: Array
    sums: Array
    squares: Array
    failed: Array = np.zeros(0, bool)
    summaries: Array = np.zeros(0, object)
    errors: Array = np.zeros(0, object)

    @property
    def observed(self) -> Normaliser:
        """The statistics of the observations in the episodes that have `sums`, which are the first."""
        counts = np.maximum(self.lengths[: len(self.sums)], 1)
        means = self.sums / counts[:, None]
        return Normaliser.pooled(counts, means, np.maximum(self.squares - self.sums * means, 0))


class Worlds(ABC):
    """A world's episode depends only on its seed, its options and its actions. One that has ended waits for `reset`.

    `rows` is an array of indices. A subclass registers itself: `class Mine(Worlds, engine="mine")`.

    Attributes:
        priority: Of the engines that accept a simulator, the highest steps it.
        block: Worlds that are worth stepping together. They share a random stream and stay on one worker.
        has_snapshots: Whether it has `snapshot` and `restore`. Otherwise a world is restored by replay.
        is_restorable: False if it has neither way, because its worlds only step in whole blocks.
    """

    engine: ClassVar[str]
    priority: ClassVar[int] = 0
    block: int = 1
    has_snapshots: ClassVar[bool] = False
    is_restorable: ClassVar[bool] = True

    def __init_subclass__(cls, engine: str | None) -> None:
        if engine is not None:
            cls.engine, ENGINES[engine] = engine, cls

    def __init__(self, simulator: Simulator) -> None:
        self.simulator, self.size, self.block = simulator, 0, self.block_of(simulator)

    @classmethod
    @abstractmethod
    def accepts(cls, simulator: Simulator) -> bool: ...

    @classmethod
    def block_of(cls, simulator: Simulator) -> int:
        return cls.block

    @abstractmethod
    def resize(self, size: int) -> None:
        """Adds or removes worlds at the end. Those that stay keep their episodes."""

    @abstractmethod
    def reset(self, rows: Array, seeds: Array, options: Options = None) -> Array:
        """Starts episodes, and returns their first observations."""

    @abstractmethod
    def step(self, actions: Array, rows: Array | None = None) -> Transition:
        """Steps `rows`, or else all worlds, with actions as `Simulator.actions.decode` gives them."""

    def distance(self, rows: Array) -> Array:
        """Each world's `World.distance`."""
        return np.full(len(rows), np.nan)

    def trailing(self, rows: Array) -> Array:
        """Each world's `World.trailing`."""
        return np.zeros(len(rows))

    def summaries(self, rows: Array) -> list[Summary]:
        """Each world's figures for its episode so far."""
        return [{}] * len(rows)

    def snapshot(self) -> Array:
        """All that decides the worlds' futures, one row for each."""
        raise NotImplementedError

    def restore(self, snapshot: Array) -> None:
        """Puts back a snapshot's rows, which may come from other batches."""
        raise NotImplementedError

    def play(self, policy: Policy, vectors: Array, players: Array, seeds: Array, horizon: int) -> Played | None:
        """What `population.play_in` gives, if the engine has a faster way for this policy."""
        return None

    def close(self) -> None:
        self.resize(0)


class KernelWorlds(Worlds, engine=None):
    """An engine that steps all of its worlds in one call, and makes up for the rest with snapshots."""

    priority = 2
    block = 32
    has_snapshots = True

    @abstractmethod
    def _allocate(self, size: int) -> None: ...

    @abstractmethod
    def _step_all(self, actions: Array) -> Transition: ...

    def resize(self, size: int) -> None:
        if size != self.size:
            kept = self.snapshot()[:size] if self.size and size else None
            if size:
                self._allocate(size)
            self.size = size
            if kept is not None:
                self.restore(kept)

    def step(self, actions: Array, rows: Array | None = None) -> Transition:
        if rows is None:
            return self._step_all(actions)
        snapshot, padded = self.snapshot(), np.zeros((self.size, actions.shape[1]), np.float32)
        padded[rows] = actions
        transition = self._step_all(padded)
        snapshot[rows] = self.snapshot()[rows]
        self.restore(snapshot)
        failed = transition.dropped
        dropped = {index: failed[row] for index, row in enumerate(rows.tolist()) if row in failed}
        return Transition._make([*(column[rows] for column in transition[:4]), dropped])


class GymnasiumWorlds(Worlds, engine="gymnasium"):
    """Any environment, stepped one world after another."""

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        self._worlds: list[Any] = []

    @classmethod
    def accepts(cls, simulator: Simulator) -> bool:
        return True

    def resize(self, size: int) -> None:
        while len(self._worlds) > size:
            self._worlds.pop().close()
        while len(self._worlds) < size:
            self._worlds.append(self._make())
        self.size = size

    def reset(self, rows: Array, seeds: Array, options: Options = None) -> Array:
        layout, chosen = self.simulator.observations, zip(self._chosen(rows), seeds, strict=True)
        return np.array([layout.read(world.reset(seed, options)) for world, seed in chosen], layout.dtype)

    def step(self, actions: Array, rows: Array | None = None) -> Transition:
        layout, dropped = self.simulator.observations, {}
        observations, rewards = np.zeros(len(actions), layout.dtype), np.zeros(len(actions))
        terminated, truncated = np.zeros((2, len(actions)), bool)
        for index, world in enumerate(self._chosen(rows)):
            try:
                step: Step = world.step(actions[index])
                observations[index] = layout.read(step.observation)
            except Exception as error:
                dropped[index] = error
            else:
                rewards[index], terminated[index], truncated[index] = step[1:4]
        return Transition(observations, rewards, terminated, truncated, dropped)

    def distance(self, rows: Array) -> Array:
        return np.array([world.distance() for world in self._chosen(rows)])

    def trailing(self, rows: Array) -> Array:
        return np.array([world.trailing() for world in self._chosen(rows)])

    def summaries(self, rows: Array) -> list[Summary]:
        return [world.summary() for world in self._chosen(rows)]

    def _make(self) -> World:
        return self.simulator.make_world()

    def _chosen(self, rows: Array | None) -> list[Any]:
        return self._worlds if rows is None else [self._worlds[row] for row in rows.tolist()]


class IsolatedWorlds(GymnasiumWorlds, engine="isolated"):
    """The same with a process for each world, which is what a simulator that isolates them makes."""

    priority = 9

    @classmethod
    def accepts(cls, simulator: Simulator) -> bool:
        return bool(simulator.stepping.isolate)
