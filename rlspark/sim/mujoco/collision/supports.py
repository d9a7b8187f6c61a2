"""The farthest points of convex shapes in a direction, from which all else about them can be found."""

from itertools import accumulate

import numpy as np

from rlspark.sim.algebra import join, norm, sign
from rlspark.sim.compiler import (
    Constants,
    Index,
    Scalar,
    Vector,
    cases,
    lookup,
    loop,
    maximum,
    select,
    variable,
    vector,
)
from rlspark.sim.mujoco.collision.hulls import coarse_hull
from rlspark.sim.mujoco.collision.pairs import BOX, CYLINDER, ELLIPSOID, MESH
from rlspark.sim.mujoco.collision.shapes import Shape, Shapes

_UNROLLED_VERTICES = 8

NOTE_SIZE = 9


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
        return self._of_hull(shape.number, direction) * shape.scale if kind == MESH else corner

    def _of_hull(self, number: Index, direction: Vector) -> Vector:
        best, first = variable(-np.inf, 0.0), lookup(self._firsts, number)
        with loop(lookup(self._counts, number)) as turn:
            start = (first + turn) * _UNROLLED_VERTICES
            for step in range(_UNROLLED_VERTICES):
                height = direction @ self._vertices.row(start + step)
                best.store(select(height > best[0], vector(height, start.value + step), best.load()))
        return self._vertices.gather(best[1])


class Differences:
    """Those of a point of the first shape less a point of the second, widened by the margin, in the first's frame."""

    def __init__(self, supports: Supports, first: Shape, second: Shape, margin: Scalar) -> None:
        self._supports, self._first, self._second = supports, first, second
        self.offset, self._turn = (second.centre - first.centre) @ first.axes, first.axes.T @ second.axes
        self._widening = first.radius + second.radius + margin
        self._bounds = vector(first.bound, second.bound)

    def of_first(self, direction: Vector) -> Vector:
        return self._supports.farthest(self._first, direction)

    def of_second(self, direction: Vector) -> Vector:
        return join(self._turn @ self._supports.farthest(self._second, direction @ self._turn) + self.offset)

    def farthest(self, direction: Vector) -> tuple[Vector, Vector]:
        """The farthest difference along a unit vector, and the point of the first shape that gives it."""
        own = self.of_first(direction)
        return own - self.of_second(-direction) + direction * self._widening, own

    def note(self, direction: Vector, reach: Scalar) -> Vector:
        """What `reach_at_most` needs to know of a direction, and of how far the differences now reach along it."""
        return join(direction, direction @ self._turn, reach + direction @ self.offset, self._bounds)

    def reach_at_most(self, note: Vector) -> Scalar:
        """Along the noted direction. Since then, the second shape's turning has added no more than that of its box."""
        direction, in_second, extents = note[:3], note[3:6], note[6]
        # The note may be from an episode in which an object had another size.
        extents = extents + sum(abs(self._bounds - note[7:]))
        return extents - direction @ self.offset + abs(direction @ self._turn - in_second) @ self._second.half
