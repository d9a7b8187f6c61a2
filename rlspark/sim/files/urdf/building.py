"""Builds MuJoCo's description from a URDF's links and joints."""

import math
from typing import Any

import mujoco
import numpy as np

from rlspark.sim.files.bundle import Contact, RobotFiles, RobotSpec
from rlspark.sim.files.documents import parse
from rlspark.sim.files.urdf.elements import SINGLE_AXIS, Joint, Link, Mimic, read_tree
from rlspark.sim.files.urdf.inertia import nearest_possible

_HINGE, _SLIDE, _BALL = mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE, mujoco.mjtJoint.mjJNT_BALL


def build(files: RobotFiles, visual: bool) -> RobotSpec:
    root = parse(files.xml, files.path)
    links = read_tree(root, files.path)
    floats = links[0].name != "world"
    if not links[0].mass and [each.joint.kind for each in links[0].children if each.joint] == ["floating"]:
        links, floats = links[1:], True
    spec = mujoco.MjSpec()
    spec.modelname = root.get("name", "robot")
    spec.compiler.degree = False
    bodies: dict[str, Any] = {}
    for link in links:
        parent = bodies[link.joint.parent] if bodies and link.joint else spec.worldbody
        body = parent.add_body(name="world_link" if link.name == "world" else link.name)
        if link.joint:
            body.pos, body.quat = link.joint.pose
        if bodies and link.joint:
            _add_joint(body, link.joint)
        elif floats:
            body.add_freejoint()
        bodies[link.name] = body
        _set_inertia(body, link)
        for shape in link.collisions:
            for key in shape.keys or [""]:
                geom = body.add_geom(pos=shape.pose.position, quat=shape.pose.quaternion, size=np.abs(shape.size))
                geom.type = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.kind.upper()}")
                if key:
                    corners = np.frombuffer(files.assets[key], np.float32).reshape(-1, 3) * shape.size
                    geom.meshname = spec.add_mesh(name=f"mesh{len(spec.meshes)}", uservert=corners.ravel()).name
    joints = [link.joint for link in links if link.joint and link.joint.kind in SINGLE_AXIS]
    for joint in joints:
        if joint.mimic:
            _add_mimic(spec, joint.name, joint.mimic)
    return RobotSpec(
        spec=spec,
        base=bodies[links[0].name].name,
        floats=floats,
        link_names=tuple(body.name for body in bodies.values()),
        joint_names=tuple(joint.name for joint in joints),
        effort_limits={joint.name: joint.effort for joint in joints if joint.effort < math.inf},
        velocity_limits={joint.name: joint.velocity for joint in joints if joint.velocity < math.inf},
        mimics={joint.name: joint.mimic.leader for joint in joints if joint.mimic},
        contacts={bodies[link.name].name: link.contact for link in links if link.contact != Contact()},
        repairs=(),
    )


def _set_inertia(body: Any, link: Link) -> None:
    moments, axes = np.linalg.eigh(link.inertia)
    mujoco.mju_mat2Quat(quaternion := np.empty(4), (axes * np.linalg.det(axes)).ravel())
    body.explicitinertial = True
    body.mass, body.ipos, body.iquat, body.inertia = link.mass, link.centre, quaternion, nearest_possible(moments)
    if not link.joint or link.joint.kind != "fixed":
        body.mass, body.inertia = max(body.mass, 1e-6), np.maximum(body.inertia, 1e-9)


def _add_joint(body: Any, joint: Joint) -> None:
    if joint.kind in SINGLE_AXIS:
        added = body.add_joint(name=joint.name, type=_SLIDE if joint.kind == "prismatic" else _HINGE, axis=joint.axis)
        added.damping[0], added.frictionloss = joint.damping, joint.friction
        if joint.upper < math.inf:
            added.range = joint.lower, joint.upper
        if joint.effort < math.inf:
            added.actfrcrange = -joint.effort, joint.effort


def _add_mimic(spec: Any, follower: str, mimic: Mimic) -> None:
    equality = spec.add_equality(name=follower, type=mujoco.mjtEq.mjEQ_JOINT, name1=follower, name2=mimic.leader)
    equality.data[:5] = mimic.offset, mimic.multiplier, 0, 0, 0
