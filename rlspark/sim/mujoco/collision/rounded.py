"""Spheres and capsules against each other, boxes and cylinders. A sphere is a capsule of no length."""

from rlspark.sim.algebra import UP, cross, join, largest, nearest_on_segments, norm, sign
from rlspark.sim.compiler import Condition, Scalar, Vector, clip, maximum, minimum, select, vector, when
from rlspark.sim.mujoco.collision.shapes import SLACK_METRES, Shape, Touches

_PARALLEL_SINE = 1e-4


def capsule_capsule(touches: Touches, first: Shape, second: Shape) -> None:
    """The nearest points of their axes. Parallel ones touch at both ends of the part that they share."""

    def touch(here: Vector, there: Vector, valid: Condition) -> None:
        length = norm(there - here)
        normal = select(length > 1e-9, (there - here) * (1 / maximum(length, 1e-9)), UP)
        distance = length - first.radius - second.radius
        touches.add(distance, here + normal * (first.radius + distance * 0.5), normal, valid=valid)

    axis, half, other_axis, other_half = first.axes[:, 2], first.half[2], second.axes[:, 2], second.half[2]
    across = cross(axis, other_axis)
    squared_sine = select(half * other_half > 0, across @ across, 1.0)
    is_parallel, is_skew = squared_sine < _PARALLEL_SINE**2, squared_sine >= _PARALLEL_SINE**2
    touch(*nearest_on_segments(first.centre, axis, half, second.centre, other_axis, other_half), is_skew)
    with when(is_parallel, masked=False):
        for end in (other_half, -other_half):
            here = first.centre + axis * clip((second.centre - first.centre) @ axis + end, -half, half)
            there = second.centre + other_axis * clip((here - second.centre) @ other_axis, -other_half, other_half)
            touch(here, there, is_parallel)


def sphere_cylinder(touches: Touches, sphere: Shape, cylinder: Shape) -> None:
    centre, (radius, _, half_length) = (sphere.centre - cylinder.centre) @ cylinder.axes, cylinder.half
    from_axis = norm(centre[:2])
    outward = select(from_axis > 1e-9, centre[:2] * (1 / maximum(from_axis, 1e-9)), vector(1.0, 0.0))
    distance, way = _from_box(vector(from_axis, 0.0, centre[2]), vector(radius, 1e9, half_length))
    _touch(touches, cylinder, centre, sphere.radius, distance, join(outward * way[0], way[2]))


def sphere_box(touches: Touches, sphere: Shape, box: Shape) -> None:
    centre = (sphere.centre - box.centre) @ box.axes
    _touch(touches, box, centre, sphere.radius, *_from_box(centre, box.half))


def capsule_box(touches: Touches, capsule: Shape, box: Shape) -> None:
    """The nearest point of the capsule's axis, and the far end of the part of it that is over the same face."""
    centre, reach = (capsule.centre - box.centre) @ box.axes, capsule.axes[:, 2] @ box.axes * capsule.half[2]
    beyond = abs(centre) - abs(reach) - box.half
    least_distance = maximum(maximum(beyond[0], beyond[1]), beyond[2])
    with when(least_distance < capsule.radius + touches.margin + SLACK_METRES, masked=False):
        share = _nearest_share(centre, reach, box.half)
        nearest = centre + reach * share
        distance, way = _from_box(nearest, box.half)
        _touch(touches, box, nearest, capsule.radius, distance, way)
        with when((distance - capsule.radius < touches.margin) & (capsule.half[2] > 0), masked=False):
            enter, leave = span_within(centre, reach, box.half + largest(abs(way)) * 1e9)
            other = select(leave - share > share - enter, leave, enter)
            is_apart = (enter < leave) & (abs(other - share) * capsule.half[2] > 1e-5)
            farthest = centre + reach * other
            valid = is_apart & (distance - capsule.radius < touches.margin)
            _touch(touches, box, farthest, capsule.radius, *_from_box(farthest, box.half), valid)


def span_within(centre: Vector, reach: Vector, half: Vector) -> tuple[Scalar, Scalar]:
    """The first and the last t in [-1, 1] at which `centre + t reach` is in a box. The first is greater if none is."""
    enter, leave = -1.0, 1.0
    for start, run, side in zip(centre, reach, half, strict=True):
        pace = 1 / select(abs(run) > 1e-12, run, 1e-12)
        enter = maximum(-start * pace - side * abs(pace), enter)
        leave = minimum(-start * pace + side * abs(pace), leave)
    return enter, leave


def _nearest_share(centre: Vector, reach: Vector, half: Vector) -> Scalar:
    """The t in [-1, 1] at which `centre + t reach` is nearest to a box.

    The squared distance has a rising slope, which is linear between the places where the line crosses a face's plane.
    """

    def with_slope(share: Scalar) -> Vector:
        return vector(share, _excess(centre + reach * share, half) @ reach)

    falling, rising = with_slope(-1.0), with_slope(1.0)
    for start, run, side in zip(centre, reach, half, strict=True):
        pace = 1 / select(abs(run) > 1e-12, run, 1e-12)
        for face in (side, -side):
            share, slope = crossing = with_slope(clip((face - start) * pace, -1.0, 1.0))
            falling = select((slope <= 0) & (share > falling[0]), crossing, falling)
            rising = select((slope > 0) & (share < rising[0]), crossing, rising)
    fraction = clip(-falling[1] / maximum(rising[1] - falling[1], 1e-20), 0.0, 1.0)
    return falling[0] + (rising[0] - falling[0]) * fraction


def _excess(point: Vector, half: Vector) -> Vector:
    return vector(*(x - clip(x, -side, side) for x, side in zip(point, half, strict=True)))


def _from_box(point: Vector, half: Vector) -> tuple[Scalar, Vector]:
    """A point's signed distance from a box, and the direction in which that grows."""
    excess, beyond = _excess(point, half), abs(point) - half
    outside, face = norm(excess), largest(beyond)
    way = select(outside > 1e-9, excess * (1 / maximum(outside, 1e-9)), face * sign(face @ point))
    return select(outside > 1e-9, outside, face @ beyond), way


def _touch(
    touches: Touches,
    solid: Shape,
    centre: Vector,
    radius: Scalar,
    distance: Scalar,
    way: Vector,
    valid: Condition = True,
) -> None:
    """Of a sphere whose centre is at `distance` from the solid. Vectors are in the solid's frame."""
    point = centre - way * ((distance + radius) * 0.5)
    touches.add(distance - radius, solid.centre + solid.axes @ point, -(solid.axes @ way), valid=valid)
