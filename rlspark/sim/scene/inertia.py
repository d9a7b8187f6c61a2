"""The inertia that each joint meets, and what follows from it: armature for stiff gains, and speed limits."""

from collections.abc import Mapping

import mujoco
import numpy as np

from rlspark.errors import InputError
from rlspark.sim.actuators import force_ranges, transmission
from rlspark.sim.scene.draft import Draft
from rlspark.sim.scene.settings import SceneSettings
from rlspark.sim.scene.start import joint_limits
from rlspark.sim.simulation import Array

_JOINT = int(mujoco.mjtTrn.mjTRN_JOINT)
_SAMPLED_POSES = 16
# A joint is given at most this many times the least inertia that is stable.
_MARGIN = 1.25
# The engines' speed limit rings ever more if it corrects more than this multiple of an excess in one substep.
_STABLE_GAIN = 4 / 3


def servo_inertia(kp: float, kd: float, timestep: float) -> float:
    """The inertia with which a servo is safely stable.

    MuJoCo takes a servo's stiffness explicitly, and its damping too while it is at its force limit. That is stable
    while the mass matrix exceeds kp h² / 4 + kd h / 2.
    """
    return _MARGIN * (kp * timestep**2 / 4 + kd * timestep / 2)


def steady_servos(draft: Draft, qpos: Array) -> None:
    """Adds armature where the gains need it. A real motor has some, and a URDF cannot state it."""
    model, joints, step = draft.model, draft.joints, draft.model.opt.timestep
    needed = np.zeros(model.njnt)
    for actuator, (_, stiffness, damping) in enumerate(-model.actuator_biasprm[:, :3]):
        for joint, ratio in transmission(model, actuator).items():
            needed[joint] += ratio**2 * servo_inertia(stiffness, damping, step)
    needed = needed[joints]
    if not needed.any():
        return
    inverses = _inverse_masses(model, joints, qpos)
    if np.linalg.eigvalsh(inverses * np.sqrt(np.outer(needed, needed))).max() < 1:
        return
    # A joint that is stable alone may still shake with its neighbour, so it needs up to twice as much.
    lacking = rounded(np.clip(2 * needed - _least_inertia(inverses), 0, needed))
    added = {name: inertia for name, inertia in zip(draft.joint_names, lacking, strict=True) if inertia}
    for name, inertia in added.items():
        draft.spec.joint(name).armature += inertia
    if added:
        amounts = ", ".join(f"{name} {inertia:.2g}" for name, inertia in added.items())
        draft.repairs.append(f"These joints get armature, so that their gains are stable at this timestep: {amounts}.")
        draft.compile()


def speed_limits(draft: Draft, settings: SceneSettings, qpos: Array) -> tuple[Array, Array, Array]:
    """For each actuator, its limit, its slope and its droop, as `Description` has them.

    The slope brings a joint to its limit in one substep. Joints that turn each other overshoot together, so theirs
    is as much gentler as keeps that stable.
    """
    model, limits = draft.model, _top_speeds(draft, settings)
    if not limits:
        return np.full(model.nu, np.inf), np.zeros(model.nu), np.zeros(model.nu)
    joints = model.actuator_trnid[:, 0].tolist()
    inverses = _inverse_masses(model, joints, qpos)
    roots = np.sqrt(np.diagonal(inverses, axis1=1, axis2=2))
    coupling = np.median((np.abs(inverses) / roots[:, :, None] / roots[:, None]).sum(axis=2), axis=0)
    alone = _least_inertia(inverses) / model.opt.timestep + model.dof_damping[model.jnt_dofadr[joints]] / 2
    slopes = alone / np.maximum(coupling / _STABLE_GAIN, 1)
    tops = np.array([limits.get(model.joint(joint).name, np.inf) for joint in joints])
    efforts = np.maximum(abs(force_ranges(model)).max(axis=1), mujoco.mjMINVAL)
    droops = np.where(np.isfinite(tops), tops, 0) * (1 - settings.corner_speed) / efforts
    with np.errstate(divide="ignore"):
        return tops, np.minimum(rounded(slopes), 1 / droops), droops


def _top_speeds(draft: Draft, settings: SceneSettings) -> Mapping[str, float]:
    """By the joint's name."""
    if settings.speed_limit is None:
        if settings.corner_speed < 1 and not draft.file.velocity_limits:
            raise InputError(f"corner_speed is a share of a speed limit, and {draft.name} has none. Give speed_limit.")
        return draft.file.velocity_limits
    model = draft.model
    for actuator in range(model.nactuator):
        if model.actuator_trntype[actuator] != _JOINT or list(transmission(model, actuator).values()) != [1]:
            raise InputError(
                f"speed_limit needs motors that each drive one joint with no gear, and actuator "
                f"{model.actuator(actuator).name or actuator} of {draft.name} does not. Give motor_on_each_joint=True."
            )
    return dict(zip(draft.joint_names, draft.for_joints("speed_limit", settings.speed_limit).tolist(), strict=True))


def effective_inertia(model: mujoco.MjModel, joints: list[int], qpos: Array) -> Array:
    """What each joint meets while all the others are free, in the poses in which that is least."""
    return _least_inertia(_inverse_masses(model, joints, qpos))


def _least_inertia(inverses: Array) -> Array:
    """The very least is left out, since it is nothing in a pose where two axes line up."""
    return np.asarray(np.sort(1 / np.diagonal(inverses, axis1=1, axis2=2), axis=0)[1])


def _inverse_masses(model: mujoco.MjModel, joints: list[int], qpos: Array) -> Array:
    """These joints' part of the inverse mass matrix, at the start and in random poses within the limits."""
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    addresses, dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
    lower, upper = np.clip(joint_limits(model, joints), qpos[addresses] - np.pi, qpos[addresses] + np.pi)
    forces, accelerations = np.eye(model.nv)[dofs], np.empty((len(joints), model.nv))
    inverses = np.empty((_SAMPLED_POSES, len(joints), len(joints)))
    data.qpos[:] = qpos
    for inverse in inverses:
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_makeM, mujoco.mj_factorM):
            stage(model, data)
        mujoco.mj_solveM(model, data, accelerations, forces)
        inverse[:] = accelerations[:, dofs]
        data.qpos[addresses] = lower + (upper - lower) * rng.random(len(joints))
    return inverses


def rounded(values: Array) -> Array:
    """To three digits, so that every kind of CPU builds the same model."""
    return np.array([float(f"{value:.3g}") for value in values])
