"""Builds a description's parts in PyBullet. Only a URDF file gives links their names there, so one is written."""

import math
from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from rlspark.sim.bullet.client import Body, import_pybullet, silenced
from rlspark.sim.bullet.meshes import shrunk_hull, triangles
from rlspark.sim.bullet.parts import Part, Placement
from rlspark.sim.description import BALL, HINGE
from rlspark.sim.simulation import Array

_Geom = mujoco.mjtGeom
_UNDRAWN = [int(each) for each in (_Geom.mjGEOM_PLANE, _Geom.mjGEOM_HFIELD, _Geom.mjGEOM_ELLIPSOID)]
# MuJoCo's viewer starts with so many groups of geoms shown.
_SHOWN_GROUPS = 3
# PyBullet would hold every speed within 100.
_ANY_SPEED = 1e30


def write_tree(model: mujoco.MjModel, parts: list[Part], path: Path, visual: bool = False) -> None:
    """Meshes go beside the file."""
    robot = Element("robot", name=model.body(parts[0].body).name)
    names = [(part.is_main and model.body(part.body).name) or f"part {number}" for number, part in enumerate(parts)]
    for part, name in zip(parts, names, strict=True):
        link = _add_link(robot, name, part.mass, part.inertia, part.inertial)
        for geom in part.geoms:
            _add_shape(SubElement(link, "collision"), model, part, geom, path)
        if visual and part.is_main:
            is_shown = (model.geom_group < _SHOWN_GROUPS) & ~np.isin(model.geom_type, _UNDRAWN)
            for geom in np.flatnonzero(is_shown & (model.geom_bodyid == part.body)).tolist():
                _add_shape(shape := SubElement(link, "visual"), model, part, geom, path)
                colour = model.geom_rgba[geom] if model.geom_matid[geom] < 0 else model.mat_rgba[model.geom_matid[geom]]
                SubElement(SubElement(shape, "material", name=str(geom)), "color", rgba=_text(colour))
        if part.parent >= 0:
            _add_joint(robot, model, part, names[part.parent], name)
    _save(robot, path)


def write_rotors(armatures: Array, path: Path) -> None:
    """PyBullet has no armature. A mass on a rail of its own, geared to a joint, adds to its inertia in the same way."""
    robot = Element("robot", name="armature")
    _add_link(robot, "rails", 0, (0, 0, 0), Placement())
    for number, armature in enumerate(armatures):
        _add_link(robot, str(number), armature, (1, 1, 1), Placement())
        joint = _join(robot, str(number), "prismatic", "rails", str(number))
        SubElement(joint, "axis", xyz="1 0 0")
        SubElement(joint, "limit", lower="1", upper="-1")
    _save(robot, path)


def load(client: int, path: Path, is_fixed: bool, self_collides: bool = False) -> Body:
    """With no drag, no limit on speed and none of PyBullet's own motors."""
    pybullet = import_pybullet()
    flags = pybullet.URDF_USE_INERTIA_FROM_FILE | pybullet.URDF_USE_IMPLICIT_CYLINDER
    if self_collides:
        flags |= pybullet.URDF_USE_SELF_COLLISION | pybullet.URDF_USE_SELF_COLLISION_INCLUDE_PARENT
    with silenced():
        body = Body(client, pybullet.loadURDF(str(path), useFixedBase=is_fixed, flags=flags, physicsClientId=client))
    body.changeDynamics(-1, linearDamping=0, angularDamping=0, maxJointVelocity=_ANY_SPEED)
    for link in range(body.getNumJoints()):
        kind = body.getJointInfo(link)[2]
        if kind == pybullet.JOINT_SPHERICAL:
            body.setJointMotorControlMultiDof(link, pybullet.POSITION_CONTROL, (0, 0, 0, 1), force=(0, 0, 0))
        elif kind != pybullet.JOINT_FIXED:
            body.setJointMotorControl2(link, pybullet.VELOCITY_CONTROL, force=0)
    return body


def _save(robot: Element, path: Path) -> None:
    # PyBullet breaks a line after 8 KB, even within a number.
    indent(robot)
    ElementTree(robot).write(path, "utf-8")


def _add_link(robot: Element, name: str, mass: float, inertia: Iterable[float], placement: Placement) -> Element:
    link = SubElement(robot, "link", name=name)
    inertial = SubElement(link, "inertial")
    _add_origin(inertial, placement)
    SubElement(inertial, "mass", value=_text(mass))
    moments = dict(zip(("ixx", "iyy", "izz"), map(_text, inertia), strict=True))
    SubElement(inertial, "inertia", moments, ixy="0", ixz="0", iyz="0")
    return link


def _add_joint(robot: Element, model: mujoco.MjModel, part: Part, parent: str, child: str) -> None:
    number = part.joint
    if number is None:
        joint = _join(robot, f"{child} fixed", "fixed", parent, child)
    else:
        is_limited = model.jnt_limited[number]
        turning = "revolute" if is_limited else "continuous"
        kind = {BALL: "spherical", HINGE: turning}.get(model.jnt_type[number], "prismatic")
        joint = _join(robot, model.joint(number).name or f"joint {number}", kind, parent, child)
        SubElement(joint, "axis", xyz=_text(model.jnt_axis[number]))
        lower, upper = model.jnt_range[number] if is_limited else (0, -1)
        effort = model.jnt_actfrcrange[number, 1]
        SubElement(joint, "limit", lower=_text(lower), upper=_text(upper), effort=_text(effort))
        if kind == "spherical":
            # The other joints' damping can be varied, and comes with the actuators' forces.
            SubElement(joint, "dynamics", damping=_text(model.dof_damping[model.jnt_dofadr[number]]))
    _add_origin(joint, part.origin)


def _join(robot: Element, name: str, kind: str, parent: str, child: str) -> Element:
    joint = SubElement(robot, "joint", name=name, type=kind)
    SubElement(joint, "parent", link=parent)
    SubElement(joint, "child", link=child)
    return joint


def _add_shape(shape: Element, model: mujoco.MjModel, part: Part, geom: int, path: Path) -> None:
    _add_origin(shape, part.geom_placement(model, geom))
    geometry, kind, size = SubElement(shape, "geometry"), model.geom_type[geom], model.geom_size[geom]
    if kind == _Geom.mjGEOM_SPHERE:
        SubElement(geometry, "sphere", radius=_text(size[0]))
    elif kind == _Geom.mjGEOM_BOX:
        SubElement(geometry, "box", size=_text(2 * size))
    elif kind == _Geom.mjGEOM_MESH:
        mesh = path.with_name(f"{path.stem}-{shape.tag}-{model.geom_dataid[geom]}.obj")
        vertices, faces = (triangles if shape.tag == "visual" else shrunk_hull)(model, geom)
        with mesh.open("w") as file:
            np.savetxt(file, vertices, "v %.9g %.9g %.9g")
            np.savetxt(file, faces + 1, "f %d %d %d")
        SubElement(geometry, "mesh", filename=mesh.name)
    else:
        name = "capsule" if kind == _Geom.mjGEOM_CAPSULE else "cylinder"
        SubElement(geometry, name, radius=_text(size[0]), length=_text(2 * size[1]))


def _add_origin(element: Element, placement: Placement) -> None:
    """Taking the yaw off first keeps roll and pitch exact where the pitch is a right angle."""
    rotation = placement.rotation
    yaw = math.atan2(rotation[1, 0], rotation[0, 0])
    forward, left = np.array([[math.cos(yaw), math.sin(yaw)], [-math.sin(yaw), math.cos(yaw)]]) @ rotation[:2]
    angles = math.atan2(-left[2], left[1]), math.atan2(-rotation[2, 0], forward[0]), yaw
    SubElement(element, "origin", xyz=_text(placement.position), rpy=_text(angles))


def _text(numbers: ArrayLike) -> str:
    return " ".join(f"{number:.17g}" for number in np.ravel(numbers))
