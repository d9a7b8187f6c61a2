"""The bodies of a scene that are not the robot's, and their part of each world's numbers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from rlspark.sim.simulation import Array, ObjectMotion, split

_Joint, _MESH = mujoco.mjtJoint, int(mujoco.mjtGeom.mjGEOM_MESH)


class SceneObject(NamedTuple):
    """Its numbers are those of the model."""

    name: str
    body: int
    free_joint: int | None
    joints: tuple[int, ...]
    """Its hinges and slides."""
    why_not_resized: str | None


def find_objects(
    model: mujoco.MjModel, links: Sequence[int], added: Sequence[str], has_terrain: bool
) -> tuple[SceneObject, ...]:
    """The scene's bodies that can move, and the `added` ones."""
    bodies = [body for body in range(1, model.nbody) if body not in links]
    wanted = [body for body in bodies if model.body_treeid[body] >= 0 or model.body(body).name in added]
    return tuple(_object(model, body, has_terrain) for body in wanted)


def motions_of(objects: Sequence[SceneObject], rows: Array) -> Iterator[tuple[SceneObject, ObjectMotion]]:
    """Each object with its views of the `object_motions` of a pose or a report."""
    widths = [ObjectMotion.widths(len(each.joints)) for each in objects]
    for each, own, part in zip(objects, widths, split(rows, list(map(sum, widths))), strict=True):
        yield each, ObjectMotion(*split(part, own))


def place_objects(model: mujoco.MjModel, objects: Sequence[SceneObject], row: Array, qpos: Array, qvel: Array) -> None:
    """Writes one world's `object_motions` into MuJoCo's coordinates."""
    for each, motion in motions_of(objects, np.asarray(row, float)):
        qpos[model.jnt_qposadr[list(each.joints)]] = motion.joint_positions
        qvel[model.jnt_dofadr[list(each.joints)]] = motion.joint_velocities
        if each.free_joint is not None:
            place_free_body(model, each.free_joint, motion[:4], qpos, qvel)


def place_free_body(model: mujoco.MjModel, joint: int, motion: Sequence[Array], qpos: Array, qvel: Array) -> None:
    """`motion` is a position, an orientation, a velocity and an angular velocity. MuJoCo has the last in body axes."""
    position, xyzw, velocity, angular_velocity = motion
    wxyz, spin = xyzw[[3, 0, 1, 2]] / np.linalg.norm(xyzw), np.empty(3)
    mujoco.mju_rotVecQuat(spin, np.array(angular_velocity, float), wxyz * [1, -1, -1, -1])
    qpos[model.jnt_qposadr[joint] :][:7] = *position, *wxyz
    qvel[model.jnt_dofadr[joint] :][:6] = *velocity, *spin


def read_objects(model: mujoco.MjModel, objects: Sequence[SceneObject], data: mujoco.MjData) -> Array:
    """One world's `object_motions`, from data whose velocities have been computed."""
    parts: list[Array] = [np.zeros(0)]
    for each in objects:
        velocity, joints = np.empty(6), list(each.joints)
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, each.body, velocity, flg_local=False)
        parts += ObjectMotion(
            position=data.xpos[each.body],
            orientation=data.xquat[each.body, [1, 2, 3, 0]],
            velocity=velocity[3:],
            angular_velocity=velocity[:3],
            joint_positions=data.qpos[model.jnt_qposadr[joints]],
            joint_velocities=data.qvel[model.jnt_dofadr[joints]],
        )
    return np.concatenate(parts)


class Resizer:
    """Scales the shapes of a model's objects about their bodies' origins."""

    def __init__(self, model: mujoco.MjModel, objects: Sequence[SceneObject]) -> None:
        views = [[] if each.why_not_resized else list(_lengths(model, each.body)) for each in objects]
        self._lengths = [[(view, view.copy()) for view in own] for own in views]

    def resize(self, scales: Array) -> None:
        for lengths, scale in zip(self._lengths, scales, strict=True):
            for view, nominal in lengths:
                view[:] = nominal * scale


def _lengths(model: mujoco.MjModel, body: int) -> Iterator[Array]:
    """Views of all that is measured in metres."""
    geoms = slice(model.body_geomadr[body], model.body_geomadr[body] + model.body_geomnum[body])
    yield from (getattr(model, f"geom_{name}")[geoms] for name in ("size", "pos", "rbound", "aabb"))
    yield model.body_ipos[body]
    yield model.bvh_aabb[model.body_bvhadr[body] :][: model.body_bvhnum[body]]
    for mesh in _meshes(model, model.geom_bodyid == body):
        yield model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]


def _object(model: mujoco.MjModel, body: int, has_terrain: bool) -> SceneObject:
    joints = {joint: _Joint(model.jnt_type[joint]) for joint in np.flatnonzero(model.jnt_bodyid == body).tolist()}
    free_joint = next((joint for joint, kind in joints.items() if kind == _Joint.mjJNT_FREE), None)
    is_own = model.geom_bodyid == body
    causes = {
        "it is not free": free_joint is None,
        "it carries other bodies": (model.body_parentid == body).any(),
        "another body has the same mesh": _meshes(model, is_own) & _meshes(model, ~is_own),
        "the ground is not flat": has_terrain or model.nhfield,
        "it moves through a fluid": model.opt.density or model.opt.viscosity,
        "a tendon or an equality may hold it": body in model.site_bodyid and (model.ntendon or model.neq),
    }
    return SceneObject(
        name=model.body(body).name,
        body=body,
        free_joint=free_joint,
        joints=tuple(joint for joint, kind in joints.items() if kind in (_Joint.mjJNT_HINGE, _Joint.mjJNT_SLIDE)),
        why_not_resized=next((cause for cause, holds in causes.items() if holds), None),
    )


def _meshes(model: mujoco.MjModel, is_chosen: Array) -> set[int]:
    return set(model.geom_dataid[is_chosen & (model.geom_type == _MESH)].tolist())
