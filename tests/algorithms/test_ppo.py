import copy
import logging
import os
import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rlspark import PPO, Simulator, evaluate
from rlspark.algorithms import lineage, ppo
from rlspark.algorithms.ppo_update import clipped_loss, generalised_advantages
from rlspark.core.errors import InputError
from rlspark.core.inline import InlineContext
from rlspark.envs.batch import NotFiniteError

SMALL = PPO(shards=2, envs_per_shard=2, horizon=32, minibatch=64, epochs=2, hidden=(16,))


def trained(rl, algorithm, env, iterations, state=None):
    state = state or algorithm.init(env, 0)
    for _ in range(iterations):
        state, _ = algorithm.step(rl or InlineContext(), state)
    return state


def assert_same(state, other):
    np.testing.assert_equal(state["model"], other["model"])
    np.testing.assert_equal(state["normaliser"], other["normaliser"])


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
    state = trained(None, SMALL, walker, 3)
    assert_same(state, unbroken)
    assert state["repeatable"]
    assert any(len(actions) for shard in state["shards"] for actions in shard["lineages"])


def test_a_step_leaves_its_state_alone_and_can_be_taken_twice(unbroken):
    rl, before = InlineContext(), copy.deepcopy(unbroken)
    assert_same(trained(rl, SMALL, None, 1, unbroken), trained(rl, SMALL, None, 1, unbroken))
    np.testing.assert_equal(unbroken, before)


def test_a_warm_worker_is_sent_no_simulator_or_lineage(walker):
    sent = []

    class Recording(InlineContext):
        def submit(self, fn, /, *args):
            sent.append(args[-1] is not None)
            return super().submit(fn, *args)

    trained(Recording(), SMALL, walker, 3)
    assert sent == [True, True, False, False, False, False]


def test_the_update_does_not_depend_on_the_number_of_cores():
    program = """
import hashlib, rlspark
from rlspark.core.inline import InlineContext
ppo = rlspark.PPO(epochs=1)
state, _ = ppo.step(InlineContext(), ppo.init(rlspark.Simulator("Pendulum-v1"), 0))
print(hashlib.sha256(ppo.policy(state).to_bytes()).hexdigest())
"""
    # XLA sizes its thread pool by this variable in place of the core count.
    runs = [
        subprocess.Popen([sys.executable, "-c", program], env={**os.environ, "PJRT_NPROC": n}, stdout=subprocess.PIPE)
        for n in ("1", "16")
    ]
    one, many = (run.communicate()[0] for run in runs)
    assert one == many != b""


class Unseeded(gymnasium.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return np.random.default_rng().random(4), {}

    def step(self, action):
        return self.reset()[0], 1.0, False, False, {}


@pytest.mark.parametrize(("env", "longest"), [(Unseeded, 10_000), ("CartPole-v1", 1)])
def test_a_failed_replay_starts_afresh_and_says_so_once(env, longest, monkeypatch, caplog):
    monkeypatch.setattr(lineage, "MAX_LINEAGE", longest)
    monkeypatch.setattr(logging.getLogger("rlspark"), "propagate", True)
    assert trained(InlineContext(), SMALL, Simulator(env), 3)["repeatable"]
    assert not trained(None, SMALL, Simulator(env), 3)["repeatable"]
    assert caplog.text.count("no longer repeatable") == 1


@settings(derandomize=True, deadline=None)
@given(st.lists(st.booleans(), min_size=12, max_size=12))
def test_a_lineage_is_the_actions_since_the_last_reset(endings):
    kept, expected = None, []
    for start in range(0, 12, 4):
        for step in range(start, start + 4):
            expected = [] if endings[step] else [*expected, step]
        kept = lineage.extend(kept, np.arange(start, start + 4), len(expected))
        assert kept.tolist() == expected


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


def test_a_time_limit_is_bootstrapped_from_the_last_observation(monkeypatch):
    class Counting(Unseeded):
        def reset(self, seed=None, options=None):
            self.count = 0
            return np.zeros(4), {}

        def step(self, action):
            self.count += 1
            return np.full(4, self.count), 1.0, self.count == 4, False, {}

    seen = []
    monkeypatch.setattr(ppo.PPO, "_learn", lambda self, state, arrays: (seen.append(arrays) or state, {}))
    for limit in (3, 9):
        trained(None, SMALL, Simulator(Counting, max_episode_steps=limit), 1)
    (observations, successors, _, _, continues, ended), (*_, continues_if_over, _) = seen
    assert observations[:5, -1, 0].tolist() == [0, 1, 2, 0, 1]
    assert successors[:5, -1, 0].tolist() == [1, 2, 3, 1, 2]
    assert ended[:5, -1].tolist() == [False, False, True, False, False]
    assert continues.all()
    assert continues_if_over[:5, -1].tolist() == [True, True, True, False, True]


@pytest.mark.parametrize(("drill_steps", "lengths", "episodes"), [(4, [18, 0], 2), (6, [18, 18], 4), (0, [18, 18], 4)])
def test_once_episodes_are_long_every_second_robot_drills_its_start(drill_steps, lengths, episodes, monkeypatch):
    monkeypatch.setattr(ppo.PPO, "_learn", lambda self, state, arrays: (state, {}))
    rl, algorithm = InlineContext(), replace(SMALL, horizon=29, drill_steps=drill_steps)
    state = trained(rl, algorithm, Simulator("HalfCheetahBulletEnv-v0", max_episode_steps=20), 1)
    assert [episode["length"] for episode in state["shards"][0]["episodes"]] == [9, 9]
    state, metrics = algorithm.step(rl, state)
    assert [episode["length"] for episode in state["shards"][0]["episodes"]] == lengths
    assert (metrics["episodes"], metrics["mean_length"]) == (episodes, 20)


def test_advantages_and_loss_on_fixed_numbers():
    rewards, values, next_values = np.float32([[1, 2, 3], [1, 1, 1], [1, 0, 4]])
    advantages = generalised_advantages(rewards, values, next_values, np.array([False, True, False]), 0.5, 0.5)
    np.testing.assert_allclose(advantages, [0.5 + 0.25 * 1, 1, 4])
    loss = clipped_loss(np.float32([2, 2, 0.5, 0.5]), np.float32([1, -1, 1, -1]), 0.2)
    assert loss == pytest.approx(-(1.2 - 2 + 0.5 - 0.8) / 4)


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
    [{"shards": 0}, {"gamma": 1.5}, {"learning_rate": float("nan")}, {"hidden": (0,)}, {"horizon": 10**9}],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        PPO(**setting)
