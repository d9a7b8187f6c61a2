"""Tells an arm's joints from its gripper's, and finds gains for their servos."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from rlspark.errors import InputError
from rlspark.robots.robot import Robot
from rlspark.sim.actuators import transmission
from rlspark.sim.description import HINGE
from rlspark.sim.outlines import solid_geoms
from rlspark.sim.scene.inertia import effective_inertia, rounded
from rlspark.sim.scene.settings import Gains
from rlspark.sim.simulation import Array

# A servo reaches its motor's limit at this error in radians.
_SATURATING_ERROR = 0.02
# A finger of an arm of 1 kg grips so hard at an error of this share of its travel. A heavier arm's grips harder.
_GRIP_NEWTONS, _GRIPPING_TRAVEL, _LEAST_LEVER = 4.0, 0.25, 0.05
# The time that a servo takes to close most of an error.
_LAG_SECONDS, _FINGER_LAG_SECONDS = 0.05, 0.02
# A URDF cannot state its motors' inertia. This much for each N m of effort is between Panda's and SO-101's.
_ARMATURE = 0.003
_CLOSING_SECONDS, _STUCK_ERROR = 0.6, 0.1
# Of a finger on its servo, in rad/s and as a share of critical damping.
_LEAST_FREQUENCY, _DAMPING_RATIO = 7.0, 0.7
_MARGIN = 0.7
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
    """Gains with which the arm glides from one target to the next, and the fingers grip moderately."""
    description, model, numbers = robot.description, robot.description.model, list(robot.description.joints)
    # A file that limits no effort gets enough to hold the arm's weight at a metre.
    efforts = np.where(np.isfinite(robot.effort_limits), robot.effort_limits, 9.81 * robot.mass)
    inertias, settings = effective_inertia(model, numbers, description.start_qpos), dict[str, object]()
    is_finger = np.isin(numbers, joints.gripper)
    lags = np.where(is_finger, _FINGER_LAG_SECONDS, _LAG_SECONDS)
    wanted = np.where(is_finger, [_grip_stiffness(robot, joint) for joint in numbers], efforts / _SATURATING_ERROR)
    if not robot.files.is_mjcf and robot.armature is None:
        # Files give fingers a placeholder of an effort, whose inertia their servos could not move.
        armature = np.minimum(_ARMATURE * efforts, wanted * lags**2)
        settings["armature"], inertias = _for_joints(armature), inertias + armature
    # MuJoCo finds contact forces as if a servo's damping were explicit. With more than this, a held thing is shaken.
    most_damping = _MARGIN * inertias / model.opt.timestep
    # Whatever the grip, the fingers must overcome their joints' own losses and inertia in good time.
    dofs = model.jnt_dofadr[joints.gripper]
    losses = model.dof_damping[dofs].sum() / _CLOSING_SECONDS + model.dof_frictionloss[dofs].sum() / _STUCK_ERROR
    stiffness = np.minimum(wanted, most_damping / lags)
    stiffness = np.maximum(stiffness, np.maximum(losses, inertias * _LEAST_FREQUENCY**2) * is_finger)
    if kp is not None and np.size(kp) in (1, len(numbers)):  # `Robot` explains any other count
        stiffness = np.broadcast_to(kp, len(numbers))
    against_ringing = 2 * _DAMPING_RATIO * np.sqrt(stiffness * inertias) - model.dof_damping[model.jnt_dofadr[numbers]]
    damping = np.minimum(np.maximum(stiffness * lags, against_ringing * is_finger), most_damping)
    return settings | {
        "kp": _for_joints(stiffness) if kp is None else kp,
        "kd": _for_joints(damping) if kd is None else kd,
    }


def _grip_stiffness(robot: Robot, joint: int) -> float:
    """A servo grips by its error alone. Too weak a grip drops a thing, and too strong a one squeezes it out."""
    model, data = robot.description.model, robot.description.ground.data
    moved = solid_geoms(model) & [joint in _chain(model, [joint], body) for body in model.geom_bodyid]
    ends = np.linalg.norm(data.geom_xpos[moved] - data.xanchor[joint], axis=1) + model.geom_rbound[moved] / 2
    lever = ends.max(initial=_LEAST_LEVER) if model.jnt_type[joint] == HINGE else 1.0
    travel = np.ptp(model.jnt_range[joint]) if model.jnt_limited[joint] else 1.0
    return float(_GRIP_NEWTONS * robot.mass ** (1 / 3) * lever / (_GRIPPING_TRAVEL * travel))


def _for_joints(values: Array) -> tuple[float, ...]:
    return tuple(rounded(values).tolist())


def _chain(model: mujoco.MjModel, joints: Sequence[int], end: int, is_joint: bool = False) -> tuple[int, ...]:
    """Those of `joints` between the base and a body, or a joint."""
    body = model.jnt_bodyid[end] if is_joint else end
    if not body:
        return ()
    own = [joint for joint in joints if model.jnt_bodyid[joint] == body and (not is_joint or joint <= end)]
    return (*_chain(model, joints, model.body_parentid[body]), *own)
