"""Two convex shapes, at their deepest point, by portal refinement (Snethen, 2008).

The shapes touch where the set of differences of their points holds the origin. A triangle of such differences, the
portal, is moved out along a ray until it lies on that set's surface. Its normal is then the next ray, since the depth
is least along a normal.
"""

import numpy as np

from rlspark.sim.algebra import UP, cross, join, norm, perpendicular
from rlspark.sim.compiler import Condition, Scalar, Vector, maximum, minimum, select, variable, when, while_any
from rlspark.sim.mujoco.collision.patches import Deepest, add_patch
from rlspark.sim.mujoco.collision.shapes import SLACK_METRES, Shape, Touches
from rlspark.sim.mujoco.collision.supports import Differences, Supports
from rlspark.sim.mujoco.constraints import Slot

_MOST_RAYS = 4
_MOST_REFINEMENTS = 40
_TOLERANCE_METRES = 1e-6


def convex_convex(
    touches: Touches, first: Shape, second: Shape, supports: Supports, gap: Slot, spreads: Condition
) -> None:
    """`gap` holds a note of a direction in which the shapes were last apart. It only saves time, and may be zeros.

    Where `spreads` holds, a shape that lies on a face of the other touches it at several points.
    """
    differences = Differences(supports, first, second, touches.margin)
    bound, note = first.bound + second.bound + touches.margin, gap.load()
    is_near = differences.offset @ differences.offset < bound * bound
    # A world that diverged may have left a note of NaN, which must rule nothing out in its next episode.
    is_apart = differences.reach_at_most(note) <= -SLACK_METRES
    with when(is_near & ~is_apart, masked=False):
        reach = differences.farthest(note[:3])[0] @ note[:3]
        gap.store(select(is_near, differences.note(note[:3], reach), note))
        is_open = is_near & (reach > -SLACK_METRES)
        with when(is_open, masked=False):
            portal = _Portal(differences, is_open, first.bound + second.bound)
            gap.store(select(is_open & (portal.reach < 0), differences.note(portal.normal, portal.reach), gap.load()))
            is_touching = is_open & (portal.depth > 0)
            distance = select(is_touching, touches.margin - portal.depth, np.inf)
            deepest = Deepest(distance, portal.witness(), portal.normal, portal.is_on_first)
            is_held = variable(0.0)
            if spreads is not False:
                with when(is_touching & spreads, masked=False):
                    is_held[0] = select(add_patch(touches, first, second, differences, deepest), 1.0, 0.0)
            point = first.centre + first.axes @ (deepest.on_first + deepest.normal * (first.radius + distance * 0.5))
            touches.add(distance, point, first.axes @ deepest.normal, valid=is_held[0] < 1)


class _Portal:
    """Ends with a `normal`, along which the portal is at `depth` and the differences go as far as `reach`."""

    def __init__(self, differences: Differences, wanted: Condition, size: Scalar) -> None:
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

    @property
    def is_on_first(self) -> Condition:
        """Whether the portal owes more of its area to a face of the first shape than to one of the second."""
        a, b, c = (corner.load() for corner in self._corners)
        own = cross(b[3:] - a[3:], c[3:] - a[3:]) @ self.normal
        return own * 2 > cross(b[:3] - a[:3], c[:3] - a[:3]) @ self.normal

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
