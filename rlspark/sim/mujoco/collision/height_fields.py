"""Every kind of shape against a height field, as a few balls or points that each touch it once.

MuJoCo collides a shape with each prism under it, so it finds more contacts. Robots score alike on both.
"""

import math
from collections.abc import Iterator
from itertools import accumulate, product

import mujoco
import numpy as np
from scipy import ndimage

from rlspark.sim.algebra import UP, join, norm
from rlspark.sim.compiler import (
    Constants,
    Index,
    Scalar,
    Vector,
    cases,
    clip,
    lookup,
    loop,
    maximum,
    select,
    vector,
    when,
)
from rlspark.sim.mujoco.collision.ground_boxes import is_rod
from rlspark.sim.mujoco.collision.groups import Groups
from rlspark.sim.mujoco.collision.hulls import mesh_vertices
from rlspark.sim.mujoco.collision.pairs import BOX, CAPSULE, CYLINDER, ELLIPSOID, SPHERE
from rlspark.sim.mujoco.collision.shapes import SLACK_METRES, Shape, Shapes, Touches
from rlspark.sim.simulation import Array
from rlspark.sim.terrain.ground import HeightField
from rlspark.sim.terrain.lookup import FieldTable, cell_of

_MOST_BALLS = 8
_DIRECTIONS = np.array([way for way in product((-1.0, 0.0, 1.0), repeat=3) if any(way)])


class FieldFinder:
    def __init__(self, shapes: Shapes, groups: Groups, field: HeightField) -> None:
        self._shapes, self.groups, self._table, model = shapes, groups, FieldTable(field), shapes.model
        self._geoms = [pair.second for pair in groups.pairs]
        balls = [_balls(model, geom, min(self._table.spacing)) for geom in self._geoms]
        self._balls, self._counts = Constants(np.vstack(balls)), list(map(len, balls))
        self._firsts = list(accumulate(self._counts, initial=0))
        self._is_round = [model.geom_type[geom] in (SPHERE, CAPSULE) for geom in self._geoms]
        self._has_large_balls = bool(np.vstack(balls)[:, 3].max() > min(self._table.spacing) / 2)
        self._margin = max(groups.widest_margin, 0.0) + SLACK_METRES
        self._steepness = _Steepness(self._table, model.geom_rbound[self._geoms].max() + self._margin)

    def touches(self, group: Index) -> Iterator[tuple[Index, Touches]]:
        """A loop over what one body's pairs find."""
        for number in self.groups.numbers(group):
            shape = self._shapes.pick(self._geoms, number)
            centre = self._table.local(shape.centre + self._shapes.origin)
            with when(is_over := self._table.covers(centre, shape.bound), masked=False):
                reach = shape.bound + self._margin
                highest = self._table.triangle(centre)[0] + self._steepness.at(centre) * reach
                is_near = is_over & (centre[2] - shape.extent(UP) < highest + self._margin)
                with when(is_near, masked=False), loop(lookup(self._counts, number)) as turn:
                    touches = Touches(self.groups.surface(number).margin)
                    ball = self._balls.row(lookup(self._firsts, number) + turn)
                    self._collide(touches, shape, ball, number, is_near)
                    yield number, touches

    def _collide(self, touches: Touches, shape: Shape, ball: Vector, number: Index, is_near: Scalar) -> None:
        table, centre, radius = self._table, shape.centre + shape.axes @ ball[:3], ball[3]
        local = table.local(centre + self._shapes.origin)
        height, gradient = table.triangle(local)
        face = _normal(gradient)
        for is_round in cases(self._is_round, number):
            distance, normal = (local[2] - height) * face[2], face
            if is_round:
                nearest = _nearest(table.patch(local), table.spacing)
                if self._has_large_balls:
                    nearest = _or_uphill(table, local, nearest, face * -distance)
                # A centre that has sunk below the surface goes back up along the face over it.
                is_above = distance > 1e-6
                length = norm(nearest)
                normal = select(is_above, nearest * (-1 / maximum(length, 1e-9)), face)
                distance = select(is_above, length, distance)
            normal = table.axes @ normal
            point = centre - normal * ((distance + radius) * 0.5)
            valid = is_near & table.covers(local) & (local[2] > -table.depth)
            touches.add(distance - radius, point, normal, valid=valid)


class _Steepness:
    """A bound on a field's gradient within `reach` of a point, from a coarse grid."""

    def __init__(self, table: FieldTable, reach: float) -> None:
        spacing = table.spacing.astype(float)
        strides = np.ceil(reach / spacing).astype(int) + 1
        bounds = []
        for axis, metres in zip((1, 0), spacing, strict=True):
            slopes = np.abs(np.diff(table.heights, axis=axis, append=table.heights.take([-1], axis))) / metres
            for along, stride in zip((1, 0), strides, strict=True):
                slopes = np.maximum.reduceat(slopes, np.arange(0, slopes.shape[along], stride), along)
            bounds.append(ndimage.maximum_filter(slopes, size=3))
        self._shape, self._per_metre = bounds[0].shape, (1 / (strides * spacing)).tolist()
        self._table = Constants(np.hypot(*bounds).round(4).reshape(-1, 1) + 1e-4)

    def at(self, point: Vector) -> Scalar:
        rows, columns = self._shape
        i, j = cell_of(point[0] * self._per_metre[0], columns - 1), cell_of(point[1] * self._per_metre[1], rows - 1)
        return self._table.gather(j * float(columns) + i)[0]


def _balls(model: mujoco.MjModel, geom: int, spacing: float) -> Array:
    """Their centres in the shape's frame, and their radii."""
    kind, size = model.geom_type[geom], model.geom_size[geom]
    if kind == SPHERE:
        return np.array([[0, 0, 0, size[0]]])
    if kind == CAPSULE or is_rod(model, geom):
        half = size[1] if kind == CAPSULE else size[1] - size[0]
        count = min(math.ceil(2 * half / spacing) + 1, _MOST_BALLS)
        return np.array([[0, 0, along, size[0]] for along in np.linspace(-half, half, count)])
    if kind == BOX:
        points = np.array(list(product((-1, 1), repeat=3))) * size
    elif kind == CYLINDER:
        ways = _DIRECTIONS[_DIRECTIONS[:, :2].any(axis=1) & (_DIRECTIONS[:, 2] != 0)]
        points = np.column_stack([_unit(ways[:, :2]) * size[0], ways[:, 2] * size[1]])
    elif kind == ELLIPSOID:
        points = _unit(_DIRECTIONS) * size
    else:
        vertices = mesh_vertices(model, model.geom_dataid[geom])
        points = vertices[np.unique((vertices @ _DIRECTIONS.T).argmax(axis=0))]
    return np.column_stack([points, np.zeros(len(points))])


def _unit(rows: Array) -> Array:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def _normal(gradient: Vector) -> Vector:
    upward = join(-gradient, 1.0)
    return join(upward * (1 / norm(upward)))


def _or_uphill(table: FieldTable, centre: Vector, nearest: Vector, to_plane: Vector) -> Vector:
    """On a slope, a ball that is wider than a cell touches beyond its patch, where the face's own plane is nearest."""
    place = centre + to_plane
    uphill = join(to_plane[:2], table.triangle(place)[0] - centre[2])
    return join(select(table.covers(place) & (uphill @ uphill < nearest @ nearest), uphill, nearest))


def _nearest(patch: Vector, spacing: Vector) -> Vector:
    """The point of a patch's eight triangles that is nearest to the origin: on an edge, or inside a face."""
    best = vector(np.inf, 0.0, 0.0, 0.0)
    for (i, j), (di, dj) in product(product(range(3), repeat=2), ((1, 0), (0, 1), (1, 1))):
        if max(i + di, j + dj) < 3:
            start, run = patch[i, j], join(spacing * (di, dj), patch[i + di, j + dj, 2] - patch[i, j, 2])
            point = start + run * clip(-(start @ run) / (run @ run), 0.0, 1.0)
            best = select(point @ point < best[0], join(point @ point, point), best)
    for i, j, is_lower in product(range(2), range(2), (True, False)):
        start, middle, end = patch[i, j], patch[i + is_lower, j + (not is_lower)], patch[i + 1, j + 1]
        rises = vector(middle[2] - start[2], end[2] - middle[2])
        upward = join(-(rises if is_lower else rises[::-1]) * (1 / spacing), 1.0)
        point = upward * ((upward @ start) / (upward @ upward))
        u, v = (point[:2] - start[:2]) * (1 / spacing)
        less, more = (v, u) if is_lower else (u, v)
        is_inside = (less >= 0) & (less <= more) & (more <= 1)
        best = select(is_inside & (point @ point < best[0]), join(point @ point, point), best)
    return join(best[1:])
