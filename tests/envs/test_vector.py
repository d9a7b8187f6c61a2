from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rlspark
from rlspark import ARS, PPO, Collector, Simulator
from rlspark.runtime.inline import InlineContext
from tests.envs.toys import Goal
from tests.simulated_cluster import SimulatedCluster

SMALL = PPO(num_envs=6, horizon=24, minibatch=48, epochs=1, hidden=(4,))


class Uneven(Goal):
    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, self.time > 1 and self.np_random.random() < 0.3, truncated, info


def vector(mode, **kwargs):
    return SyncVectorEnv([partial(Uneven, **kwargs)] * 3, autoreset_mode=mode)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_episodes_start_and_end_where_the_environments_do(mode):
    env = Simulator(vector, mode=mode).with_stepping(log_info=("reward/alive",))
    collector = Collector(env)
    state, experience = collector.collect(InlineContext(), collector.init(6, 0), SMALL.policy(SMALL.init(env, 0)), 60)
    clock, real = experience.observations["observation['secret']"][..., 1], ~experience.dropped
    assert (clock[1:] == np.where(experience.ended, 0, clock[:-1] + 1))[real & np.roll(real, -1, 0)][:-6].all()
    whole = real[experience.ends]
    assert (experience.final_observations["observation['secret']"][whole, 1] == clock[experience.ends][whole] + 1).all()
    assert experience.dropped.any() == (mode is AutoresetMode.NEXT_STEP)
    metrics = collector.metrics(state)
    assert metrics["total_reward/alive"] == pytest.approx(metrics["mean_length"]) and 0 < metrics["success_rate"] <= 1


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_workers_change_no_weight_and_it_scores_as_the_plain_environment_does(mode):
    env = Simulator(vector, mode=mode)
    one, two = (rlspark.train(SimulatedCluster(n), env, SMALL, iterations=2, progress=False) for n in (1, 2))
    assert one.policy.to_bytes() == two.policy.to_bytes()
    assert rlspark.evaluate(InlineContext(), env, one, episodes=9) == rlspark.evaluate(
        InlineContext(), Uneven, one, episodes=9
    )
    assert rlspark.train(InlineContext(), env, ARS(pairs=2), iterations=1, progress=False).metrics[0]["mean_return"] > 1


@pytest.mark.parametrize("fault", ["nan", "raise"])
def test_a_failed_step_resets_the_vector(fault):
    env = Simulator(vector, mode=AutoresetMode.NEXT_STEP, fault=fault, chance=0.02)
    run = rlspark.train(InlineContext(), env, SMALL, iterations=2, on_env_error="reset", progress=False)
    assert run.metrics[-1]["env_errors"] > 0 and 2 <= run.metrics[-1]["mean_length"] <= 5


def test_a_native_vector_is_solved_and_resumes_with_new_episodes(tmp_path):
    env, options = Simulator(gymnasium.make_vec, id="CartPole-v1", num_envs=8), {"out": tmp_path, "progress": False}
    rlspark.train(InlineContext(), env, iterations=2, **options)
    run = rlspark.train(InlineContext(), env, iterations=20, resume=True, **options)
    assert rlspark.evaluate(InlineContext(), "CartPole-v1", run, episodes=5).mean_return >= 450


def test_the_worlds_have_to_fill_whole_vectors():
    env = Simulator(vector, mode=AutoresetMode.NEXT_STEP)
    assert PPO().resolve(env).num_envs == 9
    with pytest.raises(rlspark.InputError, match="steps 3 worlds at once, so num_envs must be a multiple"):
        PPO(num_envs=4).check(env)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_episode_starts_with_the_curriculums_options(mode):
    options = {"curriculum": lambda record: {"level": record["iteration"] + 1}, "log_info": ["level"]}
    run = rlspark.train(InlineContext(), Simulator(vector, mode=mode), SMALL, iterations=3, progress=False, **options)
    # An episode of each world began in the iteration before.
    for record in run.metrics:
        assert record["curriculum_level"] - 6 / record["episodes"] - 1e-9 <= record["final_level"]


def test_a_vector_that_no_options_can_reach_refuses_a_curriculum():
    env = Simulator(gymnasium.make_vec, id="CartPole-v1", num_envs=2)
    with pytest.raises(rlspark.InputError, match="A curriculum cannot reach"):
        rlspark.train(InlineContext(), env, SMALL, iterations=1, curriculum=lambda _: {"low": -0.01}, progress=False)
