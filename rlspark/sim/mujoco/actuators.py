"""The forces of actuators whose gain and bias are affine in their length and speed."""

from typing import NamedTuple

import mujoco
import numpy as np

from rlspark.sim.algebra import ZERO, force_at, join
from rlspark.sim.compiler import Condition, Scalar, Vector, clip, maximum, minimum, select, vector
from rlspark.sim.description import BALL, Description
from rlspark.sim.mujoco.kinematics import Jacobian, Kinematics, combined, rate
from rlspark.sim.mujoco.lengths import Length, joint_length, tendon_length
from rlspark.sim.mujoco.model import addresses, driven_joints, is_disabled, known, known_rotation, nonzero
from rlspark.sim.mujoco.parameters import Parameters
from rlspark.sim.mujoco.varying import first_actuators, servo_kinds


class Damper(NamedTuple):
    """A force that falls by `coefficient` for each unit of speed along `jacobian`."""

    coefficient: Scalar
    jacobian: Jacobian


class Actuation(NamedTuple):
    forces: Vector
    """On each degree of freedom."""
    efforts: list[Scalar]
    """Each actuator's own force, before its world's motor strength."""
    dampers: list[Damper]


def actuate(
    description: Description,
    kinematics: Kinematics,
    parameters: Parameters,
    commands: Vector,
    loads: Vector,
    added: Vector,
) -> Actuation:
    """`added` are forces that count towards each joint's limit. See `Description` for `loads`."""
    model, strengths = description.model, parameters.memory["motor_strength"]
    actuation = Actuation(added.copy(), [], [])
    for actuator, command in enumerate(commands):
        length = _transmission(kinematics, actuator)
        speed = rate(length.jacobian, kinematics.speeds)
        constant, by_length, by_speed = _coefficients(model, parameters, actuator, command)
        effort, is_free = constant + by_length * length.value + by_speed * speed, True
        if (limits := _force_range(description, actuator, speed, loads)) is not None:
            effort, is_free = _limited(effort, *limits)
        for dof, entry in length.jacobian.items():
            actuation.forces[dof] += entry * (effort * strengths[actuator])
        actuation.efforts.append(effort)
        # A force that is held at a limit does not change with speed.
        actuation.dampers.append(Damper(select(is_free, -by_speed, 0.0) * strengths[actuator], length.jacobian))
    drivers = first_actuators(model)
    for joint in nonzero(model.jnt_actfrclimited):
        _, dof = addresses(model, joint)
        limits = known(model.jnt_actfrcrange[joint]) * (strengths[drivers[joint]] if joint in drivers else 1.0)
        actuation.forces[dof], is_free = _limited(actuation.forces[dof], *limits)
        for actuator in nonzero(driven_joints(model) == joint):
            coefficient, jacobian = actuation.dampers[actuator]
            actuation.dampers[actuator] = Damper(select(is_free, coefficient, 0.0), jacobian)
    return actuation


def next_loads(description: Description, actuation: Actuation, speed_changes: Vector) -> Vector:
    """The part of each actuator's force that did not go into a change of its speed."""
    parts = zip(actuation.efforts, actuation.dampers, known(description.speed_slopes), strict=True)
    return vector(*(effort - slope * rate(damper.jacobian, speed_changes) for effort, damper, slope in parts))


def _force_range(description: Description, actuator: int, speed: Scalar, loads: Vector) -> Vector | None:
    model = description.model
    limits = known(model.actuator_forcerange[actuator]) if model.actuator_forcelimited[actuator] else None
    if not np.isfinite(top := float(description.speed_limits[actuator])):
        return limits
    slope = float(description.speed_slopes[actuator])
    load = loads[actuator] * float(description.load_shares(description.speed_slopes)[actuator])
    left = minimum(load, 0.0) + (-top - speed) * slope, maximum(load, 0.0) + (top - speed) * slope
    return vector(*(each if limits is None else clip(each, *limits) for each in left))


def _coefficients(model: mujoco.MjModel, parameters: Parameters, actuator: int, command: Scalar) -> Vector:
    """Those of 1, of the length and of the speed, in the actuator's force."""
    if model.actuator_ctrllimited[actuator] and not is_disabled(model, "clampctrl"):
        command = clip(command, *known(model.actuator_ctrlrange[actuator]))
    gain, bias = known(model.actuator_gainprm[actuator, :3]), known(model.actuator_biasprm[actuator, :3])
    if model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED:
        gain[1:] = 0.0
    if model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE:
        bias[:] = 0.0
    holds_position, holds_speed = (kinds[actuator] for kinds in servo_kinds(model))
    kp = parameters.memory["kp_scale"][actuator] if holds_position else 1.0
    kd = parameters.memory["kd_scale"][actuator]
    return join(gain * ((kd if holds_speed else kp) * command) + bias * vector(kp, kp, kd))


def _limited(force: Scalar, low: Scalar, high: Scalar) -> tuple[Scalar, Condition]:
    return clip(force, low, high), (force > low) & (force < high)


def _transmission(kinematics: Kinematics, actuator: int) -> Length:
    """A site has no length in MuJoCo, and an actuator that reads a ball joint's is not compiled."""
    model = kinematics.model
    kind, target = model.actuator_trntype[actuator], int(model.actuator_trnid[actuator, 0])
    gear = known(model.actuator_gear[actuator])
    if kind == mujoco.mjtTrn.mjTRN_SITE:
        body = model.site_bodyid[target]
        frame = kinematics.frames[body]
        axes = frame.rotation @ known_rotation(model.site_quat[target])
        force = force_at(frame.point(known(model.site_pos[target])), axes @ gear[:3]) + join(axes @ gear[3:], ZERO)
        return Length(0.0, kinematics.jacobian(body, force))
    if kind == mujoco.mjtTrn.mjTRN_TENDON:
        length = tendon_length(kinematics, target)
    elif model.jnt_type[target] == BALL:
        return Length(0.0, dict(enumerate(gear[:3], addresses(model, target)[1])))
    else:
        length = joint_length(kinematics, target)
    return Length(length.value * gear[0], combined((gear[0], length.jacobian)))
