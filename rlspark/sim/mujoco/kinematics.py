"""Where each body is and how it moves.

Positions and velocities are in the order of MuJoCo's qpos and qvel, with two differences: a quaternion is x, y, z, w,
and a free joint's spin is in world axes, so that its degrees of freedom do not turn.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import mujoco

from rlspark.sim.algebra import (
    IDENTITY,
    ZERO,
    compose,
    cross,
    cross_motion,
    join,
    motion_at,
    point_velocity,
    quaternion_rotation,
)
from rlspark.sim.compiler import Scalar, Vector, sin_cos
from rlspark.sim.description import BALL, FREE, SLIDE
from rlspark.sim.dynamics import felt_by_dofs
from rlspark.sim.mujoco.model import addresses, joints_of, known, placement
from rlspark.sim.tree import Tree

Jacobian: TypeAlias = Mapping[int, Scalar]
"""How fast one quantity changes with each degree of freedom. One that is left out does not change it."""

AT_REST = join(ZERO, ZERO)


@dataclass(frozen=True)
class Frame:
    """A body's `position` and spatial vectors are about its `origin`, in world axes.

    That is where the body itself is, or the one with joints that it is welded to. About a far point, float32 would lose
    the inertia of a finger. For the same reason, origins are measured from the `root` of their tree.
    """

    root: Vector
    origin: Vector
    position: Vector
    orientation: Vector
    velocity: Vector
    bias_acceleration: Vector
    """The spatial acceleration that it has while no joint accelerates."""

    @cached_property
    def rotation(self) -> Vector:
        return quaternion_rotation(self.orientation)

    def origin_from(self, place: Vector) -> Vector:
        return join(self.root - place + self.origin)

    def point(self, local: Vector) -> Vector:
        return join(self.position + self.rotation @ local)

    def point_acceleration(self, point: Vector) -> Vector:
        spin, velocity = self.velocity[:3], point_velocity(self.velocity, point)
        return join(point_velocity(self.bias_acceleration, point) + cross(spin, velocity))


class Kinematics:
    def __init__(self, model: mujoco.MjModel, tree: Tree, positions: Vector, speeds: Vector) -> None:
        self.model, self.tree, self.positions, self.speeds = model, tree, positions, speeds
        self.motions: list[Vector] = []
        """For each degree of freedom, the spatial velocity of a unit of its speed."""
        self.frames = [Frame(ZERO, ZERO, ZERO, join(ZERO, 1.0), AT_REST, AT_REST)]
        self.arms = [ZERO]
        """For each body, its origin less that of its parent."""
        for body in range(1, model.nbody):
            self._add_body(body)

    def body_motions(self, speeds: Vector) -> list[Vector]:
        """The spatial velocity that each body would have at these speeds."""
        motions = [AT_REST]
        for body, parent in enumerate(self.tree.parents[1:], 1):
            own = (self.motions[dof] * speeds[dof] for dof in self.tree.own_dofs[body])
            motions.append(sum(own, motion_at(motions[parent], self.arms[body])))
        return motions

    def jacobian(self, body: int, force: Vector) -> Jacobian:
        """That of the direction in which a spatial force on a body does work."""
        return felt_by_dofs(self.tree, self.motions, body, force, self.arms)

    def _add_body(self, body: int) -> None:
        model, parent = self.model, self.frames[self.tree.parents[body]]
        offset, turn = placement(model, body)
        position, orientation = parent.point(offset), compose(parent.orientation, turn)
        pivots = []
        for joint in joints_of(model, body):
            position, orientation, pivot, axes = self._through(joint, position, orientation)
            pivots.append((joint, pivot, axes))
        arm = position if pivots else ZERO
        velocity, acceleration = motion_at(parent.velocity, arm), motion_at(parent.bias_acceleration, arm)
        for joint, pivot, axes in pivots:
            for motions in _motions(model.jnt_type[joint], pivot - arm, axes):
                speeds = self.speeds[len(self.motions) :]
                change = sum((motion * speed for motion, speed in zip(motions, speeds, strict=False)), AT_REST)
                velocity, acceleration = velocity + change, acceleration + cross_motion(velocity, change)
                self.motions += motions
        is_first = not self.tree.body_dofs[self.tree.parents[body]]
        root, origin = (arm, ZERO) if is_first else (parent.root, parent.origin + arm)
        self.frames.append(Frame(root, origin, position - arm, orientation, velocity, acceleration))
        self.arms.append(arm)

    def _through(
        self, joint: int, position: Vector, orientation: Vector
    ) -> tuple[Vector, Vector, Vector, list[Vector]]:
        """The body's position and orientation past one of its joints, and that joint's pivot and axes."""
        model, kind = self.model, self.model.jnt_type[joint]
        address, _ = addresses(model, joint)
        own = self.positions[address:]
        if kind == FREE:
            return own[:3], own[3:7], own[:3], list(IDENTITY)
        local_axis, local_pivot = known(model.jnt_axis[joint]), known(model.jnt_pos[joint])
        amount = own[0] - float(model.qpos0[address])
        if kind == SLIDE:
            axis = quaternion_rotation(orientation) @ local_axis
            return position + axis * amount, orientation, position, [axis]
        pivot = position + quaternion_rotation(orientation) @ local_pivot
        sin, cos = sin_cos(amount * 0.5)
        orientation = compose(orientation, own[:4] if kind == BALL else join(local_axis * sin, cos))
        rotation = quaternion_rotation(orientation)
        axes = list(rotation.T) if kind == BALL else [rotation @ local_axis]
        return pivot - rotation @ local_pivot, orientation, pivot, axes


def _motions(kind: int, pivot: Vector, axes: list[Vector]) -> list[list[Vector]]:
    """A joint's motions, in groups. Each group is carried along by those before it."""
    slides = [join(ZERO, axis) for axis in axes]
    turns = [join(axis, cross(pivot, axis)) for axis in axes]
    return [slides, turns] if kind == FREE else [slides] if kind == SLIDE else [turns]


def rate(jacobian: Jacobian, speeds: Vector) -> Scalar:
    return sum((entry * speeds[dof] for dof, entry in jacobian.items()), 0.0)


def combined(*terms: tuple[Scalar, Jacobian]) -> Jacobian:
    """A weighted sum."""
    total: dict[int, Scalar] = {}
    for weight, jacobian in terms:
        for dof, entry in jacobian.items():
            total[dof] = total.get(dof, 0.0) + entry * weight
    return total
