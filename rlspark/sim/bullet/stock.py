"""PyBullet itself, behind the calls of a `Simulation`."""

import weakref
from contextlib import ExitStack
from typing import Any

import numpy as np

from rlspark.sim.bullet.camera import Camera
from rlspark.sim.bullet.client import Body, import_pybullet
from rlspark.sim.bullet.world import Blueprint, Setup, World
from rlspark.sim.description import Description
from rlspark.sim.objects import place_free_body, place_objects
from rlspark.sim.simulation import Array, Lag, ObjectMotion, Pose, Report, Simulation, Variation, split, with_lag

_MID_AIR = 1000


class StockBullet(Simulation):
    """Each world has a client of its own. One that stops being finite reports NaN until it is started again."""

    def __init__(self, description: Description, size: int, solver_iterations: int, setup: Setup | None) -> None:
        self._description, self._setup = description, setup
        self._open = ExitStack()
        weakref.finalize(self, self._open.close)
        self._blueprint = Blueprint(description, solver_iterations)
        self._open.callback(self._blueprint.close)
        self._worlds: list[_Episodes] = []
        for _ in range(size):
            self._worlds.append(_Episodes(self._blueprint, setup))
            self._open.callback(self._worlds[-1].close)
        self._camera: Camera | None = None
        self._report_width = sum(Report.widths(description.sizes))

    def start(self, rows: Array, poses: Array, variations: Array) -> Array:
        self._blueprint.forces.check(variations)
        reports, sizes = np.empty((len(rows), self._report_width), np.float32), self._description.sizes
        for row, pose, variation, report in zip(rows, poses, variations, reports, strict=True):
            pose, variation = np.array(pose, float), np.array(variation, float)
            report[:] = self._worlds[row].start(
                Pose(*split(pose, Pose.widths(sizes))), Variation(*split(variation, Variation.widths(sizes)))
            )
        return reports

    def step(self, commands: Array, lag: Lag | None = None) -> Array:
        reports = np.empty((len(self._worlds), self._report_width), np.float32)
        latest, earlier, lags = split(with_lag(commands, lag).astype(float), [commands.shape[1]] * 2 + [1])
        for row, world in enumerate(self._worlds):
            reports[row] = world.step(latest[row], earlier[row], lags[row, 0])
        return reports

    def push(self, rows: Array, velocities: Array) -> None:
        for row, velocity in zip(rows, velocities, strict=True):
            body = self._worlds[row].world.bodies[0]
            linear, angular = body.getBaseVelocity()
            body.resetBaseVelocity((linear + velocity).tolist(), angular)

    def picture(self, row: int, description: Description | None = None) -> Array:
        """One world from the side, with what `setup` added. `description` is the same scene with its visual geoms."""
        if self._camera is None:
            self._camera = Camera(description or self._description, self._setup)
            self._open.callback(self._camera.close)
        return self._camera.picture(self._worlds[row].world)

    def close(self) -> None:
        self._open.close()


class _Episodes:
    """Starts and steps one world."""

    def __init__(self, blueprint: Blueprint, setup: Setup | None) -> None:
        self._blueprint, self._setup, self._pybullet = blueprint, setup, import_pybullet()
        self._bodies = [*blueprint.description.links, *blueprint.description.object_bodies]
        self._links = [blueprint.bodies[body] for body in self._bodies]
        placements = (place.part.body_placement for place in self._links)
        self._in_links = [(each.position.tolist(), each.quaternion.tolist()) for each in placements]
        self._joints = [blueprint.joints[joint] for joint in blueprint.forces.joints]
        self._open()

    def _open(self) -> None:
        blueprint = self._blueprint
        self.world = World(blueprint, self._setup)
        self._saved = self._pybullet.saveState(self.world.client)
        self._is_finite = True
        self._mass_scale = np.ones(len(self._links))
        self._driven = []
        for tree, body in enumerate(self.world.bodies):
            if chosen := [number for number, place in enumerate(self._joints) if place.tree == tree]:
                self._driven.append(
                    (body, [self._joints[number].link for number in chosen], slice(chosen[0], chosen[-1] + 1))
                )
        rows = {body: row for row, body in enumerate(self._bodies)}
        self._force_rows = {
            (self.world.bodies[tree].number, link): rows.get(part.body, -1) for tree, link, part in blueprint.places
        }

    def close(self) -> None:
        self.world.close()

    def start(self, pose: Pose, variation: Variation) -> Array | float:
        if not self._is_finite:
            # Bullet takes a body that has diverged out of the simulation for good.
            self.close()
            self._open()
        description, model, world = self._blueprint.description, self._blueprint.model, self.world
        self._is_finite = bool(np.isfinite(np.concatenate([*pose, *variation])).all())
        if not self._is_finite:
            return np.nan
        self._pybullet.restoreState(self._saved, physicsClientId=world.client)
        # Otherwise a contact point of the last episode may be kept.
        for number, body in enumerate(world.bodies, 1):
            body.resetBasePositionAndOrientation((0, 0, _MID_AIR * number), (0, 0, 0, 1))
        self._pybullet.performCollisionDetection(world.client)
        self._vary(variation)

        qpos, qvel = description.start_qpos.copy(), model.key_qvel[0].copy()
        qpos[model.jnt_qposadr[list(description.joints)]] = pose.joint_positions
        qvel[model.jnt_dofadr[list(description.joints)]] = pose.joint_velocities
        if (joint := description.free_joint) is not None:
            base = pose.base_position, pose.base_orientation, pose.base_velocity, pose.base_angular_velocity
            place_free_body(model, joint, base, qpos, qvel)
        place_objects(model, description.objects, pose.object_motions, qpos, qvel)
        world.place(qpos, qvel)
        self._carried = self._blueprint.forces.first_carried(self._joint_states()[1])
        return self._report(np.zeros(len(self._joints)), np.zeros((len(self._links), 3)))

    def step(self, commands: Array, earlier: Array, lag: float) -> Array | float:
        self._is_finite = self._is_finite and bool(np.isfinite([commands, earlier]).all())
        if not self._is_finite:
            return np.nan
        pybullet, blueprint = self._pybullet, self._blueprint
        for turn in range(blueprint.scene.substeps):
            positions, speeds = self._joint_states()
            is_late = turn < lag * blueprint.forces.pieces
            forces = self._law(earlier if is_late else commands, positions, speeds, self._carried)
            torques, self._carried = forces.motors + forces.passive, forces.carried
            if self.world.rotors:
                # The solver has less to move across each gear if both sides start out at about the same speed.
                on_rotors = torques[blueprint.geared] * self._rotor_shares
                torques[blueprint.geared] -= on_rotors
                self.world.rotors.setJointMotorControlArray(
                    range(len(on_rotors)), pybullet.TORQUE_CONTROL, forces=on_rotors.tolist()
                )
            for body, links, chosen in self._driven:
                body.setJointMotorControlArray(links, pybullet.TORQUE_CONTROL, forces=torques[chosen].tolist())
            pybullet.stepSimulation(self.world.client)
        report = self._report(forces.motors, self._contact_forces())
        self._is_finite = bool(np.isfinite(report).all())
        return report

    def _vary(self, variation: Variation) -> None:
        """A mass that stays as it was is not set, so that whatever `setup` has changed holds."""
        blueprint, bodies, model = self._blueprint, self.world.bodies, self._blueprint.model
        mass_scale = np.concatenate([variation.mass_scale, variation.object_mass_scale])
        for (tree, link, part), scale, old in zip(self._links, mass_scale, self._mass_scale, strict=True):
            if scale != old and part.mass:
                inertia = [moment * scale for moment in part.inertia]
                bodies[tree].changeDynamics(link, mass=part.mass * scale, localInertiaDiagonal=inertia)
        self.world.floor.changeDynamics(-1, lateralFriction=variation.friction.item())
        for tree, link, part in blueprint.places:
            is_scenery = not model.body_weldid[part.body] and part.body not in blueprint.description.links
            if is_scenery and part.geoms:
                bodies[tree].changeDynamics(link, lateralFriction=part.surface.friction * variation.friction.item())
        self._vary_joints(variation)
        self._law, self._mass_scale = blueprint.forces.varied(variation, _clip), mass_scale

    def _vary_joints(self, variation: Variation) -> None:
        model, forces, rotors = self._blueprint.model, self._blueprint.forces, self.world.rotors
        # Dry friction is a motor that wants no speed. It settles soonest on the heavier side of a gear.
        brakes = [(self.world.bodies[tree], link) for tree, link, _ in self._joints]
        if rotors:
            armatures = forces.armatures * forces.for_every_joint(variation.armature_scale)
            self._rotor_shares = (armatures / (armatures + forces.bare_inertias))[self._blueprint.geared]
            for rotor, joint in enumerate(self._blueprint.geared):
                rotors.changeDynamics(rotor, mass=max(armatures[joint], 1e-12), localInertiaDiagonal=(1, 1, 1))
                if forces.armatures[joint] > forces.bare_inertias[joint]:
                    brakes[joint] = rotors, rotor
        frictions = model.dof_frictionloss[model.jnt_dofadr[forces.joints]]
        scales = forces.for_every_joint(variation.joint_friction_scale)
        for (body, link), friction, scale in zip(brakes, frictions, scales, strict=True):
            if friction:
                body.setJointMotorControl2(link, self._pybullet.VELOCITY_CONTROL, force=friction * scale)

    def _joint_states(self) -> Array:
        """The positions and the speeds."""
        states = np.empty((2, len(self._joints)))
        for body, links, chosen in self._driven:
            states[0, chosen], states[1, chosen], *_ = zip(*body.getJointStates(links), strict=True)
        return states

    def _report(self, torques: Array, contact_forces: Array) -> Array:
        every = [
            _link_states(body, len(parts) - 1)
            for body, parts in zip(self.world.bodies, self._blueprint.trees, strict=True)
        ]
        states = [every[tree][link + 1] for tree, link, _ in self._links]
        pairs = zip(states, self._in_links, strict=True)
        frames = [self._pybullet.multiplyTransforms(*state[:2], *in_link) for state, in_link in pairs]
        description, chosen = self._blueprint.description, self._blueprint.forces.robot_joints
        links, (positions, speeds) = len(description.links), self._joint_states()
        objects: list[Array] = [np.zeros(0)]
        for each, frame, state in zip(description.objects, frames[links:], states[links:], strict=True):
            own = np.isin(self._blueprint.forces.joints, each.joints)
            velocity = _velocity_at(frame[0], state)
            objects += ObjectMotion(frame[0], frame[1], velocity, state[3], positions[own], speeds[own])
        report = Report(
            joint_positions=positions[chosen],
            joint_velocities=speeds[chosen],
            base_velocity=_velocity_at(frames[0][0], states[0]),
            base_angular_velocity=states[0][3],
            torques=torques[chosen],
            link_positions=np.array([position for position, _ in frames[:links]]),
            link_orientations=np.array([orientation for _, orientation in frames[:links]]),
            contact_forces=contact_forces[:links],
            object_motions=np.concatenate(objects),
            object_forces=contact_forces[links:],
            object_size_scales=np.ones(len(description.objects)),
        )
        return np.concatenate(report, axis=None)

    def _contact_forces(self) -> Array:
        # The last row takes the forces on all that is neither a link nor an object.
        sums = np.zeros((len(self._links) + 1, 3))
        for point in self._pybullet.getContactPoints(physicsClientId=self.world.client):
            _, body, other, link, other_link, _, _, normal, _, push, first, along, second, across = point
            force = np.dot((push, first, second), (normal, along, across))
            sums[self._force_rows.get((body, link), -1)] += force
            sums[self._force_rows.get((other, other_link), -1)] -= force
        return sums[:-1]


def _link_states(body: Body, joints: int) -> list[tuple[Any, ...]]:
    """For the base and each link, the position, the orientation and the two velocities of its centre of mass."""
    states = body.getLinkStates(range(joints), computeLinkVelocity=1, computeForwardKinematics=1) or ()
    return [body.getBasePositionAndOrientation() + body.getBaseVelocity(), *(state[:2] + state[6:] for state in states)]


def _velocity_at(point: Array, link_state: tuple[Any, ...]) -> Array:
    centre, _, linear, angular = link_state
    return np.asarray(linear + np.cross(angular, np.subtract(point, centre)))


def _clip(values: Array, lowest: Array | float, highest: Array | float) -> Array:
    """Several times quicker than `np.clip` on short arrays."""
    return np.asarray(np.minimum(np.maximum(values, lowest), highest))
