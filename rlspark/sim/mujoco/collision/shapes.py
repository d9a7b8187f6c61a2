"""The geoms of one substep, in tables that loops can read, and the points at which two of them touch."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from rlspark.sim.algebra import ZERO, join
from rlspark.sim.compiler import (
    Condition,
    Constants,
    Index,
    Integers,
    Scalar,
    Table,
    Value,
    Vector,
    lookup,
    loop,
    scratch,
    select,
    when,
)
from rlspark.sim.mujoco.collision.hulls import mesh_vertices
from rlspark.sim.mujoco.collision.pairs import CAPSULE, CYLINDER, MESH, SPHERE
from rlspark.sim.mujoco.kinematics import Kinematics
from rlspark.sim.mujoco.model import known_rotation
from rlspark.sim.mujoco.parameters import Parameters
from rlspark.sim.simulation import Array

SLACK_METRES = 1e-4
"""A quick test rules a pair out only by this much, so that it never differs from the exact one by rounding."""

# Two boxes try the most: twelve corners of their faces, and one crossing of edges.
MOST_TOUCHES = 13


class Shape(NamedTuple):
    """A sphere, capsule or box is all that is within `radius` of a box of sides twice `half`. Others fit in that."""

    number: Index
    centre: Vector
    axes: Vector
    half: Vector
    radius: Scalar
    bound: Scalar
    """The radius of a sphere that holds it."""
    scale: Scalar = 1.0
    """The world's factor on its size. The lengths above have it, and a mesh's vertices do not."""

    def extent(self, direction: Vector) -> Scalar:
        """How far it reaches from its centre along a unit vector, at most."""
        return abs(direction @ self.axes) @ self.half + self.radius


class Shapes:
    """Some geoms, and a sphere round those of each body. Positions are measured from `origin`."""

    def __init__(self, kinematics: Kinematics, geoms: Iterable[int], origin: Vector, parameters: Parameters) -> None:
        self.model = model = kinematics.model
        self.geoms, self.origin = sorted(set(geoms)), origin
        self._bodies = sorted(set(model.geom_bodyid[self.geoms].tolist()))
        sizes = np.array([_size(model, geom) for geom in self.geoms])
        self._sizes = Constants(sizes)
        spheres = [self._sphere(body, sizes[:, -1]) for body in self._bodies]
        self._bounds = Constants([[radius] for _, radius in spheres])
        self._centres, frames = scratch(3, len(self._bodies)), scratch(12, len(self._bodies))
        scales = [parameters.size_scale(body) for body in self._bodies]
        self._scales = scratch(1, len(scales)) if any(isinstance(scale, Value) for scale in scales) else None
        for row, (body, (centre, _)) in enumerate(zip(self._bodies, spheres, strict=True)):
            frame = kinematics.frames[body]
            position = frame.position + frame.origin_from(origin)
            frames.store(join(position, frame.rotation), row)
            self._centres.store(position + frame.rotation @ (centre.astype(object) * scales[row]), row)
            if self._scales is not None:
                self._scales.store([scales[row]], row)
        placements = Constants(
            [join(model.geom_pos[geom], known_rotation(model.geom_quat[geom])) for geom in self.geoms]
        )
        self._poses = scratch(12, len(self.geoms))
        with loop(len(self.geoms)) as number:
            own, (position, rotation) = placements.row(number), _pose(frames.load(self._body_row(number)))
            offset = own[:3] * self._scale(number)
            self._poses.store(join(position + rotation @ offset, rotation @ own[3:].reshape(3, 3)), number)

    def pick(self, geoms: Sequence[int], index: Index) -> Shape:
        """The shape of `geoms[index]`."""
        number = lookup(np.searchsorted(self.geoms, geoms).tolist(), index)
        scale = self._scale(number)
        size = self._sizes.row(number) * scale
        return Shape(
            number, *_pose(self._poses.load(number)), half=size[:3], radius=size[3], bound=size[4], scale=scale
        )

    def pick_body(self, bodies: Sequence[int], index: Index) -> tuple[Vector, Scalar]:
        """The centre and the radius of a sphere round the shapes of `bodies[index]`."""
        row = lookup(np.searchsorted(self._bodies, bodies).tolist(), index)
        scale = 1.0 if self._scales is None else self._scales.load(row)[0]
        return self._centres.load(row), self._bounds.row(row)[0] * scale

    def body_bounds(self, bodies: Sequence[int]) -> Array:
        """The radii that `pick_body` gives."""
        return np.asarray(self._bounds.values[np.searchsorted(self._bodies, bodies), 0])

    def number_of(self, geom: int) -> Index:
        number = Integers()
        number[0] = self.geoms.index(geom)
        return number[0]

    def _scale(self, number: Index) -> Scalar:
        return 1.0 if self._scales is None else self._scales.load(self._body_row(number))[0]

    def _body_row(self, number: Index) -> Index:
        return lookup(np.searchsorted(self._bodies, self.model.geom_bodyid[self.geoms]).tolist(), number)

    def _sphere(self, body: int, bounds: Array) -> tuple[Array, float]:
        is_own = self.model.geom_bodyid[self.geoms] == body
        centres, radii = self.model.geom_pos[self.geoms][is_own], bounds[is_own, None]
        centre = ((centres - radii).min(axis=0) + (centres + radii).max(axis=0)) / 2
        return centre, float((np.linalg.norm(centres - centre, axis=1) + radii[:, 0]).max())


def _pose(numbers: Vector) -> tuple[Vector, Vector]:
    return numbers[:3], numbers[3:].reshape(3, 3)


def _size(model: mujoco.MjModel, geom: int) -> list[float]:
    """`half`, `radius` and `bound`."""
    kind, (first, second, third) = model.geom_type[geom], model.geom_size[geom].tolist()
    if kind == MESH:
        vertices = mesh_vertices(model, model.geom_dataid[geom])
        return [*abs(vertices).max(axis=0), 0.0, np.linalg.norm(vertices, axis=1).max() + SLACK_METRES]
    sizes = {SPHERE: [0, 0, 0, first], CAPSULE: [0, 0, second, first], CYLINDER: [first, first, second, 0]}
    return [*sizes.get(kind, [first, second, third, 0]), model.geom_rbound[geom] + SLACK_METRES]


class Touch(NamedTuple):
    distance: Scalar
    """Below zero where the shapes overlap."""
    point: Vector
    """Midway between the surfaces."""
    normal: Vector
    heading: Vector
    """Where the first tangent points, as far as it can. Zeros leave that to the normal."""


class Touches:
    """What a collider finds for one pair. In a lane for which a touch is not meant, it is beyond the margin.

    With `is_reversed`, the collider is given the pair's second shape first.
    """

    def __init__(self, margin: Scalar, is_reversed: bool = False) -> None:
        self.margin, self._sign = margin, -1.0 if is_reversed else 1.0
        self._count, self._rows = Integers(), Table(10, MOST_TOUCHES)
        self._count[0] = 0

    def add(
        self, distance: Scalar, point: Vector, normal: Vector, heading: Vector = ZERO, valid: Condition = True
    ) -> None:
        is_touching = (distance < self.margin) & valid
        with when(is_touching, masked=False):
            numbers = join(select(is_touching, distance, np.inf), point, normal * self._sign, heading)
            self._rows.store(numbers, self._count[0])
            self._count[0] += 1

    def __iter__(self) -> Iterator[Touch]:
        with loop(self._count[0]) as row:
            numbers = self._rows.load(row)
            yield Touch(numbers[0], *numbers[1:].reshape(3, 3))
