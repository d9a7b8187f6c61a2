"""Impulses for joint limits, contacts and friction, by projected Gauss-Seidel (Catto, 2005).

A constraint with the Jacobian J wants the speed J v to reach a target. With M = L'L it is kept as y = inv(L') J'. The
impulses so far are kept as w, the sum of y times impulse. They have changed the constraint's speed by y . w, and the
robot's speeds by inv(L) w, so one vector for each constraint serves both to read and to push.

Bullet stops after a few sweeps, far from convergence, so the order of the constraints matters and is Bullet's. A lane
that lacks a constraint gets an impulse of zero from it, which is why the blocks here need no masks.
"""

import math
from typing import TypeVar

from rlspark.sim.algebra import cross, dot, force_at, join, norm
from rlspark.sim.bullet.collision import Contacts
from rlspark.sim.bullet.kinematics import Kinematics
from rlspark.sim.bullet.manifold import Contact
from rlspark.sim.bullet.model import Model
from rlspark.sim.compiler import (
    Condition,
    Index,
    Memory,
    Scalar,
    Table,
    Value,
    Vector,
    clip,
    equal,
    lookup,
    maximum,
    minimum,
    repeat,
    scratch,
    select,
    variable,
    vector,
    when,
    while_any,
)
from rlspark.sim.factor import Factor

T = TypeVar("T")

_CONTACT_SLOP = 1e-5
_SETTLED_SPEED = math.sqrt(1e-7)
_FLOOR_DAMPING = 0.1
_LIMIT_ERP = 0.2
_LIMIT_MAX_IMPULSE = 100.0
# Bullet leaves a deeper violation to a position correction that it never applies to multibodies.
_LIMIT_MAX_CORRECTED = 0.04


def constraint_response(model: Model, factor: Factor, positions: Vector, speeds: Vector, rows: "ContactRows") -> Vector:
    """The change of `speeds` that the constraints cause. `positions` are the joints'."""
    contacts = rows.contacts
    limits = [_Limit(model, factor, joint, positions[joint], speeds) for joint in _limit_order(model)]
    impulses = _Impulses(len(speeds), rows.is_planar)
    sweeps = model.scene.solver_sweeps
    with while_any(lambda _: impulses.begin_sweep(), sweeps, masked=False) as sweep:
        parity = lookup([number % 2 for number in range(sweeps)], sweep).value
        for remainder, ordered in enumerate((limits[::-1], limits)):
            with when(equal(parity, remainder), masked=False):
                for limit in ordered:
                    limit.relax(impulses)
        with repeat(contacts.count, contacts.capacity, masked=False) as row:
            rows.relax_normal(row, impulses)
        with repeat(contacts.count, contacts.capacity, masked=False) as row:
            rows.relax_friction(row, impulses)
    return factor.solve(impulses.w.load())


class _Impulses:
    """w, and whether each lane still sweeps: Bullet stops once a sweep has changed no constraint's speed by much.

    It never stops a planar robot, whose sideways friction makes that measure undefined.
    """

    def __init__(self, size: int, is_planar: bool) -> None:
        self.w, self._largest, self._is_planar = variable(*[0.0] * size), variable(1.0), is_planar
        self._sweeping: Condition = True

    def begin_sweep(self) -> Condition:
        is_unsettled = self._largest[0] > _SETTLED_SPEED
        if not self._is_planar:
            self._sweeping, self._largest[0] = is_unsettled, 0.0
        return is_unsettled

    def change(self, y: Vector, old: Scalar, wanted: Scalar) -> Scalar:
        """Takes a constraint's impulse from `old` to what is `wanted`, and returns what it is now."""
        new = select(self._sweeping, wanted, old)
        self.w.store(self.w.load() + y * (new - old))
        return new

    def note(self, speed_change: Scalar) -> None:
        if not self._is_planar:
            self._largest[0] = maximum(self._largest[0], abs(speed_change))


class _Limit:
    """A joint's limits, which act only once it has reached one."""

    def __init__(self, model: Model, factor: Factor, joint: int, position: Scalar, speeds: Vector) -> None:
        dof = model.base_dofs + joint
        limits = model.joints[model.dof_links[dof]].limits
        assert limits
        below, above = position <= limits[0], position >= limits[1]
        violation = select(below, *limits) - position
        correction = violation * (_LIMIT_ERP / model.scene.substep_seconds)
        self._reached = below | above
        self._bounds = select(above, -_LIMIT_MAX_IMPULSE, 0.0), select(below, _LIMIT_MAX_IMPULSE, 0.0)
        self._shortfall = select(abs(violation) < _LIMIT_MAX_CORRECTED, correction, 0.0) - speeds[dof]
        self._y = factor.solve_transposed(vector(*(float(other == dof) for other in range(len(speeds)))))
        self._mass = 1 / (self._y @ self._y)
        self._impulse = variable(0.0)

    def relax(self, impulses: _Impulses) -> None:
        with when(self._reached, masked=False):
            old = self._impulse[0]
            wanted = clip(old + (self._shortfall - dot(self._y, impulses.w.load())) * self._mass, *self._bounds)
            self._impulse[0] = new = impulses.change(self._y, old, wanted)
            impulses.note((new - old) / self._mass)


def _limit_order(model: Model) -> list[int]:
    """The joints with limits, as Bullet sorts them together with a motor for each joint, all under one key."""
    limited: list[int | None] = [number for number, joint in enumerate(model.joints.values()) if joint.limits]
    return [number for number in _quicksort_equal_keys(limited + [None] * len(model.joints)) if number is not None]


def _quicksort_equal_keys(items: list[T]) -> list[T]:
    """Hoare's partition swaps every pair of equal keys, which reverses them, and then each half is sorted."""
    half, swapped = len(items) // 2, items[::-1]
    if not half:
        return items
    return _quicksort_equal_keys(swapped[:half]) + swapped[half:-half] + _quicksort_equal_keys(swapped[-half:])


class ContactRows:
    """For each contact, a constraint along the normal and one along each tangent in which the robot can move."""

    def __init__(
        self, model: Model, kinematics: Kinematics, factor: Factor, speeds: Vector, contacts: Contacts
    ) -> None:
        self._model, self._motions, self._factor, self._speeds = model, kinematics.motions, factor, speeds
        self.contacts = contacts
        # A row is y, the speed that it lacks, its effective mass and its compliance.
        tables = [Table(len(speeds) + 3, contacts.capacity) for _ in range(3)]
        self._impulses, self._friction = scratch(3, contacts.capacity), Table(1, contacts.capacity)
        with repeat(contacts.count, contacts.capacity, masked=False) as row:
            contact = contacts[row]
            gap, (erp, compliance) = contact.distance + _CONTACT_SLOP, _softness(model, contact)
            # A gap may close within the substep, and a penetration is partly undone.
            targets = -gap * select(gap > 0, 1.0, erp) / model.scene.substep_seconds, 0.0, 0.0
            self._tables, self._axes = [], []
            for axis, response in enumerate(self._responses(contact)):
                y, speed, inverse_mass = response[:-2], response[-2], response[-1]
                if not axis or isinstance(inverse_mass, Value) or inverse_mass:
                    yielding, listed = 0.0 if axis else compliance, row.value < contacts.count
                    mass = select(listed & (inverse_mass > 1e-12), 1 / maximum(inverse_mass + yielding, 1e-12), 0.0)
                    tables[axis].store(join(y, targets[axis] - speed, mass, yielding), row)
                    self._tables.append(tables[axis])
                    self._axes.append(axis)
            self._impulses.store([0.0] * 3, row)
            self._friction.store([contact.friction], row)

    def add_forces(self, totals: Memory) -> None:
        """Adds the force of each solved contact to the rows of its links."""
        with repeat(self.contacts.count, self.contacts.capacity) as row:
            contact = self.contacts[row]
            directions = [contact.normal, *_tangents(contact.normal)]
            impulse = sum(directions[axis] * self._impulses[row, place] for place, axis in enumerate(self._axes))
            force = impulse / self._model.scene.substep_seconds
            for link in sorted({shape.link for shape in self._model.shapes}):
                sign = select(equal(contact.link, link), 1.0, select(equal(contact.other_link, link), -1.0, 0.0))
                totals.store(totals.load(link) + force * sign, link)

    def _responses(self, contact: Contact) -> list[Vector]:
        """Adding up those of two links leaves the cross term out of the inverse mass, as Bullet does."""
        directions = [contact.normal, *_tangents(contact.normal)]
        responses = [self._response(contact.link, contact.point, direction) for direction in directions]
        if not self._model.pairs:
            return responses
        sums = [variable(*response) for response in responses]
        with when(contact.other_link >= 0):
            for total, direction in zip(sums, directions, strict=True):
                total.store(total.load() + self._response(contact.other_link, contact.other_point, -direction))
        return [total.load() for total in sums]

    def _response(self, link: Scalar, point: Vector, direction: Vector) -> Vector:
        """y, J v and y . y for a point of a link."""
        model, force = self._model, force_at(point, direction)
        jacobian = vector(*(motion @ force for motion in self._motions))
        for dof, moved in enumerate(model.dof_links):
            if not model.carries_every_shape(moved):
                subtree = model.tree.subtrees[moved]
                jacobian[dof] = select((link >= subtree.start) & (link < subtree.stop), jacobian[dof], 0.0)
        y = self._factor.solve_transposed(jacobian)
        return join(y, dot(jacobian, self._speeds), dot(y, y))

    @property
    def is_planar(self) -> bool:
        return len(self._axes) < 3

    def relax_normal(self, row: Index, impulses: _Impulses) -> None:
        impulses.note(self._apply(0, row, impulses, maximum(self._unbounded(0, row, impulses.w), 0.0)))

    def relax_friction(self, row: Index, impulses: _Impulses) -> None:
        """Both tangents see the same speeds, and are then scaled onto Coulomb's cone."""
        bound = self._friction.load(row)[0] * self._impulses[row, 0]
        wanted = vector(*(self._unbounded(axis, row, impulses.w) for axis in range(1, len(self._tables))))
        if len(wanted) == 1:
            wanted[0] = clip(wanted[0], -bound, bound)
        elif len(wanted) == 2:
            wanted = wanted * minimum(bound / maximum(norm(wanted), 1e-18), 1.0)
        impulses.note(sum(self._apply(axis, row, impulses, each) for axis, each in enumerate(wanted, 1)))

    def _unbounded(self, axis: int, row: Index, w: Memory) -> Scalar:
        """The impulse that would meet the constraint exactly."""
        *y, shortfall, mass, compliance = self._tables[axis].load(row)
        impulse = self._impulses[row, axis]
        return impulse + (shortfall - dot(vector(*y), w.load()) - compliance * impulse) * mass

    def _apply(self, axis: int, row: Index, impulses: _Impulses, wanted: Scalar) -> Scalar:
        """Returns the change in the constraint's speed."""
        (*y, _, mass, _), old = self._tables[axis].load(row), self._impulses[row, axis]
        self._impulses[row, axis] = new = impulses.change(vector(*y), old, wanted)
        return (new - old) / maximum(mass, 1e-18)


def _softness(model: Model, contact: Contact) -> tuple[Scalar, Scalar]:
    """The error reduction and the compliance that make a contact act as a spring and a damper (Catto, 2011)."""
    seconds, result = model.scene.substep_seconds, vector(model.scene.contact_erp, 0.0)
    for number, link in enumerate(model.links):
        if link.softness:
            stiffness, damping = link.softness
            soft = vector(seconds * stiffness, 1 / seconds) / (seconds * stiffness + damping + _FLOOR_DAMPING)
            result = select(equal(contact.link, number) | equal(contact.other_link, number), soft, result)
    return result[0], result[1]


def _tangents(normal: Vector) -> tuple[Vector, Vector]:
    """The first lies in the y-z plane if the normal is steep, and otherwise in the x-y plane."""
    x, y, z = normal
    first = select(abs(z) > math.sqrt(0.5), vector(0.0, -z, y), vector(-y, x, 0.0))
    first = first * (1 / norm(first))
    return first, cross(normal, first)
