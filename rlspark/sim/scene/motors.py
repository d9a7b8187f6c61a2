"""Torque motors, position servos, and the inertia and speed limits that go with them."""

from typing import NamedTuple

import mujoco
import numpy as np

from rlspark.core.errors import InputError
from rlspark.sim.actuators import force_ranges, transmission
from rlspark.sim.scene.draft import Draft
from rlspark.sim.scene.settings import SceneSettings
from rlspark.sim.scene.start import joint_limits
from rlspark.sim.simulation import Array

_JOINT, _TENDON = mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_TENDON
_SAMPLED_POSES = 16
# How many times the least stable inertia a joint gets, since its neighbours shake along with it.
_MARGIN = 2


class _Drive(NamedTuple):
    """A joint or a fixed tendon that has a motor. `place` is that of its first joint among the robot's."""

    place: int
    kind: mujoco.mjtTrn
    target: str
    forces: Array


def add_motors(draft: Draft, settings: SceneSettings) -> None:
    """Keeps the file's own actuators, unless `kp` puts a servo in their place."""
    if draft.model.nu and settings.kp is None:
        return
    drives = _take_actuators(draft) if draft.model.nu else _drives_on_joints(draft)
    kp, kd = (_gains(draft, drives, name, getattr(settings, name) or 0.0) for name in ("kp", "kd"))
    for drive, stiffness, damping in zip(drives, kp, kd, strict=True):
        actuator = draft.spec.add_actuator()
        actuator.name, actuator.trntype, actuator.target = drive.target, drive.kind, drive.target
        _make_plain(actuator)
        is_limited = bool(np.isfinite(drive.forces).all())
        if is_limited:
            actuator.forcelimited, actuator.forcerange = True, drive.forces
        if settings.kp is not None:
            actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
            actuator.gainprm[0], actuator.biasprm[1:3] = stiffness, (-stiffness, -damping)
        elif is_limited:
            actuator.ctrllimited, actuator.ctrlrange = True, drive.forces


def _make_plain(actuator: mujoco.MjsActuator) -> None:
    """Undoes the file's defaults, which a new actuator inherits."""
    plain = mujoco.MjSpec().add_actuator()
    for name in (
        "gaintype", "gainprm", "biastype", "biasprm", "dyntype", "dynprm", "gear", "ctrlspec", "inheritrange",
        "actdim", "actrange", "ctrlrange", "forcerange", "armature", "damping", "delay", "nsample", "group",
    ):  # fmt: skip
        setattr(actuator, name, getattr(plain, name))
    actuator.ctrllimited = actuator.forcelimited = actuator.actlimited = False


def _drives_on_joints(draft: Draft) -> list[_Drive]:
    model, drives = draft.model, []
    for place, name in enumerate(draft.joint_names):
        if name not in draft.file.mimics:
            joint = model.joint(name).id
            forces = model.jnt_actfrcrange[joint] if model.jnt_actfrclimited[joint] else np.array([-np.inf, np.inf])
            drives.append(_Drive(place, _JOINT, name, forces))
    return drives


def _take_actuators(draft: Draft) -> list[_Drive]:
    """Deletes the file's actuators. Returns what they drove, in the order of the joints, with their summed forces."""
    model, joints, drives = draft.model, draft.joints, dict[tuple[bool, str], _Drive]()
    for number, forces in enumerate(force_ranges(model)):
        if not (ratios := transmission(model, number)):
            raise InputError(
                f"kp cannot take the place of actuator {model.actuator(number).name or number} of {draft.name}, which "
                "drives no hinge, slide or fixed tendon. Leave kp out, and step takes the file's own controls."
            )
        is_tendon, gear = model.actuator_trntype[number] == int(_TENDON), model.actuator_gear[number, 0]
        target = (draft.spec.tendons if is_tendon else draft.spec.joints)[model.actuator_trnid[number, 0]]
        target.armature += model.actuator_armature[number] * gear**2
        target.damping += np.array([model.actuator_damping[number], *model.actuator_dampingpoly[number]]) * gear**2
        forces = np.sort(forces * gear)
        if earlier := drives.get((is_tendon, target.name)):
            forces += earlier.forces
        place = min(map(joints.index, ratios))
        drives[is_tendon, target.name] = _Drive(place, _TENDON if is_tendon else _JOINT, target.name, forces)
    for actuator in list(draft.spec.actuators):
        draft.spec.delete(actuator)
    return sorted(drives.values(), key=lambda drive: drive.place)


def _gains(draft: Draft, drives: list[_Drive], name: str, value: float | tuple[float, ...]) -> Array:
    if isinstance(value, tuple) and len(value) == len(drives):
        return np.array(value)
    return draft.for_joints(name, value)[[drive.place for drive in drives]]


def set_armature(draft: Draft, armature: float | tuple[float, ...]) -> None:
    for name, inertia in zip(draft.joint_names, draft.for_joints("armature", armature), strict=True):
        draft.spec.joint(name).armature = inertia


def steady_servos(draft: Draft, qpos: Array) -> None:
    """Adds the armature that the gains need, which a real motor has and a URDF cannot state.

    MuJoCo takes a servo's stiffness explicitly, and its damping too while it is at its force limit. That is stable
    while kp h² / 4 + kd h / 2 is less than the joint's inertia.
    """
    model, step = draft.model, draft.model.opt.timestep
    least = np.zeros(model.njnt)
    for actuator, (_, stiffness, damping) in enumerate(-model.actuator_biasprm[:, :3]):
        for joint, ratio in transmission(model, actuator).items():
            least[joint] += ratio**2 * (stiffness * step**2 / 4 + damping * step / 2)
    lacking = _rounded(_MARGIN * least[draft.joints] - effective_inertia(model, draft.joints, qpos))
    added = {name: inertia for name, inertia in zip(draft.joint_names, lacking, strict=True) if inertia > 0}
    for name, inertia in added.items():
        draft.spec.joint(name).armature += inertia
    if added:
        amounts = ", ".join(f"{name} {inertia:.2g}" for name, inertia in added.items())
        draft.repairs.append(f"These joints get armature, so that their gains are stable at this timestep: {amounts}.")
        draft.compile()


def speed_limits(draft: Draft, qpos: Array) -> tuple[Array, Array]:
    """For each actuator, its limit and the slope that brings its joint to that limit in one substep."""
    model, limits = draft.model, draft.file.velocity_limits
    if not limits:
        return np.full(model.nu, np.inf), np.zeros(model.nu)
    joints = model.actuator_trnid[:, 0].tolist()
    slopes = effective_inertia(model, joints, qpos) / model.opt.timestep + model.dof_damping[model.jnt_dofadr[joints]]
    return np.array([limits.get(model.joint(joint).name, np.inf) for joint in joints]), _rounded(slopes)


def effective_inertia(model: mujoco.MjModel, joints: list[int], qpos: Array) -> Array:
    """What each joint meets while all the others are free, in the poses in which that is least.

    The very least is left out, since it is nothing where two axes line up.
    """
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    addresses, dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
    lower, upper = joint_limits(model, joints)
    lower, upper = np.maximum(lower, qpos[addresses] - np.pi), np.minimum(upper, qpos[addresses] + np.pi)
    forces, accelerations, inertias = np.eye(model.nv)[dofs], np.empty((len(joints), model.nv)), []
    data.qpos[:] = qpos
    for _ in range(_SAMPLED_POSES if joints else 0):
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_makeM, mujoco.mj_factorM):
            stage(model, data)
        mujoco.mj_solveM(model, data, accelerations, forces)
        inertias.append(1 / accelerations[np.arange(len(joints)), dofs])
        data.qpos[addresses] = lower + (upper - lower) * rng.random(len(joints))
    return np.sort(inertias, axis=0)[1] if joints else np.zeros(0)


def _rounded(values: Array) -> Array:
    """To three digits, so that every kind of CPU builds the same model."""
    return np.array([float(f"{value:.3g}") for value in values])
