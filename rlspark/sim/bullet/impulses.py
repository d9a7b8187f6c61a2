"""What Bullet's projected Gauss-Seidel solver (Catto, 2005) has done so far.

A constraint with the Jacobian J wants the speed J v to reach a target. With M = L'L it is kept as y = inv(L') J'. The
impulses so far are kept as w, the sum of y times impulse. They have changed the constraint's speed by y . w, and the
robot's speeds by inv(L) w, so one vector for each constraint serves both to read and to push.

A lane that lacks a constraint gets an impulse of zero from it, which is why the solver's blocks need no masks.
"""

import math

from rlspark.sim.compiler import Condition, Scalar, Vector, maximum, select, variable

_SETTLED_SPEED = math.sqrt(1e-7)


class Impulses:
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
