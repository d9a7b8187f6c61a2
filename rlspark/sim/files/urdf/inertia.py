"""Makes a URDF's masses and inertias ones that a body can have, by the least change."""

from collections.abc import Callable, Iterator

import numpy as np

from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.sim.files.urdf.elements import Joint, Link, principal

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


def nearest_possible(moments: Array, shares: Array) -> Array:
    """Principal moments of which none passes the sum of the others. `moments` are in rising order.

    The largest falls and the others rise, just far enough, and each takes its share of the change.
    """
    excess = max(moments[2] - moments[1] - moments[0], 0)
    possible = moments + excess * shares / shares.sum() * (1, 1, -1)
    if possible.min() <= 0:  # Nearest is a thin rod, or a point.
        across = max((moments[1] + moments[2]) / 2, 0)
        return np.array([0, across, across])
    return np.asarray(np.minimum(possible, np.roll(possible, 1) + np.roll(possible, 2)))  # against rounding


def repair(links: list[Link], floats: bool, extent: Callable[[Link], Array], path: str) -> Iterator[tuple[str, str]]:
    """Changes `links` in place, and gives each kind of change with its link. `extent` measures a link's shapes."""
    carried: dict[str, float] = {}
    for link in reversed(links):
        carried[link.name] = link.mass + sum(carried[child.name] for child in link.children)
    for link in links:
        joint = None if link is links[0] else link.joint
        if joint and joint.kind == "fixed":
            continue
        body = welded_to(link)
        yield from _make_possible(body, joint)
        if not (joint or floats):
            continue
        if not carried[link.name] and not (joint and joint.mimic):
            raise InputError(
                f"Link {link.name} of {path} has zero inertia or mass, as has all that it carries, so it cannot be "
                'moved. Give it an <inertial> with a mass and moments above zero, or give its joint type="fixed".'
            )
        if not any(_is_solid(each) for each, _ in body):
            yield _make_movable(max((each for each, _ in body), key=lambda each: each.mass), extent)


def welded_to(link: Link) -> list[tuple[Link, Array]]:
    """The link and those below it that move with it as one body, each with its axes in those of the first."""
    found = [(link, np.eye(3))]
    for parent, rotation in found:
        for child in parent.children:
            if child.joint and child.joint.kind == "fixed":
                found.append((child, rotation @ child.joint.pose.rotation))
    return found


def _make_possible(body: list[tuple[Link, Array]], joint: Joint | None) -> Iterator[tuple[str, str]]:
    """The moment about the body's own hinge is kept, since it decides the most of how the body moves."""
    hinge = joint.axis if joint and joint.kind in ("revolute", "continuous") else np.zeros(3)
    host, host_rotation = max(body, key=lambda member: member[0].moments.sum())
    for link, rotation in body:
        axes = rotation @ link.axes
        possible = nearest_possible(link.moments, shares=1 - (hinge @ axes) ** 2)
        change, link.moments = possible - link.moments, possible
        if np.abs(change).max() > max(_ROUNDING * possible.max(), _ZERO):
            yield IMPOSSIBLE, link.name
            if link is not host:
                _take_from(host, host_rotation.T @ axes * change @ axes.T @ host_rotation)


def _take_from(link: Link, inertia: Array) -> None:
    """Takes what a link that is welded to this one was given, if it can be spared. The body then moves as written."""
    moments, axes = principal(link.axes * link.moments @ link.axes.T - inertia)
    if moments[0] + moments[1] > moments[2]:
        link.moments, link.axes = moments, axes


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
