"""Where a convex shape lies on a face of another. At one point alone, it would sink in and rock."""

import math
from typing import NamedTuple

import numpy as np

from rlspark.sim.algebra import cross, join, perpendicular
from rlspark.sim.compiler import (
    Condition,
    Constants,
    Memory,
    Scalar,
    Vector,
    loop,
    maximum,
    minimum,
    scratch,
    select,
    variable,
)
from rlspark.sim.mujoco.collision.shapes import Shape, Touches
from rlspark.sim.mujoco.collision.supports import Differences

# The normal is tilted four ways, and the farthest points are then the corners. No tilt runs along an upright edge.
_WAYS = [[math.cos(angle), math.sin(angle)] for angle in (0.4 + np.arange(4) * math.pi / 2)]
_FACE_TILT = 0.01
_LYING_TILT = 0.05
_FLAT_METRES = 2e-5


class Deepest(NamedTuple):
    """In the first shape's frame."""

    distance: Scalar
    on_first: Vector
    normal: Vector
    is_first_face: Condition


def add_patch(touches: Touches, first: Shape, second: Shape, differences: Differences, deepest: Deepest) -> Condition:
    """Adds the corners of the lying shape, drawn in to the face's outline. Returns whether they can bear its load."""
    distance, on_first, normal, is_first_face = deepest
    up, radius = select(is_first_face, normal, -normal), select(is_first_face, second.radius, first.radius)
    start = select(is_first_face, on_first + normal * (distance + first.radius + second.radius), on_first)
    corners = _corners(differences, normal, is_first_face)
    face = [corners.load(row)[:3] - start for row in range(4)]
    heights = [up @ corner for corner in face]
    is_face = cross(face[2] - face[0], face[3] - face[1]) @ normal > 1e-9
    for height in heights[1:]:
        is_face = is_face & (abs(height - heights[0]) < _FLAT_METRES)
    inwards = [cross(normal, face[k] - face[k - 1]) for k in range(4)]
    last, least = variable(*corners.load(3)[3:]), variable(np.inf)
    with loop(4) as row:
        lying = corners.load(row)[3:]
        enter, leave = _span_inside(lying - start, inwards, face)
        move = (lying - start) * leave
        is_new = ((lying - last.load()) @ (lying - last.load()) > 1e-10) & is_face & (enter <= leave)
        own_distance = select(is_new, distance + up @ move, np.inf)
        point = start + move - up * (radius + own_distance * 0.5)
        touches.add(own_distance, first.centre + first.axes @ point, first.axes @ normal)
        last.store(lying)
        least[0] = minimum(least[0], own_distance)
    return least[0] < (distance + touches.margin) * 0.5


def _corners(differences: Differences, normal: Vector, is_first_face: Condition) -> Memory:
    """Four rows that go round the normal, each with a corner of the face and then one of the lying shape."""
    corners, ways, across = scratch(6, 4), Constants(_WAYS), perpendicular(normal)
    with loop(4) as row:
        cos, sin = ways.row(row)
        way = across * cos + cross(normal, across) * sin
        own = differences.of_first(way * select(is_first_face, _FACE_TILT, _LYING_TILT) + normal)
        other = differences.of_second(way * select(is_first_face, _LYING_TILT, _FACE_TILT) - normal)
        corners.store(select(is_first_face, join(own, other), join(other, own)), row)
    return corners


def _span_inside(reach: Vector, inwards: list[Vector], corners: list[Vector]) -> tuple[Scalar, Scalar]:
    """The first and the last share of `reach` that is within a polygon. The first is greater if none is."""
    enter, leave = 0.0, 1.0
    for inward, corner in zip(inwards, corners, strict=True):
        pace = inward @ reach
        crossing = (inward @ corner - 1e-9) / select(abs(pace) > 1e-15, pace, 1e-15)
        enter = select(pace >= -1e-15, maximum(crossing, enter), enter)
        leave = select(pace >= -1e-15, leave, minimum(crossing, leave))
    return enter, leave
