"""Builds MuJoCo's description from a URDF's links and joints."""

import math
from collections.abc import Iterable

import mujoco
import numpy as np

from rlspark.policy.parameters import Array
from rlspark.sim.files.documents import parse
from rlspark.sim.files.records import Contact, RobotFiles, RobotSpec
from rlspark.sim.files.urdf import inertia
from rlspark.sim.files.urdf.elements import SINGLE_AXIS, Joint, Link, Pose
from rlspark.sim.files.urdf.mimics import add_mimics, set_range
from rlspark.sim.files.urdf.shapes import Shapes
from rlspark.sim.files.urdf.tree import read_tree

# MuJoCo keeps the name "world" for its own body.
WORLD_LINK = "world_link"

_HINGE, _SLIDE, _BALL = mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE, mujoco.mjtJoint.mjJNT_BALL

_SOFT = "MuJoCo has its own soft contacts, so <contact> stiffness and damping act only in PyBullet for these links"


def build(files: RobotFiles, visual: bool) -> RobotSpec:
    root = parse(files.xml, files.path)
    links, start, floats = _find_base(read_tree(root, files.path))
    spec = mujoco.MjSpec()
    spec.modelname = root.get("name", "robot")
    spec.compiler.degree = False
    shapes = Shapes(spec, files)
    changes = list(inertia.repair(links, floats, shapes.extent, files.path))
    changes += [(_SOFT, link.name) for link in links if link.contact.stiffness is not None]
    bodies: dict[str, mujoco.MjsBody] = {}
    for link in links:
        name = WORLD_LINK if link.name == "world" else link.name
        if link is links[0] or link.joint is None:
            body = spec.worldbody.add_body(name=name, pos=start.position, quat=start.quaternion)
        else:
            pose = link.joint.pose
            body = bodies[link.joint.parent].add_body(name=name, pos=pose.position, quat=pose.quaternion)
            _add_joint(body, link.joint)
        bodies[link.name] = body
        _set_inertia(body, link)
        shapes.add(body, link, visual)
    if floats:
        bodies[links[0].name].add_freejoint()
    joints = [link.joint for link in links if link.joint and link.joint.kind in SINGLE_AXIS]
    changes += add_mimics(spec, joints, files.path)
    return RobotSpec(
        spec=spec,
        base=bodies[links[0].name].name,
        floats=floats,
        link_names=tuple(body.name for body in bodies.values()),
        joint_names=tuple(joint.name for joint in joints),
        effort_limits={joint.name: joint.effort for joint in joints if joint.effort < math.inf},
        velocity_limits={joint.name: joint.velocity for joint in joints if joint.velocity < math.inf},
        mimics={equality.name1: equality.name2 for equality in spec.equalities},
        contacts={bodies[link.name].name: link.contact for link in links if link.contact != Contact()},
        repairs=_sentences(changes),
    )


def _find_base(links: list[Link]) -> tuple[list[Link], Pose, bool]:
    """The links from the base on, where the base starts, and whether it floats.

    Empty frames that lead to a floating joint stand for the world, and are left out. A base with no mass that holds
    just one joint is fixed, since that joint would have nothing to push against.
    """
    pose = Pose.identity()
    for number, link in enumerate(links):
        if link.joint:
            pose = pose.then(link.joint.pose)
            if link.joint.kind == "floating":
                return links[number:], pose, True
            if link.joint.kind != "fixed":
                break
        if len(link.children) != 1 or link.collisions or (link.mass and link.name != "world"):
            break
    base = [link for link, _ in inertia.welded_to(links[0])]
    joints = sum(len(link.children) for link in base) - (len(base) - 1)
    is_anchor = joints == 1 and not any(link.mass for link in base)
    return links, Pose.identity(), links[0].name != "world" and not is_anchor


def _set_inertia(body: mujoco.MjsBody, link: Link) -> None:
    mujoco.mju_mat2Quat(quaternion := np.empty(4), link.axes.ravel())
    body.explicitinertial = True
    body.mass, body.ipos, body.iquat, body.inertia = link.mass, link.centre, quaternion, link.moments


def _add_joint(body: mujoco.MjsBody, joint: Joint) -> None:
    for suffix, kind, axis in _parts(joint):
        added = body.add_joint(name=joint.name + suffix, type=kind, axis=axis, frictionloss=joint.friction)
        added.damping[0] = joint.damping
        set_range(added, joint.lower, joint.upper)
        if joint.effort < math.inf:
            added.actfrcrange = -joint.effort, joint.effort


def _parts(joint: Joint) -> list[tuple[str, mujoco.mjtJoint, Array]]:
    """The joint as MuJoCo's joints: what follows the name of each, its type and its axis."""
    match joint.kind:
        case "revolute" | "continuous":
            return [("", _HINGE, joint.axis)]
        case "prismatic":
            return [("", _SLIDE, joint.axis)]
        case "spherical":
            return [("", _BALL, joint.axis)]
        case "planar":
            first = np.cross(np.roll(np.eye(3)[np.abs(joint.axis).argmax()], -1), joint.axis)
            second = np.cross(joint.axis, first)
            return [("/x", _SLIDE, first), ("/y", _SLIDE, second), ("/turn", _HINGE, joint.axis)]
        case "floating":  # MuJoCo's free joint is only for a child of the world.
            slides = [(f"/{name}", _SLIDE, axis) for name, axis in zip("xyz", np.eye(3), strict=True)]
            return [*slides, ("/turn", _BALL, joint.axis)]
    return []


def _sentences(changes: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    links: dict[str, list[str]] = {}
    for change, link in changes:
        links.setdefault(change, []).append(link)
    return tuple(f"{change}: {', '.join(names)}." for change, names in links.items())
