"""Bullet's step, compiled for one description, behind the calls of a `Simulation`. Importing it loads llvmlite."""

import math
from types import SimpleNamespace

import numpy as np

from rlspark.sim.algebra import compose, cross, inverse, join, norm, point_velocity, quaternion_rotation
from rlspark.sim.bullet.batch import BulletBatch, compile_kernels
from rlspark.sim.bullet.forces import JointForces
from rlspark.sim.bullet.kinematics import forward_kinematics, link_poses
from rlspark.sim.bullet.model import tidy
from rlspark.sim.bullet.parts import trees
from rlspark.sim.bullet.state import Scales, State
from rlspark.sim.bullet.stepping import substep
from rlspark.sim.bullet.surfaces import Surfaces
from rlspark.sim.bullet.translation import translate
from rlspark.sim.compiler import (
    Buffer,
    Scalar,
    Value,
    Vector,
    equal,
    loop,
    maximum,
    minimum,
    native_width,
    select,
    vector,
    when,
)
from rlspark.sim.description import Description
from rlspark.sim.simulation import Array, CompiledSimulation, Lag, Pose, Report, Variation, split, with_lag


class CompiledBullet(CompiledSimulation):
    """`width`, the number of vector lanes, changes nothing but the speed."""

    def __init__(self, description: Description, size: int, solver_iterations: int, width: int | None = None) -> None:
        robot = _Robot(description, solver_iterations)
        kernels = compile_kernels(
            robot.start, robot.step, robot.buffers, robot.state, width or native_width(), robot.key
        )
        self._batch, self._forces = BulletBatch(kernels, robot.state, size), robot.forces
        self._carried = robot.carried.span
        self.snapshot_size = self._batch.snapshot_size

    def start(self, rows: Array, poses: Array, variations: Array) -> Array:
        self._forces.check(variations)
        return self._batch.start(rows, np.hstack([poses, variations]))

    def follow(self, rows: Array, poses: Array, variations: Array) -> Array:
        """Like `start`, but the worlds keep their contact points and motors' loads, to follow another engine's."""
        carried = self.snapshot(rows)[:, self._carried]
        reports = self._batch.start(rows, np.hstack([poses, variations]), keep=self._batch.layout.point_counts)
        snapshots = self.snapshot(rows)
        snapshots[:, self._carried] = carried
        self.restore(rows, snapshots)
        return reports

    def step(self, commands: Array, lag: Lag | None = None) -> Array:
        return self._batch.advance(with_lag(commands, lag))

    def push(self, rows: Array, velocities: Array) -> None:
        self._batch.add(self._batch.layout.velocities, rows, velocities.astype(np.float32))

    def snapshot(self, rows: Array) -> Array:
        return self._batch.snapshot(rows)

    def restore(self, rows: Array, snapshots: Array) -> None:
        self._batch.restore(rows, snapshots)


class _Robot:
    """Lays out the buffers, and traces the two kernels."""

    def __init__(self, description: Description, solver_iterations: int) -> None:
        surfaces, self.forces = Surfaces(description), JointForces(description)
        (parts,) = trees(description, surfaces)
        self._model = translate(description, surfaces, parts, self.forces.pieces, solver_iterations)
        self._sizes = sizes = description.sizes
        rows = {body: row for row, body in enumerate(description.links)}
        self._rows = [rows.get(part.body) for part in parts]
        """For each of the model's links, the robot's link that it belongs to."""
        mains = {part.body: number for number, part in enumerate(parts) if part.is_main}
        self._mains = [mains[body] for body in description.links]
        placements = [parts[number].body_placement for number in self._mains]
        self._frames = [(tidy(each.position), tidy(each.quaternion)) for each in placements]
        """Of each of the robot's links, in the frame of its main link in the model."""
        self._other_positions = tidy(description.start_qpos[description.model.jnt_qposadr[self.forces.joints]])
        constants = self._model, sizes, self._rows, self._mains, self._frames, self._other_positions, self.forces.key
        self.key = repr(constants).encode()

        worlds, inputs, outputs = self.buffers = Buffer(), Buffer(), Buffer()
        self._variation = worlds.reserve(sum(Variation.widths(sizes)))
        self.carried = worlds.reserve(sizes.actuators)
        self.state = State(self._model, worlds)
        self._inputs = inputs.reserve(sum(Pose.widths(sizes)) + self._variation.columns)
        self._outputs = SimpleNamespace(
            **dict(zip(Report._fields, map(outputs.reserve, Report.widths(sizes)), strict=True))
        )

    def start(self) -> None:
        state, inputs = self.state, self._inputs.load()
        pose = Pose(*split(inputs, Pose.widths(self._sizes)))
        speeds = self.forces.for_every_joint(pose.joint_velocities, 0.0)
        self.carried.store(self.forces.first_carried(speeds))
        if self._model.floating:
            offset, turn = (vector(*each) for each in self._frames[0])
            orientation = compose(pose.base_orientation * (1 / norm(pose.base_orientation)), inverse(turn))
            arm = -quaternion_rotation(orientation) @ offset
            state.base_position.store(pose.base_position + arm)
            state.base_orientation.store(orientation)
            spin = pose.base_angular_velocity
            speeds = join(pose.base_velocity + cross(spin, arm), spin, speeds)
        state.joint_positions.store(self.forces.for_every_joint(pose.joint_positions, self._other_positions))
        state.velocities.store(speeds)
        with loop(state.point_counts.rows) as manifold:
            state.point_counts[manifold, 0] = 0.0
        self._variation.store(inputs[-self._variation.columns :])
        self._outputs.torques.store([0.0] * self._sizes.joints)
        self._outputs.contact_forces.store([0.0] * 3 * self._sizes.links)
        self._report()

    def step(self) -> None:
        model, state, forces = self._model, self.state, self.forces
        self._outputs.contact_forces.store([0.0] * 3 * self._sizes.links)
        with loop(model.scene.substeps) as turn:
            variation = Variation(*split(self._variation.load(), Variation.widths(self._sizes)))
            latest, earlier, (lag,) = split(self._inputs.load(), [self._sizes.actuators] * 2 + [1])
            commands = join(select(turn.value < lag * forces.pieces, earlier, latest))
            speeds = state.velocities.load()[model.base_dofs :]
            acting = forces.varied(variation, _clip)(
                commands, state.joint_positions.load(), speeds, self.carried.load()
            )
            self.carried.store(acting.carried)
            self._outputs.torques.store(acting.motors[forces.robot_joints])
            scales = Scales(
                masses=vector(*(1.0 if row is None else variation.mass_scale[row] for row in self._rows)),
                floor_friction=variation.friction[0],
                armatures=forces.for_every_joint(variation.armature_scale),
                joint_frictions=forces.for_every_joint(variation.joint_friction_scale),
            )
            _, contacts = substep(model, scales, state, join(*[0.0] * model.base_dofs, acting.motors + acting.passive))
            with when(equal(turn.value, model.scene.substeps - 1), masked=False):
                contacts.add_forces(self._outputs.contact_forces, self._rows)
        self._report()

    def _report(self) -> None:
        model, state, outputs, joints = self._model, self.state, self._outputs, self.forces.robot_joints
        poses, positions, orientations, arms = link_poses(model, state), [], [], []
        for link, (offset, turn) in zip(self._mains, self._frames, strict=True):
            centre, orientation = poses[link]
            arms.append(quaternion_rotation(orientation) @ vector(*offset))
            positions.append(centre + arms[-1])
            orientations.append(compose(orientation, vector(*turn)))
        base = forward_kinematics(model, state).frames[self._mains[0]]
        outputs.joint_positions.store(state.joint_positions.load()[joints])
        outputs.joint_velocities.store(state.velocities.load()[model.base_dofs :][joints])
        outputs.base_velocity.store(point_velocity(base.velocity, base.position + arms[0]))
        outputs.base_angular_velocity.store(base.velocity[:3])
        outputs.link_positions.store(join(*positions))
        outputs.link_orientations.store(join(*orientations))


def _clip(values: Vector, lowest: Vector | float, highest: Vector | float) -> Vector:
    """An infinite bound costs nothing."""

    def within(value: Scalar, low: Scalar, high: Scalar) -> Scalar:
        value = maximum(value, low) if isinstance(low, Value) or low > -math.inf else value
        return minimum(value, high) if isinstance(high, Value) or high < math.inf else value

    return vector(
        *(within(*each) for each in np.broadcast(*(np.asarray(x, object) for x in (values, lowest, highest))))
    )
