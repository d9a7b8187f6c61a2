"""The compiled engine against real PyBullet."""

import numpy as np
import pytest

from rlspark import InputError, Robot
from rlspark.robots import comparison
from scripts.bench import robots
from tests.robots.files import everything, joint, link, urdf

FIELDS = ["joint_positions", "joint_velocities", "torques", "base_velocity", "base_angular_velocity", "link_positions"]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return Robot(everything(tmp_path_factory.mktemp("toy")), kp=3, kd=0.1)


def assert_alike(ours, theirs, tolerance):
    for name in FIELDS:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=tolerance, err_msg=name)
    np.testing.assert_allclose(np.abs((ours.link_orientations * theirs.link_orientations).sum(axis=-1)), 1, atol=1e-5)


@pytest.mark.parametrize("name", ["A1", "Laikago", "KUKA"])
def test_one_step_matches_along_episodes(name):
    errors = robots.errors(name, 100)
    assert np.median(errors.velocities) < 2e-3 and np.quantile(errors.velocities, 0.9) < 2e-2
    assert np.median(errors.positions) < 1e-5 and errors.touching.any() == (name != "KUKA")


def test_every_shape_and_joint_matches_and_rests_alike(toy):
    errors = comparison.step_errors(toy, 100, lambda _, step: comparison.sine_commands(toy, step))
    assert errors.touching.mean() > 0.5 and np.quantile(errors.velocities, 0.9) < 1e-2
    ours, theirs = (comparison.resting_height(toy.worlds(1, engine)) for engine in ("compiled", "stock"))
    assert ours == pytest.approx(theirs, abs=0.01)


def test_a_reset_a_push_and_each_variation_mean_the_same(toy):
    rng = np.random.default_rng(0)
    start = {"base_position": (1, 2, 3), "base_orientation": (0.5, 0.1, -0.3, 0.8), "base_velocity": (1, 0, 2)}
    start |= {"base_angular_velocity": (0, 3, 1), "joint_velocities": (1, -1, 0.2), "joint_positions": 0.1}
    start |= {"mass_scale": rng.uniform(0.5, 2, (2, 5)), "motor_strength": [[0.5], [2]]}
    compiled, stock = (toy.worlds(2, engine) for engine in ("compiled", "stock"))
    assert_alike(first := compiled.reset(**start), stock.reset(**start), 1e-5)
    np.testing.assert_allclose([first.base_position[0], first.base_velocity[0]], [(1, 2, 3), (1, 0, 2)], atol=1e-5)
    for worlds in (compiled, stock):
        worlds.push((0, 1, 0), rows=[1])
    assert_alike(state := compiled.step([9, 0, 0]), stock.step([9, 0, 0]), 2e-3)
    assert state.torques[:, 0].tolist() == [2.5, 10]
    np.testing.assert_allclose(state.in_base_frame(np.tile([0, 0, -1], (2, 1))), state.down, atol=1e-6)


@pytest.mark.parametrize("engine", ["compiled", "stock"])
def test_the_floor_carries_the_weight_and_its_friction_stops_a_slide(engine, tmp_path):
    worlds = Robot(urdf(tmp_path, link("box", mass=2))).worlds(2, engine)
    worlds.reset(friction=[0, 1], base_velocity=(1, 0, 0), mass_scale=1.5)
    state = [worlds.step(np.zeros((2, 0))) for _ in range(90)][-1]
    assert state.contact_forces[1, 0, 2] == pytest.approx(3 * 9.81, rel=0.05)
    assert state.base_velocity[0, 0] > 0.8 and abs(state.base_velocity[1, 0]) < 0.01


@pytest.mark.parametrize("engine", ["compiled", "stock"])
def test_an_episode_depends_on_neither_its_row_nor_the_one_before(engine, toy):
    worlds, states = toy.worlds(3, engine), []
    for row in (0, 2):
        worlds.reset([row], base_velocity=(0, 1, 0))
        states.append([worlds.step([0.2, 1, 0]) for _ in range(40)][-1].link_positions[row])
    np.testing.assert_array_equal(*states)


@pytest.mark.slow
def test_mjcf_with_self_collision_and_a_fixed_arm_with_no_shapes(tmp_path):
    arm = Robot(
        urdf(tmp_path, link("a", None), link("b", None), joint("a", "b")), fixed_base=True, base_position=(0, 1, 2)
    )
    for robot in (arm, Robot("mjcf/hopper.xml"), Robot("mjcf/humanoid_symmetric.xml", self_collision=True)):
        robot = comparison.with_gains(robot)
        errors = comparison.step_errors(robot, 30, lambda _, step, robot=robot: comparison.sine_commands(robot, step))
        assert np.median(errors.velocities) < 1e-3 and np.median(errors.positions) < 1e-5


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("spherical", {}, "link b has a spherical"),
        ("revolute", {"setup": lambda client, body: None}, "other bodies, terrain or closed loops"),
        ("revolute", {"self_collision": True}, "link b has others"),
    ],
)
def test_what_cannot_be_compiled_is_named_and_runs_in_pybullet(kind, settings, cause, tmp_path):
    robot = Robot(urdf(tmp_path, *map(link, "abc"), joint("a", "b", kind), joint("a", "c")), **settings)
    with pytest.raises(InputError, match=cause):
        robot.worlds(1, "compiled")
    worlds = robot.worlds(1)
    assert worlds.engine == "stock" and np.isfinite(worlds.step(0).link_positions).all()


def test_a_wrong_shape_or_keyword_is_named(toy):
    with pytest.raises(InputError, match=r"shape \(2, 3\) or \(3,\), not \(4,\)"):
        toy.worlds(2).step(np.zeros(4))
    with pytest.raises(InputError, match="Did you mean 'friction'"):
        toy.worlds(2).reset(fricton=1)


@pytest.mark.slow
def test_a_robot_with_as_many_joints_as_a_humanoid_with_hands(tmp_path):
    parts = [link("l0", mass=5, moment=0.1)]
    for number in range(1, 101):
        parent = 0 if number % 5 == 1 else number - 1
        parts += [link(f"l{number}", '<sphere radius=".03"/>'), joint(f"l{parent}", f"l{number}")]
    robot = Robot(urdf(tmp_path, *parts), kp=3, kd=0.1)
    errors = comparison.step_errors(robot, 10, lambda _, step: comparison.sine_commands(robot, step))
    assert np.median(errors.velocities) < 1e-2
