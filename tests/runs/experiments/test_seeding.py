import random
import sys
import weakref
from functools import partial
from types import SimpleNamespace

import gymnasium
import jax
import numpy as np
import pytest

import rlspark
from rlspark.errors import InputError
from tests.simulated_cluster import SimulatedCluster

MODULES_OWN = np.random.default_rng(0)


class Echo(gymnasium.Env):
    """Its return is the one action that it takes."""

    observation_space = action_space = gymnasium.spaces.Box(-9, 9, ())

    def reset(self, *, seed=None, options=None):
        return np.float32(0), {}

    def step(self, action):
        return np.float32(0), float(action), True, False, {}


class Noisy:
    def __init__(self, generator):
        self.parts = {"noise": [generator]}

    def __call__(self, observation):
        return self.parts["noise"][0].random()


class FromTheModule:
    def __call__(self, observation):
        return MODULES_OWN.random()


def sampler(space, observation):
    return space.sample()


def closure_over(draw):
    return lambda observation: draw()


def returns(rl, policy, **options):
    return [episode["return"] for episode in rlspark.evaluate(rl, Echo, policy, **{"episodes": 5} | options)]


@pytest.mark.parametrize(
    "policy",
    [
        Noisy(np.random.default_rng(0)),
        Noisy(np.random.RandomState(0)),
        Noisy(random.Random(0)),
        FromTheModule(),
        partial(sampler, gymnasium.spaces.Box(-1, 1, (), seed=0)),
        closure_over(np.random.default_rng(0).normal),
        lambda observation: np.random.normal() + random.random(),
    ],
)
def test_an_episodes_draws_follow_from_its_seed_wherever_it_runs(inline, policy):
    before = random.getstate()
    found = returns(inline, policy)
    assert len(set(found)) == 5
    assert returns(SimulatedCluster(2), policy) == found
    assert returns(inline, policy, episodes=2, seed=3) == found[3:]
    assert random.getstate() == before


class TorchGenerator:
    """The methods of `torch.Generator` that seeding uses. PyTorch is too large to be a dependency of the tests."""

    def __init__(self, seed):
        self.manual_seed(seed)

    def manual_seed(self, seed):
        self.state = np.array([seed])

    def get_state(self):
        return self.state.copy()

    def set_state(self, state):
        self.state = state

    def random(self):
        self.state += 1
        return np.random.default_rng(self.state).random()


def test_pytorchs_generators_are_seeded_too(inline, monkeypatch):
    torch = SimpleNamespace(Generator=TorchGenerator, default_generator=TorchGenerator(0))
    monkeypatch.setitem(sys.modules, "torch", torch)
    for policy in (Noisy(TorchGenerator(0)), lambda observation: sys.modules["torch"].default_generator.random()):
        found = returns(inline, policy)
        assert len(set(found)) == 5
        assert returns(inline, policy, episodes=2, seed=3) == found[3:]
    assert torch.default_generator.state == 0


def test_a_generators_own_seed_still_matters(inline):
    assert returns(inline, Noisy(np.random.default_rng(0))) != returns(inline, Noisy(np.random.default_rng(1)))


@pytest.mark.parametrize("new_key", [jax.random.key, jax.random.PRNGKey])
def test_a_jax_key_that_would_repeat_is_refused(inline, new_key):
    keys = [new_key(0)]

    def policy(observation):
        keys[0] = new_key(1)
        return 0.0

    assert returns(inline, lambda observation: len(keys)) == [1] * 5
    with pytest.raises(InputError, match="splits a JAX key"):
        returns(inline, policy)


def test_a_policy_may_hold_a_weak_proxy_whose_object_is_gone(inline):
    gone = weakref.proxy(lambda: None)
    assert len(rlspark.evaluate(inline, "CartPole-v1", lambda _, held=(gone,): 0, episodes=2)) == 2
