"""Where each link is, and how fast it moves (Featherstone, 2008, chapter 4)."""

from dataclasses import dataclass

from rlspark.sim.algebra import IDENTITY, ZERO, axis_rotation, compose, cross, join, norm, quaternion_rotation
from rlspark.sim.bullet.model import Model
from rlspark.sim.bullet.state import State
from rlspark.sim.compiler import Value, Vector, sin_cos, vector


@dataclass(frozen=True)
class Frame:
    rotation: Vector
    position: Vector
    """Of the centre of mass."""
    velocity: Vector
    """Spatial."""


@dataclass(frozen=True)
class Kinematics:
    """Everything is in world axes, about an origin that travels with the robot so that float32 stays accurate."""

    origin: Vector
    frames: list[Frame]
    """One for each link."""
    motions: list[Vector]
    """The motion subspace: the spatial velocity that a unit speed of each degree of freedom gives."""
    speeds: Vector
    """One for each degree of freedom."""


def forward_kinematics(model: Model, state: State) -> Kinematics:
    speeds = state.velocities.load()
    positions = dict(zip(model.joints, state.joint_positions.load(), strict=True))
    if model.floating:
        origin, orientation = state.base_position.load(), state.base_orientation.load()
        motions = [join(ZERO, axis) for axis in IDENTITY] + [join(axis, ZERO) for axis in IDENTITY]
        velocity = join(speeds[3:6], speeds[:3])
    else:
        origin, orientation = vector(*model.links[0].pivot), vector(*model.links[0].orientation)
        motions, velocity = [], join(ZERO, ZERO)
    frames = [Frame(quaternion_rotation(orientation), ZERO, velocity)]

    for number, link in enumerate(model.links[1:], 1):
        parent = frames[link.parent]
        pivot = parent.position + parent.rotation @ vector(*link.pivot)
        rotation = parent.rotation @ quaternion_rotation(vector(*link.orientation))
        velocity = parent.velocity
        if link.joint:
            local_axis = vector(*link.joint.axis)
            axis = rotation @ local_axis
            if link.joint.kind == "revolute":
                # As in Bullet, the link turns by the joint's angle but moves at its speed times the axis's length.
                motion = join(axis, cross(pivot, axis))
                rotation = rotation @ axis_rotation(local_axis / norm(local_axis), positions[number])
            else:
                motion = join(ZERO, axis)
                if _is_rail(model, number, parent):
                    origin = origin + axis * positions[number]
                else:
                    pivot = pivot + axis * positions[number]
            velocity = velocity + motion * speeds[len(motions)]
            motions.append(motion)
        frames.append(Frame(rotation, pivot + rotation @ vector(*link.centre), velocity))
    return Kinematics(origin, frames, motions, speeds)


def _is_rail(model: Model, link: int, parent: Frame) -> bool:
    """Whether a prismatic joint slides the whole robot in a fixed direction, so that the origin can follow it.

    The links before it then seem to travel too, so they must have neither mass nor shapes.
    """
    turns = any(isinstance(x, Value) for x in parent.rotation.flat)
    is_felt = any(other.mass for other in model.links[:link]) or any(shape.link < link for shape in model.shapes)
    return not turns and not is_felt and model.tree.subtrees[link].stop == len(model.links)


def link_poses(model: Model, state: State) -> list[tuple[Vector, Vector]]:
    """For each link, its centre of mass in the world and its quaternion."""
    poses = [(vector(*model.links[0].pivot), vector(*model.links[0].orientation))]
    if model.floating:
        poses = [(state.base_position.load(), state.base_orientation.load())]
    positions = dict(zip(model.joints, state.joint_positions.load(), strict=True))
    for number, link in enumerate(model.links[1:], 1):
        centre, orientation = poses[link.parent]
        pivot = centre + quaternion_rotation(orientation) @ vector(*link.pivot)
        orientation = compose(orientation, vector(*link.orientation))
        if link.joint and link.joint.kind == "revolute":
            sin, cos = sin_cos(positions[number] / 2)
            orientation = compose(orientation, join(vector(*link.joint.axis) * sin, cos))
        elif link.joint:
            pivot = pivot + quaternion_rotation(orientation) @ vector(*link.joint.axis) * positions[number]
        poses.append((pivot + quaternion_rotation(orientation) @ vector(*link.centre), orientation))
    return poses
