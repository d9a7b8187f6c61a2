"""One episode of any policy in one stock world, with observations and actions exactly as each gives them."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from rlspark.envs.building import required_arguments
from rlspark.envs.info import shown
from rlspark.envs.world import Step, World
from rlspark.errors import NotFiniteError
from rlspark.policy.parameters import Array
from rlspark.rollout.player import Player
from rlspark.tasks.batch import Options, Summary, Transition

# Its argument is whatever the environment observes.
PolicyFunction: TypeAlias = Callable[[Any], object]


class SoloEpisode:
    """Call `play`, or iterate over `steps` to watch it. What the world or the policy raises is passed on."""

    def __init__(self, world: World, policy: PolicyFunction, seed: int, options: Options, max_steps: int) -> None:
        self._stage = _OneWorld(world, seed, options)
        self._player = Player(self._stage, _OnePolicy(policy), 1, max_steps)

    def play(self) -> None:
        self._player.play()

    def steps(self) -> Iterator[Step]:
        """The start, as a step with no reward, and then each step. The world stands still in between."""
        self._stage.is_watched = True
        return (self._stage.latest for _ in self._player.moments())

    @property
    def length(self) -> int:
        """The steps so far."""
        return self._stage.length

    @property
    def action(self) -> object:
        """The action of the latest step that `steps` gave."""
        return self._stage.action

    @property
    def figures(self) -> dict[str, float]:
        """Its `return` and `length` and, if it was played to its end, its figures from `info`."""
        player = self._player
        return {"return": float(player.returns[0]), "length": int(player.lengths[0]), **player.summaries[0]}


class _OneWorld:
    """A `Stage` whose array of observations holds one object of any kind."""

    latest: Step
    action: object
    is_watched = False

    def __init__(self, world: World, seed: int, options: Options) -> None:
        self._world, self._seed, self._options = world, seed, options
        self.length = 0
        self.observations = np.empty(1, object)
        # Filled anew at each step, which is cheaper than making arrays.
        self._transition = Transition(self.observations, np.zeros(1), np.zeros(1, bool), np.zeros(1, bool))

    def reset(self, rows: Array, episodes: Array) -> None:
        observation = self._world.reset(self._seed, self._options)
        self.observations[0] = observation
        self.latest = Step(observation, reward=0.0, terminated=False, truncated=False, info={})

    def step(self, actions: object, rows: Array, episodes: Array, before: Array) -> Transition:
        if self.is_watched:
            self.action = copy.copy(actions)  # which may be a view of an array that the step changes
        self.latest = step = self._world.step(actions)
        self.length += 1
        if not math.isfinite(step.reward):
            raise NotFiniteError(
                f"The environment gave the reward {step.reward} at step {self.length} "
                f"of the episode seeded {self._seed}."
            )
        transition = self._transition
        transition.observations[0] = step.observation
        transition.rewards[0] = step.reward
        transition.terminated[0] = step.terminated
        transition.truncated[0] = step.truncated
        return transition

    def summaries(self, rows: Array) -> list[Summary]:
        return [shown(self._world.summary())]


class _OnePolicy:
    def __init__(self, policy: PolicyFunction) -> None:
        self._policy = policy

    @contextmanager
    def acting(self, rows: Array, episodes: Array) -> Iterator[Callable[[Array], object]]:
        reset = getattr(self._policy, "reset", None)
        if callable(reset) and not required_arguments(reset):
            reset()
        yield lambda observations: self._policy(observations[0])
