"""The constraints of contacts: their normals and their friction. See `impulses` for y and w."""

import math
from collections.abc import Sequence

from rlspark.sim.algebra import ZERO, cross, dot, force_at, join, norm
from rlspark.sim.bullet.collision import Contacts
from rlspark.sim.bullet.impulses import Impulses
from rlspark.sim.bullet.kinematics import Kinematics
from rlspark.sim.bullet.manifold import Contact
from rlspark.sim.bullet.model import Model
from rlspark.sim.compiler import (
    Index,
    Memory,
    Scalar,
    Table,
    Value,
    Vector,
    clip,
    equal,
    maximum,
    minimum,
    repeat,
    scratch,
    select,
    variable,
    vector,
    when,
)
from rlspark.sim.factor import Factor
from rlspark.sim.tiles import TiledFactor

_CONTACT_SLOP = 1e-5
_FLOOR_DAMPING = 0.1

# A contact's axes: along its normal and its two tangents, and then about them.
_NORMAL, _SLIDING, _SPINNING, _ROLLING = 0, [1, 2], [3], [4, 5]
# In the order in which Bullet relaxes them.
_FRICTIONS = _SPINNING, _ROLLING, _SLIDING


class ContactRows:
    """For each contact, a constraint for each axis in which the robot can move and has friction."""

    def __init__(
        self, model: Model, kinematics: Kinematics, factor: Factor | TiledFactor, speeds: Vector, contacts: Contacts
    ) -> None:
        self._model, self._motions, self._factor, self._speeds = model, kinematics.motions, factor, speeds
        self.contacts = contacts
        axes = [_NORMAL, *_SLIDING]
        axes += _SPINNING * any(link.spinning_friction for link in model.links)
        axes += _ROLLING * any(link.rolling_friction for link in model.links)
        # A row is y, the speed that it lacks, its effective mass and its compliance.
        self._tables = {axis: Table(len(speeds) + 3, contacts.capacity) for axis in axes}
        self._impulses, self._friction = scratch(max(axes) + 1, contacts.capacity), Table(3, contacts.capacity)
        with repeat(contacts.count, contacts.capacity, masked=False) as row:
            contact = contacts[row]
            gap, (erp, compliance) = contact.distance + _CONTACT_SLOP, _softness(model, contact)
            # A gap may close within the substep, and a penetration is partly undone.
            closing = -gap * select(gap > 0, 1.0, erp) / model.scene.substep_seconds
            for axis, response in zip(axes, self._responses(contact, axes), strict=True):
                y, speed, inverse_mass = response[:-2], response[-2], response[-1]
                if axis == _NORMAL or isinstance(inverse_mass, Value) or inverse_mass:
                    target, yielding = (closing, compliance) if axis == _NORMAL else (0.0, 0.0)
                    has_mass = (row.value < contacts.count) & (inverse_mass > 1e-12)
                    mass = select(has_mass, 1 / maximum(inverse_mass + yielding, 1e-12), 0.0)
                    self._tables[axis].store(join(y, target - speed, mass, yielding), row)
                else:
                    del self._tables[axis]
            self._impulses.store([0.0] * self._impulses.columns, row)
            self._friction.store(_frictions(model, contact), row)

    def add_forces(self, totals: Memory, owners: Sequence[int | None]) -> None:
        """Adds the force of each solved contact to the three columns of the owners of its links."""
        with repeat(self.contacts.count, self.contacts.capacity) as row:
            contact = self.contacts[row]
            directions = [contact.normal, *_tangents(contact.normal)]
            impulse = sum(direction * self._impulses[row, axis] for axis, direction in enumerate(directions))
            force = impulse / self._model.scene.substep_seconds
            for link in sorted({shape.link for shape in self._model.shapes}):
                if (owner := owners[link]) is not None:
                    sign = select(equal(contact.link, link), 1.0, select(equal(contact.other_link, link), -1.0, 0.0))
                    for column, part in enumerate(force * sign, 3 * owner):
                        totals[column] += part

    def _responses(self, contact: Contact, axes: list[int]) -> list[Vector]:
        """Adding up those of two links leaves the cross term out of the inverse mass, as Bullet does."""
        directions = [contact.normal, *_tangents(contact.normal)]

        def push(axis: int, point: Vector, sign: float) -> Vector:
            return force_at(point, sign * directions[axis]) if axis < 3 else join(sign * directions[axis - 3], ZERO)

        responses = [self._response(contact.link, push(axis, contact.point, 1)) for axis in axes]
        if not self._model.pairs:
            return responses
        sums = [variable(*response) for response in responses]
        with when(contact.other_link >= 0):
            for total, axis in zip(sums, axes, strict=True):
                total.store(total.load() + self._response(contact.other_link, push(axis, contact.other_point, -1)))
        return [total.load() for total in sums]

    def _response(self, link: Scalar, force: Vector) -> Vector:
        """y, J v and y . y for a spatial force on a link."""
        model = self._model
        jacobian = vector(*(motion @ force for motion in self._motions))
        for dof, moved in enumerate(model.dof_links):
            if not model.carries_every_shape(moved):
                subtree = model.tree.subtrees[moved]
                jacobian[dof] = select((link >= subtree.start) & (link < subtree.stop), jacobian[dof], 0.0)
        y = self._factor.solve_transposed(jacobian)
        return join(y, dot(jacobian, self._speeds), dot(y, y))

    @property
    def is_planar(self) -> bool:
        return not all(axis in self._tables for axis in _SLIDING)

    def relax(self, impulses: Impulses) -> None:
        """One sweep: all the normals, and then each kind of friction."""
        count, capacity = self.contacts.count, self.contacts.capacity
        with repeat(count, capacity, masked=False) as row:
            self._relax_normal(row, impulses)
        for kind, axes in enumerate(_FRICTIONS):
            if any(axis in self._tables for axis in axes):
                with repeat(count, capacity, masked=False) as row:
                    self._relax_friction(kind, row, impulses)

    def _relax_normal(self, row: Index, impulses: Impulses) -> None:
        impulses.note(self._apply(_NORMAL, row, impulses, maximum(self._unbounded(_NORMAL, row, impulses.w), 0.0)))

    def _relax_friction(self, kind: int, row: Index, impulses: Impulses) -> None:
        """Both tangents see the same speeds, and are then scaled onto Coulomb's cone."""
        axes, pressure = [axis for axis in _FRICTIONS[kind] if axis in self._tables], self._impulses[row, _NORMAL]
        bound = self._friction.load(row)[kind] * pressure
        wanted = vector(*(self._unbounded(axis, row, impulses.w) for axis in axes))
        if len(wanted) == 1:
            wanted[0] = clip(wanted[0], -bound, bound)
        else:
            wanted = wanted * minimum(bound / maximum(norm(wanted), 1e-18), 1.0)
        if _FRICTIONS[kind] != _SLIDING:
            # Bullet skips these where nothing presses.
            wanted = select(pressure > 0, wanted, self._impulses.load(row)[axes])
        impulses.note(sum(self._apply(axis, row, impulses, each) for axis, each in zip(axes, wanted, strict=True)))

    def _unbounded(self, axis: int, row: Index, w: Memory) -> Scalar:
        """The impulse that would meet the constraint exactly."""
        *y, shortfall, mass, compliance = self._tables[axis].load(row)
        impulse = self._impulses[row, axis]
        return impulse + (shortfall - dot(vector(*y), w.load()) - compliance * impulse) * mass

    def _apply(self, axis: int, row: Index, impulses: Impulses, wanted: Scalar) -> Scalar:
        """Returns the change in the constraint's speed."""
        (*y, _, mass, _), old = self._tables[axis].load(row), self._impulses[row, axis]
        self._impulses[row, axis] = new = impulses.change(vector(*y), old, wanted)
        return (new - old) / maximum(mass, 1e-18)


def _frictions(model: Model, contact: Contact) -> Vector:
    """The coefficients of the `_FRICTIONS`. A link's spinning and rolling ones multiply the other's sliding one."""
    shares = vector(0.0, 0.0)
    for number, link in enumerate(model.links):
        if link.friction and (link.spinning_friction or link.rolling_friction):
            own = vector(link.spinning_friction, link.rolling_friction) / link.friction
            shares = shares + select(equal(contact.link, number) | equal(contact.other_link, number), own, 0.0)
    return join(shares * contact.friction, contact.friction)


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
