"""The constraints that act on joints alone: limits, dry friction and mimics. See `impulses` for y and w."""

from typing import NamedTuple, TypeVar

from rlspark.sim.algebra import dot, join
from rlspark.sim.bullet.impulses import Impulses
from rlspark.sim.bullet.model import Gear, Model
from rlspark.sim.compiler import (
    Condition,
    Index,
    Scalar,
    Table,
    Vector,
    clip,
    equal,
    loop,
    scratch,
    select,
    vector,
    when,
)
from rlspark.sim.factor import Factor
from rlspark.sim.tiles import TiledFactor

T = TypeVar("T")

_LIMIT_MAX_IMPULSE = 100.0
# Bullet leaves a deeper violation to a position correction that it never applies to multibodies.
_LIMIT_MAX_CORRECTED = 0.04
_ANY_IMPULSE = 1e30
# Past so many rows times degrees of freedom, code for each row compiles slowly.
_MOST_UNROLLED = 600


class _Row(NamedTuple):
    """It wants the speed of `joint`, less `ratio` times that of `leader`, to reach `target`."""

    joint: int
    target: Scalar
    least_impulse: Scalar
    most_impulse: Scalar
    is_active: Condition = True
    leader: int = 0
    ratio: float = 0.0


class JointRows:
    """All of a model's, ready to be relaxed. A few get code of their own, in which zeros drop out, and more a loop."""

    def __init__(
        self, model: Model, factor: Factor | TiledFactor, positions: Vector, speeds: Vector, friction_scales: Vector
    ) -> None:
        self._factor, self._joints = factor, range(-model.base_dofs, len(model.joints))
        self._has_gears = bool(model.gears)
        self._rows = []
        for row in _rows(model, positions, friction_scales):
            own, leaders = speeds[model.base_dofs :][[row.joint, row.leader]]
            # From here on a target is the speed that the row lacks.
            self._rows.append(row._replace(target=row.target - (own - row.ratio * leaders)))
        self._is_unrolled = len(self._rows) * len(speeds) <= _MOST_UNROLLED
        self._impulses = scratch(1, len(self._rows))
        for number in range(len(self._rows)):
            self._impulses[number, 0] = 0.0
        if self._is_unrolled:
            self._responses = [self._response(row) for row in self._rows]
            return
        self._row_table, self._response_table = (Table(size, len(self._rows)) for size in (7, len(speeds) + 1))
        for number, row in enumerate(self._rows):
            self._row_table.store(row._replace(is_active=select(row.is_active, 1.0, 0.0)), number)
        with loop(len(self._rows)) as index, when((row := self._load(index)).is_active, masked=False):
            self._response_table.store(self._response(row), index)

    def relax(self, impulses: Impulses, backwards: bool) -> None:
        count = len(self._rows)
        if self._is_unrolled:
            for number in reversed(range(count)) if backwards else range(count):
                with when(self._rows[number].is_active, masked=False):
                    self._relax(number, self._rows[number], self._responses[number], impulses)
            return
        with loop(count) as turn:
            index = turn * -1 + (count - 1) if backwards else turn
            with when((row := self._load(index)).is_active, masked=False):
                self._relax(index, row, self._response_table.load(index), impulses)

    def _load(self, index: Index) -> _Row:
        row = _Row(*self._row_table.load(index))
        return row._replace(is_active=row.is_active > 0)

    def _response(self, row: _Row) -> Vector:
        """y and the effective mass, of which Bullet leaves out the cross term of two joints."""

        def of(joint: Scalar, weight: Scalar) -> Vector:
            jacobian = (select(equal(joint, each), weight, 0.0) if each >= 0 else 0.0 for each in self._joints)
            return self._factor.solve_transposed(vector(*jacobian))

        parts = [of(row.joint, 1.0), of(row.leader, -row.ratio)] if self._has_gears else [of(row.joint, 1.0)]
        return join(sum(parts), 1 / sum(part @ part for part in parts))

    def _relax(self, number: int | Index, row: _Row, response: Vector, impulses: Impulses) -> None:
        y, mass, old = response[:-1], response[-1], self._impulses[number, 0]
        wanted = clip(old + (row.target - dot(y, impulses.w.load())) * mass, row.least_impulse, row.most_impulse)
        self._impulses[number, 0] = new = impulses.change(y, old, wanted)
        impulses.note((new - old) / mass)


def _rows(model: Model, positions: Vector, friction_scales: Vector) -> list[_Row]:
    """In Bullet's order. It sorts the limits, a motor for each joint and the gears, all under one key."""
    joints, seconds = list(model.joints.values()), model.scene.substep_seconds
    rate = model.scene.joint_erp / seconds
    rows: list[_Row | None] = []
    rows += [
        _limit(number, joint.limits, positions[number], rate) for number, joint in enumerate(joints) if joint.limits
    ]
    for number, joint in enumerate(joints):
        # Dry friction is a motor of that strength that wants no speed.
        most = joint.friction * seconds * friction_scales[number]
        rows.append(_Row(number, 0.0, -most, most) if joint.friction else None)
    rows += [_gear(gear, positions, rate) for gear in model.gears]
    return [row for row in _quicksort_equal_keys(rows) if row]


def _limit(joint: int, limits: tuple[float, float], position: Scalar, rate: float) -> _Row:
    """Limits act only once the joint has reached one."""
    below, above = position <= limits[0], position >= limits[1]
    violation = select(below, *limits) - position
    target = select(abs(violation) < _LIMIT_MAX_CORRECTED, violation * rate, 0.0)
    least, most = select(above, -_LIMIT_MAX_IMPULSE, 0.0), select(below, _LIMIT_MAX_IMPULSE, 0.0)
    return _Row(joint, target, least, most, is_active=below | above)


def _gear(gear: Gear, positions: Vector, rate: float) -> _Row:
    lag = gear.offset + gear.ratio * positions[gear.leader] - positions[gear.follower]
    target = lag * rate
    return _Row(gear.follower, target, -_ANY_IMPULSE, _ANY_IMPULSE, leader=gear.leader, ratio=gear.ratio)


def _quicksort_equal_keys(items: list[T]) -> list[T]:
    """Hoare's partition swaps every pair of equal keys, which reverses them, and then each half is sorted."""
    half, swapped = len(items) // 2, items[::-1]
    if not half:
        return items
    return _quicksort_equal_keys(swapped[:half]) + swapped[half:-half] + _quicksort_equal_keys(swapped[-half:])
