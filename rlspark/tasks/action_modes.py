"""What a task's actions mean, where they are not plain joint targets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rlspark.errors import InputError
from rlspark.robots.robot import Robot
from rlspark.settings import Finite, Whole, checked
from rlspark.sim.actuators import transmission
from rlspark.sim.simulation import Array


class ActionMode(ABC):
    """Training and the exported controller both run it, so it takes its functions from the namespace of its arrays.

    Attributes:
        size: The number of its actions.
        counters: The number of columns that it keeps for itself after the commands. They start at zero.
    """

    size: int
    counters = 0

    def first_targets(self, robot: Robot) -> Array:
        return np.pad(robot.start_controls, (0, self.counters)).astype(np.float32)

    @abstractmethod
    def __call__(self, actions: Array, targets: Array) -> Array:
        """The commands of this step, from actions between -1 and 1 and the commands of the last."""

    def __repr__(self) -> str:
        """A run records this, and so notices an edit."""
        return type(self).__name__


class SomeTargets(ActionMode):
    """An action is the target of one of `actuators`, at most `scale` from its start. The others hold their start."""

    def __init__(self, robot: Robot, actuators: Sequence[int], scale: ArrayLike) -> None:
        self.actuators, self.size = checked("actuators", actuators, list[Whole]), len(actuators)
        if len(set(self.actuators) & set(range(count := len(robot.actuator_names)))) != self.size:
            raise InputError(f"actuators={self.actuators} must be distinct places among the {count} of {robot.name}.")
        self.scale, self._start = _for_each("scale", scale, self.size), robot.start_controls.astype(np.float32)
        self._sources = [
            self.actuators.index(each) if each in actuators else self.size for each in range(len(self._start))
        ]

    def __call__(self, actions: Array, targets: Array) -> Array:
        offsets = actions.__array_namespace__().concatenate([actions * self.scale, actions[:, :1] * 0], axis=1)
        return picked(offsets, self._sources) + self._start

    def __repr__(self) -> str:
        return f"SomeTargets({self.actuators}, {self.scale.astype(float).round(5).tolist()})"


class JointChanges(ActionMode):
    """An action moves a servo's target, by at most `speed` in a second. That is one number, or one for each."""

    def __init__(self, robot: Robot, speed: ArrayLike = 1.5) -> None:
        if not robot.position_servos.all():
            raise InputError(f"JointChanges moves the targets of position servos. Give {robot.name} kp and kd.")
        self.size = len(robot.actuator_names)
        self._strides = _for_each("speed", speed, self.size) * np.float32(robot.step_seconds)
        self._lowest, self._highest = target_limits(robot)

    def __call__(self, actions: Array, targets: Array) -> Array:
        return within(targets + actions * self._strides, self._lowest, self._highest)

    def __repr__(self) -> str:
        return f"JointChanges({self._strides.astype(float).round(5).tolist()})"


def _for_each(name: str, values: ArrayLike, count: int) -> Array:
    numbers = checked(name, values, list[Finite])
    if len(numbers) not in (1, count):
        raise InputError(f"{name} has {len(numbers)} numbers. Give one, or one for each of the {count} actuators.")
    return np.full(count, numbers, np.float32)


def within(values: Array, lowest: Array | float, highest: Array | float) -> Array:
    xp = values.__array_namespace__()
    bounded: Array = xp.minimum(xp.maximum(values, lowest), highest)
    return bounded


def picked(rows: Array, columns: Sequence[int]) -> Array:
    """`rows[:, columns]`, which can be traced."""
    if isinstance(rows, np.ndarray):
        return rows.take(columns, axis=1)
    return rows.__array_namespace__().concatenate([rows[:, at : at + 1] for at in columns], axis=1)


def looked_up(table: Array, numbers: Array) -> Array:
    """The rows of `table` whose numbers are in a column of floats. It can be traced."""
    rows = within(numbers.astype(np.int64), 0, len(table) - 1)
    found: Array = numbers.__array_namespace__().take(table, rows, axis=0).reshape(-1, table.shape[1])
    return found


def target_limits(robot: Robot) -> tuple[Array, Array]:
    """Each servo's range of controls or, if it has none, those at which its joints meet their limits."""
    model, limits = robot.description.model, np.array(robot.control_limits)
    for actuator in np.flatnonzero(np.isinf(limits).any(axis=0)).tolist():
        ratios = transmission(model, actuator)
        if ratios and model.jnt_limited[list(ratios)].all():
            lengths = sum(np.sort(ratio * model.jnt_range[joint]) for joint, ratio in ratios.items())
            offset, stiffness = model.actuator_biasprm[actuator, :2]
            limits[:, actuator] = np.sort(-(stiffness * lengths + offset) / model.actuator_gainprm[actuator, 0])
    # A C file has no word for infinity.
    lowest, highest = limits.clip(-1e30, 1e30).astype(np.float32)
    return lowest, highest
