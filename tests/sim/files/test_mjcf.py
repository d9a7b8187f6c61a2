"""MJCF files, judged by what MuJoCo itself makes of them."""

from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest
from PIL import Image

from rlspark import InputError
from rlspark.sim.files import build_spec, read_files
from rlspark.sim.files.documents import MAX_DEPTH
from tests.sim.files.parts import corners, load, stl, write

ARM = """<mujoco><compiler assetdir="../assets"/>
<default><default class="seen"><geom type="mesh" contype="0" conaffinity="0"/></default></default>
<asset><mesh file="hull.stl" scale="2 2 2"/><mesh file="weight.stl"/><mesh name="skin" file="other/hull.stl"/>
  <texture type="2d" file="paint.png"/><material name="paint" texture="paint"/></asset>
<worldbody><body name="base" pos="0 0 1"><freejoint/><inertial pos="0 0 0" mass="2" diaginertia="1 1 1"/>
  <geom type="mesh" mesh="hull"/><geom class="seen" mesh="skin" material="paint"/>
  <body euler="0 30 0"><joint name="a" range="-90 90" actuatorfrcrange="-7 7"/><geom class="seen" mesh="weight"/></body>
  <body name="finger"><joint name="b"/><joint axis="1 0 0"/><geom size=".1"/></body></body></worldbody>
<equality><joint joint1="b" joint2="a"/></equality><actuator><motor joint="a"/></actuator></mujoco>"""
SCENE = """<mujoco><worldbody><geom type="plane" size="1 1 1"/><body name="cube"><freejoint/><geom size=".1"/></body>
</worldbody><include file="parts/arm.xml"/></mujoco>"""


@pytest.fixture
def scene(tmp_path):
    for name, half in {"hull": 0.1, "weight": 0.05, "other/hull": 0.3}.items():
        write(tmp_path / f"assets/{name}.stl", stl(corners(half, half, half)))
    Image.new("RGB", (2, 2)).save(tmp_path / "assets/paint.png")
    write(tmp_path / "robot/parts/arm.xml", ARM)
    return write(tmp_path / "robot/scene.xml", SCENE)


def states(model):
    data = mujoco.MjData(model)
    data.ctrl = 0.3
    mujoco.mj_step(model, data, 300)
    return data.qpos.tolist()


def test_a_scene_steps_as_in_mujoco_with_or_without_what_is_only_seen(scene):
    theirs, (robot, model), (_, seen) = mujoco.MjModel.from_xml_path(str(scene)), load(scene), load(scene, visual=True)
    assert states(model) == states(seen) == states(theirs)
    assert (model.nmesh, model.ntex, seen.nmesh, seen.ntex) == (2, 0, 3, 1)
    assert (robot.base, robot.floats, robot.effort_limits, robot.mimics) == ("base", True, {"a": 7}, {"b": "a"})
    assert robot.link_names == tuple(model.body(number).name for number in range(1, model.nbody))
    assert robot.joint_names == ("a", "b", "unnamed_joint2")


@pytest.mark.parametrize("name", ["hopper", "humanoid", "pusher_v5"])
def test_gymnasiums_robots_step_as_in_mujoco(name):
    path = Path(gymnasium.__file__).parent / f"envs/mujoco/assets/{name}.xml"
    assert states(load(path)[1]) == states(mujoco.MjModel.from_xml_path(str(path)))


def test_an_attached_model_brings_its_own_assets(scene):
    attached = """<mujoco><asset><model name="arm" file="robot/scene.xml"/></asset>
    <worldbody><frame pos="1 0 0"><attach model="arm" body="base" prefix="left/"/></frame></worldbody></mujoco>"""
    path = write(scene.parents[1] / "cell.xml", attached)
    robot, model = load(path)
    assert robot.base == "left/base" and states(model) == states(mujoco.MjModel.from_xml_path(str(path)))


def test_only_a_mesh_that_collides_or_weighs_is_needed(scene):
    expected = states(load(scene)[1])
    for name in ("other/hull.stl", "paint.png"):
        (scene.parents[1] / "assets" / name).unlink()
    assert states(load(scene, visual=True)[1]) == expected
    (scene.parents[1] / "assets/weight.stl").unlink()
    with pytest.raises(InputError, match=r"needs weight for its contacts or its mass.*weight\.stl"):
        read_files(scene)


def test_a_bundle_needs_no_folder_and_an_edited_mesh_is_read_afresh(scene, tmp_path):
    before, mass = read_files(scene), load(scene)[1].body_mass[3]
    write(tmp_path / "assets/weight.stl", stl(corners(0.1, 0.05, 0.05)))
    after = read_files(scene)
    for folder in ("assets", "robot"):
        (tmp_path / folder).rename(tmp_path / f"moved-{folder}")
    masses = [build_spec(files, visual=True).spec.compile().body_mass[3] for files in (before, after)]
    assert masses == pytest.approx(np.multiply(mass, (1, 2))) and before.digest != after.digest


@pytest.mark.parametrize(
    ("inside", "message"),
    [
        ('<include file="toy.xml"/>', "includes itself"),
        ('<include file="gone.xml"/>', r"gone\.xml cannot be read"),
        ('\n<!--\n-->\n<worldbody><body\npos="0 0 0">\n<geom size="1,5"/></body></worldbody>', "size.* line 6"),
        ('<worldbody><body><geom size="1" mass="NaN"/></body></worldbody>', 'mass="NaN"'),
        ("<worldbody/>", "has no <body>"),
    ],
)
def test_a_fault_is_refused_with_its_place(inside, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(write(tmp_path / "toy.xml", f"<mujoco>{inside}</mujoco>"))


def test_the_limit_of_nesting_is_the_true_one(tmp_path):
    def chain(bodies):
        return write(
            tmp_path / "toy.xml", f"<mujoco><worldbody>{'<body>' * bodies}{'</body>' * bodies}</worldbody></mujoco>"
        )

    assert load(chain(MAX_DEPTH - 2))[1].nbody == MAX_DEPTH - 1
    with pytest.raises(InputError, match=f"limit of {MAX_DEPTH}"):
        read_files(chain(MAX_DEPTH - 1))
