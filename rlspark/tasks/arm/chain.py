"""An arm's kinematics from its base to the point between its fingers, in code that a controller can hold."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import mujoco
import numpy as np

from rlspark.sim.description import HINGE
from rlspark.sim.simulation import Array
from rlspark.tasks.action_modes import within
from rlspark.tasks.arm.columns import Vector, combined, cross, difference, dot, minus, plus, solved, times

# As shares of the arm's length: the lever at which a turn of the hand counts, and the damping of a joint's step.
_LEVER, _DAMPING = 0.1, 0.02
# Where the hand leaves a joint free, each step takes it this share of the way to its ready position.
_PULL = 0.05
# A joint that would go further stays where it is within this distance of its limit.
_AT_LIMIT = 0.01


class HandPose(NamedTuple):
    position: Vector
    axes: Sequence[Vector]
    """The fingers close along the first, and point along the third."""
    joints: Sequence[tuple[Vector, Vector]]
    """The anchor and the axis of each of the arm's joints."""


class Chain:
    """`point` and the columns of `axes` are the hand's, in the frame of the body `hand`.

    Attributes:
        length: From joint to joint, and on to the hand.
    """

    def __init__(self, model: mujoco.MjModel, joints: Sequence[int], hand: int, point: Array, axes: Array) -> None:
        data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, data)
        frames = [(data.xanchor[joint], _with_z(model, data, joint)) for joint in joints]
        turn = data.xmat[hand].reshape(3, 3)
        frames = [(np.zeros(3), np.eye(3)), *frames, (data.xpos[hand] + turn @ point, turn @ axes)]
        self._steps = [
            (_tidy((place - before) @ turned), _tidy(own.T @ turned))
            for (before, turned), (place, own) in pairwise(frames)
        ]
        self._zeros = model.qpos0[model.jnt_qposadr[list(joints)]].tolist()
        self._turns = (model.jnt_type[list(joints)] == HINGE).tolist()
        self.length = round(sum(float(np.linalg.norm(offset)) for offset, _ in self._steps[1:]), 3)

    def pose(self, positions: Vector) -> HandPose:
        xp, joints = positions[0].__array_namespace__(), []
        place, (x, y, z) = self._steps[0]
        for position, zero, turns, (offset, turn) in zip(
            positions, self._zeros, self._turns, self._steps[1:], strict=True
        ):
            joints.append((place, z))
            amount = plus(position, -zero)
            if turns:
                cosine, sine = xp.cos(amount), xp.sin(amount)
                x, y = combined((x, y), (cosine, sine)), combined((y, x), (cosine, sine * -1))
            else:
                place = combined((place, z), (1.0, amount))
            place = combined((place, x, y, z), (1.0, *offset))
            x, y, z = (combined((x, y, z), weights) for weights in turn)
        return HandPose(place, (x, y, z), joints)

    def changes(
        self, pose: HandPose, move: Vector, turn: Vector, positions: Vector, limits: Array, ready: Sequence[float]
    ) -> Vector:
        """How the joints make a small move and turn of the hand, by damped least squares (Wampler, 1986)."""
        lever, damping = _LEVER * self.length, (_DAMPING * self.length) ** 2
        jacobian = [
            [*cross(axis, difference(pose.position, anchor)), *(times(each, lever) for each in axis)]
            if turns
            else [*axis, 0.0, 0.0, 0.0]
            for (anchor, axis), turns in zip(pose.joints, self._turns, strict=True)
        ]
        wanted = [*move, *(times(each, lever) for each in turn)]
        matrix = [[dot(own, other) for other in jacobian[: row + 1]] for row, own in enumerate(jacobian)]
        right = []
        for row, (position, (lowest, highest)) in enumerate(zip(positions, limits.T.tolist(), strict=True)):
            slope = plus((position - ready[row]) * (-_PULL * damping), dot(jacobian[row], wanted))
            # A joint that is pressed against its limit is held, so that the others make the move without it.
            is_rising = within(slope * 1e9, 0.0, 1.0)
            room = (position - lowest) * (is_rising * -1 + 1) - (position - highest) * is_rising
            matrix[row][row] = plus(within(room * (-1 / _AT_LIMIT) + 1, 0.0, 1.0) + damping, matrix[row][row])
            right.append(slope)
        return solved(matrix, right)


def turn_to_point_down(pose: HandPose) -> Vector:
    """The level part of the turn that would make the fingers point down."""
    x, y, _ = pose.axes[2]
    return [minus(0.0, y), x]


def _with_z(model: mujoco.MjModel, data: mujoco.MjData, joint: int) -> Array:
    """Axes whose z is the joint's. They are the body's own in another order wherever the file allows."""
    z = model.jnt_axis[joint]
    x = np.cross(np.eye(3)[np.argmin(np.abs(z).round(3))], z)
    x /= np.linalg.norm(x)
    return np.asarray(data.xmat[model.jnt_bodyid[joint]].reshape(3, 3) @ np.column_stack([x, np.cross(z, x), z]))


def _tidy(values: Array) -> Vector:
    """Rounded, so that zeros and ones are exact, and every kind of CPU has the same."""
    rounded: Vector = (values.round(5) + 0.0).tolist()
    return rounded
