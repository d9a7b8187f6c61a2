"""Finds the contacts with planes."""

from collections import Counter

import numpy as np

from rlspark.sim.algebra import join
from rlspark.sim.compiler import Constants, Table, Vector, cases, lookup, loop, when
from rlspark.sim.mujoco.collision import planes
from rlspark.sim.mujoco.collision.groups import Groups
from rlspark.sim.mujoco.collision.planes import Plane, PlaneColliders
from rlspark.sim.mujoco.collision.shapes import SLACK_METRES, Shapes, Touches
from rlspark.sim.mujoco.floor_contacts import FloorContacts
from rlspark.sim.mujoco.kinematics import Kinematics
from rlspark.sim.mujoco.model import known, known_rotation


def floor_contacts(kinematics: Kinematics, shapes: Shapes, groups: Groups) -> list[FloorContacts]:
    """One list for each condim."""
    model, geoms = kinematics.model, [pair.second for pair in groups.pairs]
    types, capacities = model.geom_type[geoms].tolist(), Counter[int]()
    for kind, condim in zip(types, groups.condims, strict=True):
        capacities[condim] += planes.MOST_POINTS[kind]
    lists = {condim: FloorContacts(model, condim, capacity) for condim, capacity in sorted(capacities.items())}
    floors = Constants([_normal_and_level(kinematics, pair.first) for pair in groups.pairs])
    bodies = [second for _, second in groups.bodies]
    origins = Table(3, len(bodies))
    for row, body in enumerate(bodies):
        origins.store(kinematics.frames[body].origin_from(shapes.origin), row)
    with loop(len(bodies)) as group:
        for contacts in lists.values():
            contacts.begin_body(lookup(bodies, group))
        for number in groups.numbers(group):
            normal, (level,) = np.split(floors.row(number), [3])
            plane, shape = Plane(normal, level - normal @ shapes.origin), shapes.pick(geoms, number)
            touches = Touches(groups.surface(number).margin)
            with when(plane.height(shape.centre) - shape.extent(normal) < touches.margin + SLACK_METRES, masked=False):
                colliders = PlaneColliders(shapes, geoms, plane, touches)
                for kind in cases(types, number):
                    colliders.for_type(kind)(shapes.pick(geoms, number))
                for condim in cases(groups.condims, number):
                    for touch in touches:
                        lists[condim].add(
                            touch._replace(point=touch.point - origins.load(group)), groups.surface(number)
                        )
    return list(lists.values())


def _normal_and_level(kinematics: Kinematics, plane: int) -> Vector:
    model = kinematics.model
    frame = kinematics.frames[model.geom_bodyid[plane]]
    normal = known(frame.rotation @ known_rotation(model.geom_quat[plane])[:, 2])
    return join(normal, normal @ frame.point(known(model.geom_pos[plane])))
