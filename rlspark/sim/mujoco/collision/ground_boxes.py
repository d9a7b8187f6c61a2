"""Every kind of shape against the boxes of a terrain, of which each lane looks up those near it."""

from collections.abc import Iterator
from functools import reduce

import mujoco
import numpy as np

from rlspark.sim.algebra import UP, join, norm
from rlspark.sim.compiler import (
    Condition,
    Constants,
    Index,
    Scalar,
    Vector,
    cases,
    clip,
    minimum,
    variable,
    vector,
    when,
)
from rlspark.sim.mujoco.collision.boxes import box_box
from rlspark.sim.mujoco.collision.convex import convex_convex
from rlspark.sim.mujoco.collision.groups import Groups
from rlspark.sim.mujoco.collision.pairs import BOX, CAPSULE, CYLINDER, SPHERE
from rlspark.sim.mujoco.collision.rounded import capsule_box, sphere_box
from rlspark.sim.mujoco.collision.shapes import SLACK_METRES, Shape, Shapes, Touches
from rlspark.sim.mujoco.collision.supports import NOTE_SIZE, Supports
from rlspark.sim.mujoco.constraints import Slot
from rlspark.sim.terrain.ground import Boxes
from rlspark.sim.terrain.lookup import Box, BoxLists

_CELL_METRES = 0.15
_SLENDER = 2


def is_rod(model: mujoco.MjModel, geom: int) -> bool:
    """A slender cylinder, such as a shin. It meets a terrain as the capsule inside it, at a tenth of the cost."""
    return bool(model.geom_type[geom] == CYLINDER and model.geom_size[geom, 1] >= _SLENDER * model.geom_size[geom, 0])


class BoxFinder:
    """The first geom of each of the pairs stands for all of `boxes`."""

    def __init__(self, shapes: Shapes, groups: Groups, boxes: Boxes) -> None:
        self._shapes, self.groups, model = shapes, groups, shapes.model
        self._geoms = [pair.second for pair in groups.pairs]
        self._bodies = [body for _, body in groups.bodies]
        self._kinds = [(int(model.geom_type[geom]), is_rod(model, geom)) for geom in self._geoms]
        self._supports = Supports(shapes, set(self._geoms))
        self._margin = max(groups.widest_margin, 0.0) + SLACK_METRES
        reaches, layers = np.unique(np.ceil(shapes.body_bounds(self._bodies) * 50) / 50, return_inverse=True)
        self._lists = BoxLists(boxes, (reaches + self._margin).tolist(), _CELL_METRES)
        self._layers = Constants(layers[:, None])

    def touches(self, group: Index) -> Iterator[tuple[Index, Touches]]:
        """A loop over what one body's pairs find."""
        shapes, origin = self._shapes, self._shapes.origin
        centre, bound = shapes.pick_body(self._bodies, group)
        lowest = variable(np.inf)
        for number in self.groups.numbers(group):
            shape = shapes.pick(self._geoms, number)
            lowest[0] = minimum(lowest[0], shape.centre[2] - shape.extent(UP))
        level = lowest[0] + origin[2] - self._margin
        for found in self._lists.near(centre + origin, self._layers.row(group)[0], lambda: level):
            box = found._replace(centre=found.centre - origin)
            with when(norm(_to_box(centre, box)) < bound + self._margin, masked=False):
                for number in self.groups.numbers(group):
                    with when(self._may_touch(shapes.pick(self._geoms, number), box), masked=False):
                        touches = Touches(self.groups.surface(number).margin, is_reversed=True)
                        for kind in cases(self._kinds, number):
                            self._collide(touches, shapes.pick(self._geoms, number), *kind, box)
                        yield number, touches

    def _may_touch(self, shape: Shape, box: Box) -> Condition:
        """Unless one of the box's faces parts them, or the plane across the way to its nearest point."""
        offsets = abs((shape.centre - box.centre) @ box.axes) - box.half
        gaps = [offset - shape.extent(axis) for offset, axis in zip(offsets, box.axes.T, strict=True)]
        distance = norm(way := box.axes @ _to_box(shape.centre, box))
        gaps.append(distance - shape.extent(way * (1 / (distance + 1e-9))))
        return reduce(lambda near, gap: near & (gap < self._margin), gaps, True)

    def _collide(self, touches: Touches, shape: Shape, kind: int, is_rod: bool, box: Box) -> None:
        solid = self._cropped(box, shape.centre, shape.bound * 2 + self._margin)
        if is_rod:
            radius, _, half_length = shape.half
            capsule_box(touches, shape._replace(half=vector(0.0, 0.0, half_length - radius), radius=radius), solid)
        elif kind in (SPHERE, CAPSULE, BOX):
            {SPHERE: sphere_box, CAPSULE: capsule_box, BOX: box_box}[kind](touches, shape, solid)
        else:
            convex_convex(touches, shape, solid, self._supports, Slot(variable(*[0.0] * NOTE_SIZE)), spreads=True)

    def _cropped(self, box: Box, point: Vector, reach: Scalar) -> Shape:
        """The part of a box near a point. Colliders lose their precision on one that is metres long."""
        local = (point - box.centre) @ box.axes
        low, high = (join(*map(clip, local + way, -box.half, box.half)) for way in (-reach, reach))
        half = (high - low) * 0.5
        # To `Supports`, any shape that it was not given is a box.
        number = self._shapes.number_of(self.groups.pairs[0].first)
        return Shape(number, box.centre + box.axes @ (low + half), box.axes, half, radius=0.0, bound=norm(half))


def _to_box(point: Vector, box: Box) -> Vector:
    """From a point to the nearest in a box, in the box's axes."""
    local = (point - box.centre) @ box.axes
    return join(join(*map(clip, local, -box.half, box.half)) - local)
