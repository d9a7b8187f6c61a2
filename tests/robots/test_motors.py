"""Motors, servos and the limits of a URDF's joints, judged from first principles in real MuJoCo."""

from itertools import pairwise

import numpy as np
import pytest

from rlspark import InputError, Robot
from rlspark.sim.simulation import Lag
from tests.robots.files import SCENE, mjcf, play, urdf

MOUNTED = {"fixed_base": True, "base_position": (0, 0, 2)}


def wheel(name="wheel", moment=0.01, inside="", kind="continuous", parent="base", centre=0):
    moments = f'ixx="{moment}" iyy="{moment}" izz="{moment}" ixy="0" ixz="0" iyz="0"'
    inertial = f'<inertial><origin xyz="{centre} 0 0"/><mass value="1"/><inertia {moments}/></inertial>'
    ends = f'<parent link="{parent}"/><child link="{name}"/><axis xyz="0 1 0"/>'
    return f'<link name="{name}">{inertial}</link><joint name="{name}" type="{kind}">{ends}{inside}</joint>'


def bench(folder, *wheels, **settings):
    return Robot(urdf(folder, '<link name="base"/>', *wheels), **MOUNTED, **settings)


def test_a_torque_meets_only_the_files_inertia_and_stops_at_the_effort_limit(tmp_path):
    robot = bench(tmp_path, wheel(inside='<limit effort="2" velocity="100"/>'))
    state = play(robot, 50, 1)
    assert state.torques[0, 0] == 2 and state.joint_velocities[0, 0] == pytest.approx(2 / 0.01 * robot.step_seconds)


@pytest.mark.parametrize(("moment", "damping"), [(1e-5, 0), (0.01, 0), (0.001, 0.5)])
def test_a_motor_stops_at_its_velocity_limit(moment, damping, tmp_path):
    robot = bench(
        tmp_path, wheel(moment=moment, inside=f'<limit effort="5" velocity="2"/><dynamics damping="{damping}"/>')
    )
    with robot.worlds(2, "stock") as worlds:
        speeds = np.array([worlds.step([[5], [-5]]).joint_velocities[:, 0] for _ in range(30)])
    assert np.abs(speeds).max() < 2.05 and speeds[-1] == pytest.approx((2, -2), abs=0.01)


def test_a_slow_light_joint_gives_its_whole_effort_against_a_stop_that_does_not_yield(tmp_path):
    limit = '<limit lower="-.1" upper=".1" effort="5" velocity="2"/>'
    state = play(bench(tmp_path, wheel(moment=1e-3, inside=limit, kind="revolute")), 9, 30)
    assert state.torques[0, 0] == 5 and state.joint_positions[0, 0] == pytest.approx(0.1, abs=0.002)


def test_dry_friction_holds_without_creep(tmp_path):
    robot = bench(tmp_path, wheel(inside='<dynamics friction="2"/>'))
    assert abs(play(robot, 1, 60).joint_positions[0, 0]) < 0.002 < 1 < play(robot, 3, 60).joint_positions[0, 0]


def test_stiff_gains_on_a_light_arm_settle_and_gentle_ones_add_no_armature(tmp_path):
    limit, names = '<limit effort="3" velocity="10"/>', ["base", "a", "b", "c"]
    arm = [wheel(name, 1e-5, limit, parent=parent, centre=0.01) for parent, name in pairwise(names)]
    stiff = bench(tmp_path, *arm, kp=1000, kd=2.7)
    state = play(stiff, (1, -1, 0.5), 60)
    np.testing.assert_allclose(
        [state.joint_positions[0], state.joint_velocities[0]], [(1, -1, 0.5), (0, 0, 0)], atol=1e-3
    )
    assert "get armature" in stiff.warnings[0]
    assert np.abs(play(stiff.with_settings(armature=0), (1, -1, 0.5), 60).joint_velocities).max() > 1
    assert not stiff.with_settings(kp=0.1, kd=0.001).description.model.dof_armature.any()


def test_a_mimic_follows_from_the_start_and_has_no_motor(tmp_path):
    follower = wheel("other", inside='<mimic joint="wheel" multiplier="-2" offset=".1"/>')
    robot = bench(tmp_path, wheel(), follower, kp=(5, 0), kd=0.5)
    assert robot.actuator_names == ("wheel",) and robot.start_pose.tolist() == [0, 0.1]
    with robot.worlds(1, "stock") as worlds:
        assert worlds.reset(joint_positions=1, motor_strength=(1, 1)).joint_positions[0] == pytest.approx((1, -1.9))
    for targets in ([0.3], [0.3, 7]):
        assert play(robot, targets, 120).joint_positions[0] == pytest.approx((0.3, -0.5), abs=0.002)


def test_kp_takes_the_files_actuators_in_the_order_of_their_joints_and_keeps_their_limits(tmp_path):
    robot = Robot(mjcf(tmp_path, SCENE), kp=(200, 100), kd=3, **MOUNTED)
    assert robot.actuator_names == ("left", "right") and robot.start_controls.tolist() == [0.1, -0.2]
    assert play(robot, (9, -9), 1).torques[0].tolist() == [6, -4, 0]
    assert play(robot, (0.3, -0.4), 100).joint_positions[0, :2] == pytest.approx((0.3, -0.4), abs=0.02)


def test_kp_holds_a_fixed_tendon_and_refuses_a_thruster(tmp_path):
    fingers = "".join(f'<body><joint name="{name}"/><geom size=".1" contype="0"/></body>' for name in "ab")
    tendon = '<tendon><fixed name="grip"><joint joint="a" coef=".5"/><joint joint="b" coef=".5"/></fixed></tendon>'
    hand = f'<worldbody><body pos="0 0 1"><site name="nozzle"/>{fingers}</body></worldbody>{tendon}'
    robot = Robot(mjcf(tmp_path, f'{hand}<actuator><motor tendon="grip"/></actuator>'), kp=20, kd=2)
    assert robot.actuator_names == ("grip",)
    assert play(robot, 0.4, 200).joint_positions[0] == pytest.approx((0.4, 0.4), abs=0.002)
    with pytest.raises(InputError, match="kp cannot take the place of actuator jet"):
        Robot(mjcf(tmp_path, f'{hand}<actuator><motor name="jet" site="nozzle"/></actuator>'), kp=20)


def test_our_motors_take_none_of_the_files_defaults(tmp_path):
    defaults = '<default><position kp="50" gear="9" ctrlrange="0 .1" timeconst=".5"/></default>'
    body = '<body><joint actuatorfrcrange="-7 7"/><inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/></body>'
    robot = Robot(mjcf(tmp_path, f"{defaults}<worldbody>{body}</worldbody>"))
    assert robot.effort_limits.tolist() == [7] and play(robot, -3, 2).torques[0, 0] == -3


def test_a_motor_on_each_joint_takes_the_place_of_the_files_and_keeps_their_limits(tmp_path):
    robot = Robot(mjcf(tmp_path, SCENE), motor_on_each_joint=True)
    assert robot.actuator_names == robot.joint_names == ("left", "right", "tail") and not robot.start_controls.any()
    assert play(robot, [9, -9, 9], 1).torques[0] == pytest.approx([6, -4, 9])


def test_a_mimics_own_motor_drives_its_leader_too(tmp_path):
    wheels = wheel(), wheel("twin", inside='<mimic joint="wheel"/>')
    robot = bench(tmp_path, *wheels, motor_on_each_joint=True)
    assert play(robot, [0, 1], 1).joint_velocities[0] == pytest.approx([robot.step_seconds / 0.02] * 2, rel=0.01)


@pytest.mark.parametrize("simulator", ["mujoco", "pybullet"])
@pytest.mark.parametrize("engine", ["stock", "compiled"])
def test_each_engine_holds_a_late_command_and_follows_the_torque_speed_line(simulator, engine, tmp_path):
    # The line falls from 4 N m at 5 rad/s to nothing at 10, and meets the damper's 0.4 * speed at 20 / 3 rad/s.
    motor = {"speed_limit": 10, "corner_speed": 0.5, "damping": 0.4, "simulator": simulator}
    robot = bench(tmp_path, wheel(inside='<limit effort="4" velocity="99"/>'), **motor)
    with robot.worlds(3, engine) as worlds:
        speeds = worlds.step(1.0, Lag(np.zeros((3, 1)), np.array([0, 1, 4]))).joint_velocities[:, 0]
        assert speeds[0] > 1.1 * speeds[1] > 0.9 and speeds[2] == 0
        for _ in range(20):
            state = worlds.step([[9], [-9], [1]])
    assert state.joint_velocities[:, 0] == pytest.approx((20 / 3, -20 / 3, 2.5), rel=0.01)
