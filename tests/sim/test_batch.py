import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from rlspark.tasks.walkers.kernels import WalkerBatch
from rlspark.tasks.walkers.traced import Walker
from scripts.bench.one_step import stock_env, stock_state, walker


def random_actions(robot, steps, size, seed=0):
    return np.random.default_rng(seed).normal(0, 0.6, (steps, size, walker(robot).action_size)).astype(np.float32)


def started(robot, seeds, width=None):
    batch = WalkerBatch(walker(robot), len(seeds), width)
    batch.reset(np.arange(len(seeds)), seeds)
    return batch


def bits(batch, actions, rows=slice(None)):
    """All that the batch gives for these worlds. They go on after a fall, into many more contacts."""
    steps = [np.column_stack(batch.step(action))[rows] for action in actions]
    return np.array(steps).tobytes() + batch.snapshot(np.arange(batch.size)[rows]).tobytes()


@pytest.mark.parametrize("robot", ["Walker2D", "HalfCheetah", "Ant", "Humanoid"])
def test_a_world_depends_on_neither_its_lane_nor_its_neighbours(robot):
    actions, order = random_actions(robot, 150, 21), np.random.default_rng(0).permutation(21)
    for chosen in (order, order[:5], order[:1]):
        together = bits(started(robot, np.arange(21)), actions, chosen)
        assert bits(started(robot, chosen), actions[:, chosen]) == together


@pytest.mark.parametrize(("robot", "width"), [("Walker2D", 1), ("Walker2D", 16), ("Hopper", 2), ("Humanoid", 2)])
def test_a_world_does_not_depend_on_the_vector_width(robot, width):
    actions, seeds = random_actions(robot, 150, 19), np.arange(19)
    assert bits(started(robot, seeds, width), actions) == bits(started(robot, seeds), actions)


@pytest.mark.parametrize("robot", ["Walker2D", "Ant", "Humanoid"])
def test_a_snapshot_goes_on_bit_for_bit_in_other_lanes_of_a_used_batch(robot):
    original, other = started(robot, np.arange(6)), started(robot, np.arange(11) + 50)
    bits(original, random_actions(robot, 70, 6))
    bits(other, random_actions(robot, 90, 11))
    rows, actions = [9, 0, 4, 10, 2, 7], random_actions(robot, 40, 11, seed=1)
    other.restore(rows, original.snapshot(range(6)))
    assert np.array_equal(other.metres(rows), original.metres(range(6)))
    assert bits(other, actions, rows) == bits(original, actions[:, rows])


@pytest.mark.parametrize("robot", ["Walker2D", "Humanoid"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_world_that_is_not_finite_shows_harms_no_other_and_ends_at_a_reset(robot, bad):
    state = started(robot, [0]).layout
    size = state.velocities.span.stop - state.base_position.span.start + 2
    batch, clean, actions = (
        started(robot, np.arange(size)),
        started(robot, np.arange(size)),
        random_actions(robot, 30, size),
    )
    bits(batch, actions), bits(clean, actions)
    # Each world but the first has one bad element, and the last has all.
    snapshots, spoiled = batch.snapshot(range(size)), np.arange(1, size)
    snapshots[spoiled[:-1], spoiled[:-1] - 1 + state.base_position.span.start] = snapshots[-1] = bad
    batch.restore(range(size), snapshots)
    assert np.isfinite(batch.step(actions[0])[1]).tolist() == [True] + [False] * (size - 1)
    clean.step(actions[0])
    assert bits(batch, actions, [0]) == bits(clean, actions, [0])
    assert np.array_equal(batch.reset(spoiled, spoiled), clean.reset(spoiled, spoiled))
    assert bits(batch, actions) == bits(clean, actions)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_action_that_is_not_finite_shows_in_the_reward(bad):
    _, rewards, _ = started("Hopper", [0, 1]).step(np.array([[0, bad, 0], [0, 0, 0]]))
    assert np.isfinite(rewards).tolist() == [False, True]


def test_a_ball_joint_of_three_hinges_stays_finite_in_gimbal_lock():
    rows, middle_hinge_of_the_hip = np.arange(256), 4
    batch = started("Humanoid", rows)
    states = batch.snapshot(rows)
    states[:, batch.layout.joint_positions.span.start + middle_hinge_of_the_hip] = -np.pi / 2 + (rows - 128) * 1e-5
    batch.restore(rows, states)
    for actions in random_actions("Humanoid", 5, len(rows)):
        assert np.isfinite(batch.step(actions)[1]).all()


def test_starts_are_uniform_and_independent():
    angles = walker("Ant").start_angles(np.arange(20_000))
    assert abs(np.sort(angles, axis=0).T - np.linspace(-0.1, 0.1, len(angles))).max() < 0.003
    assert abs(np.corrcoef(np.hstack([angles[1:], angles[:-1]]).T) - np.eye(16)).max() < 0.03
    assert len(np.unique(walker("Ant").start_angles(np.array([0, 2**32, 2**63, 2**64 - 1], np.uint64)))) == 32


@pytest.mark.parametrize("size", [1, 8])
def test_results_are_fresh_arrays(size):
    batch, actions = started("Hopper", np.arange(size)), random_actions("Hopper", 2, size)
    results = [batch.reset(range(size), range(size)), *batch.step(actions[0])]
    copies = [result.copy() for result in results]
    batch.step(actions[1])
    assert all(map(np.array_equal, results, copies))
    assert (results[1].dtype, results[1].shape) == (np.float32, (size, 15))


def test_no_rows_are_no_work():
    batch = started("Hopper", [0])
    assert batch.reset([], []).shape == (0, 15)
    batch.restore([], batch.snapshot([]))
    assert batch.metres([]).shape == (0, 2)


def test_wrong_shapes_and_rows_are_refused():
    batch = started("Hopper", [0, 1])
    with pytest.raises(ValueError, match=r"\(2, 3\), not \(1, 3\)"):
        batch.step(np.zeros((1, 3)))
    with pytest.raises(ValueError, match="2 seeds"):
        batch.reset([0, 1], [5])
    with pytest.raises(ValueError, match="snapshots must have shape"):
        batch.restore([0], started("Walker2D", [0]).snapshot([0]))
    with pytest.raises(IndexError):
        batch.reset([2], [0])


def test_reading_leaves_the_environment_alone_and_gives_one_description():
    stock = stock_env("Ant")
    stock.reset(seed=3)
    stock.step(np.ones(8))
    before = stock_state("Ant")
    again = pickle.loads(pickle.dumps(Walker.read(stock)))
    assert np.array_equal(stock_state("Ant"), before)
    assert WalkerBatch(again, 3)._kernels is WalkerBatch(walker("Ant"), 1)._kernels


def test_a_description_compiles_without_pybullet():
    script = """
import pickle, sys
sys.modules["pybullet"] = sys.modules["gymnasium"] = None
from rlspark.tasks.walkers.kernels import WalkerBatch
sys.stdout.buffer.write(WalkerBatch(pickle.load(sys.stdin.buffer), 1).reset([0], [7]).tobytes())
"""
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(walker("Hopper")), capture_output=True)
    assert done.stdout == started("Hopper", [0]).reset([0], [7]).tobytes(), done.stderr


def test_importing_without_llvmlite_is_an_import_error():
    script = (
        "import sys; sys.modules['llvmlite'] = None\ntry: import rlspark.sim.compiler\nexcept ImportError: sys.exit(7)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 7


def test_a_world_with_more_contacts_than_its_snapshot_holds_stops_being_finite():
    hopper, rows = walker("Hopper"), np.arange(8)
    whole = started("Hopper", rows)
    cramped = WalkerBatch(replace(hopper, model=replace(hopper.model, max_contacts=2)), 8)
    cramped.reset(rows, rows)
    for actions in random_actions("Hopper", 150, 8):
        rewards, expected = cramped.step(actions)[1], whole.step(actions)[1]
        is_finite = np.isfinite(rewards)
        assert np.array_equal(rewards[is_finite], expected[is_finite])
    assert not is_finite.all()
