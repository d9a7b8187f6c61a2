"""Lists of contacts. A lane fills rows from the top, and a row that it has not filled gives it no force."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import mujoco
import numpy as np

from rlspark.sim.algebra import ZERO, cross, force_at, join, norm, perpendicular, point_velocity
from rlspark.sim.compiler import (
    Index,
    Integers,
    Table,
    Value,
    Vector,
    equal,
    maximum,
    scratch,
    select,
    variable,
    vector,
    when,
    when_equal,
    while_any,
)
from rlspark.sim.mujoco.collision.pairs import Surface
from rlspark.sim.mujoco.collision.shapes import Touch
from rlspark.sim.mujoco.constraints import Constraint, Slot
from rlspark.sim.mujoco.costs import cone, one_sided, pyramid
from rlspark.sim.mujoco.model import is_elliptic

# A pyramid's stiffness grows without bound as friction falls. At this friction it is rigid, and float32 still holds it.
_STIFFEST_FRICTION = 0.02

# A row starts with a point, a normal, a tangent and the first five numbers of `_law`.
_FIXED_COLUMNS = 14


@dataclass(frozen=True)
class Contact(Constraint):
    """Its elements are forces along the `axes`, of which the first is the normal, and then torques about them."""

    point: Vector
    axes: Vector

    @property
    def wrenches(self) -> Vector:
        """The spatial force of a unit of each element."""
        wrenches = [force_at(self.point, axis) for axis in self.axes] + [join(axis, ZERO) for axis in self.axes]
        return vector(*wrenches[: len(self.offset)])

    def along(self, motion: Vector) -> Vector:
        """`wrenches @ motion`, in fewer operations."""
        return join(self.axes @ point_velocity(motion, self.point), self.axes @ motion[:3])[: len(self.offset)]

    def force(self) -> Vector:
        """On the second body."""
        return join(-(self.response().slope[:3] @ self.axes[: len(self.offset)]))


class ContactList:
    """Contacts of one condim. Each row ends with `labels` numbers that a subclass gives a meaning."""

    def __init__(self, model: mujoco.MjModel, condim: int, capacity: int, labels: int) -> None:
        self._model, self.condim, self.capacity = model, condim, capacity
        self._rows = Table(_FIXED_COLUMNS + condim + labels, capacity)
        self._residuals, self._moves = scratch(condim, capacity), scratch(condim, capacity)
        self._length = Integers()
        self._length[0] = 0
        self._taken = variable(0.0)

    def _append(self, touch: Touch, surface: Surface, first: Index | int, labels: Vector) -> None:
        """Each lane that touches takes its next row after `first`."""
        is_touching, taken = touch.distance < surface.margin, self._taken[0]
        numbers = join(touch.point, touch.normal, _tangent(touch), self._law(touch, surface), labels)
        with while_any(lambda turn: is_touching & (turn.value <= taken), self.capacity, masked=False) as turn:
            # A new row starts as zeros in all lanes. Its constants stay, so that the table still knows them for such.
            with when_equal(turn + first, self._length[0]):
                self._rows.store([0.0 if isinstance(x, Value) else x for x in numbers], turn + first)
                self._length[0] += 1
            with when(is_touching & equal(turn.value, taken)):
                self._rows.store(numbers, turn + first)
        self._taken[0] = taken + select(is_touching, 1.0, 0.0)

    def _law(self, touch: Touch, surface: Surface) -> Vector:
        """Curvature, damping, offset, two inverse weights, and the `condim` scales of the friction cone."""
        violation, impratio = touch.distance - surface.margin, self._model.opt.impratio
        curvature, spring = surface.softness.at(violation, surface.invweights[0])
        frictions = vector(*(maximum(mu, mujoco.mjMINMU) for mu in surface.frictions))
        steepness = frictions[0] * impratio**-0.5
        if self.condim > 1 and is_elliptic(self._model):
            curvature = curvature / (steepness * steepness)
        elif self.condim > 1:
            mu = maximum(frictions[0], _STIFFEST_FRICTION)
            curvature = curvature * impratio / (2 * mu * mu * (1 + mu * mu))
        scales = join(steepness, frictions)[: self.condim]
        return join(curvature, surface.softness.damping, violation * spring, surface.invweights, scales)

    def _read(self, row: Index) -> tuple[dict[str, Any], Vector]:
        """The fields of a `Contact`, and the row's labels."""
        numbers, condim = self._rows.load(row), self.condim
        fixed, scales, labels = np.split(numbers, [_FIXED_COLUMNS, _FIXED_COLUMNS + condim])
        point, normal, tangent = fixed[:9].reshape(3, 3)
        curvature, damping, offset, for_force, for_torque = fixed[9:]
        if condim == 1:
            cost = partial(one_sided, curvature)
        elif is_elliptic(self._model):
            cost = partial(cone, curvature, scales)
        else:
            cost = partial(pyramid, curvature, scales[1:])
        fields = {
            "cost": cost,
            "damping": damping,
            "offset": join(offset, *[0.0] * (condim - 1)),
            "invweights": vector(*[for_force] * 3, *[for_torque] * 3)[:condim],
            "residual": Slot(self._residuals, row),
            "move": Slot(self._moves, row),
            "point": point,
            "axes": vector(normal, tangent, cross(normal, tangent)),
        }
        return fields, labels


def _tangent(touch: Touch) -> Vector:
    flat = touch.heading - touch.normal * (touch.normal @ touch.heading)
    return join(select(flat @ flat > 1e-8, flat * (1 / maximum(norm(flat), 1e-4)), perpendicular(touch.normal)))
