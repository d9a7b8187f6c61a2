"""From the solver's accelerations to the next state, by semi-implicit Euler."""

import numpy as np

from rlspark.sim.algebra import IDENTITY, cross, join, quaternion_rotation, turn
from rlspark.sim.compiler import Value, Vector, vector
from rlspark.sim.description import BALL, FREE
from rlspark.sim.dynamics import add_outer
from rlspark.sim.mujoco.kinematics import AT_REST, Kinematics, rate
from rlspark.sim.mujoco.model import addresses, is_implicit, nonzero
from rlspark.sim.mujoco.quadratic import Quadratic
from rlspark.sim.mujoco.smooth import Smooth


def next_speeds(smooth: Smooth, accelerations: Vector) -> Vector:
    model, tree = smooth.model, smooth.kinematics.tree
    accelerations = accelerations - _lost_to_dampers(smooth, accelerations)
    for joint in nonzero(model.jnt_type == FREE) if is_implicit(model) else ():
        body, (_, dof) = model.jnt_bodyid[joint], addresses(model, joint)
        if not any(tree.own_dofs[other] for other in tree.subtrees[body][1:]):
            accelerations[dof : dof + 6] = _tumbling(smooth, body, accelerations[dof : dof + 6])
    return join(smooth.kinematics.speeds + accelerations * model.opt.timestep)


def _lost_to_dampers(smooth: Smooth, accelerations: Vector) -> Vector:
    """With (M + h B) a = M x, this is x - a. It is small, so it keeps more digits than a would."""
    kinematics, seconds = smooth.kinematics, smooth.model.opt.timestep
    hessian = {(dof, dof): smooth.parameters.armature(dof) for dof in range(len(accelerations))}
    impulses = accelerations * 0.0
    for coefficient, jacobian in smooth.implicit_dampers:
        *others, last = sorted(jacobian) or [0]
        is_damper = isinstance(coefficient, Value) or coefficient != 0
        # MuJoCo leaves explicit a damper that joins two branches.
        if is_damper and set(others) <= set(kinematics.tree.dof_ancestors[last]):
            add_outer(hessian, coefficient * seconds, jacobian)
            for dof, entry in jacobian.items():
                impulses[dof] += entry * (coefficient * seconds * rate(jacobian, accelerations))
    return Quadratic(kinematics, lambda body: (AT_REST, smooth.inertias[body].matrix), -impulses, hessian).minimum()[0]


def _tumbling(smooth: Smooth, body: int, accelerations: Vector) -> Vector:
    """Under implicitfast, a lone free body takes its gyroscopic forces at the spin with which the substep ends."""
    inertia, seconds = smooth.inertias[body], smooth.model.opt.timestep
    spin, centre = smooth.kinematics.frames[body].velocity[:3], inertia.first_moment * (1 / inertia.mass)
    about_centre = (
        inertia.rotational - IDENTITY * (centre @ inertia.first_moment) + np.outer(centre, inertia.first_moment)
    )
    # The joint's armature and damping resist a change of spin too, but have no gyroscopic force.
    dof = smooth.kinematics.tree.own_dofs[body][-1]
    resisting = about_centre + IDENTITY * (smooth.parameters.armature(dof) + smooth.parameters.damping(dof) * seconds)
    a, b, c = (
        resisting @ axis + (cross(axis, about_centre @ spin) + cross(spin, about_centre @ axis)) * seconds
        for axis in IDENTITY
    )
    # Cramer's rule, on columns that are scaled first, since the cube of a small inertia is below float32's range.
    scale = 1 / resisting.trace()
    a, b, c, torque = (each * scale for each in (a, b, c, resisting @ accelerations[3:]))
    angular = vector(cross(b, c), cross(c, a), cross(a, b)) @ torque * (1 / (a @ cross(b, c)))
    swing = cross(angular, cross(spin, centre)) + cross(spin, cross(angular, centre))
    return join(accelerations[:3] + cross(accelerations[3:] - angular, centre) - swing * seconds, angular)


def next_positions(kinematics: Kinematics, speeds: Vector) -> Vector:
    model, positions, moves = kinematics.model, kinematics.positions.copy(), speeds * kinematics.model.opt.timestep
    for joint, kind in enumerate(model.jnt_type):
        address, dof = addresses(model, joint)
        own, move = positions[address:], moves[dof:]
        if kind == FREE:
            own[:7] = join(own[:3] + move[:3], turn(own[3:7], move[3:6]))
        elif kind == BALL:
            own[:4] = turn(own[:4], quaternion_rotation(own[:4]) @ move[:3])
        else:
            own[0] += move[0]
    return positions
