"""The recipe for compiled robots reaches its scores, in the real simulators."""

import statistics

import pytest

import rlspark

pytestmark = pytest.mark.scores


def evaluated(rl, env, algorithm, seed, episodes):
    run = rlspark.train(rl, env, algorithm, seed=seed, progress=False)
    evaluation = rlspark.evaluate(rl, env, run.policy, episodes=episodes, seed=900_000)
    print(f"{env}, seed {seed}: {evaluation}")
    return evaluation


def test_the_walker_walks(rl):
    fast = rlspark.PPO.preset("fast")
    returns = [evaluated(rl, "Walker2DBulletEnv-v0", fast, seed, episodes=20).mean_return for seed in range(16, 21)]
    assert statistics.median(returns) >= 2850
    # About one seed in five learns a gait that falls at the start of some episodes.
    assert sorted(returns)[1] >= 2670 and min(returns) >= 2200


def test_a1_follows_its_commands_and_stays_up(rl):
    evaluation = evaluated(rl, "rlspark.tasks.a1:Walk", rlspark.PPO(), seed=12, episodes=40)
    assert evaluation.info["total_speed_error"] / evaluation.mean_length <= 0.035
    assert sum(episode["length"] < 1000 for episode in evaluation) <= 1


def test_the_arm_reaches_its_point(rl):
    assert evaluated(rl, "rlspark.tasks.kuka:Reach", rlspark.PPO(), seed=12, episodes=200).success_rate >= 0.99


def test_the_arm_lifts_its_cube(rl):
    assert evaluated(rl, "rlspark.tasks.arm:Lift", rlspark.PPO(), seed=12, episodes=200).success_rate >= 0.95
