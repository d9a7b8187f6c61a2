"""Contacts between two bodies, of which at least one moves."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import mujoco
import numpy as np

from rlspark.sim.algebra import join, motion_at
from rlspark.sim.compiler import Constants, Index, Memory, Scalar, Vector, loop, scratch, select, variable, when
from rlspark.sim.mujoco.collision.pairs import Surface
from rlspark.sim.mujoco.collision.shapes import Touch
from rlspark.sim.mujoco.constraints import Motion
from rlspark.sim.mujoco.contacts import Contact, ContactList
from rlspark.sim.mujoco.kinematics import AT_REST, Kinematics
from rlspark.sim.tiles import TILE, TiledMatrix, tile_count

MAX_BODY_CONTACTS = 256


@dataclass(frozen=True)
class BodyContact(Contact):
    """Between two bodies, which differ from lane to lane. So it has a whole Jacobian, in tiles."""

    bodies: Vector
    jacobian: Memory
    first_tile: Index

    def times(self, motion: Motion) -> Vector:
        total = variable(*[0.0] * len(self.offset))
        with loop(motion.tiles.rows) as tile:
            total.store(total.load() + self._columns(tile) @ motion.tiles.load(tile))
        return total.load()

    def add_to(self, gradient: Memory, hessian: TiledMatrix) -> None:
        response = self.response()
        curvature = response.hessian
        with loop(hessian.tiles) as i:
            columns = self._columns(i)
            with when(reduce(lambda found, x: found | (abs(x) > 0), columns.flat, False), masked=False):
                gradient.store(gradient.load(i) + response.slope @ columns, i)
                weighted = curvature @ columns
                with loop(i + 1) as j:
                    hessian[i, j] = sum(map(np.outer, weighted, self._columns(j)), hessian[i, j])

    def _columns(self, tile: Index) -> Vector:
        return self.jacobian.load(self.first_tile + tile).reshape(TILE, -1).T


class BodyContacts(ContactList):
    def __init__(self, model: mujoco.MjModel, condim: int, capacity: int) -> None:
        super().__init__(model, condim, capacity, labels=2)
        self._tiles = tile_count(model.nv)
        self._jacobians = scratch(TILE * condim, capacity * self._tiles)

    @property
    def count(self) -> Scalar:
        """Each lane's own. It is over the capacity if some did not fit."""
        return self._taken[0]

    def add(self, touch: Touch, surface: Surface, bodies: Vector) -> None:
        self._append(touch, surface, 0, bodies)

    def find_jacobians(self, kinematics: Kinematics, origin: Vector) -> None:
        """A degree of freedom moves a contact if it moves just one of the two bodies."""
        tree, padding = kinematics.tree, self._tiles * TILE - self._model.nv
        moved = Constants(
            [[tree.subtrees[body].start, tree.subtrees[body].stop] for body in tree.dof_bodies] + [[0, 0]] * padding
        )
        with when(self.count > 0, masked=False):
            motions = scratch(6, self._tiles * TILE)
            for dof, (body, motion) in enumerate(zip(tree.dof_bodies, kinematics.motions, strict=True)):
                motions.store(motion_at(motion, -kinematics.frames[body].origin_from(origin)), dof)
            for dof in range(self._model.nv, motions.rows):
                motions.store(AT_REST, dof)
            for contact in self:
                with loop(self._tiles) as tile:
                    dofs = [tile * TILE + step for step in range(TILE)]
                    columns = [contact.along(motions.load(dof)) * _way(contact.bodies, *moved.row(dof)) for dof in dofs]
                    self._jacobians.store(join(*columns), contact.first_tile + tile)

    def __iter__(self) -> Iterator[BodyContact]:
        with loop(self._length[0]) as row:
            fields, bodies = self._read(row)
            yield BodyContact(**fields, bodies=bodies, jacobian=self._jacobians, first_tile=row * self._tiles)


def _way(bodies: Vector, start: Scalar, stop: Scalar) -> Scalar:
    """1 if only the second body is in a range of numbers, -1 if only the first is, and else 0."""
    first, second = (select((body >= start) & (body < stop), 1.0, 0.0) for body in bodies)
    return second - first
