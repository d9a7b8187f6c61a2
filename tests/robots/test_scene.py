"""What a file and its settings become: the base, the floor, the start and collisions, judged in real MuJoCo."""

from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest

from rlspark import InputError, Robot
from tests.robots.files import SCENE, joint, link, mjcf, play, urdf

BALL = '<sphere radius=".13"/>'
ARM = '<body name="arm"><joint name="j" axis="0 1 0"/><geom type="capsule" size=".02" fromto="0 0 0 .3 0 0"/></body>'


def plain_loop(path, controls, substeps):
    model = mujoco.MjModel.from_xml_path(str(path))
    data = mujoco.MjData(model)
    if model.nkey:
        mujoco.mj_resetDataKeyframe(model, data, 0)
    for data.ctrl[:] in controls:
        mujoco.mj_step(model, data, substeps)
    mujoco.mj_kinematics(model, data)
    return data


@pytest.mark.parametrize("name", ["scene", "ant", "hopper", "humanoid", "pusher_v5", "swimmer"])
def test_mjcf_with_no_settings_gives_the_states_of_a_plain_loop(name, tmp_path):
    path = (
        mjcf(tmp_path, SCENE) if name == "scene" else Path(gymnasium.__file__).parent / f"envs/mujoco/assets/{name}.xml"
    )
    robot = Robot(path)
    controls = np.random.default_rng(0).uniform(-1, 1, (30, len(robot.actuator_names)))
    with robot.worlds(1, "stock") as worlds:
        state = [worlds.step(each) for each in controls][-1]
    data = plain_loop(path, controls, robot.substeps)
    np.testing.assert_allclose(state.joint_velocities[0], [data.joint(n).qvel[0] for n in robot.joint_names], atol=1e-5)
    np.testing.assert_allclose(state.link_positions[0], data.xpos[list(robot.description.links)], atol=1e-6)


def test_a_scene_gives_the_defaults_and_its_objects_are_not_the_robots(tmp_path):
    robot = Robot(mjcf(tmp_path, SCENE))
    assert robot.link_names == ("trunk", "left", "right", "tail") and robot.joint_names == ("left", "right", "tail")
    assert robot.actuator_names == ("right_servo", "left") and robot.start_controls.tolist() == [-0.2, 0.5]
    assert (robot.mass, robot.timestep, robot.fixed_base, robot.warnings) == (5, 0.004, False, [])
    assert robot.start_pose.tolist() == [0.1, -0.2, 0] and robot.effort_limits.tolist() == [6, 4, np.inf]


def test_fixing_a_base_keeps_the_keyframe_and_the_filter_of_its_children(tmp_path):
    robot = Robot(mjcf(tmp_path, SCENE), fixed_base=True)
    state = play(robot, robot.start_controls, 5)
    assert robot.start_pose.tolist() == [0.1, -0.2, 0] and robot.description.start_qpos[:3].tolist() == [1, 0, -0.4]
    np.testing.assert_allclose(state.base_position[0], (0, 0, -0.2))
    assert not state.contact_forces.any()


def test_a_new_pose_stands_on_the_scenes_own_floor(tmp_path):
    state = Robot(mjcf(tmp_path, SCENE), joint_positions=0).worlds(1, "stock").reset()
    assert state.base_position[0, 2] == pytest.approx(-0.5 + 0.1)


@pytest.mark.parametrize(("fixed_base", "height"), [(None, 1), (True, 1), (False, 0.1)])
def test_a_welded_base_stays_unless_it_is_freed(fixed_base, height, tmp_path):
    path = mjcf(tmp_path, f'<worldbody><body pos="0 0 1"><geom type="box" size=".1 .1 .1"/>{ARM}</body></worldbody>')
    assert play(Robot(path, fixed_base=fixed_base), 0, 200).base_position[0, 2] == pytest.approx(height, abs=0.005)


@pytest.mark.parametrize(("position", "height"), [(None, 2), ((0, 0, 3), 3)])
def test_a_mocap_base_starts_at_its_keyframe_or_where_it_is_put(position, height, tmp_path):
    path = mjcf(
        tmp_path, f'<worldbody><body mocap="true">{ARM}</body></worldbody><keyframe><key mpos="0 0 2"/></keyframe>'
    )
    assert play(Robot(path, base_position=position), 0, 1).base_position[0, 2] == height


def test_bodies_that_the_file_would_fuse_stay_links(tmp_path):
    base = f'<body name="base" pos="0 0 1"><geom size=".1"/>{ARM}</body>'
    robot = Robot(mjcf(tmp_path, f'<compiler fusestatic="true"/><worldbody>{base}</worldbody>'))
    assert robot.link_names == ("base", "arm")


def test_two_arms_are_one_robot_and_move_together(tmp_path):
    arm = '<frame pos="0 {1} 1" euler="0 0 90"><body name="{0}"><joint name="{0}"/><geom size=".1"/></body></frame>'
    arms, motors = arm.format("left", 0) + arm.format("right", 1), '<motor joint="left"/><motor joint="right"/>'
    path = mjcf(tmp_path, f"<worldbody>{arms}</worldbody><actuator>{motors}</actuator>")
    robot = Robot(path, base_position=(5, 0, 2), base_orientation=(0, 0, 0, 1))
    positions = robot.worlds(1, "stock").reset().link_positions[0, robot.links("left", "right")]
    np.testing.assert_allclose(positions, [(5, 0, 2), (6, 0, 2)], atol=1e-6)


@pytest.mark.parametrize(
    ("scenery", "masks", "height"),
    [
        ("", "", 0.1),
        ("", 'contype="2" conaffinity="4"', 0.1),
        ('<geom type="box" size=".1 1 1" pos="2 0 0"/>', "", 0.1),
        ('<geom type="box" size="1 1 .1" pos="0 0 -.3"/>', "", -0.1),
    ],
)
def test_a_file_gets_our_floor_unless_something_lies_under_it(scenery, masks, height, tmp_path):
    path = mjcf(tmp_path, f'<worldbody>{scenery}<body><freejoint/><geom size=".1" {masks}/></body></worldbody>')
    assert play(Robot(path), 0, 100).base_position[0, 2] == pytest.approx(height, abs=0.002)


def test_our_floor_takes_the_files_default_contact_and_not_its_default_shape(tmp_path):
    default = '<default><geom type="capsule" size=".03" fromto="0 0 0 .3 0 0" friction=".2"/></default>'
    robot = Robot(mjcf(tmp_path, f"{default}<worldbody><body><freejoint/><geom/></body></worldbody>"))
    assert play(robot, 0, 50).base_position[0, 2] == pytest.approx(0.03, abs=0.001)
    assert robot.description.model.geom("floor").friction[0] == 0.2


def test_a_urdf_starts_on_the_floor_with_its_joints_within_their_limits(tmp_path):
    robot = Robot(urdf(tmp_path, link("a", BALL), link("b", None), joint("a", "b")), joint_positions=5)
    state = robot.worlds(1, "stock").reset()
    np.testing.assert_allclose([state.base_position[0, 2], state.joint_positions[0, 0]], [0.13, 0.3], atol=1e-6)


@pytest.mark.parametrize("fixed_base", [None, False])
def test_a_urdfs_world_link_keeps_its_name_and_holds_the_robot_unless_it_is_freed(fixed_base, tmp_path):
    robot = Robot(
        urdf(tmp_path, '<link name="world"/>', link("a"), joint("world", "a", "fixed")), fixed_base=fixed_base
    )
    assert robot.link_names == ("world", "a") and robot.is_floating == (fixed_base is False)


def test_the_floor_does_not_hold_a_mounted_robot_that_starts_inside_it():
    robot = Robot("cartpole.urdf", fixed_base=True)
    state = play(robot, (20, 0), 10)
    assert state.joint_velocities[0, 0] > 0.3 and not state.contact_forces.any()
    assert len(robot.warnings) == 1 and "floor is lowered" in robot.warnings[0]
    assert "slideBar, has no mass" in Robot("cartpole.urdf").warnings[0]


def test_an_arm_that_grazes_the_floor_keeps_it(tmp_path):
    robot = Robot(mjcf(tmp_path, f'<worldbody><body pos="0 0 .015">{ARM}</body></worldbody>'))
    state = play(robot, 0, 50)
    assert state.contact_forces[0, 1, 2] > 1 and abs(state.joint_positions[0, 0]) < 0.02


def touching(robot, **start):
    with robot.worlds(1, "stock") as worlds:
        worlds.reset(**start)
        forces = worlds.step(0).contact_forces[0]
    return {name for name, force in zip(robot.link_names, forces, strict=True) if force.any()}


def test_self_collision_merges_welded_links_and_takes_pairs_to_exclude(tmp_path):
    links = link("base", BALL), link("cover", BALL), link("left", BALL), link("right", None), link("pad", BALL)
    joints = (
        joint("base", "cover", "fixed"),
        joint("base", "left"),
        joint("base", "right"),
        joint("right", "pad", "fixed"),
    )
    path, mounted = urdf(tmp_path, *links, *joints), {"fixed_base": True, "base_position": (0, 0, 1), "substeps": 1}
    assert touching(Robot(path, **mounted)) == set()
    assert touching(robot := Robot(path, self_collision=True, **mounted)) == {"left", "pad"}
    assert "push apart, unless they are in exclude_collisions: left and pad" in robot.warnings[0]
    assert touching(Robot(path, self_collision=True, exclude_collisions=[("l*", "right")], **mounted)) == set()
    with pytest.raises(InputError, match="Give self_collision=True"):
        Robot(path, exclude_collisions=[("left", "right")])


@pytest.mark.parametrize(("elbow", "hit"), [(0, {"base", "hand"}), (2.8, set())])
def test_a_hand_hits_its_own_base_unless_it_starts_inside_it(elbow, hit, tmp_path):
    links = link("base", BALL), link("upper", BALL), link("fore", None), link("hand", BALL)
    joints = joint("base", "upper"), joint("upper", "fore", "continuous"), joint("fore", "hand", "continuous")
    settings = {"joint_positions": (0, elbow, 0), "fixed_base": True, "base_position": (0, 0, 1), "substeps": 1}
    robot = Robot(urdf(tmp_path, *links, *joints), self_collision=True, **settings)
    assert touching(robot, joint_positions=(0, 2.8, 0)) == hit


@pytest.mark.parametrize(
    ("settings", "hit"),
    [
        ({}, {"left", "right"}),
        ({"self_collision": False}, set()),
        ({"exclude_collisions": [("left", "right")]}, set()),
    ],
)
@pytest.mark.parametrize("by_pair", [False, True])
def test_an_mjcf_files_own_collisions_can_be_turned_off_but_for_the_floor(settings, hit, by_pair, tmp_path):
    masks, pair = ('contype="0"', '<pair geom1="left" geom2="right"/>') if by_pair else ("", "")
    leg = '<body name="{0}" pos="0 {1} 0"><joint type="slide" axis="0 1 0"/><geom name="{0}" size=".1" {2}/></body>'
    legs = leg.format("left", 0.09, masks) + leg.format("right", -0.09, masks)
    body = f'<body name="hip"><freejoint/><inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>{legs}</body>'
    robot = Robot(mjcf(tmp_path, f"<worldbody>{body}</worldbody><contact>{pair}</contact>"), substeps=1, **settings)
    assert touching(robot, base_position=(0, 0, 1)) == hit
    assert touching(robot, base_position=(0, 0, 0.09)) == {"left", "right"}


def test_a_model_that_mujoco_refuses_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match=r"MuJoCo cannot load .*toy\.xml.*mass"):
        Robot(mjcf(tmp_path, "<worldbody><body><joint/></body></worldbody>"))
