"""Rigid-body algorithms on a tree, for both simulators. Sections are those of Featherstone (2008)."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from rlspark.sim.algebra import IDENTITY, cross, force_from, inertia_from, join, symmetric
from rlspark.sim.compiler import Scalar, Vector, vector
from rlspark.sim.tree import Tree

LowerTriangle: TypeAlias = dict[tuple[int, int], Scalar]
"""A symmetric matrix, by row and column. An entry that is left out is zero."""
Entries: TypeAlias = Iterable[tuple[tuple[int, int], Scalar]]
"""The items of a `LowerTriangle`, traced as they are taken. To hold thousands at once makes LLVM very slow."""
Arms: TypeAlias = Sequence[Vector] | None
"""For each body, from the origin of its parent's spatial vectors to that of its own. None if all share one."""


def rotational_inertia(principal_axes: Vector, moments: Vector) -> Vector:
    return symmetric((principal_axes * moments) @ principal_axes.T)


@dataclass(frozen=True)
class Inertia:
    """A spatial inertia about the origin (2.13)."""

    mass: Scalar
    first_moment: Vector
    rotational: Vector

    @classmethod
    def of(cls, mass: Scalar, centre: Vector, about_centre: Vector) -> "Inertia":
        moment = centre * mass
        outer = symmetric(np.outer(moment, centre))
        parallel_axis = np.where(IDENTITY, np.diag((1 - IDENTITY) @ outer.diagonal()), -outer)
        return cls(mass, moment, about_centre + parallel_axis)

    def __add__(self, other: "Inertia") -> "Inertia":
        return Inertia(
            self.mass + other.mass, self.first_moment + other.first_moment, self.rotational + other.rotational
        )

    @property
    def matrix(self) -> Vector:
        skew = vector(*(cross(axis, self.first_moment) for axis in IDENTITY))
        return np.block([[self.rotational, skew], [-skew, IDENTITY * self.mass]])

    def __matmul__(self, motion: Vector) -> Vector:
        angular, linear = motion[:3], motion[3:]
        return join(
            self.rotational @ angular + cross(self.first_moment, linear),
            linear * self.mass + cross(angular, self.first_moment),
        )


def add_outer(matrix: LowerTriangle, weight: Scalar, sparse: Mapping[int, Scalar]) -> None:
    """Adds a multiple of a sparse vector's outer product with itself."""
    for i, a in sparse.items():
        for j, b in sparse.items():
            if j <= i:
                matrix[i, j] = matrix.get((i, j), 0.0) + a * weight * b


def joint_forces(tree: Tree, motions: Sequence[Vector], forces: Sequence[Vector], arms: Arms = None) -> Vector:
    """The force on each degree of freedom, from a spatial force on each body (5.3)."""
    sums = _subtree_sums(tree, forces, arms, force_from)
    return vector(*(motion @ sums[body] for motion, body in zip(motions, tree.dof_bodies, strict=True)))


def joint_space(tree: Tree, motions: Sequence[Vector], inertias: Sequence[Any], arms: Arms = None) -> Entries:
    """The composite-rigid-body algorithm (6.2), for anything that maps each body's motion to a force.

    Inertias give the mass matrix. With `arms` they must be 6 by 6 matrices.
    """
    composites = _subtree_sums(tree, inertias, arms, inertia_from)
    for dof, body in enumerate(tree.dof_bodies):
        felt = felt_by_dofs(tree, motions, body, composites[body] @ motions[dof], arms)
        yield from (((dof, other), felt[other]) for other in (dof, *tree.dof_ancestors[dof]))


def felt_by_dofs(tree: Tree, motions: Sequence[Vector], body: int, force: Vector, arms: Arms) -> dict[int, Scalar]:
    """`joint_forces` for a force on one body, of those degrees of freedom that move it, nearest first."""
    felt = {}
    for dof in reversed(tree.body_dofs[body]):
        while arms and body != tree.dof_bodies[dof]:
            body, force = tree.parents[body], force_from(force, arms[body])
        felt[dof] = motions[dof] @ force
    return felt


def _subtree_sums(tree: Tree, items: Sequence[Any], arms: Arms, move: Callable[[Vector, Vector], Vector]) -> list[Any]:
    """For each body, its item plus those of its descendants."""
    sums = list(items)
    for body in reversed(range(1, len(sums))):
        sums[tree.parents[body]] = sums[tree.parents[body]] + (move(sums[body], arms[body]) if arms else sums[body])
    return sums
