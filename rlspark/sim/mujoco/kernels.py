"""The two functions that are compiled for a description: one starts a world, and one steps it."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from rlspark.sim.algebra import ZERO, join, norm, point_velocity, quaternion_rotation
from rlspark.sim.compiler import Buffer, Memory, Vector, equal, loop, maximum, scratch, select, when_equal
from rlspark.sim.description import BALL, FREE, Description
from rlspark.sim.mujoco.actuators import next_loads
from rlspark.sim.mujoco.collision.pairs import compiled_pairs, is_on_ground
from rlspark.sim.mujoco.collision.search import Contacts, find_contacts
from rlspark.sim.mujoco.collision.supports import NOTE_SIZE
from rlspark.sim.mujoco.integration import next_positions, next_speeds
from rlspark.sim.mujoco.joints import joint_constraints
from rlspark.sim.mujoco.kinematics import Kinematics
from rlspark.sim.mujoco.model import addresses, known, known_quaternion, nonzero, tree_of
from rlspark.sim.mujoco.newton import MOST_ITERATIONS, Newton
from rlspark.sim.mujoco.parameters import Parameters
from rlspark.sim.mujoco.smooth import Smooth
from rlspark.sim.objects import SceneObject, motions_of
from rlspark.sim.simulation import ObjectMotion, Pose, Report, Variation


class World:
    """The outputs are a `Report`, and then the length of the longest list of contacts between bodies."""

    def __init__(self, description: Description) -> None:
        self._description = description
        self._model = model = description.model
        self._tree, self._pairs, sizes = tree_of(model), compiled_pairs(description), description.sizes
        worlds, inputs, outputs = self.buffers = Buffer(), Buffer(), Buffer()
        self.positions, self.speeds = worlds.reserve(model.nq), worlds.reserve(model.nv)
        self.accelerations = worlds.reserve(model.nv)
        self._loads = worlds.reserve(model.nu if np.isfinite(description.speed_limits).any() else 0)
        self._parameters = Parameters(description, worlds)
        self.state_size = worlds.size
        # The notes of `convex_convex` only save time, so they are no part of the state.
        self._gaps = worlds.reserve(NOTE_SIZE, sum(not is_on_ground(description.ground, pair) for pair in self._pairs))
        self._pose = [inputs.reserve(width) for width in Pose.widths(sizes)]
        self._variation = [inputs.reserve(width) for width in Variation.widths(sizes)]
        self._commands = Memory(inputs, 0, model.nu, 2)
        self._lag = Memory(inputs, 2 * model.nu, 1, 1)
        self._report = dict(zip(Report._fields, map(outputs.reserve, Report.widths(sizes)), strict=True))
        self.base_position = slice(first := self._report["link_positions"].span.start, first + 3)
        """Its columns among the outputs."""
        self._most_contacts = outputs.reserve(1)
        self._addresses, self._dofs = self._places_of(description.joints)

    def start(self) -> None:
        pose, (positions, speeds) = Pose(*(part.load() for part in self._pose)), self._first_state()
        positions[self._addresses], speeds[self._dofs] = pose.joint_positions, pose.joint_velocities
        if (joint := self._description.free_joint) is not None:
            base = pose.base_position, pose.base_orientation, pose.base_velocity, pose.base_angular_velocity
            self._place_free_body(joint, base, positions, speeds)
        for each, motion in motions_of(self._description.objects, pose.object_motions):
            own_addresses, own_dofs = self._places_of(each.joints)
            positions[own_addresses], speeds[own_dofs] = motion.joint_positions, motion.joint_velocities
            if each.free_joint is not None:
                self._place_free_body(each.free_joint, motion[:4], positions, speeds)
        self.positions.store(positions)
        self.speeds.store(speeds)
        for own, given in zip(self._parameters.memory.values(), self._variation, strict=True):
            own.store(given.load())
        forces = (self._report[name] for name in ("torques", "contact_forces", "object_forces"))
        for memory in (self.accelerations, self._loads, *forces):
            memory.store([0.0] * memory.columns)
        self._report_motion()

    def step(self) -> None:
        self._most_contacts[0] = 0.0
        with loop(self._description.substeps) as substep:
            kinematics = self._kinematics()
            commands = join(select(substep.value < self._lag[0], self._commands.load(1), self._commands.load(0)))
            smooth = Smooth(self._description, kinematics, self._parameters, commands, self._loads.load())
            self._report["torques"].store(smooth.actuation.forces[self._dofs])
            origin = kinematics.frames[self._description.links[0]].root
            contacts = find_contacts(
                kinematics, self._pairs, self._description.ground, origin, self._parameters, self._gaps
            )
            for each in contacts.between:
                self._most_contacts[0] = maximum(self._most_contacts[0], each.count)
            joints = joint_constraints(kinematics, self._parameters)
            newton = Newton(smooth, joints, contacts, guess=self.accelerations.load())
            self.accelerations.store(newton.solve(self._description.newton_iterations or MOST_ITERATIONS))
            with when_equal(substep, self._description.substeps - 1):
                self._report_forces(contacts)
            self.speeds.store(speeds := next_speeds(smooth, self.accelerations.load()))
            self.positions.store(next_positions(kinematics, speeds))
            if self._loads.columns:
                self._loads.store(next_loads(self._description, smooth.actuation, speeds - kinematics.speeds))
        self._report_motion()

    def _places_of(self, joints: Sequence[int]) -> tuple[list[int], list[int]]:
        """Among the positions, and among the velocities."""
        return self._model.jnt_qposadr[list(joints)].tolist(), self._model.jnt_dofadr[list(joints)].tolist()

    def _place_free_body(self, joint: int, motion: Sequence[Vector], positions: Vector, speeds: Vector) -> None:
        (address, dof), (position, orientation, velocity, spin) = addresses(self._model, joint), motion
        positions[address : address + 7] = join(position, orientation * (1 / norm(orientation)))
        speeds[dof : dof + 6] = join(velocity, spin)

    def _kinematics(self) -> Kinematics:
        return Kinematics(self._model, self._tree, self.positions.load(), self.speeds.load())

    def _first_state(self) -> tuple[Vector, Vector]:
        model, positions = self._model, known(self._description.start_qpos)
        speeds = known(model.key_qvel[0] if model.nkey else np.zeros(model.nv))
        for joint in nonzero(np.isin(model.jnt_type, [FREE, BALL])):
            (address, dof), skipped = addresses(model, joint), 3 * (model.jnt_type[joint] == FREE)
            orientation = positions[address + skipped :][:4]
            orientation[:] = known_quaternion(orientation / norm(orientation))
            if skipped:
                speeds[dof + 3 : dof + 6] = quaternion_rotation(orientation) @ speeds[dof + 3 : dof + 6]
        return positions, speeds

    def _report_forces(self, contacts: Contacts) -> None:
        sums = scratch(3, self._model.nbody)
        with loop(sums.rows) as body:
            sums.store(ZERO, body)
        for on_floor in chain(*contacts.floor):
            sums.store(sums.load(on_floor.body) + on_floor.force(), on_floor.body)
        for between in chain(*contacts.between):
            force = between.force()
            with loop(sums.rows) as body:
                first, second = (select(equal(each, body.value), 1.0, 0.0) for each in between.bodies)
                sums.store(sums.load(body) + force * (second - first), body)
        self._report["contact_forces"].store(join(*map(sums.load, self._description.links)))
        self._report["object_forces"].store(join(*map(sums.load, self._description.object_bodies)))

    def _report_motion(self) -> None:
        kinematics, report = self._kinematics(), self._report
        frames = [kinematics.frames[link] for link in self._description.links]
        report["joint_positions"].store(kinematics.positions[self._addresses])
        report["joint_velocities"].store(kinematics.speeds[self._dofs])
        report["base_velocity"].store(point_velocity(frames[0].velocity, frames[0].position))
        report["base_angular_velocity"].store(frames[0].velocity[:3])
        report["link_positions"].store(join(*(frame.root + (frame.origin + frame.position) for frame in frames)))
        report["link_orientations"].store(join(*(frame.orientation for frame in frames)))
        objects = self._description.objects
        report["object_motions"].store(join(*(join(*self._motion_of(each, kinematics)) for each in objects)))
        report["object_size_scales"].store([self._parameters.size_scale(each.body) for each in objects])

    def _motion_of(self, each: SceneObject, kinematics: Kinematics) -> ObjectMotion:
        frame, (own_addresses, own_dofs) = kinematics.frames[each.body], self._places_of(each.joints)
        return ObjectMotion(
            position=frame.root + (frame.origin + frame.position),
            orientation=frame.orientation,
            velocity=point_velocity(frame.velocity, frame.position),
            angular_velocity=frame.velocity[:3],
            joint_positions=kinematics.positions[own_addresses],
            joint_velocities=kinematics.speeds[own_dofs],
        )
