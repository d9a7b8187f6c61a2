"""Copies of a robot on any engine, behind calls that check what they are given."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Self, TypeAlias

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from rlspark.errors import InputError, unknown_name
from rlspark.robots.engines import make_scanner, make_simulation
from rlspark.robots.given import finite, fitted, normalise, numbers, positive
from rlspark.robots.model import RobotModel
from rlspark.robots.placing import Placer
from rlspark.robots.state import RobotState
from rlspark.sim.objects import read_objects
from rlspark.sim.simulation import Array, Lag, Pose, Variation, split

if TYPE_CHECKING:
    from rlspark.robots.camera import Camera

Start: TypeAlias = ArrayLike | Mapping[str, Mapping[str, ArrayLike]]
"""The value of a keyword of `reset`."""

_FOR_ACTUATORS = ("motor_strength", "kp_scale", "kd_scale")
_SCALES_OF_OBJECTS = ("object_mass_scale", "object_size_scale")


class RobotWorlds:
    """Copies of a robot, each alone in its scene. `rows` are the numbers of some, and by default all.

    Attributes:
        engine: "compiled" or "stock".
        simulation: The engine itself. A compiled one has `snapshot(rows)`, `restore(rows, ...)` and `snapshot_size`.
        defaults: What `reset` takes for a keyword that is left out.
    """

    def __init__(self, robot: RobotModel, size: int, engine: str) -> None:
        self.robot, self.size, self.engine = robot, size, engine
        self._sizes = sizes = robot.description.sizes
        self._widths = dict(
            zip(Pose._fields + Variation._fields, Pose.widths(sizes) + Variation.widths(sizes), strict=True)
        )
        self._followers = [mimic.follower for mimic in robot.description.mimics]
        data = _at_start(robot)
        self._placer = Placer(robot, data)
        self.defaults: dict[str, ArrayLike] = _pose(robot, data)._asdict() | dict.fromkeys(Variation._fields, 1.0)
        self.defaults["com_offset"] = 0.0
        self._default_row = np.hstack(
            [fitted(name, self.defaults[name], 1, width) for name, width in self._widths.items()]
        )
        self.simulation = make_simulation(robot, size, engine)
        self.reset()

    def reset(self, rows: ArrayLike | None = None, **start: Start) -> RobotState:
        """Starts these worlds afresh, and returns their state. Each keyword is one value, or a row for each world.

        Keyword Args:
            joint_positions, joint_velocities: For each joint. A URDF's mimic joints follow their leaders.
            base_position, base_orientation, base_velocity, base_angular_velocity: Of a base that floats.
            mass_scale: Multiplies each link's mass and inertia.
            com_offset: Moves each link's centre of mass, as [links, 3] in the link's frame.
            friction: Multiplies the sliding friction of every contact.
            motor_strength: Multiplies each actuator's force, after its limit.
            kp_scale, kd_scale: Multiply each servo's gains.
            armature_scale, damping_scale, joint_friction_scale: Multiply those of each joint.
            objects: By name, a dict of any of `position`, `orientation`, `velocity`, `angular_velocity`,
                `joint_positions`, `joint_velocities`, `mass_scale` and `size_scale`. With no z, an object stands on
                whatever this reset does not move.
        """
        chosen = self._rows(rows)
        return self._state(self.simulation.start(chosen, *self.start_rows(len(chosen), start)))

    def step(self, commands: ArrayLike, lag: Lag | None = None) -> RobotState:
        """Holds a command on each of `robot.actuator_names` for one step: a torque, a control or a target position."""
        return self._state(self.simulation.step(self.command_rows(commands), lag))

    def command_rows(self, commands: ArrayLike) -> Array:
        """What `step` takes, as [worlds, actuators]."""
        commands = self._without_followers(numbers("The commands", commands))
        return fitted("The commands", commands, self.size, self._sizes.actuators)

    def push(self, velocities: ArrayLike, rows: ArrayLike | None = None) -> None:
        """Adds to the velocity of each base."""
        if not self.robot.is_floating:
            raise InputError(f"The base of {self.robot.name} is fixed, so it cannot be pushed.")
        chosen = self._rows(rows)
        self.simulation.push(chosen, fitted("The push", finite("The push", velocities), len(chosen), 3))

    def picture(
        self,
        state: RobotState,
        row: int = 0,
        *,
        camera: str | None = None,
        size: tuple[int, int] = (480, 360),
        marks: ArrayLike = (),
    ) -> Array:
        """One world in the `state` of the last step, as RGB of `size` across and down. It needs no display.

        `camera` names one of an MJCF file's. By default the view follows the robot from its side.
        `marks` are points to show, such as a goal.
        """
        if np.size(marks) % 3:
            raise InputError(f"Each of marks must be x, y and z, not {marks!r}.")
        return self._camera.picture(state, int(self._rows(row)[0]), camera, size, np.reshape(marks, (-1, 3)))

    def close(self) -> None:
        if camera := vars(self).pop("_camera", None):
            camera.close()
        self.simulation.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start_rows(self, count: int, start: Mapping[str, Start]) -> tuple[Array, Array]:
        """The keywords of `reset` as the poses and the variations of a `Simulation`."""
        rows = np.repeat(self._default_row, count, axis=0)
        columns = dict(zip(self._widths, split(rows, list(self._widths.values())), strict=True))
        for name, values in start.items():
            if name == "objects":
                self._placer.place(values, columns)
            elif name in columns and name not in _SCALES_OF_OBJECTS:
                columns[name][:] = fitted(name, self._checked(name, values), count, self._widths[name])
            else:
                known = [each for each in columns if not each.startswith("object_")]
                raise unknown_name("keyword of reset", name, [*known, "objects"])
        positions, speeds = columns["joint_positions"], columns["joint_velocities"]
        for mimic in self.robot.description.mimics:
            positions[:, mimic.follower] = mimic.offset + mimic.multiplier * positions[:, mimic.leader]
            speeds[:, mimic.follower] = mimic.multiplier * speeds[:, mimic.leader]
        normalise("base_orientation", columns["base_orientation"])
        end = sum(Pose.widths(self._sizes))
        return rows[:, :end], rows[:, end:]

    @cached_property
    def _camera(self) -> "Camera":
        from rlspark.robots.camera import Camera

        return Camera(self.robot, self.simulation)

    def _checked(self, name: str, values: Start) -> Array:
        if name.startswith("base_") and not self.robot.is_floating:
            raise InputError(f"The base of {self.robot.name} is fixed. Place it with Robot(base_position=...).")
        array = finite(name, values)
        if name == "com_offset":
            return _flat_offsets(array, self._sizes.links)
        if name == "mass_scale":
            return positive(name, array)
        if name in Variation._fields and (array < 0).any():
            raise InputError(f"{name} must be 0 or more, not {array.min()}.")
        return self._without_followers(array) if name in _FOR_ACTUATORS else array

    def _without_followers(self, array: Array) -> Array:
        """A row for each joint will do for the actuators, where the only joints without one are mimics."""
        joints, actuators = self._sizes.joints, self._sizes.actuators
        is_for_joints = self._followers and actuators < joints and array.shape[-1:] == (joints,)
        return np.delete(array, self._followers, axis=-1) if is_for_joints else array

    def _rows(self, rows: ArrayLike | None) -> Array:
        every = np.arange(self.size)
        if rows is None:
            return every
        try:
            return np.ravel(every[np.asarray(rows)] if np.size(rows) else every[:0])
        except IndexError:
            raise InputError(f"rows must be numbers of worlds, from 0 to {self.size - 1}, not {rows}.") from None

    def _state(self, reports: Array) -> RobotState:
        return RobotState(reports, self.robot, make_scanner(self.robot))


def _at_start(robot: RobotModel) -> mujoco.MjData:
    model = robot.description.model
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
        stage(model, data)
    return data


def _pose(robot: RobotModel, data: mujoco.MjData) -> Pose:
    description, model = robot.description, robot.description.model
    base, joint = data.body(description.links[0]), description.free_joint
    speeds = np.zeros(6) if joint is None else data.qvel[model.jnt_dofadr[joint] :][:6]
    return Pose(
        joint_positions=robot.start_pose,
        joint_velocities=data.qvel[model.jnt_dofadr[list(description.joints)]],
        base_position=base.xpos.copy(),
        base_orientation=np.roll(base.xquat, -1),
        base_velocity=speeds[:3].copy(),
        base_angular_velocity=base.xmat.reshape(3, 3) @ speeds[3:],
        object_motions=read_objects(model, description.objects, data),
    )


def _flat_offsets(array: Array, links: int) -> Array:
    """From [3], [links, 3] or [worlds, links, 3]."""
    if array.shape == (3,):
        return np.tile(array, links)
    return array.reshape(*array.shape[:-2], 3 * links) if array.shape[-2:] == (links, 3) else array
