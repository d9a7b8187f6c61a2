"""Finds the accelerations x that minimise the smooth dynamics' quadratic plus the constraints' costs.

It is Newton's method with a line search, started from the last substep's answer. A contact with the floor adds a
6 by 6 stiffness to its body's inertia, so a step costs as little as forward dynamics, and no Jacobian is formed. Only
a world with contacts between bodies needs a dense factor.
"""

from collections.abc import Iterator
from itertools import chain

from rlspark.sim.algebra import dot, join
from rlspark.sim.compiler import Condition, Scalar, Vector, maximum, scratch, select, variable, vector, when, while_any
from rlspark.sim.dynamics import add_outer
from rlspark.sim.mujoco.collision.search import Contacts
from rlspark.sim.mujoco.constraints import Constraint, Motion
from rlspark.sim.mujoco.floor_contacts import FloorSums
from rlspark.sim.mujoco.joints import JointConstraint
from rlspark.sim.mujoco.quadratic import Quadratic, minimum_by
from rlspark.sim.mujoco.smooth import Smooth
from rlspark.sim.tiles import TiledFactor, TiledMatrix, tiled_vector, untiled_vector

MOST_ITERATIONS = 50

# A world is done when the forces after a full step miss their forecast by less than would change a speed by this.
_TOLERANCE = 1e-4
# This share of a force is not counted as a miss. Where links jam, float32 would never get nearer.
_ROUNDING = 4e-6
_MOST_TRIALS = 20
# The search along a step ends where the slope is down to this share of the first.
_FLAT_ENOUGH = 0.1


class Newton:
    def __init__(self, smooth: Smooth, joints: list[JointConstraint], contacts: Contacts, guess: Vector) -> None:
        self._smooth, self._joints, self._contacts = smooth, joints, contacts
        self._kinematics, self._model = smooth.kinematics, smooth.model
        self._moving = [body for body, dofs in enumerate(self._kinematics.tree.own_dofs) if dofs]
        self._x, self._length = variable(*guess), variable(0.0)
        self._floor = FloorSums(self._model, contacts.floor)
        # The force that each body needs for its acceleration at x.
        self._needed = scratch(6, self._model.nbody)
        acceleration, velocity = self._motion(guess), self._motion(self._kinematics.speeds)
        for body in self._moving:
            self._needed.store(smooth.inertias[body] @ acceleration.bodies.load(body) + smooth.bias_forces[body], body)
        for constraint in self._constraints():
            reference = constraint.times(velocity) * constraint.damping + constraint.offset
            constraint.residual.store(constraint.times(acceleration) + reference)

    def solve(self, iterations: int) -> Vector:
        running = variable(1.0)
        with while_any(lambda _: running[0] > 0, iterations, masked=False):
            is_running = running[0] > 0
            step, descent = self._direction(is_running)
            motion = self._motion(step)
            surprise, at_start, at_end = self._try_full_step(motion)
            is_unsettled = is_running & (surprise * self._model.opt.timestep > _TOLERANCE)
            self._length[0] = select(is_running, 1.0, 0.0)
            with when(is_unsettled, masked=False):
                forces = {body: self._smooth.inertias[body] @ motion.bodies.load(body) for body in self._moving}
                curvature = dot(step * self._armatures(), step)
                curvature += sum(force @ motion.bodies.load(body) for body, force in forces.items())
                self._search(is_unsettled, descent, vector(-descent - at_start, curvature), at_end)
                for body, force in forces.items():
                    self._needed.store(self._needed.load(body) + force * self._length[0], body)
            self._advance(is_running, step)
            running[0] = select(is_unsettled, 1.0, 0.0)
        return self._x.load()

    def _advance(self, is_running: Condition, step: Vector) -> None:
        length = self._length[0]
        self._x.store(select(is_running, self._x.load() + step * length, self._x.load()))
        for constraint in self._constraints():
            constraint.residual.store(constraint.residual.load() + constraint.move.load() * length)

    def _constraints(self) -> Iterator[Constraint]:
        return chain(self._joints, *self._contacts.floor, *self._contacts.between)

    def _armatures(self) -> Vector:
        return vector(*map(self._smooth.parameters.armature, range(self._model.nv)))

    def _motion(self, dofs: Vector) -> Motion:
        bodies = scratch(6, self._model.nbody)
        for body, motion in enumerate(self._kinematics.body_motions(dofs)):
            bodies.store(motion, body)
        return Motion(dofs, bodies, tiled_vector(dofs))

    def _direction(self, is_running: Condition) -> tuple[Vector, Scalar]:
        """Newton's step, and how fast the cost falls along it."""
        quadratic = self._sparse_terms()
        if not self._contacts.between:
            return quadratic.minimum()
        result = variable(*[0.0] * (self._model.nv + 1))
        is_dense = sum(contacts.count for contacts in self._contacts.between) > 0
        with when(is_running & ~is_dense, masked=False):
            result.store(join(*quadratic.minimum()))
        with when(is_running & is_dense, masked=False):
            result.store(select(is_dense, join(*self._dense_direction(quadratic)), result.load()))
        return result.load()[:-1], result[self._model.nv]

    def _dense_direction(self, quadratic: Quadratic) -> tuple[Vector, Scalar]:
        gradient, hessian = quadratic.assembled()
        tiled_gradient, tiled_hessian = tiled_vector(gradient), TiledMatrix(len(gradient), hessian)
        for contact in chain(*self._contacts.between):
            contact.add_to(tiled_gradient, tiled_hessian)
        return minimum_by(TiledFactor(tiled_hessian), untiled_vector(tiled_gradient, len(gradient)))

    def _sparse_terms(self) -> Quadratic:
        """The cost near x, apart from that of contacts between bodies."""
        self._floor.add_up()
        armatures = self._armatures()
        gradient = armatures * self._x.load() - self._smooth.forces
        hessian = {(dof, dof): armature for dof, armature in enumerate(armatures)}
        for constraint in self._joints:
            response = constraint.response()
            for dof, entry in constraint.jacobian.items():
                gradient[dof] += entry * response.slope[0]
            add_outer(hessian, response.hessian[0, 0], constraint.jacobian)
        return Quadratic(self._kinematics, self._body_terms, gradient, hessian)

    def _body_terms(self, body: int) -> tuple[Vector, Vector]:
        slope, stiffness = self._floor.on(body)
        return self._needed.load(body) + slope, self._smooth.inertias[body].matrix + stiffness

    def _try_full_step(self, step: Motion) -> tuple[Scalar, Scalar, Vector]:
        """How far the constraints' forces miss their forecast, their slope before it, and their derivatives after."""
        totals = variable(0.0, 0.0, 0.0, 0.0)
        for constraint in self._constraints():
            residual, move = constraint.residual.load(), constraint.times(step)
            constraint.move.store(move)
            before, after = constraint.cost(residual), constraint.cost(residual + move)
            miss = abs(after.slope - before.slope - before.change(move)) @ constraint.invweights
            miss = maximum(miss - abs(after.slope[0]) * (constraint.invweights[0] * _ROUNDING), 0.0)
            totals.store(totals.load() + join(miss, before.slope @ move, after.along(move)))
        return totals[0], totals[1], totals.load()[2:]

    def _search(self, wanted: Condition, descent: Scalar, smooth: Vector, at_end: Vector) -> None:
        """Sets the step's length to where the slope is about zero. Costs are never compared, since they would cancel.

        `smooth` is the quadratic's slope at the start and its curvature, and `at_end` the constraints' at length 1.
        """
        # Each end of the bracket is a length and the slope there.
        short, long = variable(0.0, -descent), variable(1e9, 1e9)
        totals, searching = variable(*at_end), variable(select(wanted, 1.0, 0.0))
        with while_any(lambda _: searching[0] > 0, _MOST_TRIALS, masked=False):
            length = self._length[0]
            slope, curvature = totals.load() + vector(smooth[0] + smooth[1] * length, smooth[1])
            short.store(select(slope < 0, vector(length, slope), short.load()))
            long.store(select(slope < 0, long.load(), vector(length, slope)))
            by_tangent = length - slope / maximum(curvature, 1e-20)
            by_secant = short[0] - short[1] * (long[0] - short[0]) / (long[1] - short[1])
            better = select((by_tangent > short[0]) & (by_tangent < long[0]), by_tangent, by_secant)
            goes_on = (searching[0] > 0) & (abs(slope) > descent * _FLAT_ENOUGH)
            self._length[0], searching[0] = select(goes_on, better, length), select(goes_on, 1.0, 0.0)
            with when(goes_on, masked=False):
                totals.store([0.0, 0.0])
                for constraint in self._constraints():
                    move = constraint.move.load()
                    response = constraint.cost(constraint.residual.load() + move * better)
                    totals.store(totals.load() + response.along(move))
