"""Torque motors for a file that has no actuators, and position servos for `kp`."""

from typing import NamedTuple

import mujoco
import numpy as np

from rlspark.errors import InputError
from rlspark.sim.actuators import force_ranges, transmission
from rlspark.sim.scene.draft import Draft
from rlspark.sim.scene.settings import SceneSettings
from rlspark.sim.simulation import Array

_JOINT, _TENDON = mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_TENDON


class _Drive(NamedTuple):
    """A joint or a fixed tendon that has a motor. `place` is that of its first joint among the robot's."""

    place: int
    kind: mujoco.mjtTrn
    target: str
    forces: Array


def keeps_actuators(model: mujoco.MjModel, settings: SceneSettings) -> bool:
    return bool(model.nu) and settings.kp is None and not settings.motor_on_each_joint


def add_motors(draft: Draft, settings: SceneSettings) -> None:
    """Keeps the file's own actuators, unless the settings put others in their place."""
    if keeps_actuators(draft.model, settings):
        return
    if settings.motor_on_each_joint:
        own = {drive.target: drive for drive in _take_actuators(draft) if drive.kind == _JOINT}
        drives = [own.get(drive.target, drive) for drive in _drives_on_joints(draft)]
    elif draft.model.nu:
        _require_joint_actuators(draft)
        drives = _take_actuators(draft)
    else:
        drives = [drive for drive in _drives_on_joints(draft) if drive.target not in draft.file.mimics]
    kp, kd = (_gains(draft, drives, name, getattr(settings, name) or 0.0) for name in ("kp", "kd"))
    for drive, stiffness, damping in zip(drives, kp, kd, strict=True):
        actuator = draft.spec.add_actuator(draft.empty.default)
        actuator.name, actuator.trntype, actuator.target = drive.target, drive.kind, drive.target
        is_limited = bool(np.isfinite(drive.forces).all())
        if is_limited:
            actuator.forcelimited, actuator.forcerange = True, drive.forces
        if settings.kp is not None:
            actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
            actuator.gainprm[0], actuator.biasprm[1:3] = stiffness, (-stiffness, -damping)
        elif is_limited:
            actuator.ctrllimited, actuator.ctrlrange = True, drive.forces


def _drives_on_joints(draft: Draft) -> list[_Drive]:
    model, drives = draft.model, []
    for place, name in enumerate(draft.joint_names):
        joint = model.joint(name).id
        forces = model.jnt_actfrcrange[joint] if model.jnt_actfrclimited[joint] else np.array([-np.inf, np.inf])
        drives.append(_Drive(place, _JOINT, name, forces))
    return drives


def _require_joint_actuators(draft: Draft) -> None:
    model = draft.model
    for number in range(model.nactuator):
        if not any(transmission(model, number).values()):
            raise InputError(
                f"kp cannot take the place of actuator {model.actuator(number).name or number} of {draft.name}, which "
                "drives no hinge, slide or fixed tendon. Leave kp out, and step takes the file's own controls."
            )


def _take_actuators(draft: Draft) -> list[_Drive]:
    """Deletes the file's actuators. Returns what they drove, in the order of the joints, with their summed forces."""
    model, joints, drives = draft.model, draft.joints, dict[tuple[bool, str], _Drive]()
    for number, forces in enumerate(force_ranges(model)):
        if not any((ratios := transmission(model, number)).values()):
            continue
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
