"""One substep, in the order of Bullet's multibody world: collide, accelerate, solve the constraints, move."""

import math

import numpy as np

from rlspark.sim.algebra import turn
from rlspark.sim.bullet.collision import collide
from rlspark.sim.bullet.contacts import ContactRows
from rlspark.sim.bullet.dynamics import bias_forces, mass_matrix
from rlspark.sim.bullet.impulses import Impulses
from rlspark.sim.bullet.joints import JointRows
from rlspark.sim.bullet.kinematics import Kinematics, forward_kinematics
from rlspark.sim.bullet.model import Model
from rlspark.sim.bullet.state import Scales, State
from rlspark.sim.compiler import Vector, clip, equal, lookup, select, vector, when, while_any
from rlspark.sim.tiles import factorise


def substep(model: Model, scales: Scales, state: State, torques: Vector) -> tuple[Kinematics, ContactRows]:
    """Semi-implicit Euler, with a torque for each degree of freedom. The kinematics are from before the move."""
    seconds = model.scene.substep_seconds
    kinematics = forward_kinematics(model, state)
    contacts = collide(model, state, kinematics, model.scene.floor_friction * scales.floor_friction)
    forces = torques - bias_forces(model, kinematics, scales.masses)
    factor = factorise(mass_matrix(model, kinematics, scales))
    speeds = _limited(model, kinematics.speeds + factor.solve(factor.solve_transposed(forces)) * seconds)
    positions = state.joint_positions.load()
    rows = ContactRows(model, kinematics, factor, speeds, contacts)
    joints = JointRows(model, factor, positions, speeds, scales.joint_frictions)
    speeds = _limited(model, speeds + factor.solve(_solve(model, joints, rows)))
    speeds = select(contacts.has_overflowed, np.full(len(speeds), math.nan), speeds)

    state.velocities.store(speeds)
    state.joint_positions.store(positions + speeds[model.base_dofs :] * seconds)
    if model.floating:
        state.base_position.store(state.base_position.load() + speeds[:3] * seconds)
        state.base_orientation.store(turn(state.base_orientation.load(), speeds[3:6] * seconds))
    return kinematics, rows


def _solve(model: Model, joints: JointRows, contacts: ContactRows) -> Vector:
    """Returns w. Bullet stops far from convergence, so the order of the constraints matters and is Bullet's."""
    impulses, sweeps = Impulses(len(model.dof_links), contacts.is_planar), model.scene.solver_sweeps
    with while_any(lambda _: impulses.begin_sweep(), sweeps, masked=False) as sweep:
        parity = lookup([number % 2 for number in range(sweeps)], sweep).value
        for remainder in (0, 1):
            with when(equal(parity, remainder), masked=False):
                joints.relax(impulses, backwards=not remainder)
        contacts.relax(impulses)
    return impulses.w.load()


def _limited(model: Model, speeds: Vector) -> Vector:
    most = model.scene.max_speed
    return speeds if most == math.inf else vector(*(clip(speed, -most, most) for speed in speeds))
