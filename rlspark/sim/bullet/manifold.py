"""Persistent contact manifolds, which keep Bullet's rules.

Collision detection finds one point for two shapes in each substep, the deepest. Their manifold remembers up to four,
and that is how a capsule comes to lie on both its ends.
"""

from collections.abc import Callable
from dataclasses import dataclass

from rlspark.sim.algebra import cross
from rlspark.sim.bullet.state import MANIFOLD_POINTS, State
from rlspark.sim.compiler import (
    Condition,
    Index,
    Scalar,
    Value,
    Vector,
    equal,
    maximum,
    minimum,
    select,
    variable,
    vector,
    when,
    where,
)


@dataclass(frozen=True)
class Contact:
    """A point of `link` near a point of `other_link`, which is -1 for the floor."""

    distance: Scalar
    friction: Scalar
    link: Scalar
    other_link: Scalar
    point: Vector
    other_point: Vector
    normal: Vector
    """Towards `link`."""


class Manifold:
    """The remembered points of two shapes, and the `candidate` that this substep has found.

    A point begins with its place in the first link's frame. `locate` gives its contact as the links lie now, and the
    square of the distance by which its two sides have slid apart.
    """

    def __init__(
        self, state: State, number: Index, candidate: Vector, locate: Callable[[Vector], tuple[Contact, Scalar]]
    ) -> None:
        self._state, self._number, self._candidate, self._locate = state, number, candidate, locate

    @property
    def count(self) -> Scalar:
        return self._state.point_counts[self._number, 0]

    @count.setter
    def count(self, count: Scalar) -> None:
        self._state.point_counts[self._number, 0] = count

    def contact(self, slot: int | Index) -> Contact:
        return self._locate(self._load(slot))[0]

    def update(self, touching: Condition, threshold: Scalar) -> None:
        """Forgets the points that have moved by over `threshold`, and takes in the candidate where it is `touching`."""
        for slot in reversed(range(MANIFOLD_POINTS)):
            with when(self.count > slot):
                contact, drift = self._locate(self._load(slot))
                with where((contact.distance > threshold) | (drift > threshold * threshold)):
                    self._remove(slot)
        with when(touching):
            chosen = variable(self._nearest_or_next(threshold))
            with when(equal(chosen[0], MANIFOLD_POINTS)):
                chosen[0] = self._least_useful()
            for slot in range(MANIFOLD_POINTS):
                with where(equal(chosen[0], slot)):
                    self._store(slot, self._candidate)
            self.count = maximum(self.count, chosen[0] + 1)

    def _remove(self, slot: int) -> None:
        """The last point fills the hole."""
        self.count = last = self.count - 1
        point = self._load(MANIFOLD_POINTS - 1)
        for other in range(slot, MANIFOLD_POINTS - 1):
            point = select(equal(last, other), self._load(other), point)
        self._store(slot, point)

    def _nearest_or_next(self, threshold: Scalar) -> Scalar:
        """The slot of the nearest point within the threshold of the candidate, or else the first free one."""
        count = self.count
        chosen, least = count, threshold * threshold
        for slot in range(MANIFOLD_POINTS):
            offset = self._load(slot)[:3] - self._candidate[:3]
            nearer = (count > slot) & (offset @ offset < least)
            chosen, least = select(nearer, slot, chosen), select(nearer, offset @ offset, least)
        return chosen

    def _least_useful(self) -> Scalar:
        """The slot, other than the deepest point's, where the candidate makes the four span the largest area."""
        points = [self._load(slot) for slot in range(MANIFOLD_POINTS)]
        deepest, depth = -1.0, self._locate(self._candidate)[0].distance
        for slot, point in enumerate(points):
            distance = self._locate(point)[0].distance
            deepest, depth = select(distance < depth, slot, deepest), minimum(depth, distance)
        chosen, largest = 0.0, -1.0
        for slot in range(MANIFOLD_POINTS):
            a, b, c = (point[:3] for other, point in enumerate(points) if other != slot)
            diagonals = cross(self._candidate[:3] - a, c - b)
            area = select(equal(deepest, slot), 0.0, diagonals @ diagonals)
            chosen, largest = select(area > largest, slot, chosen), maximum(largest, area)
        return chosen

    # What is constant in the candidate, such as y for a planar robot, is so in every point, and is not stored.

    def _load(self, slot: int | Index) -> Vector:
        points, row = self._state.points, self._number * MANIFOLD_POINTS + slot
        return vector(*(points[row, column] if isinstance(x, Value) else x for column, x in enumerate(self._candidate)))

    def _store(self, slot: int, point: Vector) -> None:
        for column, x in enumerate(point):
            if isinstance(x, Value):
                self._state.points[self._number * MANIFOLD_POINTS + slot, column] = x
