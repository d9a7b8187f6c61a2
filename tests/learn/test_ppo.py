from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rlspark import PPO, Collector, RLContext, Simulator, evaluate
from rlspark.errors import InputError, NotFiniteError
from rlspark.learn.ppo.losses import clipped_loss
from rlspark.learn.returns import generalised_advantages, running_returns
from rlspark.runs.store.checkpoint import pack, unpack
from rlspark.runtime.inline import InlineContext
from tests.own_process import in_own_process

SMALL = PPO(num_envs=4, horizon=32, minibatch=64, epochs=2, hidden=(16,))


def trained(rl, algorithm, env, iterations, state=None):
    state = state or algorithm.init(env, 0)
    for _ in range(iterations):
        state, _ = algorithm.step(rl or InlineContext(), state)
    return state


def assert_same(state, other):
    np.testing.assert_equal([state.actor, state.critic], [other.actor, other.critic])
    np.testing.assert_equal(state.normalisers.actor.to_arrays(), other.normalisers.actor.to_arrays())


@pytest.fixture(scope="module")
def walker():
    return Simulator("Walker2DBulletEnv-v0", max_episode_steps=20)


@pytest.fixture(scope="module")
def unbroken(walker):
    return trained(InlineContext(), SMALL, walker, 3)


def test_one_seed_gives_the_same_weights_on_one_worker_and_two(rl, rl_with, walker, unbroken):
    assert_same(trained(rl, SMALL, walker, 3), unbroken)
    with rl_with(workers=1) as one:
        assert_same(trained(one, SMALL, walker, 3), unbroken)


def test_episodes_are_replayed_where_the_cache_is_lost(walker, unbroken):
    assert_same(trained(None, SMALL, walker, 3), unbroken)


class LongEpisodes(gymnasium.Env):
    observation_space = action_space = spaces.Box(-9, 9, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(-1, 1), 0
        return np.float32([self.x]), {}

    def step(self, action):
        self.x, self.time = 0.9 * self.x + 0.1 * float(action[0]), self.time + 1
        return np.float32([self.x]), -abs(self.x), False, self.time >= 30_000, {}


@pytest.mark.slow
@in_own_process
def test_seven_worlds_with_long_episodes_give_the_same_weights_on_one_two_and_three_workers():
    algorithm, env = PPO(num_envs=7, horizon=2048, epochs=1, minibatch=2048, hidden=(8,)), Simulator(LongEpisodes)
    states = []
    with RLContext(master="local[3]", min_workers=3) as rl:
        workers = rl.worker_ids()
        for count in (1, 2, 3):
            rl.worker_ids = lambda count=count: workers[:count]
            states.append(trained(rl, algorithm, env, 16))
    one, two, three = states
    assert one.collector.recent.lengths.tolist() == [30_000] * 7
    assert [len(state.collector.shards) for state in (one, two, three)] == [1, 2, 3]
    assert_same(one, two)
    assert_same(one, three)


def test_a_step_leaves_its_state_alone_and_can_be_taken_twice(unbroken):
    rl, before = InlineContext(), pack({"state": unbroken}, unbroken.env)
    assert_same(trained(rl, SMALL, None, 1, unbroken), trained(rl, SMALL, None, 1, unbroken))
    np.testing.assert_equal(unpack(pack({"state": unbroken}, unbroken.env), None), unpack(before, None))


def test_cartpole_is_solved_with_the_defaults():
    rl, env = InlineContext(), Simulator("CartPole-v1")
    policy = PPO().policy(trained(rl, PPO(), env, 20))
    assert evaluate(rl, env, policy, episodes=5).mean_return >= 475


class Copying(gymnasium.Env):
    """Rewards an action that repeats the cue."""

    observation_space = spaces.Dict(cue=spaces.Discrete(2), rest=spaces.Tuple([spaces.Box(0, 1, (1,))]))

    def __init__(self, action_space, answers):
        self.action_space, self.answers = action_space, answers

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return {"cue": self.cue, "rest": (np.float32([0]),)}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = -float(np.abs(action - self.answers[self.cue]).sum())
        return self.reset()[0], reward, True, False, {}


@pytest.mark.parametrize(
    ("action_space", "answers"),
    [(spaces.Box(10, 14, (2,)), [[11, 13], [13, 12]]), (spaces.MultiDiscrete([3, 2], start=[1, 0]), [[3, 0], [1, 1]])],
)
def test_it_learns_with_nested_observations_and_any_actions(action_space, answers):
    algorithm = replace(SMALL, learning_rate=0.02, anneal_steps=5000)
    env = Simulator(Copying, action_space=action_space, answers=answers)
    policy = algorithm.policy(trained(InlineContext(), algorithm, env, 40))
    np.testing.assert_allclose([policy({"cue": cue, "rest": ([0],)}) for cue in (0, 1)], answers, atol=0.3)


@pytest.mark.parametrize(("limit", "expected"), [(3, [1.5, 2, 2.5, 1.5]), (9, [1.5, 2, 2.5, 1])])
def test_a_time_limit_is_bootstrapped_from_the_last_observation_and_an_ending_is_not(limit, expected):
    class Counting(LongEpisodes):
        def reset(self, seed=None, options=None):
            self.count = 0
            return np.zeros(1), {}

        def step(self, action):
            self.count += 1
            return np.full(1, self.count), 1.0, self.count == 4, False, {}

    algorithm, env = PPO(num_envs=1, gamma=0.5, gae_lambda=0.0), Simulator(Counting, max_episode_steps=limit)
    state = algorithm.init(env, 0)
    _, experience = Collector(env).collect(InlineContext(), state.collector, algorithm.policy(state), 4)
    values = env.observations.encode(np.append(experience.observations, experience.final_observations))[:, 0]
    advantages = algorithm.resolve(env).batch_maker(state)
    assert (advantages.estimate(experience, values)[:, 0] + values[:4]).tolist() == expected


def test_returns_advantages_and_loss_on_fixed_numbers():
    rewards, ended = np.array([[1.0], [2.0], [3.0]]), np.array([[False], [True], [False]])
    returns, carried = running_returns(rewards, ended, np.array([2.0]), 0.5)
    assert (returns.ravel().tolist(), carried.tolist()) == ([2, 3, 3], [3])
    assert generalised_advantages(rewards, ended, 0.25).ravel().tolist() == [1.5, 2, 3]
    loss = clipped_loss(np.float32([2, 2, 0.5, 0.5]), np.float32([1, -1, 1, -1]), 0.2)
    assert loss == pytest.approx([-1.2, 2, -0.5, 0.8])


def test_a_loss_that_is_not_finite_is_named(walker):
    with pytest.raises(NotFiniteError, match=r"_loss became NaN or infinite in iteration 1\. Lower learning_rate"):
        trained(None, replace(SMALL, learning_rate=1e30), walker, 1)


def test_init_from_takes_over_the_policy(walker, unbroken):
    policy = SMALL.policy(unbroken)
    state = SMALL.init_from(SMALL.init(walker, 1), policy)
    assert SMALL.policy(state).to_bytes() == policy.to_bytes()
    assert SMALL.policy(trained(None, SMALL, None, 1, state)).to_bytes() != policy.to_bytes()
    with pytest.raises(InputError, match="CartPole-v1 gives"):
        SMALL.init_from(SMALL.init(Simulator("CartPole-v1"), 0), policy)


@pytest.mark.parametrize(
    "setting",
    [
        {"num_envs": 0},
        {"gamma": 1.5},
        {"learning_rate": float("nan")},
        {"hidden": (0,)},
        {"num_envs": 8, "horizon": 10**9},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        PPO(**setting)
