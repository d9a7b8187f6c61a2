"""The kernels of any robot with a motor on each joint.

Their inputs and outputs give poses and velocities in the links' frames as the robot's file has them, in world axes.
"""

from dataclasses import dataclass
from functools import cache

from rlspark.sim.algebra import ZERO, compose, cross, inverse, join, norm, quaternion_rotation
from rlspark.sim.batch import Kernels
from rlspark.sim.bullet.batch import compile_kernels
from rlspark.sim.bullet.model import Model, Numbers
from rlspark.sim.bullet.state import State, Variation
from rlspark.sim.bullet.stepping import substep
from rlspark.sim.compiler import Buffer, Vector, clip, equal, loop, sin_cos, vector, when


@dataclass(frozen=True)
class Motors:
    """One number for each joint. Without `kp`, a command is a torque, and with it a position."""

    efforts: Numbers
    kp: Numbers | None
    kd: Numbers


class _Driven:
    """The columns of `start`'s inputs and of all outputs are those of `rlspark.robots.state`."""

    def __init__(self, model: Model, motors: Motors) -> None:
        self._model, self._motors = model, motors
        worlds, inputs, outputs = self.buffers = Buffer(), Buffer(), Buffer()
        joints, links = len(model.joints), len(model.links)
        self._variation = worlds.reserve(links + 1 + joints)
        self.state = State(model, worlds)
        self._first_positions, self._first_speeds = inputs.reserve(joints), inputs.reserve(joints)
        self._first_base, self._first_variation = inputs.reserve(13), inputs.reserve(self._variation.columns)
        self._commands = self._first_positions
        self._moving, self._torques = outputs.reserve(2 * joints + 6), outputs.reserve(joints)
        self._positions, self._orientations, self._forces = (outputs.reserve(columns, links) for columns in (3, 4, 3))

    def start(self) -> None:
        state, base, speeds = self.state, self._first_base.load(), self._first_speeds.load()
        if self._model.floating:
            orientation = compose(base[3:7] * (1 / norm(base[3:7])), vector(*self._model.links[0].principal_axes))
            arm = quaternion_rotation(orientation) @ vector(*self._model.links[0].centre)
            state.base_position.store(base[:3] + arm)
            state.base_orientation.store(orientation)
            speeds = join(base[7:10] + cross(base[10:], arm), base[10:], speeds)
        state.joint_positions.store(self._first_positions.load())
        state.velocities.store(speeds)
        self._variation.store(self._first_variation.load())
        self._torques.store([0.0] * self._torques.columns)
        self._clear_forces()
        self._report()

    def step(self) -> None:
        model, links = self._model, len(self._model.links)
        self._clear_forces()
        with loop(model.scene.substeps) as turn:
            own = self._variation.load()
            self._torques.store(torques := self._motor_torques() * own[links + 1 :])
            variation = Variation(own[:links], own[links])
            _, contacts = substep(model, variation, self.state, join(*[0.0] * model.base_dofs, torques))
            with when(equal(turn.value, model.scene.substeps - 1), masked=False):
                contacts.add_forces(self._forces)
        self._report()

    def _motor_torques(self) -> Vector:
        motors, torques = self._motors, self._commands.load()
        if motors.kp is not None:
            errors = torques - self.state.joint_positions.load()
            speeds = self.state.velocities.load()[self._model.base_dofs :]
            torques = errors * vector(*motors.kp) - speeds * vector(*motors.kd)
        return vector(*(clip(torque, -effort, effort) for torque, effort in zip(torques, motors.efforts, strict=True)))

    def _clear_forces(self) -> None:
        with loop(self._forces.rows) as link:
            self._forces.store(ZERO, link)

    def _report(self) -> None:
        model, state = self._model, self.state
        positions, speeds, base = state.joint_positions.load(), state.velocities.load(), model.links[0]
        start = vector(*base.pivot), vector(*base.orientation)
        poses = [(state.base_position.load(), state.base_orientation.load()) if model.floating else start]
        by_link = dict(zip(model.joints, positions, strict=True))
        for number, link in enumerate(model.links):
            centre, orientation = poses[max(link.parent, 0)]
            if number:
                pivot = centre + quaternion_rotation(orientation) @ vector(*link.pivot)
                orientation = compose(orientation, vector(*link.orientation))
                if link.joint and link.joint.kind == "revolute":
                    axis, (sin, cos) = vector(*link.joint.axis), sin_cos(by_link[number] / 2)
                    orientation = compose(orientation, join(axis / norm(axis) * sin, cos))
                elif link.joint:
                    pivot = pivot + quaternion_rotation(orientation) @ vector(*link.joint.axis) * by_link[number]
                poses.append((pivot + quaternion_rotation(orientation) @ vector(*link.centre), orientation))
            else:
                pivot = centre - quaternion_rotation(orientation) @ vector(*link.centre)
            self._positions.store(pivot, number)
            self._orientations.store(compose(orientation, inverse(vector(*link.principal_axes))), number)
        linear, angular = (speeds[:3], speeds[3:6]) if model.floating else (ZERO, ZERO)
        linear = linear - cross(angular, quaternion_rotation(poses[0][1]) @ vector(*base.centre))
        self._moving.store(join(positions, speeds[model.base_dofs :], linear, angular))


@cache
def compile_robot(model: Model, motors: Motors, width: int) -> tuple[Kernels, State]:
    robot = _Driven(model, motors)
    key = repr((model, motors)).encode()
    return compile_kernels(robot.start, robot.step, robot.buffers, robot.state, width, key), robot.state
