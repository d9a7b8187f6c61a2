"""Contacts with the ground, which does not move."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import mujoco
import numpy as np

from rlspark.sim.algebra import join, symmetric
from rlspark.sim.compiler import Index, Integers, Vector, lookup, loop, scratch, select, vector, when_equal
from rlspark.sim.mujoco.collision.pairs import Surface
from rlspark.sim.mujoco.collision.shapes import Touch
from rlspark.sim.mujoco.constraints import Motion
from rlspark.sim.mujoco.contacts import Contact, ContactList

_UPPER = np.triu_indices(6)


@dataclass(frozen=True)
class FloorContact(Contact):
    """Of one body in all lanes, with what does not move. Its point is measured from that body's origin."""

    body: Index

    def times(self, motion: Motion) -> Vector:
        return self.along(motion.bodies.load(self.body))


class FloorContacts(ContactList):
    """Each body has rows of its own, and there are enough for all its shapes at once."""

    def __init__(self, model: mujoco.MjModel, condim: int, capacity: int) -> None:
        super().__init__(model, condim, capacity, labels=0)
        self._bodies = Integers(capacity)

    def begin_body(self, body: Index) -> None:
        self._body, self._first = body, self._length[0]
        self._taken[0] = 0.0

    def add(self, touch: Touch, surface: Surface, most: int | None = None) -> None:
        """A lane in which the body has `most` contacts already gets no more."""
        if most is not None:
            touch = touch._replace(distance=select(self._taken[0] < most, touch.distance, np.inf))
        self._append(touch, surface, self._first, vector())
        # Some lane touches, so the last row is this body's, whether it is new or not.
        self._bodies[self._length[0] + -1] = self._body

    def __iter__(self) -> Iterator[FloorContact]:
        with loop(self._length[0]) as row:
            yield FloorContact(**self._read(row)[0], body=self._bodies[row])


class FloorSums:
    """The slope and the stiffness of all contacts on each body that has joints, in spatial form.

    Bodies that touch nothing share a row of zeros. A row for each would not stay in the CPU's first cache.
    """

    def __init__(self, model: mujoco.MjModel, lists: list[FloorContacts]) -> None:
        self._lists, self._carriers = lists, model.body_weldid.tolist()
        self._sums = scratch(6 + len(_UPPER[0]), model.nbody + 1)
        self._rows, self._used = Integers(model.nbody), Integers()
        self._used[0] = 1
        with loop(model.nbody) as body:
            self._rows[body] = 0
        for contact in chain(*lists):
            carrier = lookup(self._carriers, contact.body)
            with when_equal(self._rows[carrier], 0):
                self._rows[carrier] = self._used[0]
                self._used[0] += 1

    def add_up(self) -> None:
        with loop(self._used[0]) as row:
            self._sums.store([0.0] * self._sums.columns, row)
        for contact in chain(*self._lists):
            response, wrenches = contact.response(), contact.wrenches
            own = join(response.slope @ wrenches, (wrenches.T @ (response.hessian @ wrenches))[_UPPER])
            row = self._rows[lookup(self._carriers, contact.body)]
            self._sums.store(self._sums.load(row) + own, row)

    def on(self, body: int) -> tuple[Vector, Vector]:
        numbers = self._sums.load(self._rows[body]) if self._lists else vector(*[0.0] * self._sums.columns)
        stiffness = np.zeros((6, 6), object)
        stiffness[_UPPER] = numbers[6:]
        return numbers[:6], symmetric(stiffness)
