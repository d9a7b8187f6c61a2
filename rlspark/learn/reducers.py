"""Reducers: where the gradients of an iteration's experience are computed, and how they are brought together."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, Protocol

import numpy as np

from rlspark.learn.optimisers import Learner
from rlspark.learn.protocol import Metrics
from rlspark.learn.update import B, Backend, Scheduled, Update, descend
from rlspark.policy.parameters import Array
from rlspark.rollout.experience import Experience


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
    """An iteration's learning. `updates` and `rates` have an element for each network."""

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
