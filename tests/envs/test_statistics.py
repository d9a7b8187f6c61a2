"""Wrappers that keep statistics."""

import os

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import SyncVectorEnv, VectorObservationWrapper

from rlspark import InputError, Simulator


def pendulum():
    return gymnasium.make("Pendulum-v1")


class Centred(gymnasium.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean = 0.9 * self.mean + 0.1 * observation
        return observation - self.mean


class Late(gymnasium.Wrapper):
    """It takes up its statistics only after so many steps, or without a number at an episode's end."""

    def __init__(self, env, steps=None):
        super().__init__(env)
        self.steps, self.seen, self.mean = steps, [], 0.0

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.seen.append(observation)
        if len(self.seen) == self.steps if self.steps else truncated:
            self.mean = np.mean(self.seen, axis=0)
        return observation - self.mean, reward, terminated, truncated, info


class Shared(gymnasium.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        Shared.mean = 0.9 * Shared.mean + 0.1 * observation
        return observation - Shared.mean


class Crashing(gymnasium.RewardWrapper):
    steps = 0

    def reward(self, reward):
        self.steps += 1
        return reward if self.steps < 100 else os._exit(1)


class Holder(gymnasium.Env):
    def __init__(self):
        self.held = wrappers.NormalizeReward(pendulum())
        self.observation_space, self.action_space = self.held.observation_space, self.held.action_space

    def reset(self, *, seed=None, options=None):
        return self.held.reset(seed=seed)

    def step(self, action):
        return self.held.step(action)


class Fading(gymnasium.Wrapper):
    """It counts steps, keeps what it saw only to log it, and waits at a reset until the world has moved."""

    steps, best = 0, -np.inf

    def reset(self, **keywords):
        first = self.env.reset(**keywords)
        state = self.unwrapped.state.copy()
        while (self.unwrapped.state == state).all():
            observation = self.env.step(np.ones(1, np.float32))[0]
        return observation, first[1]

    def step(self, action):
        observation, reward, terminated, truncated, _ = self.env.step(action)
        self.steps, self.best = self.steps + 1, max(self.best, reward)
        return observation, reward + (self.steps < 500), terminated, truncated, {"best": self.best}


class CentredVector(VectorObservationWrapper):
    mean = 0.0
    observations = Centred.observation


class Smoothed(Centred):
    """It forgets at each reset."""

    def reset(self, **keywords):
        self.mean = 0.0
        return super().reset(**keywords)


class Unseeded(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=int(np.random.default_rng().integers(10**6)))


def noisy(seed):
    rng = np.random.default_rng(seed)
    return wrappers.TransformObservation(pendulum(), lambda each: each + np.float32(rng.normal()), None)


def frozen():
    env = wrappers.NormalizeObservation(pendulum())
    env.update_running_mean = False
    return env


REFUSED = {
    "NormalizeObservation": lambda: wrappers.ClipAction(wrappers.NormalizeObservation(Unseeded(pendulum()))),
    "NormalizeReward": lambda: wrappers.NormalizeReward(pendulum()),
    "Centred": lambda: Centred(pendulum()),
    "Late after a warm-up": lambda: Late(pendulum(), 100),
    "Late at an episode's end": lambda: Late(pendulum()),
    "Shared between copies": lambda: Shared(pendulum()),
    "NormalizeReward held": Holder,
    "Centred over np.random": lambda: Centred(
        wrappers.TransformAction(pendulum(), lambda a: a * np.random.random(), None)
    ),
    "NormalizeObservation around": lambda: wrappers.vector.NormalizeObservation(gymnasium.make_vec("CartPole-v1", 2)),
    "NormalizeObservation inside": lambda: SyncVectorEnv([lambda: wrappers.NormalizeObservation(pendulum())] * 2),
    "CentredVector around": lambda: CentredVector(SyncVectorEnv([pendulum] * 2)),
    "Centred inside": lambda: SyncVectorEnv([lambda: Centred(pendulum())] * 2),
}
ACCEPTED = {
    "frozen": frozen,
    "crashing late": lambda: Crashing(pendulum()),
    "fading": lambda: Fading(pendulum()),
    "within an episode": lambda: SyncVectorEnv([lambda: Smoothed(pendulum())] * 2),
    "unseeded": lambda: Unseeded(pendulum()),
    "unseeded noise": lambda: noisy(None),
    "seeded noise": lambda: noisy(1),
}


def slow_where_children_start(names, *starts):
    return [pytest.param(name, marks=[pytest.mark.slow] * name.startswith(starts)) for name in names]


@pytest.mark.parametrize("name", slow_where_children_start(REFUSED, "Late at", "Shared"))
def test_one_that_remembers_earlier_episodes_is_refused_by_name(name):
    with pytest.raises(InputError, match=f"a wrapper, {name.split()[0]}[ ,].*that keeps statistics"):
        Simulator(REFUSED[name]).check()


@pytest.mark.parametrize("name", slow_where_children_start(ACCEPTED, "unseeded", "crashing"))
def test_others_are_accepted(name):
    assert Simulator(ACCEPTED[name]).checked().observations.size == 3
