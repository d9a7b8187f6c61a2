"""The dynamics of one substep without its constraints: inertia, gravity, springs, dampers, drag and actuators."""

import math

import numpy as np

from rlspark.sim.algebra import ZERO, cross, cross_force, force_at, join, point_velocity, rotation_vector, symmetric
from rlspark.sim.compiler import Vector, clip, vector
from rlspark.sim.description import BALL, Description
from rlspark.sim.dynamics import Inertia, joint_forces
from rlspark.sim.mujoco.actuators import Damper, actuate
from rlspark.sim.mujoco.kinematics import AT_REST, Kinematics, rate
from rlspark.sim.mujoco.lengths import tendon_length
from rlspark.sim.mujoco.model import addresses, gravity, is_disabled, is_implicit, known, known_rotation, nonzero
from rlspark.sim.mujoco.parameters import Parameters

_MASSLESS = Inertia(0.0, ZERO, np.outer(ZERO, ZERO))


class Smooth:
    """The accelerations x without constraints solve J'(inertias J x + bias_forces) + armature x = forces.

    J gives the motions of the bodies. A body with no joint has its inertia and its force added to those of its parent.
    """

    def __init__(
        self, description: Description, kinematics: Kinematics, parameters: Parameters, commands: Vector, loads: Vector
    ) -> None:
        self.kinematics, self.parameters = kinematics, parameters
        self.model = model = description.model
        self.inertias, self.bias_forces = [_MASSLESS] * model.nbody, [AT_REST] * model.nbody
        self._weigh_bodies()
        compensation = self._gravity_compensation()
        is_by_actuator = model.jnt_actgravcomp[model.dof_jntid].astype(bool)
        by_actuator = np.where(is_by_actuator, compensation, 0.0)
        self.actuation = actuate(description, kinematics, parameters, commands, loads, by_actuator)
        self.forces = self.actuation.forces + np.where(is_by_actuator, 0.0, compensation)
        self._add_springs()
        joints = [Damper(parameters.damping(dof), {dof: 1.0}) for dof in range(model.nv)]
        tendons = [
            Damper(float(model.tendon_damping[tendon]), tendon_length(kinematics, tendon).jacobian)
            for tendon in nonzero(model.tendon_damping)
        ]
        for coefficient, jacobian in joints + tendons:
            for dof, entry in jacobian.items():
                self.forces[dof] -= entry * (coefficient * rate(jacobian, kinematics.speeds))
        self.implicit_dampers = [] if is_disabled(model, "eulerdamp") else joints
        """Those that the integrator takes at the speed with which the substep ends."""
        if is_implicit(model):
            self.implicit_dampers = joints + tendons + self.actuation.dampers

    def _weigh_bodies(self) -> None:
        model, kinematics = self.model, self.kinematics
        carriers = [body for body, dofs in enumerate(kinematics.tree.own_dofs) if dofs]
        has_inertia = (model.body_mass > 0) | model.body_inertia.any(axis=1)
        for body in nonzero(np.isin(model.body_weldid, carriers) & has_inertia):
            carrier = model.body_weldid[body]
            self.inertias[carrier] += self._inertia(body)
            if (model.opt.density or model.opt.viscosity) and model.body_mass[body]:
                self.bias_forces[carrier] = self.bias_forces[carrier] - self._drag(body)
        for body in carriers:
            frame, inertia = kinematics.frames[body], self.inertias[body]
            acceleration = frame.bias_acceleration - join(ZERO, gravity(model))
            force = inertia @ acceleration + cross_force(frame.velocity, inertia @ frame.velocity)
            self.bias_forces[body] = self.bias_forces[body] + force

    def _inertia(self, body: int) -> Inertia:
        model, frame, scale = self.model, self.kinematics.frames[body], self.parameters.mass_scale(body)
        axes = known_rotation(model.body_iquat[body])
        size = self.parameters.size_scale(body)
        local = symmetric(known((axes * model.body_inertia[body]) @ axes.T) * (scale * size * size))
        about_centre = symmetric(frame.rotation @ local @ frame.rotation.T)
        return Inertia.of(float(model.body_mass[body]) * scale, self._centre(body), about_centre)

    def _centre(self, body: int) -> Vector:
        return self.kinematics.frames[body].point(self.parameters.centre(body))

    def _gravity_compensation(self) -> Vector:
        model, kinematics = self.model, self.kinematics
        lifts = [AT_REST] * model.nbody
        for body in nonzero(model.body_gravcomp):
            mass = float(model.body_mass[body] * model.body_gravcomp[body]) * self.parameters.mass_scale(body)
            lifts[body] = force_at(self._centre(body), gravity(model) * -mass)
        return joint_forces(kinematics.tree, kinematics.motions, lifts, kinematics.arms)

    def _add_springs(self) -> None:
        model, positions = self.model, self.kinematics.positions
        for joint in nonzero(model.jnt_stiffness):
            (address, dof), stiffness = addresses(model, joint), float(model.jnt_stiffness[joint])
            if model.jnt_type[joint] == BALL:
                self.forces[dof : dof + 3] -= rotation_vector(positions[address : address + 4]) * stiffness
            else:
                self.forces[dof] -= (positions[address] - float(model.qpos_spring[address])) * stiffness
        for tendon in nonzero(model.tendon_stiffness):
            length = tendon_length(self.kinematics, tendon)
            stretch = length.value - clip(length.value, *known(model.tendon_lengthspring[tendon]))
            for dof, entry in length.jacobian.items():
                self.forces[dof] -= entry * (stretch * float(model.tendon_stiffness[tendon]))

    def _drag(self, body: int) -> Vector:
        """The spatial force of a fluid on the box that has the body's inertia."""
        model, frame, centre = self.model, self.kinematics.frames[body], self._centre(body)
        moments, density, viscosity = model.body_inertia[body], model.opt.density, model.opt.viscosity
        half = np.sqrt(1.5 * np.maximum(moments.sum() - 2 * moments, 1e-15) / model.body_mass[body])
        second, third, radius = np.roll(half, 1), np.roll(half, 2), float(half.mean())
        axes = frame.rotation @ known_rotation(model.body_iquat[body])
        velocity = (point_velocity(frame.velocity, centre) - known(model.opt.wind)) @ axes
        spin = frame.velocity[:3] @ axes
        linear = abs(velocity) * vector(*(2 * density * second * third).tolist()) + 6 * math.pi * viscosity * radius
        angular = abs(spin) * vector(*(density / 2 * half * (second**4 + third**4)).tolist())
        angular = angular + 8 * math.pi * viscosity * radius**3
        force = axes @ (velocity * -linear)
        return join(axes @ (spin * -angular) + cross(centre, force), force)
