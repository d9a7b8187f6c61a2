"""Tells an arm's joints from its gripper's, and gives servos to a file that has none."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from rlspark.errors import InputError
from rlspark.robots.robot import Robot
from rlspark.sim.actuators import force_ranges, transmission
from rlspark.sim.scene.inertia import effective_inertia, rounded
from rlspark.sim.scene.settings import Gains
from rlspark.sim.simulation import Array
from rlspark.tasks.action_modes import target_limits

# A servo reaches its motor's limit at this error in radians, and a finger's at this share of its travel.
_SATURATING_ERROR, _SATURATING_TRAVEL = 0.02, 0.25
# The time that a servo takes to close most of an error.
_LAG_SECONDS, _FINGER_LAG_SECONDS = 0.05, 0.02
# A URDF cannot state its motors' inertia. This much for each N m of effort is between Panda's and SO-101's.
_ARMATURE = 0.003
_MARGIN, _LEAST_GRIP = 0.7, 0.05
_FEWEST_JOINTS = 3


class ArmJoints(NamedTuple):
    """Its numbers are those of the model."""

    hand: int
    """The body that the arm's last joint moves."""
    arm: list[int]
    gripper: list[int]


def find_joints(robot: Robot, fingers: Sequence[str] | None) -> ArmJoints:
    """The hand is where the chain of joints forks. If it never does, its last joint moves a jaw against a fixed one."""
    description, model = robot.description, robot.description.model
    if robot.is_floating or len(description.joints) <= _FEWEST_JOINTS:
        raise InputError(f"{robot.name} needs a fixed base, {_FEWEST_JOINTS} joints or more, and a gripper.")
    bodies = [description.links[link] for link in robot.links(*fingers)] if fingers else description.links
    chains = {_chain(model, description.joints, body) for body in bodies}
    ends = [chain for chain in chains if not any(set(chain) < set(other) for other in chains)]
    arm = [joint for joint in ends[0][: -1 if len(ends) == 1 else None] if all(joint in chain for chain in ends)]
    if len(arm) < _FEWEST_JOINTS:
        raise InputError(f"{robot.name} is not one arm that ends in a gripper. Name one gripper's links with fingers=.")
    beyond = [joint for joint in description.joints if arm[-1] in _chain(model, description.joints, joint, True)[:-1]]
    return ArmJoints(int(model.jnt_bodyid[arm[-1]]), arm, beyond)


def actuators_on(robot: Robot, joints: Sequence[int]) -> list[int]:
    model = robot.description.model
    driving = [actuator for joint in joints for actuator in range(model.nu) if joint in transmission(model, actuator)]
    return list(dict.fromkeys(driving))


def servo_settings(robot: Robot, joints: ArmJoints, kp: Gains | None, kd: Gains | None) -> dict[str, object]:
    """A file keeps its own servos if they take positions, are steady at the timestep, and grip firmly."""
    description, model, numbers = robot.description, robot.description.model, list(robot.description.joints)
    # A file that limits no effort gets enough to hold the arm's weight at a metre.
    efforts = np.where(np.isfinite(robot.effort_limits), robot.effort_limits, 9.81 * robot.mass)
    inertias, settings = effective_inertia(model, numbers, description.start_qpos), dict[str, object]()
    if not robot.files.is_mjcf and robot.armature is None:
        settings["armature"] = _for_joints(_ARMATURE * efforts)
        inertias = inertias + _ARMATURE * efforts
    # MuJoCo finds contact forces as if a servo's damping were explicit. With more than this, a held thing is shaken.
    most_damping = inertias / model.opt.timestep
    if kp is None and kd is None and _has_servos(robot, joints) and _are_fit(robot, joints, most_damping):
        return {}
    is_finger = np.isin(numbers, joints.gripper)
    travels = np.where(model.jnt_limited[numbers], np.ptp(model.jnt_range[numbers], axis=1), 1)
    errors = np.where(is_finger, _SATURATING_TRAVEL * travels, _SATURATING_ERROR)
    lags = np.where(is_finger, _FINGER_LAG_SECONDS, _LAG_SECONDS)
    kp = _for_joints(np.minimum(efforts / errors, _MARGIN * most_damping / lags)) if kp is None else kp
    if kd is None and np.size(kp) in (1, len(numbers)):  # `Robot` explains any other count
        kd = _for_joints(np.minimum(np.multiply(kp, lags), _MARGIN * most_damping))
    return settings | {"kp": kp, "kd": kd or 0.0}


def _are_fit(robot: Robot, joints: ArmJoints, most_damping: Array) -> bool:
    model, damping = robot.description.model, np.zeros(robot.description.model.njnt)
    for actuator in range(model.nu):
        for joint, ratio in transmission(model, actuator).items():
            damping[joint] -= model.actuator_biasprm[actuator, 2] * ratio**2
    # A servo grips by its error alone, which is half of its range on a thing that is half as wide as it opens.
    grips = np.abs(model.actuator_gainprm[:, 0]) * np.ptp(target_limits(robot), axis=0) / 2
    efforts = np.abs(force_ranges(model)).max(axis=1)
    is_weak = np.isfinite(efforts) & (grips < _LEAST_GRIP * efforts)
    is_steady = damping[list(robot.description.joints)] <= most_damping
    return bool(is_steady.all() and not is_weak[actuators_on(robot, joints.gripper)].any())


def _for_joints(values: Array) -> tuple[float, ...]:
    return tuple(rounded(values).tolist())


def _has_servos(robot: Robot, joints: ArmJoints) -> bool:
    model, actuators = robot.description.model, actuators_on(robot, joints.arm)
    if model.na or not robot.position_servos.all() or len(actuators) != len(joints.arm):
        return False
    offsets, stiffnesses = model.actuator_biasprm[actuators, :2].T
    is_direct = all(transmission(model, each) == {joint: 1} for each, joint in zip(actuators, joints.arm, strict=True))
    return is_direct and not offsets.any() and bool((model.actuator_gainprm[actuators, 0] == -stiffnesses).all())


def _chain(model: mujoco.MjModel, joints: Sequence[int], end: int, is_joint: bool = False) -> tuple[int, ...]:
    """Those of `joints` between the base and a body, or a joint."""
    body = model.jnt_bodyid[end] if is_joint else end
    if not body:
        return ()
    own = [joint for joint in joints if model.jnt_bodyid[joint] == body and (not is_joint or joint <= end)]
    return (*_chain(model, joints, model.body_parentid[body]), *own)
