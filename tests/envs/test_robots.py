from contextlib import closing

import gymnasium
import numpy as np
import pytest

from rlspark import Simulator
from rlspark.envs.engines import make_batch
from rlspark.envs.gymnasium_batch import GymnasiumBatch
from rlspark.envs.world import World
from rlspark.tasks.walkers.direct import DirectWalkers
from rlspark.tasks.walkers.names import WALKERS

WALKER = "Walker2DBulletEnv-v0"


def random_actions(seed, count, size):
    """Some lie out of bounds, where the stock robots clip the torque but not the cost."""
    return np.random.default_rng(seed).uniform(-1.2, 1.2, (count, size)).astype(np.float32)


@pytest.mark.parametrize("robot", WALKERS)
def test_the_fast_batch_matches_the_stock_environment_over_whole_episodes(robot):
    simulator = Simulator(f"{robot}BulletEnv-v0")
    with closing(World(gymnasium.make(simulator.name), robot)) as stock, closing(make_batch(simulator, 2)) as batch:
        assert isinstance(batch, DirectWalkers)
        stock.reset(0)
        played = seed = 0
        while played < 1000:
            seed += 1
            row = np.array([seed % 2])
            np.testing.assert_array_equal(batch.reset(row, [seed])["observation"][0], stock.reset(seed))
            for action in random_actions(seed, 1000, simulator.actions.size):
                observation, reward, terminated, truncated, _ = stock.step(action)
                steps = batch.step(action[None], row)
                played += 1
                assert np.abs(steps.observations["observation"][0] - observation).max() < 1e-5
                assert abs(steps.rewards[0] - reward) < 1e-5
                assert (steps.terminated[0], steps.truncated[0]) == (terminated, truncated)
                if terminated or truncated:
                    break
            assert terminated or truncated
            assert batch.summaries(row)[0] == pytest.approx(stock.summary(), abs=1e-6)
            assert stock.summary()["distance"] != 0


@pytest.mark.parametrize("robot", WALKERS)
def test_an_episode_does_not_depend_on_what_its_world_ran_before(robot):
    simulator = Simulator(f"{robot}BulletEnv-v0")
    with closing(make_batch(simulator, 2)) as batch:
        for seed in range(3):
            batch.reset(np.array([1]), [100 + seed])
            for action in random_actions(100 + seed, 90, simulator.actions.size):
                batch.step(action[None], np.array([1]))
            np.testing.assert_array_equal(*batch.reset(np.arange(2), [seed, seed]))
            for action in random_actions(seed, 60, simulator.actions.size):
                steps = batch.step(np.stack([action, action]))
                np.testing.assert_array_equal(*steps.observations)
                assert steps.rewards[0] == steps.rewards[1]


def test_a_time_limit_keeps_the_fast_batch():
    with closing(make_batch(Simulator(WALKER, max_episode_steps=2), 1)) as batch:
        assert isinstance(batch, DirectWalkers)
        batch.reset(np.arange(1), [0])
        assert [batch.step(np.zeros((1, 6), np.float32)).truncated[0] for _ in range(2)] == [False, True]


def test_a_changed_robot_gets_the_general_batch():
    wrapped = Simulator(lambda: gymnasium.wrappers.ClipReward(gymnasium.make("Walker2DBulletEnv-v0"), 0, 0.5))
    for simulator in (wrapped, Simulator(WALKER, render_mode="rgb_array"), Simulator("ReacherBulletEnv-v0")):
        with closing(make_batch(simulator, 1)) as batch:
            assert type(batch) is GymnasiumBatch
