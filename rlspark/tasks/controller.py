"""A task with sensors as a whole controller: raw readings in, joint targets out, and what a robot must know to run it.

Like the `Observer`, its arithmetic is pure and can be traced.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from rlspark.errors import InputError
from rlspark.robots.robot import Robot
from rlspark.sim.actuators import transmission
from rlspark.sim.simulation import Array
from rlspark.tasks.action_modes import SomeTargets, within
from rlspark.tasks.definition import TaskDefinition, mode_of, sensors_of
from rlspark.tasks.mirror import Mirror, find_mirror
from rlspark.tasks.observer import Observer
from rlspark.tasks.sensors import Command, HeightScan, Sensors, Targets

Description: TypeAlias = Mapping[str, tuple[str, ...] | Array | float]
# The entry of a run's record of its task. An edit of what is under "robot" stops the run from being played.
RECORD_KEY = "robot controller"


class Controller:
    """Raises `InputError` for a task that makes none. Its arrays have an element for each of `joint_names`.

    Attributes:
        inputs: The size of each reading that it takes, by name.
        joint_stiffness, joint_damping: The servo's own gains, without the joint's damping. Zero where it has no servo.
        control_period: In seconds.
    """

    def __init__(self, task: TaskDefinition) -> None:
        robot, model = task.robot, task.robot.description.model
        self.observer = Observer(_sensors(task), robot, task.action_size, mode_of(task))
        self._scan, self._mode = _scan_of(_sensors(task)), mode_of(task)
        _require_declared_actions(task)
        ratios = _transmissions(robot)
        if not robot.position_servos.all() or model.na:
            raise InputError(f"A controller gives targets to plain position servos. Give {robot.name} kp and kd.")
        own = {each.name for each in _sensors(task).measured if isinstance(each, Targets)}
        self.inputs = {name: size for name, size in self.observer.inputs.items() if name not in own}
        self._start = self._mode.first_targets(robot) if self._mode else np.zeros(0, np.float32)
        self.memory_size = self.observer.memory_size + len(self._start)
        self.joint_names, self.control_period = robot.joint_names, robot.step_seconds
        self.default_joint_pos = robot.start_pose
        # The joints of a tendon are taken to move in proportion to their ratios, as a gripper's fingers do.
        offsets, by_length, by_speed = model.actuator_biasprm[:, :3].T
        squares, is_driven = np.square(ratios).sum(axis=1), ratios != 0
        self.joint_stiffness = (-by_length * squares) @ is_driven
        self.joint_damping = (-by_speed * squares) @ is_driven
        # A servo gives no force where gain * control + offset + by_length * length is zero.
        per_force = np.divide(-1, by_length * squares, out=np.zeros(model.nu), where=by_length != 0)[:, None] * ratios
        gains = model.actuator_gainprm[:, 0]
        rest = np.where(is_driven.any(axis=0), (gains * robot.start_controls + offsets) @ per_force, robot.start_pose)
        self._matrix, self._rest = (gains[:, None] * per_force).astype(np.float32), rest.astype(np.float32)
        self._scale = np.asarray(task.action_scale, np.float32)
        # The simulator holds a control within its range, and a robot's own servo would not.
        bounds = (np.array(robot.control_limits) - robot.start_controls).clip(-1e30, 1e30)
        self._lowest, self._highest = bounds.astype(np.float32)

    @property
    def description(self) -> Description:
        """What a robot must know to run it, under the names of the exported file."""
        return {
            "joint_names": self.joint_names,
            "joint_stiffness": self.joint_stiffness,
            "joint_damping": self.joint_damping,
            "default_joint_pos": self.default_joint_pos,
            "control_period": self.control_period,
            **({"height_points": np.ravel(self._scan.points)} if self._scan else {}),
        }

    def step(
        self, readings: Mapping[str, Array], memory: Array, actor: Callable[[Array], Array]
    ) -> tuple[Array, Array]:
        """The joint targets and the next memory. `actor` gives the actions for the observation under `SENSED`."""
        own, last = memory[:, : self.observer.memory_size], memory[:, self.observer.memory_size :]
        if self._mode:  # The memory holds the last commands less those of the start, so that it starts as zeros.
            readings = {**readings, Targets.name: last + self._start}
        observation, kept = self.observer.observe(readings, own)
        actions = within(actor(observation), -1, 1)
        next_memory = self.observer.next_memory(kept, actions)
        if self._mode:
            changes = self._mode(actions, readings[Targets.name]) - self._start
            next_memory = memory.__array_namespace__().concatenate([next_memory, changes], axis=1)
            changes = changes[:, : len(self._matrix)]
        else:
            changes = actions * self._scale
        return within(changes, self._lowest, self._highest) @ self._matrix + self._rest, next_memory


def controller_record(task: TaskDefinition) -> dict[str, object]:
    """JSON data on what a policy's inputs and outputs mean, so that an edit is noticed. Empty without sensors."""
    if (sensors := sensors_of(task)) is None:
        return {}
    clock = sensors.clock
    record = {
        "sensors": [f"{signal.name} x{signal.history}" for signal in sensors.signals],
        "clock": clock and clock.steps(task.robot),
        "least command": next((each.least for each in sensors.measured if isinstance(each, Command)), 0.0),
        "action_scale": np.ravel(task.action_scale).tolist(),
    }
    if mode := mode_of(task):
        record["action_mode"] = repr(mode)
    if scan := _scan_of(sensors):
        record |= {"height_points": np.ravel(scan.points).tolist(), "height limit": scan.limit}
    return {RECORD_KEY: record}


class Symmetry(NamedTuple):
    """A symmetric actor has `actor(observation(x)) == actions(actor(x))`, for the observation under `SENSED`."""

    observation: Mirror
    actions: Mirror


def find_symmetry(task: TaskDefinition) -> Symmetry:
    """Raises `InputError`, with the cause, for a task that has none."""
    sensors, robot = _sensors(task), task.robot
    _require_declared_actions(task)
    ratios = _transmissions(robot)
    mode, scale = mode_of(task), task.action_scale
    if isinstance(mode, SomeTargets) and not mode.counters:
        ratios, scale = ratios[mode.actuators], mode.scale
        mode = None
    if mode or (np.count_nonzero(ratios, axis=1) > 1).any():
        raise InputError(
            f"The actions of {type(task).__name__} are not each one joint's target, so they have no image."
        )
    driven, gears = np.abs(ratios).argmax(axis=1).tolist(), ratios.sum(axis=1)
    joints = find_mirror(robot) if sensors.mirror is None else Mirror.named(robot.joint_names, sensors.mirror)
    images = [joints.order[joint] for joint in driven]
    if set(images) != set(driven):
        raise InputError(f"The motors of {robot.name} are not on the same joints on its left and on its right.")
    order = list(map(driven.index, images))
    directions = np.sign(gears * scale).astype(int)
    signs = np.array(joints.signs)[driven] * directions * directions[order]
    actions = Mirror(tuple(order), tuple(signs.tolist()))
    return Symmetry(Observer(sensors, robot, task.action_size).mirror(joints, actions), actions)


def _sensors(task: TaskDefinition) -> Sensors:
    if (sensors := sensors_of(task)) is None:
        raise InputError(f"{type(task).__name__} declares no sensors. In its class, write sensors = Sensors(...).")
    return sensors


def _scan_of(sensors: Sensors) -> HeightScan | None:
    return next((each for each in sensors.measured if isinstance(each, HeightScan)), None)


def _require_declared_actions(task: TaskDefinition) -> None:
    if type(task).control is not TaskDefinition.control:
        raise InputError(
            f"{type(task).__name__} has a control() of its own, so what its actions mean is not known outside it. "
            "Leave control out, and set action_scale or action_mode."
        )


def _transmissions(robot: Robot) -> Array:
    """[actuators, joints]: the torque for each unit of force."""
    model, joints = robot.description.model, robot.description.joints
    ratios = np.zeros((model.nactuator, len(joints)))
    for actuator, row in enumerate(ratios):
        own = transmission(model, actuator)
        if not any(own.values()) or not own.keys() <= set(joints):
            raise InputError(
                f"Actuator {model.actuator(actuator).name or actuator} of {robot.name} does not drive one joint, or a "
                "fixed tendon. Give motor_on_each_joint=True."
            )
        row[list(map(joints.index, own))] = list(own.values())
    if model.nu != model.nactuator or (np.count_nonzero(ratios, axis=0) > 1).any():
        raise InputError(f"A joint of {robot.name} takes several controls. Give motor_on_each_joint=True.")
    return ratios
