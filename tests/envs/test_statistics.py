"""Wrappers that keep statistics."""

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
    "within an episode": lambda: SyncVectorEnv([lambda: Smoothed(pendulum())] * 2),
    "unseeded": lambda: Unseeded(pendulum()),
    "unseeded noise": lambda: noisy(None),
    "seeded noise": lambda: noisy(1),
}


@pytest.mark.parametrize("name", REFUSED)
def test_one_that_remembers_earlier_episodes_is_refused_by_name(name):
    with pytest.raises(InputError, match=f"a wrapper, {name.split()[0]}[ ,].*that keeps statistics"):
        Simulator(REFUSED[name]).check()


@pytest.mark.parametrize("name", ACCEPTED)
def test_others_are_accepted(name):
    assert Simulator(ACCEPTED[name]).checked().observations.size == 3
