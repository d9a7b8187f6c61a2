"""The compiled engine against real PyBullet."""

import numpy as np
import pytest

from rlspark import InputError, Robot
from rlspark.robots import comparison
from scripts.bench import robots
from tests.robots.files import everything, joint, link, urdf

ENGINES = pytest.mark.parametrize("engine", ["compiled", "stock"])
FIELDS = ["joint_positions", "joint_velocities", "torques", "base_velocity", "base_angular_velocity", "link_positions"]


def bullet(path, **settings):
    return Robot(path, simulator="pybullet", **settings)


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return bullet(everything(tmp_path_factory.mktemp("toy")), kp=3, kd=0.1)


def assert_alike(ours, theirs, tolerance):
    for name in FIELDS:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=tolerance, err_msg=name)
    np.testing.assert_allclose(np.abs((ours.link_orientations * theirs.link_orientations).sum(axis=-1)), 1, atol=1e-5)


def sine_errors(robot, steps):
    return comparison.step_errors(robot, steps, lambda _, step: comparison.sine_commands(robot, step))


@pytest.mark.parametrize("name", ["A1", pytest.param("Laikago", marks=pytest.mark.slow), "KUKA"])
def test_one_step_matches_along_episodes(name):
    errors = robots.errors(name, 100, "pybullet")
    assert np.median(errors.velocities) < 2e-3 and np.quantile(errors.velocities, 0.9) < 2e-2
    assert np.median(errors.positions) < 1e-5 and errors.touching.any() == (name != "KUKA")


def test_every_shape_and_joint_matches_and_rests_alike(toy):
    errors = sine_errors(toy, 100)
    assert errors.touching.mean() > 0.5 and np.quantile(errors.velocities, 0.9) < 1e-2
    ours, theirs = (comparison.resting_height(toy, toy.worlds(1, engine)) for engine in ("compiled", "stock"))
    assert ours == pytest.approx(theirs, abs=0.01)


def test_a_reset_a_push_and_each_variation_mean_the_same(toy):
    start = {"base_position": (1, 2, 3), "base_orientation": (0.5, 0.1, -0.3, 0.8), "base_velocity": (1, 0, 2)}
    start |= {"base_angular_velocity": (0, 3, 1), "joint_velocities": (1, -1, 0.2), "joint_positions": 0.1}
    start |= {"mass_scale": np.random.default_rng(0).uniform(0.5, 2, (2, 5)), "motor_strength": [[0.5], [2]]}
    compiled, stock = (toy.worlds(2, engine) for engine in ("compiled", "stock"))
    assert_alike(first := compiled.reset(**start), stock.reset(**start), 1e-5)
    np.testing.assert_allclose([first.base_position[0], first.base_velocity[0]], [(1, 2, 3), (1, 0, 2)], atol=1e-5)
    for worlds in (compiled, stock):
        worlds.push((0, 1, 0), rows=[1])
    assert_alike(compiled.step([9, 0, 0]), stock.step([9, 0, 0]), 2e-3)


@ENGINES
def test_the_floor_carries_the_weight_and_its_friction_stops_a_slide(engine, tmp_path):
    worlds = bullet(urdf(tmp_path, link("box", mass=2))).worlds(2, engine)
    worlds.reset(friction=[0, 1], base_velocity=(1, 0, 0), mass_scale=1.5)
    state = [worlds.step(np.zeros((2, 0))) for _ in range(90)][-1]
    assert state.contact_forces[1, 0, 2] == pytest.approx(3 * 9.81, rel=0.05)
    assert state.base_velocity[0, 0] > 0.8 and abs(state.base_velocity[1, 0]) < 0.01


@ENGINES
def test_an_episode_depends_on_neither_its_row_nor_the_one_before(engine, toy):
    worlds, states = toy.worlds(3, engine), []
    assert np.isnan(worlds.step([[0, 0, 0], [0, 0, 0], [np.nan, 0, 0]]).joint_velocities[:, 0]).tolist() == [0, 0, 1]
    for row in (0, 2):
        worlds.reset([row], base_velocity=(0, 1, 0))
        states.append([worlds.step([0.2, 1, 0]) for _ in range(40)][-1].link_positions[row])
    assert np.isfinite(states).all() and np.array_equal(*states)


def test_a_snapshot_goes_on_bit_for_bit_in_another_row(toy):
    first, second = toy.worlds(1, "compiled"), toy.worlds(3, "compiled")
    assert [first.step([0.2, 1, 0]) for _ in range(30)][-1].contact_forces.any()
    second.simulation.restore([2], first.simulation.snapshot([0]))
    for _ in range(10):
        assert np.array_equal(first.step([0, -1, 0]).link_positions[0], second.step([0, -1, 0]).link_positions[2])


def test_a_robot_with_nothing_to_touch_has_snapshots(tmp_path):
    path = urdf(tmp_path, link("a", None), link("b", None), joint("a", "b"))
    worlds = bullet(path, fixed_base=True).worlds(2, "compiled")
    worlds.step([[1], [0]])
    worlds.simulation.restore([1], worlds.simulation.snapshot([0]))
    assert len(set(worlds.step(0).joint_positions[:, 0])) == 1


def test_no_link_sinks_however_many_contacts_there_are(tmp_path):
    """The tray's 240 pads take more scratch space than a kernel may take from its caller's stack."""
    pad = '<geom type="box" size=".04 .04 .02" pos="{} {} 0"/>'
    pads = "".join(pad.format(x / 10, y / 10) for x in range(-8, 8) for y in range(-8, 7))
    foot = f'<body name="foot" pos="0 1 0"><joint type="slide" axis="0 0 1"/>{pad.format(0, 0)}</body>'
    body = f'<body name="tray" pos="0 0 .02"><freejoint/>{pads}{foot}</body>'
    (path := tmp_path / "tray.xml").write_text(f"<mujoco><worldbody>{body}</worldbody></mujoco>")
    worlds = bullet(path, solver_iterations=5, timestep=1 / 240).worlds(1, "compiled")
    assert (
        min(
            worlds.step(np.zeros((1, worlds.robot.description.sizes.actuators))).link_positions[0, 1, 2]
            for _ in range(20)
        )
        > 0.015
    )


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("spherical", {}, "link b has a spherical"),
        ("revolute", {"setup": lambda client, body: None}, "other bodies, terrain or closed loops"),
        ("revolute", {"self_collision": True}, "link b has others"),
    ],
)
def test_what_cannot_be_compiled_is_named_and_runs_in_pybullet(kind, settings, cause, tmp_path):
    robot = bullet(urdf(tmp_path, *map(link, "abc"), joint("a", "b", kind), joint("a", "c")), **settings)
    with pytest.raises(InputError, match=cause):
        robot.worlds(1, "compiled")
    worlds = robot.worlds(1)
    assert worlds.engine == "stock" and np.isfinite(worlds.step(0).link_positions).all()


@pytest.mark.slow
def test_a_long_chain_compiles_in_loops_and_matches_at_its_limits(tmp_path):
    parts = [link("l0", mass=5, moment=0.1)]
    for number in range(1, 33):
        parts += [link(f"l{number}", '<sphere radius=".03"/>'), joint(f"l{number - 1}", f"l{number}")]
    robot = bullet(urdf(tmp_path, *parts), joint_positions=(0.3, -0.3) * 16, base_position=(0, 0, 20))
    errors = comparison.step_errors(robot, 10, lambda _, step: np.tile([1, -1], 16))
    assert np.median(errors.velocities) < 1e-3
