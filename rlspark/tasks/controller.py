"""A task with sensors as a whole controller: raw readings in, joint targets out, and what a robot must know to run it.

Like the `Observer`, its arithmetic is pure and can be traced.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import mujoco
import numpy as np

from rlspark.errors import InputError
from rlspark.robots.robot import Robot
from rlspark.sim.actuators import transmission
from rlspark.sim.simulation import Array
from rlspark.tasks.definition import TaskDefinition, sensors_of
from rlspark.tasks.mirror import Mirror, find_mirror
from rlspark.tasks.observer import Observer
from rlspark.tasks.sensors import Command, HeightScan, Sensors

Description: TypeAlias = Mapping[str, tuple[str, ...] | Array | float]
# The entry of a run's record of its task. An edit of what is under "robot" stops the run from being played.
RECORD_KEY = "robot controller"


class Controller:
    """Raises `InputError` for a task that makes none. Its arrays have an element for each of `joint_names`.

    Attributes:
        observer: Has the sizes of the `inputs` and of the memory.
        joint_stiffness, joint_damping: The servo's own gains, without the joint's damping. Zero where it has no servo.
        control_period: In seconds.
    """

    def __init__(self, task: TaskDefinition) -> None:
        robot, model = task.robot, task.robot.description.model
        self.observer = Observer(_sensors(task), robot, task.action_size)
        self._scan = _scan_of(_sensors(task))
        joints, gears = _driven_joints(task)
        if not robot.position_servos.all() or model.na:
            raise InputError(f"A controller gives targets to plain position servos. Give {robot.name} kp and kd.")
        self.joint_names, self.control_period = robot.joint_names, robot.step_seconds
        self.default_joint_pos = robot.start_pose
        offsets, by_length, by_speed = model.actuator_biasprm[:, :3].T
        to_joints = np.eye(len(robot.joint_names))[joints]
        self.joint_stiffness = (-by_length * gears**2) @ to_joints
        self.joint_damping = (-by_speed * gears**2) @ to_joints
        # A servo gives no force where gain * control + offset + by_length * gear * position is zero.
        per_force = np.divide(-1, by_length * gears, out=np.zeros(len(joints)), where=by_length != 0)
        per_control = model.actuator_gainprm[:, 0] * per_force
        rest = robot.start_pose.copy()
        rest[joints] = per_control * robot.start_controls + offsets * per_force
        scales = np.broadcast_to(task.action_scale, len(joints))
        # The simulator holds a control within its range, and a robot's own servo would not.
        with np.errstate(divide="ignore", invalid="ignore"):
            bounds = np.sort(np.nan_to_num((np.array(robot.control_limits) - robot.start_controls) / scales), axis=0)
        self._lowest, self._highest = bounds.clip(-1, 1).astype(np.float32)
        self._matrix = ((scales * per_control)[:, None] * to_joints).astype(np.float32)
        self._rest = rest.astype(np.float32)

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
        xp = memory.__array_namespace__()
        observation, kept = self.observer.observe(readings, memory)
        actions = xp.minimum(xp.maximum(actor(observation), -1), 1)
        targets = xp.minimum(xp.maximum(actions, self._lowest), self._highest) @ self._matrix + self._rest
        return targets, self.observer.next_memory(kept, actions)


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
    driven, gears = _driven_joints(task)
    joints = find_mirror(robot) if sensors.mirror is None else Mirror.named(robot.joint_names, sensors.mirror)
    images = [joints.order[joint] for joint in driven]
    if set(images) != set(driven):
        raise InputError(f"The motors of {robot.name} are not on the same joints on its left and on its right.")
    order = list(map(driven.index, images))
    directions = np.sign(gears * task.action_scale).astype(int)
    signs = np.array(joints.signs)[driven] * directions * directions[order]
    actions = Mirror(tuple(order), tuple(signs.tolist()))
    return Symmetry(Observer(sensors, robot, task.action_size).mirror(joints, actions), actions)


def _sensors(task: TaskDefinition) -> Sensors:
    if (sensors := sensors_of(task)) is None:
        raise InputError(f"{type(task).__name__} declares no sensors. In its class, write sensors = Sensors(...).")
    return sensors


def _scan_of(sensors: Sensors) -> HeightScan | None:
    return next((each for each in sensors.measured if isinstance(each, HeightScan)), None)


def _driven_joints(task: TaskDefinition) -> tuple[list[int], Array]:
    """For each action, the place of its joint in `joint_names`, and its gear."""
    if type(task).control is not TaskDefinition.control:
        raise InputError(
            f"{type(task).__name__} has a control() of its own, so what its actions mean is not known outside it. "
            "Leave control out, and set action_scale."
        )
    drives = [_drive(task.robot, actuator) for actuator in range(task.robot.description.model.nactuator)]
    joints = [joint for joint, _ in drives]
    if len(set(joints)) != len(task.robot.actuator_names):
        raise InputError(f"A joint of {task.robot.name} takes several controls. Give motor_on_each_joint=True.")
    return joints, np.array([gear for _, gear in drives])


def _drive(robot: Robot, actuator: int) -> tuple[int, float]:
    model: mujoco.MjModel = robot.description.model
    match list(transmission(model, actuator).items()):
        case [(joint, gear)] if joint in robot.description.joints and gear:
            return robot.description.joints.index(joint), gear
    raise InputError(
        f"Actuator {model.actuator(actuator).name or actuator} of {robot.name} does not drive one joint. "
        "Give motor_on_each_joint=True."
    )
