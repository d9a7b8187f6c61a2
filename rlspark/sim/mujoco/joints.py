"""Constraints that a model always has: equalities, dry friction and limits. Each has one element."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import mujoco

from rlspark.sim.algebra import IDENTITY, force_at, norm, rotation_vector
from rlspark.sim.compiler import Scalar, Vector, maximum, minimum, polynomial, scratch, select, vector
from rlspark.sim.description import BALL, FREE
from rlspark.sim.mujoco.constraints import Constraint, Motion, Slot
from rlspark.sim.mujoco.costs import Response, Softness, bounded, one_sided, two_sided
from rlspark.sim.mujoco.kinematics import Jacobian, Kinematics, combined, rate
from rlspark.sim.mujoco.lengths import Length, joint_length, tendon_length
from rlspark.sim.mujoco.model import addresses, known, nonzero
from rlspark.sim.mujoco.parameters import Parameters


@dataclass(frozen=True)
class JointConstraint(Constraint):
    jacobian: Jacobian

    def times(self, motion: Motion) -> Vector:
        return vector(rate(self.jacobian, motion.dofs))


def joint_constraints(kinematics: Kinematics, parameters: Parameters) -> list[JointConstraint]:
    return [*_equalities(kinematics), *_frictions(kinematics, parameters), *_limits(kinematics)]


def _constraint(
    cost: Callable[[Vector], Response], jacobian: Jacobian, softness: Softness, offset: Scalar, invweight: float
) -> JointConstraint:
    return JointConstraint(
        cost=cost,
        damping=softness.damping,
        offset=vector(offset),
        invweights=vector(invweight),
        residual=Slot(scratch(1)),
        move=Slot(scratch(1)),
        jacobian=jacobian,
    )


def _equalities(kinematics: Kinematics) -> Iterator[JointConstraint]:
    model = kinematics.model
    for equality in nonzero(model.eq_active0):
        softness = Softness.of(model, model.eq_solref[equality], model.eq_solimp[equality])
        if model.eq_type[equality] == mujoco.mjtEq.mjEQ_CONNECT:
            yield from _connection(kinematics, equality, softness)
        else:
            yield _coupling(kinematics, equality, softness)


def _coupling(kinematics: Kinematics, equality: int, softness: Softness) -> JointConstraint:
    """One joint or tendon follows a polynomial of another, or stays where it is."""
    model, coefficients = kinematics.model, kinematics.model.eq_data[equality, :5].tolist()
    follower, invweight = _displacement(kinematics, equality, model.eq_obj1id[equality])
    leader, other_invweight = _displacement(kinematics, equality, model.eq_obj2id[equality])
    violation = follower.value - polynomial(leader.value, coefficients)
    ratio = polynomial(leader.value, [degree * each for degree, each in enumerate(coefficients)][1:])
    jacobian = combined((1.0, follower.jacobian), (-ratio, leader.jacobian))
    invweight += other_invweight
    curvature, spring = softness.at(violation, invweight)
    return _constraint(partial(two_sided, curvature), jacobian, softness, violation * spring, invweight)


def _displacement(kinematics: Kinematics, equality: int, target: int) -> tuple[Length, float]:
    """How far one side of an equality is from its length in the file, and its inverse weight."""
    model = kinematics.model
    if target < 0:
        return Length(0.0, {}), 0.0
    if model.eq_type[equality] == mujoco.mjtEq.mjEQ_JOINT:
        address, dof = addresses(model, target)
        length, first, invweight = joint_length(kinematics, target), model.qpos0[address], model.dof_invweight0[dof]
    else:
        length = tendon_length(kinematics, target)
        first, invweight = model.tendon_length0[target], model.tendon_invweight0[target]
    return Length(length.value - float(first), length.jacobian), float(invweight)


def _connection(kinematics: Kinematics, equality: int, softness: Softness) -> Iterator[JointConstraint]:
    """A point of one body stays on a point of another."""
    model = kinematics.model
    bodies = [model.eq_obj1id[equality], model.eq_obj2id[equality]]
    anchors = model.eq_data[equality, :6].reshape(2, 3)
    if model.eq_objtype[equality] == mujoco.mjtObj.mjOBJ_SITE:
        bodies, anchors = model.site_bodyid[bodies], model.site_pos[bodies]
    first, second = (kinematics.frames[body] for body in bodies)
    here, there = first.point(known(anchors[0])), second.point(known(anchors[1]))
    violation = here - there + (first.origin_from(second.root) - second.origin)
    invweight = float(model.body_invweight0[bodies, 0].sum())
    curvature, spring = softness.at(norm(violation), invweight)
    offsets = violation * spring + first.point_acceleration(here) - second.point_acceleration(there)
    for axis, offset in zip(IDENTITY, offsets, strict=True):
        jacobian = combined(
            (1.0, kinematics.jacobian(bodies[0], force_at(here, axis))),
            (-1.0, kinematics.jacobian(bodies[1], force_at(there, axis))),
        )
        yield _constraint(partial(two_sided, curvature), jacobian, softness, offset, invweight)


def _frictions(kinematics: Kinematics, parameters: Parameters) -> Iterator[JointConstraint]:
    model = kinematics.model

    def friction(jacobian: Jacobian, most: Scalar, softness: Softness, invweight: float) -> JointConstraint:
        curvature, _ = softness.at(0.0, invweight)
        return _constraint(partial(bounded, curvature, most), jacobian, softness, 0.0, invweight)

    for dof in nonzero(model.dof_frictionloss):
        softness = Softness.of(model, model.dof_solref[dof], model.dof_solimp[dof])
        yield friction({dof: 1.0}, parameters.friction_loss(dof), softness, float(model.dof_invweight0[dof]))
    for tendon in nonzero(model.tendon_frictionloss):
        softness = Softness.of(model, model.tendon_solref_fri[tendon], model.tendon_solimp_fri[tendon])
        most, invweight = float(model.tendon_frictionloss[tendon]), float(model.tendon_invweight0[tendon])
        yield friction(tendon_length(kinematics, tendon).jacobian, most, softness, invweight)


def _limits(kinematics: Kinematics) -> Iterator[JointConstraint]:
    model = kinematics.model
    for joint in nonzero(model.jnt_limited & (model.jnt_type != FREE)):
        softness = Softness.of(model, model.jnt_solref[joint], model.jnt_solimp[joint])
        if model.jnt_type[joint] == BALL:
            room = _room_to_turn(kinematics, joint)
        else:
            room = _room(joint_length(kinematics, joint), *model.jnt_range[joint].tolist())
        yield _limit(room, model.jnt_margin[joint], softness, model.dof_invweight0[model.jnt_dofadr[joint]])
    for tendon in nonzero(model.tendon_limited):
        softness = Softness.of(model, model.tendon_solref_lim[tendon], model.tendon_solimp_lim[tendon])
        room = _room(tendon_length(kinematics, tendon), *model.tendon_range[tendon].tolist())
        yield _limit(room, model.tendon_margin[tendon], softness, model.tendon_invweight0[tendon])


def _room(length: Length, low: float, high: float) -> Length:
    """The distance to the nearer end of a range."""
    above, below = length.value - low, high - length.value
    return Length(minimum(above, below), combined((select(above < below, 1.0, -1.0), length.jacobian)))


def _room_to_turn(kinematics: Kinematics, joint: int) -> Length:
    address, dof = addresses(kinematics.model, joint)
    turn = rotation_vector(kinematics.positions[address : address + 4])
    axis = turn * (-1 / maximum(norm(turn), 1e-15))
    return Length(float(kinematics.model.jnt_range[joint].max()) - norm(turn), dict(enumerate(axis, dof)))


def _limit(room: Length, margin: float, softness: Softness, invweight: float) -> JointConstraint:
    violation = room.value - float(margin)
    curvature, spring = softness.at(violation, float(invweight))
    cost = partial(one_sided, select(violation < 0, curvature, 0.0))
    return _constraint(cost, room.jacobian, softness, violation * spring, float(invweight))
