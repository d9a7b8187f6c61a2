"""Finds the contacts of convex shapes with the floor, and of capsules with each other.

Shapes are rows of a table that one loop runs over, so the code does not grow with their number.
"""

import math
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, chain

from rlspark.sim.algebra import UP, ZERO, join, norm
from rlspark.sim.bullet.kinematics import Kinematics
from rlspark.sim.bullet.manifold import Contact, Manifold
from rlspark.sim.bullet.model import Model
from rlspark.sim.bullet.state import MANIFOLD_POINTS, State
from rlspark.sim.compiler import (
    Condition,
    Constants,
    Index,
    Scalar,
    Table,
    Value,
    Vector,
    clip,
    equal,
    lookup,
    loop,
    maximum,
    minimum,
    repeat,
    select,
    variable,
    vector,
    when,
    where,
)

_NO_CONTACT = join(0.0, 0.0, 0.0, -1.0, ZERO, ZERO, UP)
_MOST_UNROLLED = 32
_MAX_FRICTION = 10.0


class Contacts:
    """Each lane's own list, so that the solver's work follows the longest list and not the number of shapes."""

    def __init__(self, state: State) -> None:
        self.capacity = capacity = state.max_contacts
        self._can_overflow, self._wanted = capacity < state.points.rows, variable(0.0)
        self._table = Table(len(_NO_CONTACT), capacity)
        self._count = variable(0.0)

    @property
    def count(self) -> Scalar:
        return self._count[0]

    @property
    def has_overflowed(self) -> Condition:
        return self._can_overflow and self._wanted[0] > self.capacity

    def extend(self, manifold: Manifold) -> None:
        if self._can_overflow:
            self._wanted[0] += manifold.count
            manifold.count = minimum(manifold.count, self.capacity - self.count)
        with repeat(manifold.count, MANIFOLD_POINTS) as slot:
            fields, end = join(*vars(manifold.contact(slot)).values()), self.count
            with repeat(end + 1, self.capacity, masked=False) as row, where(equal(row.value, end)):
                self._table.store(fields, row)
            self._count[0] = end + 1

    def __getitem__(self, row: Index) -> Contact:
        """Past the end of a lane's list, a contact that is at least finite."""
        listed = row.value < self.count
        stored = zip(self._table.load(row), _NO_CONTACT, strict=True)
        x = vector(*(select(listed, field, blank) if isinstance(field, Value) else field for field, blank in stored))
        return Contact(x[0], x[1], x[2], x[3], x[4:7], x[7:10], x[10:13])


@dataclass(frozen=True)
class _Shape:
    """A shape's bounding capsule where it is now, with its link's frame and a box that holds all it could touch."""

    link: Scalar
    radius: Scalar
    threshold: Scalar
    friction: Scalar
    start: Vector
    end: Vector
    position: Vector
    rotation: Vector
    low: Vector
    high: Vector

    @classmethod
    def load(cls, shapes: Table, number: Index) -> "_Shape":
        x = shapes.load(number)
        return cls(x[0], x[1], x[2], x[3], x[4:7], x[7:10], x[10:13], x[13:22].reshape(3, 3), x[22:25], x[25:28])

    def to_world(self, point: Vector) -> Vector:
        return join(self.position + self.rotation @ point)

    def to_local(self, point: Vector) -> Vector:
        return join(self.rotation.T @ (point - self.position))


def collide(model: Model, state: State, kinematics: Kinematics, floor_friction: Scalar) -> Contacts:
    """Updates the manifolds, and lists their contacts in Bullet's order: by link, the floor's before the pairs'."""
    shapes, contacts = _place_shapes(model, kinematics), Contacts(state)
    links = [shape.link for shape in model.shapes]
    pairs = sorted(model.pairs, key=lambda pair: (links[pair[0]], links[pair[1]]))
    # A link's pairs come after the last of its shapes.
    pair_counts = [
        0 if link in links[number + 1 :] else sum(links[first] == link for first, _ in pairs)
        for number, link in enumerate(links)
    ]
    origin = kinematics.origin - UP * model.scene.floor_height
    with loop(len(links)) as number:
        _collide_with_floor(model, state, origin, floor_friction, _Shape.load(shapes, number), number, contacts)
        if pairs:
            with loop(lookup(pair_counts, number)) as turn:
                pair = lookup(list(accumulate(pair_counts, initial=0)), number) + turn
                first, second = (lookup(side, pair) for side in zip(*pairs, strict=True))
                _collide_pair(state, shapes, first, second, pair + len(links), contacts)
    return contacts


def _place_shapes(model: Model, kinematics: Kinematics) -> Table:
    """The rows that `_Shape.load` reads. A few shapes get code of their own, in which zeros drop out."""

    def placed(constants: Vector, position: Vector, rotation: Vector) -> Vector:
        start, end = (position + rotation @ point for point in constants[4:].reshape(2, 3))
        reach = constants[1] + constants[2]
        low, high = vector(*map(minimum, start, end)) - reach, vector(*map(maximum, start, end)) + reach
        return join(constants[:4], start, end, position, rotation, *((low, high) if model.pairs else (ZERO, ZERO)))

    links, shapes = [shape.link for shape in model.shapes], Table(28, len(model.shapes))
    rows = [
        vector(each.link, each.bounds[2], each.threshold, model.links[each.link].friction, *chain(*each.bounds[:2]))
        for each in model.shapes
    ]
    if len(rows) <= _MOST_UNROLLED:
        for number, (row, link) in enumerate(zip(rows, links, strict=True)):
            shapes.store(placed(row, kinematics.frames[link].position, kinematics.frames[link].rotation), number)
        return shapes
    frames = Table(12, len(model.links))
    for link in sorted(set(links)):
        frames.store(join(kinematics.frames[link].position, kinematics.frames[link].rotation), link)
    with loop(len(rows)) as index:
        frame = frames.load(lookup(links, index))
        shapes.store(placed(Constants(rows).row(index), frame[:3], frame[3:].reshape(3, 3)), index)
    return shapes


def _collide_with_floor(
    model: Model, state: State, origin: Vector, floor_friction: Scalar, shape: _Shape, number: Index, contacts: Contacts
) -> None:
    """A point is its place in the link's frame, and the world's x and y where it touched."""

    def locate(point: Vector) -> tuple[Contact, Scalar]:
        place = shape.to_world(point[:3])
        drift = place[:2] + (origin[:2] - point[3:])
        friction = minimum(shape.friction * floor_friction, _MAX_FRICTION)
        return Contact(place[2] + origin[2], friction, shape.link, -1.0, place, ZERO, UP), drift @ drift

    lowest = select(shape.end[2] < shape.start[2], shape.end, shape.start) - UP * shape.radius
    touching = lowest[2] + origin[2] < shape.threshold
    if not all(each.meets_floor for each in model.shapes):
        touching &= lookup([int(each.meets_floor) for each in model.shapes], number).value > 0
    with when(touching | (state.point_counts[number, 0] > 0)):
        if not all(each.is_capsule for each in model.shapes):
            lowest = _lowest_point(model, shape, number)
            touching = lowest[2] + origin[2] < shape.threshold
        manifold = Manifold(state, number, join(shape.to_local(lowest), (lowest + origin)[:2]), locate)
        manifold.update(touching, shape.threshold)
        contacts.extend(manifold)


def _lowest_point(model: Model, shape: _Shape, number: Index) -> Vector:
    """Of the shape itself, and not of its bounding capsule. Of vertices that tie, the first counts."""
    counts = [len(each.vertices) for each in model.shapes]
    vertices = [vertex for each in model.shapes for vertex in each.vertices]
    best = variable(math.inf, *ZERO)
    with loop(lookup(counts, number)) as turn:
        index = lookup(list(accumulate(counts, initial=0)), number) + turn
        vertex = Constants(vertices).row(index)
        height = shape.rotation[2] @ vertex
        best.store(select(height < best[0], join(height, vertex), best.load()))
    radius, rim = Constants([(each.radius, each.rim) for each in model.shapes]).row(number)
    point = shape.to_world(best.load()[1:]) - UP * radius
    if not any(each.rim for each in model.shapes):
        return join(point)
    axis = shape.end - shape.start
    uphill = UP * (axis @ axis) - axis * axis[2]
    return join(point - uphill * (rim / maximum(norm(uphill), 1e-12)))


def _collide_pair(state: State, shapes: Table, first: Index, second: Index, number: Index, contacts: Contacts) -> None:
    """A point is its place in each link's frame, and the normal in world axes."""

    def locate(point: Vector) -> tuple[Contact, Scalar]:
        on_a, on_b, normal = a.to_world(point[:3]), b.to_world(point[3:6]), point[6:]
        distance = (on_a - on_b) @ normal
        drift = on_a - on_b - normal * distance
        return Contact(distance, a.friction * b.friction, a.link, b.link, on_a, on_b, normal), drift @ drift

    # The shapes are loaded anew at each stage, so that a pair that is far apart costs only its boxes.
    a, b = _Shape.load(shapes, first), _Shape.load(shapes, second)
    remembered = state.point_counts[number, 0] > 0
    with when((reduce(maximum, join(a.low - b.high, b.low - a.high)) <= 0) | remembered):
        a, b = _Shape.load(shapes, first), _Shape.load(shapes, second)
        on_a, on_b = _closest_points(a, b)
        separation, threshold = norm(on_a - on_b), minimum(a.threshold, b.threshold)
        touching = separation - a.radius - b.radius < threshold
        with when(touching | remembered):
            a, b = _Shape.load(shapes, first), _Shape.load(shapes, second)
            normal = select(separation > 1e-9, (on_a - on_b) * (1 / separation), UP)
            candidate = join(a.to_local(on_a - normal * a.radius), b.to_local(on_b + normal * b.radius), normal)
            manifold = Manifold(state, number, candidate, locate)
            manifold.update(touching, threshold)
            contacts.extend(manifold)


def _closest_points(a: _Shape, b: _Shape) -> tuple[Vector, Vector]:
    """Of the two capsules' segments (Ericson, Real-Time Collision Detection, 2005, section 5.1.9)."""

    def fraction(numerator: Scalar, denominator: Scalar) -> Scalar:
        return clip(numerator / maximum(denominator, 1e-12), 0.0, 1.0)

    u, v, r = a.end - a.start, b.end - b.start, a.start - b.start
    s = fraction((u @ v) * (v @ r) - (u @ r) * (v @ v), (u @ u) * (v @ v) - (u @ v) * (u @ v))
    t = fraction((u @ v) * s + v @ r, v @ v)
    s = fraction((u @ v) * t - u @ r, u @ u)
    return a.start + u * s, b.start + v * t
