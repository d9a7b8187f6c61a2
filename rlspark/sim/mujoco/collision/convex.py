"""Any two convex shapes, at their deepest point, by portal refinement (Snethen, 2008).

The shapes touch where the set of differences of their points holds the origin. A triangle of such differences, the
portal, is moved out along a ray until it lies on that set's surface. Its normal is then the next ray, since the depth
is least along a normal.
"""

from itertools import accumulate

import numpy as np

from rlspark.sim.algebra import UP, cross, join, norm, perpendicular, sign
from rlspark.sim.compiler import (
    Condition,
    Constants,
    Index,
    Scalar,
    Vector,
    cases,
    lookup,
    loop,
    maximum,
    minimum,
    select,
    variable,
    vector,
    when,
    while_any,
)
from rlspark.sim.mujoco.collision.hulls import coarse_hull
from rlspark.sim.mujoco.collision.pairs import BOX, CYLINDER, ELLIPSOID, MESH
from rlspark.sim.mujoco.collision.shapes import SLACK_METRES, Shape, Shapes, Touches
from rlspark.sim.mujoco.constraints import Slot

_MOST_RAYS = 4
_MOST_REFINEMENTS = 40
_TOLERANCE_METRES = 1e-6
_UNROLLED_VERTICES = 8

NOTE_SIZE = 7


class Supports:
    """Finds the farthest point of any of `geoms` in a direction, apart from its radius. Both are in its own frame."""

    def __init__(self, shapes: Shapes, geoms: set[int]) -> None:
        model = shapes.model
        types = {geom: int(model.geom_type[geom]) for geom in geoms}
        types = {geom: kind if kind in (CYLINDER, ELLIPSOID, MESH) else BOX for geom, kind in types.items()}
        self._types = [types.get(geom, BOX) for geom in shapes.geoms]
        meshes = {geom: int(model.geom_dataid[geom]) for geom in geoms if types[geom] == MESH}
        hulls = {mesh: coarse_hull(model, mesh).vertices for mesh in sorted(set(meshes.values()))}
        padded = [np.pad(each, ((0, -len(each) % _UNROLLED_VERTICES), (0, 0)), "edge") for each in hulls.values()]
        counts = dict(zip(hulls, (len(each) // _UNROLLED_VERTICES for each in padded), strict=True))
        firsts = dict(zip(hulls, accumulate(counts.values(), initial=0), strict=False))
        self._counts = [counts.get(meshes.get(geom, -1), 0) for geom in shapes.geoms]
        self._firsts = [firsts.get(meshes.get(geom, -1), 0) for geom in shapes.geoms]
        self._vertices = Constants(np.vstack(padded or [np.zeros(3)]))

    def farthest(self, shape: Shape, direction: Vector) -> Vector:
        point = variable(0.0, 0.0, 0.0)
        for kind in cases(self._types, shape.number):
            point.store(self._of_type(kind, shape, direction))
        return point.load()

    def _of_type(self, kind: int, shape: Shape, direction: Vector) -> Vector:
        corner = shape.half * vector(*map(sign, direction))
        if kind == CYLINDER:
            return join(direction[:2] * (shape.half[0] / maximum(norm(direction[:2]), 1e-12)), corner[2])
        if kind == ELLIPSOID:
            return join(direction * shape.half * shape.half * (1 / maximum(norm(direction * shape.half), 1e-20)))
        return self._of_hull(shape.number, direction) if kind == MESH else corner

    def _of_hull(self, number: Index, direction: Vector) -> Vector:
        best, first = variable(-np.inf, 0.0), lookup(self._firsts, number)
        with loop(lookup(self._counts, number)) as turn:
            start = (first + turn) * _UNROLLED_VERTICES
            for step in range(_UNROLLED_VERTICES):
                height = direction @ self._vertices.row(start + step)
                best.store(select(height > best[0], vector(height, start.value + step), best.load()))
        return self._vertices.gather(best[1])


class _Differences:
    """Those of a point of the first shape less a point of the second, widened by the margin, in the first's frame."""

    def __init__(self, supports: Supports, first: Shape, second: Shape, margin: Scalar) -> None:
        self._supports, self._first, self._second = supports, first, second
        self.offset, self._turn = (second.centre - first.centre) @ first.axes, first.axes.T @ second.axes
        self._widening = first.radius + second.radius + margin

    def farthest(self, direction: Vector) -> tuple[Vector, Vector]:
        """The farthest difference along a unit vector, and the point of the first shape that gives it."""
        own = self._supports.farthest(self._first, direction)
        other = self._turn @ self._supports.farthest(self._second, -(direction @ self._turn)) + self.offset
        return own - other + direction * self._widening, own

    def note(self, direction: Vector, reach: Scalar) -> Vector:
        """What `reach_at_most` needs to know of a direction, and of how far the differences now reach along it."""
        return join(direction, direction @ self._turn, reach + direction @ self.offset)

    def reach_at_most(self, note: Vector) -> Scalar:
        """Along the noted direction. Since then, the second shape's turning has added no more than that of its box."""
        direction, in_second, extents = note[:3], note[3:6], note[6]
        return extents - direction @ self.offset + abs(direction @ self._turn - in_second) @ self._second.half


def convex_convex(touches: Touches, first: Shape, second: Shape, supports: Supports, gap: Slot) -> None:
    """`gap` holds a note of a direction in which the shapes were last apart. It only saves time, and may be zeros."""
    differences = _Differences(supports, first, second, touches.margin)
    bound, note = first.bound + second.bound + touches.margin, gap.load()
    is_near = differences.offset @ differences.offset < bound * bound
    with when(is_near & (differences.reach_at_most(note) > -SLACK_METRES), masked=False):
        reach = differences.farthest(note[:3])[0] @ note[:3]
        gap.store(select(is_near, differences.note(note[:3], reach), note))
        is_open = is_near & (reach > -SLACK_METRES)
        with when(is_open, masked=False):
            portal = _Portal(differences, is_open, first.bound + second.bound)
            gap.store(select(is_open & (portal.reach < 0), differences.note(portal.normal, portal.reach), gap.load()))
            distance = touches.margin - portal.depth
            point = portal.witness() + portal.normal * (first.radius + distance * 0.5)
            valid = is_open & (portal.depth > 0)
            touches.add(distance, first.centre + first.axes @ point, first.axes @ portal.normal, valid=valid)


class _Portal:
    """Ends with a `normal`, along which the portal is at `depth` and the differences go as far as `reach`."""

    def __init__(self, differences: _Differences, wanted: Condition, size: Scalar) -> None:
        self._differences = differences
        # Each corner is a difference, followed by the first shape's point.
        self._corners = [variable(*[0.0] * 6) for _ in range(3)]
        apart = norm(differences.offset)
        self._normal = variable(*select(apart > 1e-6, differences.offset * (1 / maximum(apart, 1e-6)), UP))
        self._depth, self._reach, aiming = variable(-1.0), variable(1.0), variable(select(wanted, 1.0, 0.0))
        with while_any(lambda _: aiming[0] > 0, _MOST_RAYS):
            ray = self.normal
            self._start_behind(ray, size)
            self._refine(ray)
            a, b, c = self._shares()
            misses = (minimum(minimum(a, b), c) < 0) & (self.normal @ ray < 0.99995)
            aiming[0] = select((self.depth > 0) & misses, 1.0, 0.0)
        self.reach = self._reach[0]

    @property
    def normal(self) -> Vector:
        return self._normal.load()

    @property
    def depth(self) -> Scalar:
        return self._depth[0]

    def witness(self) -> Vector:
        """The first shape's point where the normal from the origin meets the portal."""
        shares = [maximum(share, 1e-20) for share in self._shares()]
        points = (corner.load()[3:] * share for corner, share in zip(self._corners, shares, strict=True))
        return join(sum(points) * (1 / sum(shares)))

    def _shares(self) -> list[Scalar]:
        """A multiple of that point's barycentric coordinates."""
        flat = [corner.load()[:3] - self.normal * self.depth for corner in self._corners]
        return [self.normal @ cross(flat[k - 2], flat[k - 1]) for k in range(3)]

    def _start_behind(self, ray: Vector, size: Scalar) -> None:
        """A small triangle round the ray, so far back that real differences soon take the place of its corners."""
        across = perpendicular(ray) * (size * 0.01)
        other = cross(ray, across)
        for corner, side in zip(self._corners, (across, other, -across - other), strict=True):
            corner.store(join(side - ray * size, 0.0, 0.0, 0.0))

    def _refine(self, ray: Vector) -> None:
        refining = variable(1.0)
        with while_any(lambda _: refining[0] > 0, _MOST_REFINEMENTS):
            a, b, c = (corner.load()[:3] for corner in self._corners)
            area = cross(b - a, c - a)
            normal = area * (1 / maximum(norm(area), 1e-18))
            point, own = self._differences.farthest(normal)
            self._normal.store(normal)
            self._depth[0] = depth = normal @ a
            self._reach[0] = reach = normal @ point
            # Shapes that are apart are known to be so early. Half of the gap makes a direction that lasts.
            goes_on = (reach - depth > _TOLERANCE_METRES) & (reach > depth * 0.5 - SLACK_METRES)
            refining[0] = select(goes_on, 1.0, 0.0)
            # The new point takes the place of that corner which leaves the ray inside the portal.
            past_a, past_b, past_c = (cross(ray, point) @ corner for corner in (a, b, c))
            drops_a = (past_b >= 0) & (past_c <= 0)
            drops_b = ~drops_a & (past_c >= 0) & (past_a <= 0)
            for corner, drops in zip(self._corners, (drops_a, drops_b, ~drops_a & ~drops_b), strict=True):
                corner.store(select(goes_on & drops, join(point, own), corner.load()))
