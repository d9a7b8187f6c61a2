"""What a robot sees, what it is paid for and when it has failed."""

import inspect
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.robots.robot import Robot
from rlspark.robots.state import RobotState
from rlspark.settings import Count, checked
from rlspark.tasks.action_modes import ActionMode
from rlspark.tasks.randomness import Random, Randomisation
from rlspark.tasks.sensors import Sensors, Signal, Targets
from rlspark.tasks.training import TrainingConfig

Options: TypeAlias = Mapping[str, object]
Sliders: TypeAlias = Mapping[str, Sequence[tuple[str, float, float]]]
"""By the name of one of a task's own arrays, a label and the lowest and highest value for each of its columns."""


class TaskDefinition:
    """The settings and the methods of a `RobotTask`. It stands apart so that the code that runs one can name it."""

    robot: Robot
    randomisation = Randomisation()
    sensors: Sensors | None = None
    action_mode: ActionMode | None = None
    max_episode_steps = 1000
    action_scale: float | Array = 1.0
    training_steps = 10_000_000
    training: TrainingConfig = MappingProxyType({})
    random: Random
    steps: Array
    targets: Array
    _teacher_sensors: Sensors | None = None
    _is_training = False
    """At a reset, whether a learner will see the episode."""

    @property
    def action_size(self) -> int:
        return mode.size if (mode := mode_of(self)) else len(self.robot.actuator_names)

    def placement(self, options: Options) -> dict[str, Any]:
        """The keywords of `worlds.reset` for the episodes that begin. `options` are a curriculum's."""
        return dict(self.randomisation.draw(self.robot, self.random))

    def start(self, state: RobotState, options: Options) -> None:
        """Sets the task's own arrays for the episodes that begin, as attributes with a row for each."""

    def control(self, actions: Array) -> Array:
        """The commands of `worlds.step`, from actions between -1 and 1.

        A position servo's target is its start plus `action_scale` times the action. Other actuators span their range.
        An `action_mode` decides otherwise.
        """
        if mode := mode_of(self):
            self.targets = mode(actions, self.targets)
            return self.targets[:, : len(self.robot.actuator_names)]
        robot, others = self.robot, ~self.robot.position_servos
        commands = np.asarray(robot.start_controls + self.action_scale * actions)
        if others.any():
            lower, upper = (limits[others] for limits in robot.control_limits)
            for name in np.array(robot.actuator_names)[others][np.isinf(upper - lower)]:
                raise InputError(f"{name} of {robot.name} has no effort limit to scale to. Write control(actions).")
            commands[:, others] = (upper + lower) / 2 + (upper - lower) / 2 * actions[:, others]
        return commands

    def reward(self, state: RobotState, actions: Array) -> Mapping[str, Array]:
        """The terms by name. The reward is their sum, and each is logged as `reward/NAME`."""
        raise InputError(f"{type(self).__name__} needs a method reward(state, actions) that returns a dict of terms.")

    def terminated(self, state: RobotState) -> Array:
        """Which episodes have failed. By default none."""
        return np.zeros(len(state), bool)

    def info(self, state: RobotState) -> Mapping[str, Array]:
        """Other numbers to log, such as `is_success`."""
        return {}

    def update(self, state: RobotState, actions: Array) -> None:
        """Brings the task's own arrays up to date."""

    def marked_points(self, state: RobotState) -> Array:
        """[worlds, 3] or [worlds, points, 3]: places that a film shows, such as a goal."""
        return np.zeros((len(state), 0, 3))

    def play_sliders(self) -> Sliders:
        """What `rlspark play` lets a user set. By default, `self.command` and `self.goal` over their usual ranges."""
        return {}

    def observe(self, state: RobotState) -> Array | Mapping[str, Array]:
        """[worlds, size], or a dict of such arrays. A task with sensors shows its critic the true state by default."""
        if sensors_of(self) is None:
            raise InputError(f"{type(self).__name__} needs a method observe(state) that returns a row for each world.")
        height = state.link_heights[:, :1] if self.robot.terrain else state.base_position[:, 2:]
        base = state.local_velocity, state.local_angular_velocity, state.down, height
        return np.hstack([state.joint_positions, state.joint_velocities, *(base if self.robot.is_floating else ())])


# No array of a task's own may take one of these.
NAMES = frozenset(
    name for name in [*vars(TaskDefinition), *inspect.get_annotations(TaskDefinition)] if name[0] != "_"
) - {"sensors", "action_mode", "targets"}


def sensors_of(task: TaskDefinition) -> Sensors | None:
    """A task that declares none may use the name for something of its own."""
    return task.sensors if isinstance(task.sensors, Sensors) else None


def mode_of(task: TaskDefinition) -> ActionMode | None:
    """As for `sensors_of`."""
    return task.action_mode if isinstance(task.action_mode, ActionMode) else None


def check_task(task: TaskDefinition) -> None:
    """Raises `InputError` for a setting that is missing or wrong."""
    name, defined = type(task).__name__, dir(task)
    if "robot" not in defined or not isinstance(task.robot, Robot):
        raise InputError(f'{name} needs a robot. In its class, write robot = rlspark.Robot("robot.urdf").')
    if not isinstance(task.randomisation, Randomisation):
        raise InputError(f"{name}.randomisation must be an rlspark.Randomisation(...), not {task.randomisation!r}.")
    task.randomisation.check(task.robot)
    declared: object = task.sensors
    if any(isinstance(each, Signal) for each in (declared if isinstance(declared, tuple | list) else [declared])):
        raise InputError(f"{name}.sensors must be a Sensors(...), as in sensors = Sensors(Gyro(), JointPositions()).")
    mode: object = task.action_mode
    if isinstance(mode, type) and issubclass(mode, ActionMode):
        raise InputError(f"{name}.action_mode is a class. Make one, as in action_mode = JointChanges(robot).")
    sensors = sensors_of(task)
    if sensors and not mode_of(task) and any(isinstance(each, Targets) for each in sensors.measured):
        raise InputError(f"{name} has a Targets sensor, so it needs an action_mode.")
    for setting in ("max_episode_steps", "training_steps"):
        checked(f"{name}.{setting}", getattr(task, setting), Count)
    for ours in {"steps", "random"}.intersection(defined):
        raise name_taken(name, ours)


def name_taken(task: str, name: str) -> InputError:
    return InputError(
        f"{task} sets self.{name}, which is rlspark's. Give your own another name. A setting belongs in the class "
        "body or in __init__."
    )
