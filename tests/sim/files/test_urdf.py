"""What a URDF's links and joints mean. The right values follow from first principles."""

import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlspark import InputError
from rlspark.sim.bullet.client import import_pybullet
from rlspark.sim.files import read_files
from rlspark.sim.files.urdf.inertia import nearest_possible
from rlspark.sim.files.urdf.tree import MAX_LINKS
from tests.sim.files.parts import LIMIT, acceleration, joint, link, load, posed, urdf

WORLD = link("world", None)
BALL = '<sphere radius=".1"/>'


def test_a_link_with_no_inertial_is_a_massless_frame_that_keeps_its_name(tmp_path):
    tool = link("tool", None, shape=BALL), joint("wrist", "tool", "fixed", '<origin xyz="1 0 0"/>')
    robot, model = load(urdf(tmp_path, WORLD, link("wrist"), joint("world", "wrist"), *tool))
    assert robot.link_names == ("world_link", "wrist", "tool") and not robot.repairs
    assert model.body_mass.sum() == 1 and acceleration(model, "to_wrist") == pytest.approx(100)


def test_rpy_turns_about_fixed_axes_and_an_axis_gives_only_a_direction(tmp_path):
    quarter = f'<origin rpy="{np.pi / 2} 0 {np.pi / 2}"/>'
    arm = link("arm", moments=(0.02, 0.04, 0.05), origin=quarter)
    _, model = load(urdf(tmp_path, WORLD, arm, joint("world", "arm", inside=f'{quarter}<axis xyz="0 0 .01"/>{LIMIT}')))
    assert posed(model).joint("to_arm").xaxis == pytest.approx([1, 0, 0])
    assert acceleration(model, "to_arm") == pytest.approx(1 / 0.04)


@pytest.mark.parametrize(
    ("parts", "base", "floats"),
    [
        ([], "body", True),
        ([link("footprint", 0, (0, 0, 0)), joint("footprint", "body", "fixed")], "footprint", True),
        ([WORLD, joint("world", "body", "fixed")], "world_link", False),
        ([WORLD, joint("world", "body", "floating")], "body", True),
        ([WORLD, link("map", None), joint("world", "map", "fixed"), joint("map", "body", "floating")], "body", True),
        ([link("rail", 0), joint("rail", "body", "prismatic")], "rail", False),
    ],
)
def test_the_base_floats_as_the_file_means(parts, base, floats, tmp_path):
    robot, model = load(urdf(tmp_path, link("body"), *parts))
    assert (robot.base, robot.floats, model.body_mass.sum()) == (base, floats, 1)
    assert posed(model).qacc.sum() == pytest.approx(-9.81 if floats or model.nv else 0)


@pytest.mark.parametrize(("kind", "motion"), [("floating", (1, 1, 1)), ("planar", (1, 0, 1)), ("spherical", (0, 0, 0))])
def test_joints_of_several_axes_move_freely_and_take_no_motor(kind, motion, tmp_path):
    stand = WORLD, link("stand"), joint("world", "stand", "fixed")
    robot, model = load(urdf(tmp_path, *stand, link("load"), joint("stand", "load", kind, '<axis xyz="0 2 0"/>')))
    model.opt.gravity, data = 1, mujoco.MjData(model)
    mujoco.mj_step(model, data, 502)
    assert robot.joint_names == () and data.body("load").xpos == pytest.approx(np.divide(motion, 2), abs=0.01)


@pytest.mark.parametrize(
    ("kind", "limit", "ends", "effort", "velocity"),
    [
        ("revolute", LIMIT, [-1, 1], 5, 9),
        ("prismatic", '<limit upper=".2" effort=" 1E+1 " velocity="inf"/>', [0, 0.2], 10, None),
        ("continuous", LIMIT, None, 5, 9),
        ("continuous", "", None, None, None),
        ("revolute", '<limit effort="5" velocity="9"/>', None, 5, 9),
        ("revolute", '<limit lower="1" upper="-1" effort="-1" velocity="-1"/>', None, None, None),
    ],
)
def test_limits_damping_and_friction(kind, limit, ends, effort, velocity, tmp_path):
    inside = f'{limit}<dynamics damping=".5" friction="2"/>'
    robot, model = load(urdf(tmp_path, WORLD, link("arm"), joint("world", "arm", kind, inside)))
    assert (model.jnt_range[0].tolist() if model.jnt_limited[0] else None) == ends
    assert (robot.effort_limits.get("to_arm"), robot.velocity_limits.get("to_arm")) == (effort, velocity)
    assert (model.jnt_actfrcrange[0, 1], model.dof_damping[0], model.dof_frictionloss[0]) == (effort or 0, 0.5, 2)


def test_mimics_follow_through_a_chain_and_past_limits_of_the_wrong_sign(tmp_path):
    slipped = '<limit lower="0" upper=".1" effort="0" velocity="0"/><mimic joint="to_a" multiplier="-2" offset=".1"/>'
    parts = joint("world", "a"), joint("world", "b", inside=slipped)
    last = link("c", None), joint("world", "c", "continuous", '<mimic joint="to_b" multiplier=".5" offset=".2"/>')
    robot, model = load(urdf(tmp_path, WORLD, link("a"), link("b"), *parts, *last))
    model.dof_damping[0], data = 1, mujoco.MjData(model)
    data.qfrc_applied[0] = 0.5
    mujoco.mj_step(model, data, 500)
    a, b, c = data.qpos
    assert a > 0.3 and (b, c) == pytest.approx((0.1 - 2 * a, 0.2 + b / 2), abs=0.01)
    assert robot.mimics == {"to_b": "to_a", "to_c": "to_a"} and "widened: to_b." in robot.repairs[-1]


@pytest.mark.parametrize(("tags", "friction"), [("", 0.5), ('<lateral_friction value=".2"/>', 0.2)])
def test_a_link_slides_on_a_plain_floor_with_its_own_friction(tags, friction, tmp_path):
    robot, _ = load(urdf(tmp_path, link("puck", shape='<box size="1 1 .02"/>', more=f"<contact>{tags}</contact>")))
    robot.spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), pos=(0, 0, -0.01))
    data = mujoco.MjData(model := robot.spec.compile())
    data.qvel[0] = 5
    mujoco.mj_step(model, data, 250)
    assert (5 - data.qvel[0]) / data.time == pytest.approx(9.81 * friction, rel=0.1)


def test_spinning_and_rolling_friction(tmp_path):
    tags = '<contact><spinning_friction value=".1"/><rolling_friction value=".02"/></contact>'
    robot, model = load(urdf(tmp_path, link("ball", shape=BALL, more=tags)))
    assert model.geom_friction[0].tolist() == [0.5, 0.1, 0.02] and model.geom_condim[0] == 6
    assert robot.contacts["ball"].rolling_friction == 0.02


@pytest.mark.parametrize(
    ("arm", "moment", "words"),
    [
        (link("arm", moments=(0.001, 0.009, 0.0101)), 0.0101, "no body can have"),
        (link("arm", moments=(0, 0, 0), shape='<box size=".3 .4 .1"/>'), 0.25 / 12, "box around"),
        (link("arm", moments=(0, 0.02, 0.02)), 0.02, "at 1 mm"),
        (link("arm", moments=(0, 0, 0), origin='<origin xyz=".5 0 0"/>'), 0.25, "at 1 mm"),
    ],
)
def test_a_repair_is_named_and_keeps_the_moment_about_the_hinge(arm, moment, words, tmp_path):
    robot, model = load(urdf(tmp_path, WORLD, arm, joint("world", "arm")))
    assert acceleration(model, "to_arm") == pytest.approx(1 / moment, rel=1e-3)
    assert len(robot.repairs) == 1 and words in robot.repairs[0] and robot.repairs[0].endswith(": arm.")


def test_a_massless_link_between_joints_loads(tmp_path):
    parts = link("cross", None), link("arm"), joint("world", "cross"), joint("cross", "arm", inside=LIMIT)
    robot, model = load(urdf(tmp_path, WORLD, *parts))
    assert acceleration(model, "to_cross") == pytest.approx(100) and robot.repairs[0].endswith("1 mg: cross.")


def test_a_placeholder_inertia_leaves_the_whole_body_as_written(tmp_path):
    base = link("base", 1e-6, (1e-5, 1e-5, 1e-5)).replace('ixz="0"', 'ixz=".015"')
    trunk = link("trunk", 10, (0.1, 0.2, 0.25)), joint("base", "trunk", "fixed", f'<origin rpy="0 0 {np.pi / 2}"/>')
    robot, model = load(urdf(tmp_path, base, *trunk))
    mujoco.mj_mulM(model, posed(model), about_x := np.empty(6), np.eye(6)[3])
    assert about_x[3:] == pytest.approx([0.20001, 0, 0.015]) and robot.repairs[0].endswith(": base.")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.floats(-1, 10), min_size=3, max_size=3), st.sampled_from([(1, 1, 1), (0, 1, 1), (1, 0, 1), (1, 1, 0)])
)
def test_any_moments_become_possible_and_possible_ones_stay(moments, shares):
    least, middle, most = moments = np.sort(moments)
    a, b, c = possible = nearest_possible(moments, np.array(shares))
    assert possible.min() >= 0 and a + b >= c and a + c >= b and b + c >= a
    if least > 0 and least + middle >= most:
        assert possible == pytest.approx(moments)


def test_links_and_joints_are_in_pybullets_order(tmp_path):
    pairs = [("hip", "b"), ("a", "z"), ("hip", "a"), ("b", "y"), ("a", "x"), ("hip", "c")]
    path = urdf(tmp_path, *map(link, ["x", "y", "z", "a", "hip", "c", "b"]), *(joint(*pair) for pair in pairs))
    pybullet, (robot, model) = import_pybullet(), load(path)
    client = pybullet.connect(pybullet.DIRECT)
    body = pybullet.loadURDF(str(path), physicsClientId=client)
    names = [pybullet.getJointInfo(body, number, client)[12].decode() for number in range(6)]
    pybullet.disconnect(client)
    assert robot.link_names == ("hip", *names) == tuple(model.body(number).name for number in range(1, 8))
    assert robot.joint_names == tuple(f"to_{name}" for name in names)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('value="2"', 'value="1,5"', 'Link shin .* <mass value="1,5">'),
        ('value="2"', 'value="nan"', 'Link shin .* <mass value="nan">'),
        ('value="2"', 'value="1_0"', 'Link shin .* <mass value="1_0">'),
        ('value="2"', 'value="-2"', "Link shin .* cannot be negative"),
        ('value="2"', 'value="0"', "Link shin .* has zero inertia or mass"),
        ('ixx="0.01"', 'ixx="-0.01"', "Link hip .* negative moment"),
        ('"0 0 1"', '"0 0 ${pi/2}"', "Joint to_shin .* Write 3 numbers"),
        ('"0 0 1"', '"0,0,1"', "Joint to_shin .* Write 3 numbers"),
        ('"0 0 1"', '"0 0 0"', "Joint to_shin .* direction"),
        ('lower="-1"', 'lower="\u22121"', "Joint to_shin .* Write a number"),
        ('lower="-1" upper="1"', 'lower="0" upper="0"', 'Joint to_shin .* lower="0" upper="0"'),
        ('effort="5"', 'effort="0"', 'Joint to_shin .* effort="0"'),
        ('velocity="9"', 'velocity="0.0"', 'Joint to_shin .* velocity="0.0"'),
        (LIMIT, "", "Joint to_shin .* needs a <limit>"),
        (LIMIT, LIMIT + '<mimic joint="other"/>', "to_shin .* mimics other"),
        (LIMIT, LIMIT + '<mimic joint="to_shin"/>', "follows it in turn"),
        ("revolute", "screw", "Joint to_shin .* type screw"),
        (BALL, "<cone/>", "Link shin .* <cone>"),
        (BALL, "<box size=.2/>", "as XML.* link shin"),
        ("<collision>", '<collision concave="yes">', "Link shin .* concave"),
        ('<child link="shin"', '<child link="foot"', "names the link foot"),
        ("</robot>", link("hip") + "</robot>", "2 have hip"),
        ("</robot>", link("rod") + "</robot>", "one link with no parent, and has hip, rod"),
        ("</robot>", link("rod") + joint("rod", "rod") + "</robot>", "closed loop: rod"),
        ("</robot>", joint("hip", "shin").replace("to_", "") + "</robot>", "second parent, a closed loop"),
        ("</robot>", "<loop_joint/></robot>", "closes a loop with <loop_joint>"),
        ("robot", "sdf", "starts with <sdf>"),
    ],
)
def test_a_fault_is_refused_by_name(old, new, message, tmp_path):
    path = urdf(tmp_path, link("hip"), link("shin", 2, shape=BALL), joint("hip", "shin"))
    path.write_text(path.read_text().replace(old, new), "utf-8")
    with pytest.raises(InputError, match=message):
        load(path)


def test_the_limit_of_links_is_the_true_one(tmp_path):
    parts = [link("0"), *(link(n, None) + joint(n - 1, n, "fixed", "") for n in range(1, MAX_LINKS + 1))]
    assert load(urdf(tmp_path, *parts[:-1]))[1].nbody == MAX_LINKS + 1
    with pytest.raises(InputError, match="The limit is 1,000"):
        read_files(urdf(tmp_path, *parts))
