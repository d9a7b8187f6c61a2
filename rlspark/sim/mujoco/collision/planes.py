"""Every kind of shape against a plane."""

from collections.abc import Callable
from functools import cached_property
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from rlspark.sim.algebra import ZERO, join, norm
from rlspark.sim.compiler import (
    Condition,
    Constants,
    Scalar,
    Vector,
    lookup,
    loop,
    maximum,
    repeat,
    select,
    variable,
    vector,
    when,
)
from rlspark.sim.mujoco.collision.hulls import clusters, faces_by_vertex, hull_numbers, mesh_vertices
from rlspark.sim.mujoco.collision.pairs import BOX, CAPSULE, CYLINDER, ELLIPSOID, MESH, SPHERE
from rlspark.sim.mujoco.collision.shapes import SLACK_METRES, Shape, Shapes, Touches
from rlspark.sim.mujoco.model import is_elliptic

MOST_POINTS = {SPHERE: 1, CAPSULE: 2, ELLIPSOID: 1, CYLINDER: 4, BOX: 4, MESH: 4}
_CLUSTER = 16


class Plane(NamedTuple):
    normal: Vector
    level: Scalar

    def height(self, point: Vector) -> Scalar:
        return self.normal @ point - self.level


class PlaneColliders:
    def __init__(self, shapes: Shapes, geoms: list[int], plane: Plane, touches: Touches) -> None:
        """`geoms` are all that may come to these colliders."""
        self._shapes, self._geoms, self._plane, self._touches = shapes, geoms, plane, touches

    def for_type(self, kind: int) -> Callable[[Shape], None]:
        primitives = {SPHERE: self._sphere, CAPSULE: self._capsule, ELLIPSOID: self._ellipsoid, BOX: self._box}
        return (primitives | {CYLINDER: self._cylinder, MESH: self._mesh})[kind]

    def _touch(self, point: Vector, radius: Scalar = 0.0, heading: Vector = ZERO, valid: Condition = True) -> None:
        normal, distance = self._plane.normal, self._plane.height(point) - radius
        self._touches.add(distance, point - normal * (radius + distance * 0.5), normal, heading, valid)

    def _sphere(self, sphere: Shape) -> None:
        self._touch(sphere.centre, sphere.radius)

    def _capsule(self, capsule: Shape) -> None:
        """A pyramid of friction is turned to the capsule's axis. A round cone is the same however it is turned."""
        model, axis = self._shapes.model, capsule.axes[:, 2]
        is_round = is_elliptic(model) and (model.pair_friction[:, [0, 3]] == model.pair_friction[:, [1, 4]]).all()
        for end in (axis * capsule.half[2], axis * -capsule.half[2]):
            self._touch(capsule.centre + end, capsule.radius, ZERO if is_round else axis)

    def _ellipsoid(self, ellipsoid: Shape) -> None:
        up = self._plane.normal @ ellipsoid.axes * ellipsoid.half
        self._touch(ellipsoid.centre - ellipsoid.axes @ (up * ellipsoid.half * (1 / norm(up))))

    def _box(self, box: Shape) -> None:
        """The lower end of each of its four diagonals."""
        for signs in product((1.0, -1.0), repeat=2):
            corner = box.axes @ (box.half * vector(*signs, 1.0))
            self._touch(box.centre + select(self._plane.normal @ corner > 0, -corner, corner))

    def _cylinder(self, cylinder: Shape) -> None:
        """The lowest point of each rim, and two more that make an even triangle with it on the lower rim."""
        up, (radius, _, half_length) = self._plane.normal @ cylinder.axes, cylinder.half
        tilt = norm(up[:2])
        x, y = select(tilt > 1e-12, up[:2] * (-radius / maximum(tilt, 1e-12)), vector(radius, 0.0))
        downhill, across = cylinder.axes[:, :2] @ vector(x, y), cylinder.axes[:, :2] @ vector(-y, x)
        to_lower = cylinder.axes[:, 2] * select(up[2] > 0, -half_length, half_length)
        for rim in (to_lower, -to_lower):
            self._touch(cylinder.centre + rim + downhill)
        for side in (0.75**0.5, -(0.75**0.5)):
            self._touch(cylinder.centre + to_lower - downhill * 0.5 + across * side)

    def _mesh(self, mesh: Shape) -> None:
        """The lowest vertex, and up to three more of the most level face at it."""
        tables, axes = self._meshes, mesh.axes * mesh.scale
        up = self._plane.normal @ axes
        lowest = tables.lowest_vertex(mesh, up, self._touches.margin - self._plane.height(mesh.centre))
        with when(lowest >= 0, masked=False):
            self._touch(mesh.centre + axes @ tables.vertices.gather(lowest)[:3], valid=lowest >= 0)
            for other in tables.face_corners(lowest, up):
                corner = tables.vertices.gather(other)[:3]
                self._touch(mesh.centre + axes @ corner, valid=(other >= 0) & (up @ corner <= 0))

    @cached_property
    def _meshes(self) -> "_Meshes":
        return _Meshes(self._shapes, self._geoms)


class _Meshes:
    """Whole hulls. The vertices are in clusters, so that only those that reach the plane are searched."""

    def __init__(self, shapes: Shapes, geoms: list[int]) -> None:
        model = shapes.model
        mesh_of = {geom: int(model.geom_dataid[geom]) for geom in geoms if model.geom_type[geom] == MESH}
        vertices: list[list[float]] = []
        faces: list[list[float]] = []
        counts = {}
        for mesh in sorted(set(mesh_of.values())):
            points, around = mesh_vertices(model, mesh), faces_by_vertex(model, mesh)
            order = np.concatenate(list(clusters(points, hull_numbers(model, mesh), _CLUSTER))).tolist()
            rows = {vertex: row for row, vertex in enumerate(order, len(vertices))}
            for vertex in order:
                vertices.append([*points[vertex].tolist(), len(faces), len(around[vertex])])
                for normal, others in around[vertex]:
                    faces.append([*normal.tolist(), *(rows[other] for other in others), *[-1] * (3 - len(others))])
            counts[mesh] = len(order) // _CLUSTER
        firsts = dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
        self._firsts = [firsts.get(mesh_of.get(geom, -1), 0) for geom in shapes.geoms]
        self._counts = [counts.get(mesh_of.get(geom, -1), 0) for geom in shapes.geoms]
        self.vertices, self._faces = Constants(vertices), Constants(faces or [[0, 0, 0, -1, -1, -1]])
        grouped = self.vertices.values[:, :3].reshape(-1, _CLUSTER, 3)
        halves = np.ptp(grouped, axis=1) / 2
        self._boxes = Constants(np.hstack([grouped.min(axis=1) + halves, halves + SLACK_METRES]))

    def lowest_vertex(self, mesh: Shape, up: Vector, ceiling: Scalar) -> Scalar:
        """Its row, or -1 if none is below the ceiling."""
        best, first, steepness = variable(ceiling, -1.0), lookup(self._firsts, mesh.number), abs(up)
        with loop(lookup(self._counts, mesh.number)) as turn:
            box = self._boxes.row(first + turn)
            with when(up @ box[:3] - steepness @ box[3:] < best[0], masked=False):
                start = (first + turn) * _CLUSTER
                for step in range(_CLUSTER):
                    height = up @ self.vertices.row(start + step)[:3]
                    best.store(select(height < best[0], vector(height, start.value + step), best.load()))
        return best[1]

    def face_corners(self, vertex: Scalar, up: Vector) -> Vector:
        """The rows of the other corners of the most level face at a vertex, with -1 for each that is lacking."""
        first, count = self.vertices.gather(vertex)[3:]
        best = variable(1.0, -1.0)
        with repeat(select(vertex >= 0, count, 0.0), int(self.vertices.values[:, 4].max())) as turn:
            slope = up @ self._faces.gather(first + turn.value)[:3]
            best.store(select(slope < best[0], vector(slope, first + turn.value), best.load()))
        return join(select(best[1] >= 0, self._faces.gather(best[1])[3:], -1.0))
