"""Divides a description's bodies into Bullet's links, from which both engines are built.

A Bullet link has one joint, at its origin, and one surface. So a body with several joints gets massless links before
it, and a body whose geoms differ in their friction, or in what they hit, gets massless links after it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np

from rlspark.sim.bullet.surfaces import Surface, Surfaces
from rlspark.sim.description import FREE, HINGE, SLIDE, Description
from rlspark.sim.simulation import Array

# PyBullet bolts a base with no mass in place.
_LEAST_BASE_MASS = 1e-9


class Placement(NamedTuple):
    position: Array = np.zeros(3)
    rotation: Array = np.eye(3)

    @classmethod
    def of(cls, position: Array, wxyz: Array) -> "Placement":
        rotation = np.empty(9)
        mujoco.mju_quat2Mat(rotation, wxyz)
        return cls(position, rotation.reshape(3, 3))

    def then(self, inner: "Placement") -> "Placement":
        return Placement(self.position + self.rotation @ inner.position, self.rotation @ inner.rotation)

    def inverse(self) -> "Placement":
        return Placement(-self.rotation.T @ self.position, self.rotation.T)

    @property
    def quaternion(self) -> Array:
        """As x, y, z, w."""
        wxyz = np.empty(4)
        mujoco.mju_mat2Quat(wxyz, self.rotation.ravel())
        return np.roll(wxyz, -1)


_NO_OFFSET, _PLAIN = Placement(), Surface()


@dataclass(frozen=True, eq=False)
class Part:
    """One of Bullet's links. Its frame lies at its joint, and has the axes of its body.

    Attributes:
        parent: The number of a part of the same tree, or -1.
        origin: In the parent's frame or the world's, while the joint is at zero.
        anchor: Where its origin is in the body's frame.
        is_main: Whether it has the body's name and mass.
        inertial: Its centre of mass and principal axes.
    """

    body: int
    parent: int
    origin: Placement
    anchor: Array
    joint: int | None = None
    is_main: bool = False
    inertial: Placement = _NO_OFFSET
    mass: float = 0.0
    inertia: tuple[float, ...] = (0.0, 0.0, 0.0)
    geoms: tuple[int, ...] = ()
    surface: Surface = _PLAIN

    def geom_placement(self, model: mujoco.MjModel, geom: int) -> Placement:
        return Placement.of(model.geom_pos[geom] - self.anchor, model.geom_quat[geom])

    @property
    def body_placement(self) -> Placement:
        """The body's frame in the inertial one, by which Bullet places a link."""
        return self.inertial.inverse().then(Placement(-self.anchor))


def scalar_joints(model: mujoco.MjModel) -> Array:
    """The hinges and slides."""
    return np.flatnonzero(model.jnt_type >= SLIDE)


def trees(description: Description, surfaces: Surfaces) -> list[list[Part]]:
    """The parts of each multibody, depth first. The robot's base is in the first. A base with mass floats."""
    model = description.model
    roots = [model.body_rootid[description.links[0]], *model.body_rootid[1:]]
    if surfaces.of_body(0):
        roots.append(0)
    return [_tree(model, surfaces, int(root)) for root in dict.fromkeys(roots)]


def _tree(model: mujoco.MjModel, surfaces: Surfaces, root: int) -> list[Part]:
    parts: list[Part] = []
    mains = {0: -1}
    if any(model.jnt_type[model.jnt_bodyid == root] != FREE):
        # Bullet's base has no joint of its own, so this one hangs on a part of the world.
        parts, mains = [Part(0, -1, Placement(), np.zeros(3))], {0: 0}
    for body in np.flatnonzero(model.body_rootid == root).tolist():
        parent = mains[model.body_parentid[body]]
        added = list(_parts_of(model, surfaces, body, parent, parts))
        mains[body] = len(parts) + [part.is_main for part in added].index(True)
        parts += added
    return parts


def _parts_of(model: mujoco.MjModel, surfaces: Surfaces, body: int, parent: int, before: list[Part]) -> Iterator[Part]:
    joints = np.flatnonzero((model.jnt_bodyid == body) & (model.jnt_type != FREE)).tolist()
    frame = Placement.of(model.body_pos[body] - (before[parent].anchor if before else 0), model.body_quat[body])
    if (mocap := model.body_mocapid[body]) >= 0:
        frame = Placement.of(model.key_mpos[0].reshape(-1, 3)[mocap], model.key_mquat[0].reshape(-1, 4)[mocap])
    number = len(before)
    for joint in joints[:-1]:
        anchor = model.jnt_pos[joint]
        yield Part(body, parent, _at_zero(model, frame, joint), anchor, joint)
        frame, parent, number = Placement(-anchor), number, number + 1

    last = joints[-1] if joints else None
    anchor = model.jnt_pos[last] if joints else np.zeros(3)
    mass = float(model.body_mass[body])
    if parent < 0:
        mass = max(mass, _LEAST_BASE_MASS) if model.body_jntnum[body] else 0.0
    (geoms, surface), *others = surfaces.of_body(body) or [((), Surface())]
    yield Part(
        body,
        parent,
        frame if last is None else _at_zero(model, frame, last),
        anchor,
        last,
        is_main=True,
        inertial=Placement.of(model.body_ipos[body] - anchor, model.body_iquat[body]),
        mass=mass,
        inertia=tuple(model.body_inertia[body].tolist()),
        geoms=geoms,
        surface=surface,
    )
    for geoms, surface in others:
        yield Part(body, number, Placement(), anchor, geoms=geoms, surface=surface)


def _at_zero(model: mujoco.MjModel, body_frame: Placement, joint: int) -> Placement:
    """A description places a body with its joint at the joint's `ref`, and Bullet with the joint at zero."""
    at_joint = body_frame.then(Placement(model.jnt_pos[joint]))
    axis, back = model.jnt_axis[joint], -model.qpos0[model.jnt_qposadr[joint]]
    if model.jnt_type[joint] == SLIDE:
        return at_joint.then(Placement(axis * back))
    if model.jnt_type[joint] == HINGE:
        return at_joint.then(Placement.of(np.zeros(3), np.append(np.cos(back / 2), axis * np.sin(back / 2))))
    return at_joint
