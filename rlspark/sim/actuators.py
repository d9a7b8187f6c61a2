"""What a model's actuators drive, how hard, and what their controls mean."""

import mujoco
import numpy as np

from rlspark.sim.simulation import Array

_ANY = [-np.inf, np.inf]


def transmission(model: mujoco.MjModel, actuator: int) -> dict[int, float]:
    """By joint, the torque for each unit of force. Empty unless it drives a hinge, a slide or a fixed tendon."""
    kind, target = mujoco.mjtTrn(model.actuator_trntype[actuator]), int(model.actuator_trnid[actuator, 0])
    gear = float(model.actuator_gear[model.actuator_outadr[actuator], 0])
    if kind in (kind.mjTRN_JOINT, kind.mjTRN_JOINTINPARENT):
        return {target: gear} if model.jnt_type[target] >= int(mujoco.mjtJoint.mjJNT_SLIDE) else {}
    if kind == kind.mjTRN_TENDON and model.wrap_type[model.tendon_adr[target]] == int(mujoco.mjtWrap.mjWRAP_JOINT):
        path = range(model.tendon_adr[target], model.tendon_adr[target] + model.tendon_num[target])
        return {int(model.wrap_objid[at]): gear * float(model.wrap_prm[at]) for at in path}
    return {}


def control_names(model: mujoco.MjModel) -> tuple[str, ...]:
    """An actuator with no name has that of its joint. One with several inputs gives `name/0`, `name/1` and so on."""
    names: list[str] = []
    for actuator, inputs in enumerate(model.actuator_ctrlnum):
        joints = [model.joint(joint).name for joint in transmission(model, actuator)]
        name = model.actuator(actuator).name or "+".join(joints) or f"unnamed_actuator{actuator}"
        names += [name] if inputs == 1 else [f"{name}/{number}" for number in range(inputs)]
    return tuple(names)


def control_ranges(model: mujoco.MjModel) -> Array:
    return np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, _ANY)


def force_ranges(model: mujoco.MjModel) -> Array:
    """The least and the most force of each actuator, before its gear. A plain motor's controls bound it too."""
    ranges, controls = (
        np.where(model.actuator_forcelimited[:, None], model.actuator_forcerange, _ANY),
        control_ranges(model),
    )
    for actuator in np.flatnonzero(_has_fixed_gain(model) & (model.actuator_biastype == 0)):
        if gain := model.actuator_gainprm[actuator, 0]:
            ranges[actuator] = np.sort(gain * controls[model.actuator_ctrladr[actuator]]).clip(*ranges[actuator])
    return ranges


def effort_limits(model: mujoco.MjModel) -> Array:
    """For each of the model's joints, the most torque that it can be given. Infinite where nothing bounds that."""
    sums: dict[int, float] = {}
    for actuator, forces in enumerate(force_ranges(model)):
        for joint, ratio in transmission(model, actuator).items():
            if ratio:
                sums[joint] = sums.get(joint, 0) + abs(ratio) * abs(forces).max()
    own = np.where(model.jnt_actfrclimited, abs(model.jnt_actfrcrange).max(axis=1), np.inf)
    return np.minimum(own, [sums.get(joint, np.inf) for joint in range(model.njnt)])


def position_servos(model: mujoco.MjModel) -> Array:
    """For each control, whether it is a target position."""
    is_affine = model.actuator_biastype == int(mujoco.mjtBias.mjBIAS_AFFINE)
    is_servo = _has_fixed_gain(model) & is_affine & (model.actuator_biasprm[:, 1] != 0)
    return np.repeat(is_servo & (model.actuator_gainprm[:, 0] != 0), model.actuator_ctrlnum)


def resting_controls(model: mujoco.MjModel, qpos: Array) -> Array:
    """The controls with which no motor or servo pushes in this pose."""
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_transmission):
        stage(model, data)
    controls = np.zeros(model.nu)
    for control in np.flatnonzero(position_servos(model)):
        actuator = np.repeat(np.arange(model.nactuator), model.actuator_ctrlnum)[control]
        gain, (offset, stiffness) = model.actuator_gainprm[actuator, 0], model.actuator_biasprm[actuator, :2]
        controls[control] = -stiffness / gain * data.actuator_length[model.actuator_outadr[actuator]] - offset / gain
    return controls


def _has_fixed_gain(model: mujoco.MjModel) -> Array:
    """Whether an actuator's force, once it has settled, grows in proportion to its one control."""
    dynamics = mujoco.mjtDyn
    settles = [int(kind) for kind in (dynamics.mjDYN_NONE, dynamics.mjDYN_FILTER, dynamics.mjDYN_FILTEREXACT)]
    return np.asarray((model.actuator_gaintype == 0) & np.isin(model.actuator_dyntype, settles))
