"""Finds the contacts between bodies."""

from collections import Counter
from collections.abc import Callable, Iterator

import mujoco

from rlspark.sim.compiler import Condition, Constants, Index, Memory, Scalar, Vector, cases, loop, when
from rlspark.sim.mujoco.body_contacts import MAX_BODY_CONTACTS, BodyContacts
from rlspark.sim.mujoco.collision import boxes
from rlspark.sim.mujoco.collision.convex import convex_convex
from rlspark.sim.mujoco.collision.groups import Groups
from rlspark.sim.mujoco.collision.pairs import BOX, CAPSULE, CYLINDER, ELLIPSOID, SPHERE, Pair, types_of
from rlspark.sim.mujoco.collision.rounded import capsule_box, capsule_capsule, sphere_cylinder
from rlspark.sim.mujoco.collision.shapes import MOST_TOUCHES, Shape, Shapes, Touches
from rlspark.sim.mujoco.collision.supports import Supports
from rlspark.sim.mujoco.constraints import Slot
from rlspark.sim.mujoco.kinematics import Kinematics
from rlspark.sim.mujoco.model import is_disabled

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
"""These give the points that MuJoCo gives. Other pairs go to `convex_convex`."""


def body_contacts(kinematics: Kinematics, shapes: Shapes, groups: Groups, gaps: Memory) -> list[BodyContacts]:
    """One list for each condim. `gaps` has a row for each pair, for `convex_convex`."""
    model, pairs = kinematics.model, groups.pairs
    lists = {
        condim: BodyContacts(model, condim, min(count * MOST_TOUCHES, MAX_BODY_CONTACTS))
        for condim, count in sorted(Counter(groups.condims).items())
    }
    colliders = [EXACT_COLLIDERS.get(types_of(model, pair)) for pair in pairs]
    convex = {geom for pair, exact in zip(pairs, colliders, strict=True) if not exact for geom in pair.geoms}
    supports, bodies = Supports(shapes, convex), Constants(model.geom_bodyid[[pair.geoms for pair in pairs]])
    spreads = Constants(
        [[not exact and _can_spread(model, pair)] for pair, exact in zip(pairs, colliders, strict=True)]
    )
    for number in _near_pairs(shapes, groups):
        touches = Touches(groups.surface(number).margin)
        for exact in cases(colliders, number):
            first, second = _pick(shapes, pairs, number)
            if exact:
                exact(touches, first, second)
            else:
                convex_convex(touches, first, second, supports, Slot(gaps, number), spreads.row(number)[0] > 0)
        for condim in cases(groups.condims, number):
            for touch in touches:
                lists[condim].add(touch, groups.surface(number), bodies.row(number))
    for contacts in lists.values():
        contacts.find_jacobians(kinematics, shapes.origin)
    return list(lists.values())


def _can_spread(model: mujoco.MjModel, pair: Pair) -> bool:
    """Whether a pair without an exact collider may touch at several points.

    Links of one robot seldom rest on each other, and a fallen one would spend most of its time on this.
    """
    first_tree, second_tree = model.body_treeid[model.geom_bodyid[list(pair.geoms)]].tolist()
    is_round = bool({SPHERE, ELLIPSOID} & set(types_of(model, pair)))
    return first_tree != second_tree and not is_round and not is_disabled(model, "multiccd")


def _near_pairs(shapes: Shapes, groups: Groups) -> Iterator[Index]:
    """A loop over the pairs whose bounding spheres meet in some lane."""
    with loop(len(groups.bodies)) as group:
        one, other = (shapes.pick_body(side, group) for side in zip(*groups.bodies, strict=True))
        with when(_are_near(*one, *other, groups.widest_margin), masked=False):
            for number in groups.numbers(group):
                first, second = _pick(shapes, groups.pairs, number)
                is_near = _are_near(first.centre, first.bound, second.centre, second.bound, groups.widest_margin)
                with when(is_near, masked=False):
                    yield number


def _pick(shapes: Shapes, pairs: list[Pair], number: Index) -> tuple[Shape, Shape]:
    return shapes.pick([pair.first for pair in pairs], number), shapes.pick([pair.second for pair in pairs], number)


def _are_near(centre: Vector, radius: Scalar, other_centre: Vector, other_radius: Scalar, margin: float) -> Condition:
    reach = radius + other_radius + max(margin, 0.0)
    return (other_centre - centre) @ (other_centre - centre) < reach * reach
