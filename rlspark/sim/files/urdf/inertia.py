"""Makes a URDF's masses and inertias ones that a body can have, by the least change."""

from collections.abc import Callable, Iterator

import numpy as np

from rlspark.core.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.sim.files.urdf.elements import Link

# What a link between two joints gets in place of nothing, in kg.
LEAST_MASS = 1e-6
# A moving link's least moment is that of its mass at this many metres from the axis.
LEAST_RADIUS = 1e-3
# Below this, MuJoCo takes a mass or a moment for zero.
_ZERO = 1e-14
# A change of less than this part of the largest moment is rounding, and is not reported.
_ROUNDING = 1e-6

IMPOSSIBLE = "These links have moments of inertia that no body can have, and get the nearest possible ones"
FROM_SHAPES = "These links have mass and zero inertia, and get that of a box around their shapes"
THIN = "These moving links have a moment of inertia of zero, and get that of their mass at 1 mm"
MASSLESS = "These moving links have no mass, and get 1 mg"


def nearest_possible(moments: Array) -> Array:
    """The nearest principal moments, in rising order, of which none is negative or passes the sum of the others."""
    least, middle, most = moments
    excess = max(most - middle - least, 0) / 3
    least, middle, most = np.maximum([least + excess, middle + excess, most - excess], 0)
    return np.array([least, middle, min(most, least + middle)])  # Rounding must not leave it over.


def repair(links: list[Link], floats: bool, extent: Callable[[Link], Array], path: str) -> Iterator[tuple[str, str]]:
    """Changes `links` in place, and gives each kind of change with its link. `extent` measures a link's shapes."""
    for link in links:
        possible = nearest_possible(link.moments) if link.mass else np.zeros(3)
        if link.mass and np.abs(possible - link.moments).max() > _ROUNDING * np.abs(link.moments).max():
            yield IMPOSSIBLE, link.name
        link.moments = possible
    carried: dict[str, float] = {}
    for link in reversed(links):
        carried[link.name] = link.mass + sum(carried[child.name] for child in link.children)
    for link in links:
        moves = floats if link is links[0] else link.joint and link.joint.kind != "fixed"
        if moves and not carried[link.name] and not (link.joint and link.joint.mimic):
            raise InputError(
                f"Link {link.name} of {path} has zero inertia, and so has all that it carries, so it cannot be moved. "
                'Give it an <inertial> with a mass and moments above zero, or give its joint type="fixed".'
            )
        if moves and not any(map(_is_solid, welded_to(link))):
            yield _make_movable(max(welded_to(link), key=lambda each: each.mass), extent)


def welded_to(link: Link) -> list[Link]:
    """The link, and those below it that move with it as one body."""
    found = [link]
    for each in found:
        found += [child for child in each.children if child.joint and child.joint.kind == "fixed"]
    return found


def _is_solid(link: Link) -> bool:
    return bool(link.mass > _ZERO and link.moments.min() > max(_ZERO, 1e-9 * link.moments.max()))


def _make_movable(link: Link, extent: Callable[[Link], Array]) -> tuple[str, str]:
    change = THIN
    if link.mass <= _ZERO:
        change, link.mass = MASSLESS, LEAST_MASS
    elif link.moments.max() <= _ZERO and link.collisions:
        squares = extent(link) ** 2
        change, link.moments, link.axes = FROM_SHAPES, link.mass * (squares.sum() - squares) / 12, np.eye(3)
    link.moments = np.maximum(link.moments, max(link.mass * LEAST_RADIUS**2, 2 * _ZERO))
    return change, link.name
