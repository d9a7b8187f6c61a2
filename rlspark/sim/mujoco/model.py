"""Reads an `MjModel` as constants for the compiler."""

import mujoco
import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlspark.sim.algebra import quaternion_rotation
from rlspark.sim.compiler import Vector
from rlspark.sim.tree import Tree


def known(numbers: ArrayLike) -> Vector:
    """Python's floats. What is whole but for rounding becomes whole, so that products with 0 and 1 are never traced."""
    array = np.asarray(numbers, float)
    return np.where(np.isclose(array, array.round(), rtol=0, atol=1e-13), array.round(), array).astype(object)


def known_quaternion(wxyz: ArrayLike) -> Vector:
    return known(np.roll(wxyz, -1))


def known_rotation(wxyz: ArrayLike) -> Vector:
    return known(quaternion_rotation(known_quaternion(wxyz)))


def nonzero(values: ArrayLike) -> list[int]:
    """The numbers of the joints, bodies or tendons for which a field is set."""
    return list(np.flatnonzero(values).tolist())


def is_disabled(model: mujoco.MjModel, flag: str) -> bool:
    return bool(model.opt.disableflags & int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}")))


def is_implicit(model: mujoco.MjModel) -> bool:
    return bool(model.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST)


def is_elliptic(model: mujoco.MjModel) -> bool:
    return bool(model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC)


def gravity(model: mujoco.MjModel) -> Vector:
    return known(model.opt.gravity * (not is_disabled(model, "gravity")))


def tree_of(model: mujoco.MjModel) -> Tree:
    return Tree(tuple(model.body_parentid.tolist()), tuple(model.dof_bodyid.tolist()))


def placement(model: mujoco.MjModel, body: int) -> tuple[Vector, Vector]:
    """A body's position and orientation in its parent. A mocap body stays where the first keyframe has it."""
    if (mocap := model.body_mocapid[body]) >= 0 and model.nkey:
        position, wxyz = model.key_mpos[0].reshape(-1, 3)[mocap], model.key_mquat[0].reshape(-1, 4)[mocap]
        return known(position), known_quaternion(wxyz / np.linalg.norm(wxyz))
    return known(model.body_pos[body]), known_quaternion(model.body_quat[body])


def joints_of(model: mujoco.MjModel, body: int) -> range:
    return range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body])


def driven_joints(model: mujoco.MjModel) -> NDArray[np.int32]:
    """Each actuator's joint, or -1 if it acts through a tendon or a site."""
    is_direct = model.actuator_trntype <= int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)
    return np.where(is_direct, model.actuator_trnid[:, 0], -1)


def addresses(model: mujoco.MjModel, joint: int) -> tuple[int, int]:
    """Where a joint starts among the positions, and among the velocities."""
    return int(model.jnt_qposadr[joint]), int(model.jnt_dofadr[joint])
