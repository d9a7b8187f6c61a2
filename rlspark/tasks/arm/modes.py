"""Three meanings for an arm's actions. In each, the last action is the gripper's, from closed at -1 to open at 1."""

from abc import abstractmethod

import numpy as np

from rlspark.sim.simulation import Array
from rlspark.tasks.action_modes import ActionMode, within
from rlspark.tasks.arm.arm import Arm
from rlspark.tasks.arm.chain import turn_to_point_down
from rlspark.tasks.arm.columns import Vector, call_compiled, columns_of, minus, rows_of, times

_CLOSING_SECONDS = 0.15
_JOINT_SPEED = 1.5
# The share of the hand's tilt that each step takes out, and the room that is kept under its fingertips in metres.
_RIGHTING, _CLEARANCE = 0.5, 0.001


class _ArmMode(ActionMode):
    def __init__(self, arm: Arm, size: int, *numbers: object) -> None:
        self._arm, self.size, self._numbers = arm, size + 1, numbers
        self._ready: list[float] = arm.robot.start_pose[arm.joints].tolist()
        self._step_seconds = arm.robot.step_seconds

    @abstractmethod
    def _arm_targets(self, actions: Vector, targets: Vector) -> Vector: ...

    def __call__(self, actions: Array, targets: Array) -> Array:
        return call_compiled(self._commands, actions, targets)

    def _commands(self, actions: Array, targets: Array) -> Array:
        arm, commands, (*moves, opening) = self._arm, columns_of(targets), columns_of(actions)
        moved = self._arm_targets(moves, [commands[actuator] for actuator in arm.actuators])
        for actuator, target, limits in zip(arm.actuators, moved, arm.limits.T.tolist(), strict=True):
            commands[actuator] = within(target, *limits)
        ends = zip(arm.grasp.closed.tolist(), arm.grasp.open.tolist(), strict=True)
        for actuator, (closed, opened) in zip(arm.gripper.actuators, ends, strict=True):
            stride = abs(opened - closed) * self._step_seconds / _CLOSING_SECONDS
            wanted = opening * ((opened - closed) / 2) + (opened + closed) / 2
            commands[actuator] = commands[actuator] + within(wanted - commands[actuator], -stride, stride)
        return rows_of(commands, targets)

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self._numbers}"


class ArmTargets(_ArmMode):
    """An action is a joint's target, at most `scale` from the ready pose."""

    def __init__(self, arm: Arm, scale: float = 1.2) -> None:
        super().__init__(arm, len(arm.joints), scale)
        self._scale = scale

    def _arm_targets(self, actions: Vector, targets: Vector) -> Vector:
        return [action * self._scale + ready for action, ready in zip(actions, self._ready, strict=True)]


class ArmChanges(_ArmMode):
    """An action moves a joint's target, by at most `speed` in a second."""

    def __init__(self, arm: Arm, speed: float = _JOINT_SPEED) -> None:
        super().__init__(arm, len(arm.joints), speed)
        self._stride = speed * self._step_seconds

    def _arm_targets(self, actions: Vector, targets: Vector) -> Vector:
        return [target + action * self._stride for action, target in zip(actions, targets, strict=True)]


class HandChanges(_ArmMode):
    """Actions move the hand along x, y and z, and turn it about z. It points down, and stays above the surface.

    Args:
        speed: The most along each axis, in m/s. By default 0.6 of the arm's reach in a second.
        turn: The most about each axis, in rad/s.
        tilts: Two more actions, before the turn about z, turn the hand about x and y.
    """

    def __init__(self, arm: Arm, speed: float | None = None, turn: float = 1.5, tilts: bool = False) -> None:
        speed = round(0.6 * arm.workspace.reach, 3) if speed is None else speed
        super().__init__(arm, 6 if tilts else 4, speed, turn, tilts)
        self._stride, self._turn, self._tilts = speed * self._step_seconds, turn * self._step_seconds, tilts
        self._lowest = arm.workspace.level + arm.grasp.inset + _CLEARANCE
        self._fastest = np.minimum(arm.robot.velocity_limits[arm.joints], 2 * _JOINT_SPEED) * self._step_seconds

    def _arm_targets(self, actions: Vector, targets: Vector) -> Vector:
        arm, xp = self._arm, actions[0].__array_namespace__()
        pose = arm.chain.pose(targets)
        x, y, z = (action * self._stride for action in actions[:3])
        z = xp.maximum(z, minus(self._lowest, pose.position[2]))
        turn = [action * self._turn for action in actions[3:]]
        if not self._tilts:
            turn[:0] = (within(times(each, _RIGHTING), -self._turn, self._turn) for each in turn_to_point_down(pose))
        changes = arm.chain.changes(pose, (x, y, z), turn, targets, arm.limits, self._ready)
        # All joints slow down together, so that the hand keeps its direction.
        excess = z * 0 + 1
        for change, fastest in zip(changes, self._fastest.tolist(), strict=True):
            excess = xp.maximum(excess, xp.maximum(change, change * -1) * (1 / fastest))
        return [target + change / excess for target, change in zip(targets, changes, strict=True)]
