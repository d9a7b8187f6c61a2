"""Finds the contacts with the ground: planes, height fields and a terrain's boxes."""

from collections import Counter
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from rlspark.sim.algebra import join
from rlspark.sim.compiler import Constants, Index, Scalar, Table, Vector, cases, lookup, loop, when
from rlspark.sim.mujoco.collision import planes
from rlspark.sim.mujoco.collision.ground_boxes import BoxFinder
from rlspark.sim.mujoco.collision.groups import Groups
from rlspark.sim.mujoco.collision.height_fields import FieldFinder
from rlspark.sim.mujoco.collision.pairs import PLANE, Pair, condim_of
from rlspark.sim.mujoco.collision.planes import Plane, PlaneColliders
from rlspark.sim.mujoco.collision.shapes import SLACK_METRES, Shapes, Touches
from rlspark.sim.mujoco.floor_contacts import FloorContacts
from rlspark.sim.mujoco.kinematics import Kinematics
from rlspark.sim.mujoco.model import known, known_rotation
from rlspark.sim.terrain.ground import Ground

MOST_TERRAIN_CONTACTS = 16
"""Of one body and one condim. Those past it are dropped, and the others carry the body."""


class _Finder(Protocol):
    groups: Groups

    def touches(self, group: Index) -> Iterator[tuple[Index, Touches]]: ...


def floor_contacts(
    kinematics: Kinematics, shapes: Shapes, pairs: list[Pair], ground: Ground, friction: Scalar
) -> list[FloorContacts]:
    """One list for each condim. A body's contacts with all kinds of ground share rows, so lanes on any do too."""
    model = kinematics.model
    bodies = sorted({int(model.geom_bodyid[pair.second]) for pair in pairs})
    lists = {condim: FloorContacts(model, condim, capacity) for condim, capacity in _capacities(shapes, pairs)}
    finders = list(_finders(kinematics, shapes, pairs, bodies, ground, friction))
    origins = Table(3, len(bodies))
    for row, body in enumerate(bodies):
        origins.store(kinematics.frames[body].origin_from(shapes.origin), row)
    with loop(len(bodies)) as group:
        for contacts in lists.values():
            contacts.begin_body(lookup(bodies, group))
        for finder, most in finders:
            for number, touches in finder.touches(group):
                for condim in cases(finder.groups.condims, number):
                    for touch in touches:
                        from_body = touch._replace(point=touch.point - origins.load(group))
                        lists[condim].add(from_body, finder.groups.surface(number), most)
    return list(lists.values())


def _capacities(shapes: Shapes, pairs: list[Pair]) -> list[tuple[int, int]]:
    model, capacities, on_terrain = shapes.model, Counter[int](), set()
    for pair in pairs:
        if model.geom_type[pair.first] == PLANE:
            capacities[condim_of(model, pair)] += planes.MOST_POINTS[model.geom_type[pair.second]]
        else:
            on_terrain.add((condim_of(model, pair), model.geom_bodyid[pair.second]))
    for condim, _ in on_terrain:
        capacities[condim] += MOST_TERRAIN_CONTACTS
    return sorted(capacities.items())


def _finders(
    kinematics: Kinematics, shapes: Shapes, pairs: list[Pair], bodies: list[int], ground: Ground, friction: Scalar
) -> Iterator[tuple[_Finder, int | None]]:
    """Each with the most contacts that a body may have after it. The planes come first, since theirs all fit."""
    model = kinematics.model
    if on_planes := [pair for pair in pairs if model.geom_type[pair.first] == PLANE]:
        yield _PlaneFinder(kinematics, shapes, Groups(model, on_planes, friction, bodies)), None
    boxes = {group[0]: group for group in ground.box_groups}
    for part in ground.parts:
        if not (own := [pair for pair in pairs if pair.first == part]):
            continue
        groups = Groups(model, own, friction, bodies)
        if part in boxes:
            yield BoxFinder(shapes, groups, ground.boxes_of(boxes[part])), MOST_TERRAIN_CONTACTS
        else:
            yield FieldFinder(shapes, groups, ground.height_field(part)), MOST_TERRAIN_CONTACTS


class _PlaneFinder:
    def __init__(self, kinematics: Kinematics, shapes: Shapes, groups: Groups) -> None:
        self._shapes, self.groups = shapes, groups
        self._floors = Constants([_normal_and_level(kinematics, pair.first) for pair in groups.pairs])

    def touches(self, group: Index) -> Iterator[tuple[Index, Touches]]:
        shapes, geoms = self._shapes, [pair.second for pair in self.groups.pairs]
        for number in self.groups.numbers(group):
            normal, (level,) = np.split(self._floors.row(number), [3])
            plane, shape = Plane(normal, level - normal @ shapes.origin), shapes.pick(geoms, number)
            touches = Touches(self.groups.surface(number).margin)
            with when(plane.height(shape.centre) - shape.extent(normal) < touches.margin + SLACK_METRES, masked=False):
                colliders = PlaneColliders(shapes, geoms, plane, touches)
                for kind in cases(shapes.model.geom_type[geoms].tolist(), number):
                    colliders.for_type(kind)(shapes.pick(geoms, number))
                yield number, touches


def _normal_and_level(kinematics: Kinematics, plane: int) -> Vector:
    model = kinematics.model
    frame = kinematics.frames[model.geom_bodyid[plane]]
    normal = known(frame.rotation @ known_rotation(model.geom_quat[plane])[:, 2])
    return join(normal, normal @ frame.point(known(model.geom_pos[plane])))
