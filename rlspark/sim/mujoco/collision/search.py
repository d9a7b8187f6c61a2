"""Goes through a model's pairs, first by bodies and then by geoms, and lists the contacts of those that touch."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, groupby

import mujoco
import numpy as np

from rlspark.sim.algebra import ZERO, join
from rlspark.sim.compiler import (
    Constants,
    Index,
    Memory,
    Scalar,
    Vector,
    lookup,
    loop,
    scratch,
    when,
    when_equal,
)
from rlspark.sim.mujoco.body_contacts import MAX_BODY_CONTACTS, BodyContacts
from rlspark.sim.mujoco.collision import boxes, planes
from rlspark.sim.mujoco.collision.convex import Supports, convex_convex
from rlspark.sim.mujoco.collision.pairs import (
    BOX,
    CAPSULE,
    CYLINDER,
    PLANE,
    SPHERE,
    Pair,
    Surface,
    condim_of,
    surface_of,
)
from rlspark.sim.mujoco.collision.planes import Plane, PlaneColliders
from rlspark.sim.mujoco.collision.rounded import capsule_box, capsule_capsule, sphere_cylinder
from rlspark.sim.mujoco.collision.shapes import SLACK_METRES, Shape, Shapes, Touches
from rlspark.sim.mujoco.constraints import Slot
from rlspark.sim.mujoco.floor_contacts import FloorContacts
from rlspark.sim.mujoco.kinematics import Kinematics
from rlspark.sim.mujoco.model import known, known_rotation

Collider = Callable[[Touches, Shape, Shape], None]

EXACT_COLLIDERS: dict[tuple[int, int], Collider] = {
    (SPHERE, SPHERE): capsule_capsule,
    (SPHERE, CAPSULE): capsule_capsule,
    (CAPSULE, CAPSULE): capsule_capsule,
    (SPHERE, CYLINDER): sphere_cylinder,
    (SPHERE, BOX): capsule_box,
    (CAPSULE, BOX): capsule_box,
    (BOX, BOX): boxes.box_box,
}
"""Other shapes touch each other at one point, which `convex_convex` finds."""


def types_of(model: mujoco.MjModel, pair: Pair) -> tuple[int, int]:
    return int(model.geom_type[pair.first]), int(model.geom_type[pair.second])


class Search:
    """`gaps` has a row for each pair without a plane, for `convex_convex`. Contacts are in one list for each condim."""

    def __init__(
        self, kinematics: Kinematics, pairs: list[Pair], origin: Vector, friction: Scalar, gaps: Memory
    ) -> None:
        self._kinematics, self._model, self._origin, self._friction = kinematics, kinematics.model, origin, friction
        self.floor: list[FloorContacts] = []
        self.between: list[BodyContacts] = []
        if not pairs:
            return
        geoms = (geom for pair in pairs for geom in pair[:2] if self._model.geom_type[geom] != PLANE)
        self._shapes = Shapes(kinematics, geoms, origin)
        if on_floor := [pair for pair in pairs if self._model.geom_type[pair.first] == PLANE]:
            self._search_floor(_Groups(self._model, on_floor))
        if others := [pair for pair in pairs if self._model.geom_type[pair.first] != PLANE]:
            self._search_between(_Groups(self._model, others), gaps)

    def _search_floor(self, groups: "_Groups") -> None:
        model, shapes, geoms = self._model, self._shapes, [pair.second for pair in groups.pairs]
        types, capacities = model.geom_type[geoms].tolist(), Counter[int]()
        for kind, condim in zip(types, groups.condims, strict=True):
            capacities[condim] += planes.MOST_POINTS[kind]
        self.floor = [FloorContacts(model, condim, capacity) for condim, capacity in sorted(capacities.items())]
        floors = Constants([self._plane(pair.first) for pair in groups.pairs])
        bodies = [second for _, second in groups.bodies]
        offsets = self._offsets(bodies)
        with loop(len(bodies)) as group:
            for contacts in self.floor:
                contacts.begin_body(lookup(bodies, group))
            for number in groups.numbers(group):
                *normal, level = floors.row(number)
                plane = Plane(join(*normal), level - join(*normal) @ self._origin)
                shape, surface = shapes.pick(geoms, number), groups.surface(number, self._friction)
                lowest = plane.height(shape.centre) - shape.extent(plane.normal)
                with when(lowest < surface.margin + SLACK_METRES, masked=False):
                    touches = Touches(surface.margin)
                    colliders = PlaneColliders(shapes, geoms, plane, touches)
                    for kind in sorted(set(types)):
                        with when_equal(lookup(types, number), kind):
                            colliders.for_type(kind)(shape)
                    for contacts in self.floor:
                        with when_equal(lookup(groups.condims, number), contacts.condim):
                            for touch in touches:
                                contacts.add(touch._replace(point=touch.point - offsets(group)), surface)

    def _search_between(self, groups: "_Groups", gaps: Memory) -> None:
        model, shapes, pairs = self._model, self._shapes, groups.pairs
        capacities = Counter(groups.condims)
        self.between = [
            BodyContacts(model, condim, min(count * boxes.MOST_POINTS, MAX_BODY_CONTACTS))
            for condim, count in sorted(capacities.items())
        ]
        exact = [EXACT_COLLIDERS.get(types_of(model, pair)) for pair in pairs]
        used = list(dict.fromkeys(exact))
        supports = Supports(
            shapes, {geom for pair, each in zip(pairs, exact, strict=True) if not each for geom in pair[:2]}
        )
        bodies = Constants(model.geom_bodyid[[pair[:2] for pair in pairs]])
        with loop(len(groups.bodies)) as group:
            spheres = [shapes.pick_body(side, group) for side in zip(*groups.bodies, strict=True)]
            with when(_are_near(*spheres[0], *spheres[1], groups.widest_margin), masked=False):
                for number in groups.numbers(group):
                    first, second = (shapes.pick([pair[side] for pair in pairs], number) for side in range(2))
                    surface = groups.surface(number, self._friction)
                    with when(_are_near(first.centre, first.bound, second.centre, second.bound, surface.margin), False):
                        touches = Touches(surface.margin)
                        general = partial(convex_convex, supports=supports, gap=Slot(gaps, number))
                        for kind, collider in enumerate(used):
                            with when_equal(lookup([used.index(each) for each in exact], number), kind):
                                (collider or general)(touches, first, second)
                        for contacts in self.between:
                            with when_equal(lookup(groups.condims, number), contacts.condim):
                                for touch in touches:
                                    contacts.add(touch, surface, bodies.row(number))
        for contacts in self.between:
            contacts.find_jacobians(self._kinematics, self._origin)

    def _plane(self, geom: int) -> Vector:
        """Its normal and its level. No joint moves a plane."""
        frame = self._kinematics.frames[self._model.geom_bodyid[geom]]
        normal = known(frame.rotation @ known_rotation(self._model.geom_quat[geom])[:, 2])
        return join(normal, normal @ frame.point(known(self._model.geom_pos[geom])))

    def _offsets(self, bodies: list[int]) -> Callable[[Index], Vector]:
        """From the search's origin to that of each body."""
        offsets = [self._kinematics.frames[body].origin - self._origin for body in bodies]
        if all(isinstance(x, float) and x == 0 for offset in offsets for x in offset):
            return lambda _: ZERO
        table = scratch(3, len(bodies))
        for row, offset in enumerate(offsets):
            table.store(offset, row)
        return table.load


class _Groups:
    """Pairs, in groups that have the same two bodies."""

    def __init__(self, model: mujoco.MjModel, pairs: list[Pair]) -> None:
        def bodies_of(pair: Pair) -> tuple[int, int]:
            first, second = model.geom_bodyid[list(pair[:2])].tolist()
            return (0, second) if model.geom_type[pair.first] == PLANE else (min(first, second), max(first, second))

        self.pairs = sorted(pairs, key=lambda pair: (bodies_of(pair), types_of(model, pair)))
        self._sizes = {bodies: len(list(group)) for bodies, group in groupby(self.pairs, bodies_of)}
        self.bodies = list(self._sizes)
        self.condims = [condim_of(model, pair) for pair in self.pairs]
        surfaces = [surface_of(model, pair) for pair in self.pairs]
        self._surfaces = Constants([surface.numbers for surface in surfaces])
        self.widest_margin = max(surface.margin for surface in surfaces)

    def numbers(self, group: Index) -> Iterator[Index]:
        sizes = list(self._sizes.values())
        with loop(lookup(sizes, group)) as turn:
            yield lookup(list(accumulate(sizes, initial=0)), group) + turn

    def surface(self, number: Index, friction: Scalar) -> Surface:
        surface = Surface.from_numbers(self._surfaces.row(number))
        return surface._replace(frictions=surface.frictions * np.array([friction, friction, 1.0, 1.0, 1.0], object))


def _are_near(centre: Vector, radius: Scalar, other_centre: Vector, other_radius: Scalar, margin: Scalar) -> Scalar:
    reach = radius + other_radius + margin
    return (other_centre - centre) @ (other_centre - centre) < reach * reach
