"""Training, evaluation, grids and video take the same environments, and give the same scores."""

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces, wrappers

import rlspark
from rlspark import ARS, Simulator
from rlspark.runtime.inline import InlineContext
from rlspark.sim.bullet.client import import_pybullet
from tests.own_process import in_own_process


class Cart(gymnasium.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, reward=1.0, actions=None, render_mode=None):
        self.reward, self.action_space, self.render_mode = reward, actions or self.action_space, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.normal(100, 1, 2).astype(np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        return np.zeros(2, np.float32), self.reward, np.False_, np.array([self.time == 10]), {}

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


class OldInside(gymnasium.Wrapper):
    """Keeps the contract around an environment that does not."""

    class Old(Cart):
        def reset(self):
            return super().reset(seed=0)[0]

    def __init__(self):
        super().__init__(self.Old(render_mode="rgb_array"))

    def reset(self, *, seed=None, options=None):
        return self.env.reset(), {}


def first_return(rl, env, **options):
    return rlspark.train(rl, env, ARS(pairs=1), iterations=1, progress=False, **options).metrics[0]["mean_return"]


@pytest.mark.parametrize(
    "env",
    [
        Simulator(Cart, reward=np.ones(1)),
        Simulator(Cart, reward=np.int8(1)),
        Simulator(Cart, actions=spaces.Box(np.finfo(float).min, np.finfo(float).max, (1,), float)),
        Simulator(Cart, actions=spaces.Box(3, 3, (1,))),
        Simulator(Cart, actions=spaces.Box(0, 9, (2,), int)),
        Simulator(OldInside),
    ],
    ids=repr,
)
def test_what_keeps_the_contract_trains_scores_and_is_filmed(env):
    rl = InlineContext()
    run = rlspark.train(rl, env, ARS(pairs=1), iterations=1, progress=False)
    assert run.metrics[0]["mean_return"] == rlspark.evaluate(rl, env, run, episodes=2).mean_return == 10
    assert rlspark.record_video(env, run, seconds=0.5).kind == "gif"


def test_a_policy_with_memory_is_reset_before_each_episode():
    class Counting:
        def reset(self):
            self.calls = 0

        def __call__(self, observation):
            self.calls += 1
            assert self.calls <= 10
            return np.zeros(1, np.float32)

    assert rlspark.evaluate(InlineContext(), Cart, Counting(), episodes=3).mean_length == 10
    rlspark.record_video(Cart, Counting(), seconds=1)


class Drop(Cart):
    """A ball falls for 108 steps. As in most tutorials, no call to PyBullet names its client."""

    def __init__(self, height=1.0):
        self.pybullet = import_pybullet()
        self.client = self.pybullet.connect(self.pybullet.DIRECT)
        self.height = height

    def look(self):
        return np.array(self.pybullet.getBasePositionAndOrientation(self.ball)[0][1:], np.float32)

    def reset(self, *, seed=None, options=None):
        self.pybullet.resetSimulation()
        self.pybullet.setGravity(0, 0, -10)
        self.ball = self.pybullet.createMultiBody(1, basePosition=[0, 0, self.height])
        return self.look(), {}

    def step(self, action):
        self.pybullet.stepSimulation()
        return self.look(), 1.0, self.look()[1] < 0, False, {}

    def close(self):
        self.pybullet.disconnect(self.client)


@in_own_process
def test_copies_that_share_a_world_are_isolated():
    rl, children = InlineContext(), psutil.Process().children()
    assert first_return(rl, Drop) == rlspark.evaluate(rl, Drop, lambda _: 0, episodes=2).mean_return == 108
    rl.cache["rlspark.envs"].close()
    assert psutil.Process().children() == children


def test_only_copies_that_disturb_each_other_are_isolated_unless_asked():
    class Shared(Cart):
        clock = [0]  # noqa: RUF012

        def reset(self, *, seed=None, options=None):
            self.clock[0] = 0
            return super().reset(seed=seed)

        def step(self, action):
            self.clock[0] += 1
            return np.float32([self.clock[0], 0]), *super().step(action)[1:]

    def unseeded(env):
        return wrappers.TransformReward(env(), lambda reward: reward + np.random.random())

    isolated = Simulator(Shared), Simulator(unseeded, env=Shared), Simulator(Cart).with_stepping(isolate=True)
    assert all(each.checked().stepping.isolate for each in isolated)
    assert not any(each.checked().stepping.isolate for each in (Simulator(Cart), Simulator(unseeded, env=Cart)))


def test_an_isolated_worlds_exception_comes_back_as_itself():
    world = Simulator(Cart).with_stepping(isolate=True).make_world()
    world.reset(0)
    with pytest.raises(AssertionError):
        world.step(np.full(1, 7, np.float32))
    world.close()


@pytest.mark.parametrize(("divisor", "stored"), [(np.uint8(1), np.uint8), (255.0, np.float32)])
def test_pixels_are_stored_as_bytes_only_if_they_come_as_bytes(divisor, stored):
    def camera():
        space = spaces.Box(0, 255, (2,), np.uint8)
        return wrappers.TransformObservation(Cart(), lambda _: np.zeros(2, np.uint8) // divisor, space)

    assert Simulator(camera).checked().observations.dtype["observation"].base == stored


def test_a_resume_isolates_as_the_run_did(tmp_path):
    options = {"out": tmp_path, "resume": True, "progress": False}
    rlspark.train(InlineContext(), Cart, ARS(pairs=1), iterations=1, isolate=True, **options)
    assert rlspark.train(InlineContext(), Cart, iterations=1, **options).env.stepping.isolate
