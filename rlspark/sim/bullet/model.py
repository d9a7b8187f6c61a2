"""A robot and its surroundings as plain, hashable data. Units are SI, and a link's frame is its inertial frame."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from rlspark.sim.tree import Tree

Numbers: TypeAlias = tuple[float, ...]

THRESHOLD_SHARE = 0.02
"""Bullet's contact breaking threshold, as a share of the radius of a link's bounds."""


def tidy(numbers: Iterable[float]) -> Numbers:
    """Without rounding errors around 0 and 1, which would keep the compiler from dropping terms."""
    return tuple(float(round(x) if abs(x - round(x)) < 1e-12 else x) for x in numbers)


@dataclass(frozen=True)
class Joint:
    kind: Literal["revolute", "prismatic"]
    axis: Numbers
    """In the link's frame. PyBullet does not normalise it."""
    limits: tuple[float, float] | None
    armature: float = 0.0
    friction: float = 0.0


class Gear(NamedTuple):
    """A mimic joint, which is held at `offset` plus `ratio` times the position of another."""

    follower: int
    leader: int
    ratio: float
    offset: float


@dataclass(frozen=True)
class Link:
    parent: int
    """-1 for the base."""
    joint: Joint | None
    """None for the base, and for a link that is fixed to its parent."""
    pivot: Numbers
    """Where the joint is, in the parent's frame. For the base, where it starts in the world."""
    orientation: Numbers
    """The quaternion of the link in the same frame, with the joint at zero."""
    centre: Numbers
    """From the joint to the centre of mass, in the link's frame."""
    mass: float
    inertia: Numbers
    """The principal moments."""
    friction: float
    spinning_friction: float = 0.0
    rolling_friction: float = 0.0
    softness: tuple[float, float] | None = None
    """The stiffness and the damping of its contacts, unless those are rigid."""


@dataclass(frozen=True)
class Shape:
    """The points within `radius` of the convex hull of `vertices`, in a link's frame.

    A sphere has one vertex, and a capsule two. A cylinder has two, each the centre of a disc whose radius is `rim`.
    """

    link: int
    vertices: tuple[Numbers, ...]
    radius: float
    threshold: float
    """The gap, or the sideways drift, at which a contact point is forgotten."""
    rim: float = 0.0
    meets_floor: bool = True

    @property
    def is_capsule(self) -> bool:
        return len(self.vertices) <= 2 and not self.rim

    @cached_property
    def bounds(self) -> tuple[Numbers, Numbers, float]:
        """The ends and the radius of a capsule that holds the shape."""
        if len(self.vertices) <= 2:
            return self.vertices[0], self.vertices[-1], self.radius + self.rim
        centre = np.mean(self.vertices, axis=0)
        offsets = self.vertices - centre
        axis = np.linalg.eigh(offsets.T @ offsets)[1][:, -1]
        along = offsets @ axis
        start, end = (tuple((centre + axis * reach).tolist()) for reach in (along.min(), along.max()))
        return start, end, self.radius + float(np.linalg.norm(offsets - np.outer(along, axis), axis=1).max())


@dataclass(frozen=True)
class Scene:
    """A level floor, and the settings of a step."""

    gravity: Numbers
    floor_friction: float
    substep_seconds: float
    substeps: int
    solver_sweeps: int
    contact_erp: float
    """The share of a penetration that one substep undoes."""
    joint_erp: float = 0.2
    """The same for a limit that is passed, or a mimic that lags."""
    floor_height: float = 0.0
    drag: float = 0.0
    """Slows every link, in proportion to its speed and to the square of that."""
    max_speed: float = math.inf


@dataclass(frozen=True)
class Model:
    """A tree of links. Its degrees of freedom are a floating base's linear and angular three, and then the joints."""

    links: tuple[Link, ...]
    """Depth first, from the base. Link i is PyBullet's link i - 1."""
    shapes: tuple[Shape, ...]
    """In the order of their links."""
    pairs: tuple[tuple[int, int], ...]
    """The capsules that collide with each other."""
    scene: Scene
    gears: tuple[Gear, ...] = ()
    """With the joints' places among `joints`."""
    max_contacts: int | None = None
    """Keeps snapshots short. A world that has more stops being finite. By default every contact has room."""

    @property
    def floating(self) -> bool:
        return self.links[0].mass > 0

    @property
    def base_dofs(self) -> int:
        return 6 if self.floating else 0

    @cached_property
    def joints(self) -> dict[int, Joint]:
        """By the number of their link."""
        return {number: link.joint for number, link in enumerate(self.links) if link.joint}

    @cached_property
    def dof_links(self) -> list[int]:
        """The link of each degree of freedom."""
        return [0] * self.base_dofs + list(self.joints)

    @cached_property
    def tree(self) -> Tree:
        return Tree(tuple(link.parent for link in self.links), tuple(self.dof_links))

    def carries_every_shape(self, link: int) -> bool:
        return all(shape.link in self.tree.subtrees[link] for shape in self.shapes)
