"""The two sides of Bullet's equation of motion, M q'' = torques - bias."""

from functools import partial

from rlspark.sim.algebra import ZERO, cross, cross_motion, force_at, join, norm, point_velocity
from rlspark.sim.bullet.kinematics import Frame, Kinematics
from rlspark.sim.bullet.model import Link, Model
from rlspark.sim.bullet.state import Scales
from rlspark.sim.compiler import Scalar, Vector, vector
from rlspark.sim.dynamics import Inertia, LowerTriangle, joint_forces, joint_space, rotational_inertia


def bias_forces(model: Model, kinematics: Kinematics, mass_scales: Vector) -> Vector:
    """The torques that would keep every speed as it is, by the recursive Newton-Euler algorithm (5.3)."""
    frames, motions = kinematics.frames, kinematics.motions
    # Gravity enters as an upward acceleration of the world. A floating base's speeds are those of its centre of mass,
    # whose acceleration differs from the spatial one (2.11).
    spin, drift = frames[0].velocity[:3], frames[0].velocity[3:]
    accelerations = [join(ZERO, cross(drift, spin) - vector(*model.scene.gravity))]
    for number, link in enumerate(model.links[1:], 1):
        acceleration = accelerations[link.parent]
        if link.joint:
            dof = model.dof_links.index(number)
            joint_velocity = motions[dof] * kinematics.speeds[dof]
            acceleration = acceleration + cross_motion(frames[link.parent].velocity, joint_velocity)
        accelerations.append(acceleration)

    forces = list(map(partial(_net_force, model.scene.drag), model.links, mass_scales, frames, accelerations))
    return joint_forces(model.tree, motions, forces)


def _net_force(drag: float, link: Link, scale: Scalar, frame: Frame, acceleration: Vector) -> Vector:
    """The spatial force that gives a link this acceleration against its drag: Newton's and Euler's equations."""
    spin, velocity = frame.velocity[:3], point_velocity(frame.velocity, frame.position)
    linear = point_velocity(acceleration, frame.position) + cross(spin, velocity)
    force = (linear + velocity * (drag + drag * norm(velocity))) * (link.mass * scale)
    inertia = _central_inertia(link, scale, frame)
    momentum = inertia @ spin
    torque = inertia @ acceleration[:3] + cross(spin, momentum) + momentum * (drag + drag * norm(spin))
    return join(force_at(frame.position, force) + join(torque, ZERO))


def _central_inertia(link: Link, scale: Scalar, frame: Frame) -> Vector:
    return rotational_inertia(frame.rotation, vector(*link.inertia) * scale)


def mass_matrix(model: Model, kinematics: Kinematics, scales: Scales) -> LowerTriangle:
    inertias = [
        Inertia.of(link.mass * scale, frame.position, _central_inertia(link, scale, frame))
        for link, scale, frame in zip(model.links, scales.masses, kinematics.frames, strict=True)
    ]
    matrix = dict(joint_space(model.tree, kinematics.motions, inertias))
    for dof, (joint, scale) in enumerate(zip(model.joints.values(), scales.armatures, strict=True), model.base_dofs):
        matrix[dof, dof] += joint.armature * scale
    return matrix
