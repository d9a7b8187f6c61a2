import numpy as np
import pytest

from rlspark.tasks.walkers.kernels import WalkerBatch
from rlspark.tasks.walkers.names import WALKERS
from scripts.bench.one_step import FLIGHT, FLOOR, SELF, gait, one_step_errors, start_at, stock_env, walker


@pytest.mark.parametrize("robot", WALKERS)
def test_the_start_is_the_stock_one(robot):
    stock = stock_env(robot)
    expected, _ = stock.reset(seed=1)
    angles = [joint.get_position() for joint in stock.robot.ordered_joints]
    assert start_at(WalkerBatch(walker(robot), 1), angles)[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("robot", WALKERS)
@pytest.mark.parametrize("actions", ["trained", "random"])
def test_one_step_is_the_stock_one(robot, actions):
    rng, shape = np.random.default_rng(0), (1, walker(robot).action_size)
    policy = gait(robot) if actions == "trained" else lambda _: rng.normal(0, 0.5, shape).astype(np.float32)
    errors = one_step_errors(robot, policy, 400)
    for contact, median in {FLIGHT: 3e-5, FLOOR: 1e-4, SELF: 3e-4}.items():
        if contact in errors.contact:
            assert np.median(errors.velocity[errors.contact == contact]) < median
    # docs/physics.md gives the causes of the outliers of these, and of contacts between links.
    has_outliers = robot in ("HalfCheetah", "Humanoid") or (robot, actions) == ("Ant", "trained")
    share = 95 if has_outliers else 99
    usual = errors.contact != SELF
    assert np.array_equal(errors.terminated, errors.stock_terminated)
    assert np.percentile(errors.velocity[usual], 95) < 2e-3
    assert np.percentile(errors.velocity[usual], share) < 2e-3
    for values in (errors.observation, errors.reward, errors.distance, errors.trailing):
        assert np.percentile(values[usual], share) < 2e-4
