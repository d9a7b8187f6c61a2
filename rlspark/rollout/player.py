"""Plays whole episodes. The collector, which steps for a fixed horizon, is the only other way to run a policy.

`Player` is the loop. What it plays on and who acts come in two pairs: `solo.py` has one policy in one stock world, for
evaluations, tables and films, and `population.py` has many variations of a policy in a batch of worlds, for a search.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Generic, Protocol, TypeVar

import numpy as np

from rlspark.policy.parameters import Array
from rlspark.tasks.batch import Summary, Transition

ActionsT = TypeVar("ActionsT")
ActionsIn = TypeVar("ActionsIn", contravariant=True)
ActionsOut = TypeVar("ActionsOut", covariant=True)

_IDLE = -1


class Stage(Protocol[ActionsIn]):
    """The worlds in which episodes are played. `rows` are indices of worlds, and `episodes` what each is playing.

    Attributes:
        observations: The latest of each world.
    """

    observations: Array

    def reset(self, rows: Array, episodes: Array) -> None: ...
    def step(self, actions: ActionsIn, rows: Array, episodes: Array, before: Array) -> Transition: ...
    def summaries(self, rows: Array) -> list[Summary]: ...


class Actor(Protocol[ActionsOut]):
    def acting(self, rows: Array, episodes: Array) -> AbstractContextManager[Callable[[Array], ActionsOut]]:
        """Yields a function from these episodes' observations to their actions. It serves until one of them ends."""


class Player(Generic[ActionsT]):
    """Plays `count` episodes. A world starts the next as soon as one ends in it.

    Attributes:
        returns, lengths: Of each episode. After an exception, they count the steps before it.
        failed: Whether a step that was dropped ended the episode.
        summaries: The figures from `info` of each episode that did not fail.
    """

    def __init__(self, stage: Stage[ActionsT], actor: Actor[ActionsT], count: int, max_steps: int) -> None:
        self._stage = stage
        self._actor = actor
        self._max_steps = max_steps
        self._playing = np.full(len(stage.observations), _IDLE)
        self._started = 0
        self.returns = np.zeros(count)
        self.lengths = np.zeros(count)
        self.failed = np.zeros(count, bool)
        self.summaries: list[Summary] = [{} for _ in range(count)]

    def play(self) -> None:
        for _ in self.moments():
            pass

    def moments(self) -> Iterator[None]:
        """Plays as it is iterated, and pauses whenever the stage has changed: after resets, and after each step."""
        while self._started < len(self.returns) or (self._playing != _IDLE).any():
            fresh = self._assign_idle_worlds()
            rows = np.flatnonzero(self._playing != _IDLE)
            with self._actor.acting(rows, self._playing[rows]) as act:
                if len(fresh):
                    self._stage.reset(fresh, self._playing[fresh])
                    yield
                yield from self._step_until_one_ends(act, rows)

    def _assign_idle_worlds(self) -> Array:
        """Gives them the next episodes, and returns the rows of those that got one."""
        waiting = len(self.returns) - self._started
        rows = np.flatnonzero(self._playing == _IDLE)[:waiting]
        self._playing[rows] = self._started + np.arange(len(rows))
        self._started += len(rows)
        return rows

    def _step_until_one_ends(self, act: Callable[[Array], ActionsT], rows: Array) -> Iterator[None]:
        stage, episodes = self._stage, self._playing[rows]
        # The rows are gathered here and scattered at the end, because that costs as much as a cheap world's step.
        observations, returns = stage.observations[rows], self.returns[episodes]
        steps_left = self._max_steps - int(self.lengths[episodes].max())
        steps = 0
        try:
            while True:
                step = stage.step(act(observations), rows, episodes, observations)
                observations = step.observations
                returns += step.rewards
                steps += 1
                yield
                # For a few worlds, lists answer several times faster than NumPy.
                if steps >= steps_left or any(step.terminated.tolist()) or any(step.truncated.tolist()):
                    break
        finally:
            self.returns[episodes] = returns
            self.lengths[episodes] += steps
        stage.observations[rows] = observations
        self.failed[episodes[list(step.dropped)]] = True
        is_cut = self.lengths[episodes] >= self._max_steps
        self._finish(rows[step.terminated | step.truncated | is_cut])

    def _finish(self, rows: Array) -> None:
        whole = rows[~self.failed[self._playing[rows]]]
        for episode, summary in zip(self._playing[whole], self._stage.summaries(whole), strict=True):
            self.summaries[episode] = summary
        self._playing[rows] = _IDLE
