"""One substep, in the order of Bullet's multibody world: collide, accelerate, solve the constraints, move."""

from rlspark.sim.algebra import turn
from rlspark.sim.bullet.collision import collide
from rlspark.sim.bullet.dynamics import bias_forces, mass_matrix
from rlspark.sim.bullet.kinematics import Kinematics, forward_kinematics
from rlspark.sim.bullet.model import Model
from rlspark.sim.bullet.solver import ContactRows, constraint_response
from rlspark.sim.bullet.state import State, Variation
from rlspark.sim.compiler import Vector, clip, vector
from rlspark.sim.factor import Factor

_MAX_SPEED = 100.0


def substep(model: Model, variation: Variation, state: State, torques: Vector) -> tuple[Kinematics, ContactRows]:
    """Semi-implicit Euler, with a torque for each degree of freedom. The kinematics are from before the move."""
    seconds = model.scene.substep_seconds
    kinematics = forward_kinematics(model, state)
    contacts = collide(model, state, kinematics, variation.floor_friction)
    damping = vector(*[0.0] * model.base_dofs, *(joint.damping for joint in model.joints.values()))
    forces = torques - damping * kinematics.speeds - bias_forces(model, kinematics, variation.mass_scales)
    factor = Factor(mass_matrix(model, kinematics, variation.mass_scales))
    speeds = _limited(kinematics.speeds + factor.solve(factor.solve_transposed(forces)) * seconds)
    positions = state.joint_positions.load()
    rows = ContactRows(model, kinematics, factor, speeds, contacts)
    speeds = _limited(speeds + constraint_response(model, factor, positions, speeds, rows))

    state.velocities.store(speeds)
    state.joint_positions.store(positions + speeds[model.base_dofs :] * seconds)
    if model.floating:
        state.base_position.store(state.base_position.load() + speeds[:3] * seconds)
        state.base_orientation.store(turn(state.base_orientation.load(), speeds[3:6] * seconds))
    return kinematics, rows


def _limited(speeds: Vector) -> Vector:
    return vector(*(clip(speed, -_MAX_SPEED, _MAX_SPEED) for speed in speeds))
