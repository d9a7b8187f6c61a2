"""Two boxes, by the 15 axes that can separate them (Gottschalk, Lin and Manocha, 1996)."""

from itertools import product
from typing import NamedTuple

import numpy as np

from rlspark.sim.algebra import IDENTITY, cross, join, largest, nearest_on_segments, sign
from rlspark.sim.compiler import Condition, Scalar, Vector, maximum, select, sqrt, vector, when
from rlspark.sim.mujoco.collision.rounded import span_within
from rlspark.sim.mujoco.collision.shapes import Shape, Touches

# A face is taken to be this much wider, so that rounding does not choose the corners of boxes that are stacked flush.
_RIM_METRES = 1e-6


class _Box(NamedTuple):
    centre: Vector
    axes: Vector
    """One in each row."""
    half: Vector

    def with_last(self, axis: Vector) -> "_Box":
        """The same box, with its axes in such an order that the one that `axis` marks is the last."""
        order = vector(np.roll(axis, 1), np.roll(axis, 2), axis)
        return _Box(self.centre, order @ self.axes, order @ self.half)


def box_box(touches: Touches, first: Shape, second: Shape) -> None:
    """Either two edges cross, at one point, or a face of one box lies on a face of the other."""
    a, b = (_Box(shape.centre, shape.axes.T, shape.half) for shape in (first, second))
    turn, offset = a.axes @ b.axes.T, b.centre - a.centre
    a_gaps = abs(a.axes @ offset) - a.half - abs(turn) @ b.half
    b_gaps = abs(b.axes @ offset) - b.half - a.half @ abs(turn)
    a_face, b_face = largest(a_gaps), largest(b_gaps)
    is_a_face, face_gap = a_face @ a_gaps >= b_face @ b_gaps, maximum(a_face @ a_gaps, b_face @ b_gaps)
    with when(face_gap < touches.margin, masked=False):
        edge_gap, edge_normal, a_edge, b_edge = _widest_edge_gap(a, b, turn)
        is_touching = (face_gap < touches.margin) & (edge_gap < touches.margin)
        # Resting faces would flicker to one point and back, so an edge that is nearly the face must win clearly.
        is_alike = abs(edge_normal @ select(is_a_face, a_face @ a.axes, b_face @ b.axes)) > 0.99
        is_edge = edge_gap > face_gap + abs(face_gap) * select(is_alike, 0.05, 1e-6)
        with when(is_touching & is_edge, masked=False):
            here, there = nearest_on_segments(*_edge(a, a_edge, edge_normal), *_edge(b, b_edge, -edge_normal))
            touches.add((there - here) @ edge_normal, (here + there) * 0.5, edge_normal, valid=is_touching & is_edge)
        with when(is_touching & ~is_edge, masked=False):
            reference = _either(is_a_face, a, b).with_last(select(is_a_face, a_face, b_face))
            _faces(touches, reference, _either(is_a_face, b, a), select(is_a_face, 1.0, -1.0), is_touching & ~is_edge)


def _either(condition: Condition, a: _Box, b: _Box) -> _Box:
    return _Box(*(select(condition, x, y).reshape(x.shape) for x, y in zip(a, b, strict=True)))


def _widest_edge_gap(a: _Box, b: _Box, turn: Vector) -> tuple[Scalar, Vector, Vector, Vector]:
    """The gap, its normal from `a` to `b`, and a mark of each box's axis along which its edge runs."""
    offset, best = a.axes @ (b.centre - a.centre), join(-np.inf, *[0.0] * 9)
    for i, j in product(range(3), repeat=2):
        in_a, in_b = cross(IDENTITY[i], turn[:, j]), cross(turn[i], IDENTITY[j])
        scale = 1 / sqrt(maximum(in_a @ in_a, 1e-12))
        gap = (abs(in_a @ offset) - abs(in_a) @ a.half - abs(in_b) @ b.half) * scale
        best = select((gap > best[0]) & (in_a @ in_a > 1e-7), join(gap, in_a * scale, IDENTITY[i], IDENTITY[j]), best)
    normal, a_edge, b_edge = best[1:].reshape(3, 3)
    return best[0], normal @ a.axes * sign(normal @ offset), a_edge, b_edge


def _edge(box: _Box, along: Vector, towards: Vector) -> tuple[Vector, Vector, Scalar]:
    """The middle, the direction and half the length of the edge along the marked axis that is farthest `towards`."""
    signs = vector(*map(sign, box.axes @ towards))
    return box.centre + (signs * box.half * (1 - along)) @ box.axes, along @ box.axes, along @ box.half


def _faces(touches: Touches, reference: _Box, other: _Box, way: Scalar, valid: Condition) -> None:
    """The corners of the overlap of the reference's face, across its last axis, with the other's nearest face.

    A lane cannot keep a polygon of its own length, so all that could be a corner are tried.
    """
    axes, half = reference.axes.copy(), reference.half + vector(_RIM_METRES, _RIM_METRES, 0.0)
    axes[2] *= sign(axes[2] @ (other.centre - reference.centre))
    other = other.with_last(largest(abs(other.axes @ axes[2])))
    u, v, w = other.axes @ axes.T * other.half[:, None]
    # From here on x and y run along the reference face, and z is the height above it.
    middle = axes @ (other.centre - reference.centre) - w * sign(w[2]) - IDENTITY[2] * half[2]

    def touch(point: Vector, is_corner: Condition) -> None:
        between = reference.centre + join(point[:2], half[2] + point[2] * 0.5) @ axes
        touches.add(point[2], between, axes[2] * way, valid=valid & is_corner)

    for side, reach in ((u, v), (v, -u), (-u, -v), (-v, u)):
        enter, leave = span_within((middle + side)[:2], reach[:2], half[:2])
        touch(middle + side + reach * enter, enter < leave)
        # A side that ends inside the face ends where the next one starts.
        touch(middle + side + reach * leave, (enter < leave) & (leave < 1))
    inverse_area = 1 / cross(u, v)[2]
    for signs in product((1.0, -1.0), repeat=2):
        corner = join(half[:2] * signs, 0.0) - middle
        along_u, along_v = cross(corner, v)[2] * inverse_area, cross(u, corner)[2] * inverse_area
        touch(middle + u * along_u + v * along_v, (abs(along_u) < 1) & (abs(along_v) < 1))
