"""The clip inside the controller: what the actor sees of it, and the targets that its actions adjust."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

import numpy as np

from rlspark.robots.robot import Robot
from rlspark.sim.simulation import Array
from rlspark.tasks.action_modes import SomeTargets, looked_up, picked
from rlspark.tasks.sensors import Feature, Gravity, Gyro, JointPositions, Targets


class ClipTargets(SomeTargets):
    """An action moves a target away from the clip's. Its counter is the frame, which stops at the last."""

    counters = 1

    def __init__(self, robot: Robot, actuators: Sequence[int], scale: Array, targets: Array) -> None:
        super().__init__(robot, actuators, scale)
        self._offsets = (targets - robot.start_controls).astype(np.float32)

    def __call__(self, actions: Array, targets: Array) -> Array:
        xp = actions.__array_namespace__()
        frames = xp.minimum(targets[:, -1:] + 1, len(self._offsets) - 1)
        commands = super().__call__(actions, targets) + looked_up(self._offsets, frames)
        joined: Array = xp.concatenate([commands, frames], axis=1)
        return joined

    def __repr__(self) -> str:
        return f"{super().__repr__()} on the clip {sha256(self._offsets.tobytes()).hexdigest()[:12]}"


@dataclass(frozen=True, kw_only=True, eq=False)
class ClipView(Feature):
    """How the readings differ from the clip's, and what the clip does now and next.

    Attributes:
        expected: For each frame, the gyro, gravity and the positions of `joints`.
        cues: For each frame, anything else that the actor should know.
    """

    name = "clip"
    joints: tuple[int, ...]
    expected: Array = field(repr=False)
    cues: Array = field(repr=False)

    @property
    def size(self) -> int:
        return int(self.expected.shape[1] + self.cues.shape[1])

    def compute(self, readings: Mapping[str, Array]) -> Array:
        frames = readings[Targets.name][:, -1:]
        xp, joints = frames.__array_namespace__(), picked(readings[JointPositions.name], self.joints)
        found = xp.concatenate([readings[Gyro.name], readings[Gravity.name], joints], axis=1)
        seen: Array = xp.concatenate([found - looked_up(self.expected, frames), looked_up(self.cues, frames)], axis=1)
        return seen
