"""`Robot`, its worlds, their pictures, and `rlspark check-robot`."""

import ctypes.util
import dataclasses
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from rlspark import InputError, Robot
from rlspark.cli.main import main
from rlspark.robots import comparison
from rlspark.sim.simulation import Variation
from tests.robots.files import SCENE, everything, joint, link, mjcf, urdf

NOSLIP = SCENE.replace("<option", '<option noslip_iterations="2"')


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return Robot(everything(tmp_path_factory.mktemp("toy")), kp=3, kd=0.1)


@pytest.mark.parametrize(
    ("settings", "simulator"),
    [
        ({}, "mujoco"),
        ({"solver_iterations": 9}, "pybullet"),
        ({"setup": lambda client, body: None}, "pybullet"),
        ({"solver_iterations": 9, "simulator": "mujoco"}, "mujoco"),
    ],
)
def test_the_simulator_is_mujoco_unless_a_setting_is_pybullets(settings, simulator, toy):
    assert Robot(toy.path, **settings).simulator == simulator


def test_a_robot_travels_and_changes_simulator_without_its_files(tmp_path):
    robot = Robot(path := urdf(tmp_path, link("box", mass=3)))
    assert Robot(urdf(tmp_path, link("box", mass=4))).digest != robot.digest
    path.unlink()
    other = pickle.loads(sent := pickle.dumps(robot)).in_simulator("pybullet")
    assert (other.simulator, other.mass, other.digest, robot.simulator) == ("pybullet", 3, robot.digest, "mujoco")
    assert b"MjModel" not in sent


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kp": [1, 2]}, r"kp has 2 numbers, and toy\.urdf has 3 joints: to_revolute"),
        ({"kd": 1}, "Give kp too"),
        ({"simulator": "bullet"}, "pybullet"),
        ({"simulator": "mujoco", "setup": print}, 'needs simulator="pybullet"'),
        ({"self_collision": True, "exclude_collisions": [("base", "fixd")]}, "Did you mean 'fixed'"),
    ],
)
def test_a_wrong_setting_is_named(settings, message, toy):
    with pytest.raises(InputError, match=message):
        Robot(toy.path, **settings)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda worlds: worlds.step(np.zeros(4)), r"shape \(2, 3\) or \(3,\), not \(4,\)"),
        (lambda worlds: worlds.step(None), "must be an array of numbers"),
        (lambda worlds: worlds.reset(fricton=1), "Did you mean 'friction'"),
        (lambda worlds: worlds.reset([2]), "from 0 to 1"),
        (lambda worlds: worlds.reset(mass_scale=0), "mass_scale must be above 0"),
        (lambda worlds: worlds.reset(kd_scale=(1, -1, 1)), "kd_scale must be 0 or more"),
        (lambda worlds: worlds.reset(com_offset=np.nan), "com_offset must be finite"),
        (lambda worlds: worlds.reset(base_orientation=0), "is a quaternion"),
        (lambda worlds: worlds.push(np.inf), "must be finite"),
    ],
)
def test_a_wrong_call_is_named(call, message, toy):
    with pytest.raises(InputError, match=message):
        call(toy.worlds(2, "stock"))


@pytest.mark.parametrize("name", [name for name in Variation._fields if not name.startswith("object_")])
def test_each_variation_changes_its_own_world_and_lasts_until_its_next_reset(name, toy, tmp_path):
    path = everything(tmp_path)
    path.write_text(path.read_text().replace("<dynamics", '<dynamics friction=".01"'))
    worlds = Robot(path, kp=3, kd=0.1, armature=0.01).worlds(3, "stock")
    worlds.reset([1, 2], **{name: 0.05})
    worlds.reset([2])
    plain, varied, again = [worlds.step(0.2) for _ in range(30)][-1].joint_positions
    assert (plain == again).all() and np.abs(plain - varied).max() > 1e-4


def test_an_offset_is_one_vector_or_one_for_each_link_or_world(toy):
    worlds, offsets = toy.worlds(2, "stock"), np.tile([0.1, 0.2, 0.3], (2, 5, 1))
    for form in (offsets[0, 0], offsets[0], offsets, offsets.reshape(2, 15)):
        np.testing.assert_array_equal(worlds.start_rows(2, {"com_offset": form})[1][:, 9:24], offsets.reshape(2, 15))


def test_both_engines_start_push_and_step_alike(toy):
    start = {"base_position": (1, 2, 3), "base_orientation": (0.5, 0.1, -0.3, 0.8), "base_angular_velocity": (0, 3, 1)}
    states = []
    for engine in ("compiled", "stock"):
        worlds = toy.worlds(2, engine)
        assert worlds.reset(motor_strength=[[0.5], [2]], **start).base_position[1].tolist() == [1, 2, 3]
        worlds.push((0, 1, 0), rows=[1])
        states.append(worlds.step([9, 0, 0]))
    for name in ("joint_velocities", "torques", "base_velocity", "link_positions"):
        np.testing.assert_allclose(*(getattr(state, name) for state in states), atol=1e-3)
    assert states[0].base_velocity[1, 1] > 0.5 > abs(states[0].base_velocity[0, 1])
    np.testing.assert_allclose(states[0].in_base_frame(np.tile([0, 0, -1], (2, 1))), states[0].down, atol=1e-6)


def test_auto_says_why_it_uses_the_real_simulator(tmp_path, caplog):
    (tmp_path / "sticky.xml").write_text(f"<mujoco>{NOSLIP}</mujoco>")
    robot = Robot(tmp_path / "sticky.xml")
    with pytest.raises(InputError, match="noslip"):
        robot.worlds(1, "compiled")
    assert robot.worlds(1).engine == "stock" and "runs in MuJoCo itself" in caplog.text and "noslip" in caplog.text


def test_check_robot_shows_the_robot_and_compares_the_engines(toy, capsys):
    assert main(["check-robot", str(toy.path), "--steps", "20", "--set", "kp=3", "--set", "kd=0.1"]) == 0
    report = capsys.readouterr().out
    assert "5 kg, 5 links, 3 joints, 3 actuators, free base" in report and "The engines agree" in report
    assert "to_prismatic 0 -0.3 0.3 5 9" in " ".join(report.split())
    assert all(words in report for words in ("starts at", "velocities", "after a drop", "Steps a second"))


def test_check_robot_sees_an_engine_that_differs(toy, capsys, monkeypatch):
    from rlspark.sim.mujoco import compiled

    engine = compiled.CompiledMujoco
    monkeypatch.setattr(
        compiled, "CompiledMujoco", lambda each, size: engine(dataclasses.replace(each, substeps=3), size)
    )
    monkeypatch.setattr(comparison, "steps_a_second", lambda robot, worlds: 1)
    assert main(["check-robot", str(toy.path), "--steps", "20", "--set", "kp=3", "--set", "kd=0.1"]) == 1
    assert "The engines differ" in capsys.readouterr().out


def test_an_approximation_is_measured_where_links_touch(tmp_path):
    box = (
        '<body><joint type="slide" axis="1 0 0" range="-.1 .1"/><geom type="box" size=".1 .1 .1" pos="{} 0 1"/></body>'
    )
    apart, near = (
        Robot(mjcf(tmp_path, f"<worldbody><body>{box.format(0)}{box.format(x)}</body></worldbody>")) for x in (1, 0.25)
    )
    assert comparison.self_contact_errors(apart, 20) is None
    errors = comparison.self_contact_errors(near, 20)
    assert 0 < len(errors.touching) < 20 and errors.touching.all() and errors.velocities.max() < 1e-4


def test_check_robot_never_agrees_without_joints_or_without_an_engine(tmp_path, capsys):
    for path, words in {urdf(tmp_path, link("box")): "no joints", mjcf(tmp_path, NOSLIP): "noslip"}.items():
        assert main(["check-robot", str(path)]) == 1
        assert words in (report := capsys.readouterr().out) and "agree" not in report


PICTURES = """
import sys, numpy as np, rlspark
with rlspark.Robot(sys.argv[1]).worlds(2, "stock") as worlds:
    state = worlds.reset(base_position=[(0, 0.5, -0.4), (30, 0, -0.4)])
    views = [worlds.picture(state, row, camera=name, size=(64, 48)) for row in (0, 1) for name in (None, "above")]
np.save(sys.argv[2], views)
"""


def draw(folder, **environment):
    """In a process of its own, since OpenGL stays loaded."""
    command = [sys.executable, "-c", PICTURES, mjcf(folder, SCENE), folder / "views.npy"]
    kept = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "MUJOCO_GL")}
    return subprocess.run(command, env=kept | environment, capture_output=True, text=True)


@pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="MuJoCo needs EGL to draw without a display")
def test_the_side_view_follows_the_robot_and_a_files_camera_stays(tmp_path):
    assert draw(tmp_path).stderr == ""
    red, green, _ = np.moveaxis(np.load(tmp_path / "views.npy").astype(int), -1, 0)
    is_trunk, is_ball = green > 2 * red + 20, red > 2 * green + 20
    assert is_trunk.any(axis=(1, 2)).tolist() == [True, True, True, False]
    assert np.argwhere(is_trunk[1])[:, 0].max() < 24 and np.argwhere(is_ball[1])[:, 1].min() > 32


def test_with_no_driver_a_picture_says_what_to_install(tmp_path):
    failed = draw(tmp_path, __EGL_VENDOR_LIBRARY_FILENAMES=str(tmp_path / "none.json"))
    assert "InputError" in failed.stderr and "apt install libegl1" in failed.stderr


COLLECTED = """
import sys, mujoco, numpy as np, rlspark
worlds, spare = (rlspark.Robot(sys.argv[1]).worlds(1, "stock") for _ in range(2))
before, _ = (each.picture(each.reset(), size=(64, 48)) for each in (worlds, spare))
render = mujoco.mjr_render
mujoco.mjr_render = lambda *arguments: (spare.close(), render(*arguments))
state = worlds.reset(base_position=(0, 0, 9))
assert not np.array_equal(after := worlds.picture(state, size=(64, 48)), before)
assert np.array_equal(after, worlds.picture(state, size=(64, 48)))
"""


@pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="MuJoCo needs EGL to draw without a display")
def test_a_picture_is_whole_though_other_worlds_are_freed_while_it_is_drawn(tmp_path):
    subprocess.run([sys.executable, "-c", COLLECTED, mjcf(tmp_path, SCENE)], check=True)


def test_a_ball_joint_is_named_since_the_state_has_no_place_for_it(tmp_path):
    path = urdf(tmp_path, *map(link, "abc"), joint("a", "b", "spherical"), joint("a", "c"))
    assert "not in joint_names: b." in Robot(path).warnings[0]


def test_a_copy_refuses_a_setting_that_does_not_exist(tmp_path):
    with pytest.raises(InputError, match="substeps"):
        Robot(mjcf(tmp_path, SCENE)).with_settings(substep=2)


def test_a_faulty_file_of_pybullet_data_is_mended_in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r'effort="0.0".* to \./biped/biped2d_pybullet.urdf'):
        Robot("biped/biped2d_pybullet.urdf")


@pytest.mark.parametrize("path", ["bicycle/bike.urdf", "laikago/laikago_toes_zup.urdf"])
def test_pybullets_own_robots_load(path):
    assert Robot(path).joint_names
