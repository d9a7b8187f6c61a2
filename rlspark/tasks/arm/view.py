"""What `Lift`'s actor works out from its readings: where the cube is as the hand sees it."""

from collections.abc import Mapping
from dataclasses import dataclass

from rlspark.sim.simulation import Array
from rlspark.tasks.action_modes import within
from rlspark.tasks.arm.arm import Arm
from rlspark.tasks.arm.columns import axes_of, call_compiled, columns_of, difference, dot, rows_of
from rlspark.tasks.sensors import Feature

_READINGS = ("joint_positions", "joint_velocities", "targets", "cube_position", "cube_orientation", "goal")


@dataclass(frozen=True, kw_only=True)
class HandView(Feature):
    name = "hand_view"
    arm: Arm

    @property
    def size(self) -> int:
        return 25

    def compute(self, readings: Mapping[str, Array]) -> Array:
        return call_compiled(self.see, *(readings[name] for name in _READINGS))

    def see(self, *readings: Array) -> Array:
        joints, speeds, targets, cube, orientation, goal = map(columns_of, readings)
        arm = self.arm
        pose = arm.chain.pose([joints[joint] for joint in arm.joints])
        # The servos lag, so the hand is still on its way to where its targets have it.
        to_target = difference(arm.chain.pose([targets[each] for each in arm.actuators]).position, pose.position)
        fingers = joints[arm.finger_joint], speeds[arm.finger_joint], targets[arm.gripper.actuators[0]]
        closing, across, forward = pose.axes
        offset = difference(cube, pose.position)
        # The last centimetres decide a grasp, and would be lost in the range of the whole offset.
        nearby = [within(dot(offset, axis), -arm.width, arm.width) for axis in pose.axes]
        # A cube looks the same after a quarter turn, and so do these sums over its axes.
        faces = axes_of(orientation)
        along, aside, upward = ([dot(face, way) for face in faces] for way in (closing, across, (0.0, 0.0, 1.0)))
        cubes = [each * each * each for each in along]
        turned = [dot(cubes, along), dot(cubes, aside), dot(*[[each * each for each in upward]] * 2)]
        to_goal = difference(goal, cube)
        seen = [*pose.position, *closing[:2], *forward[:2], *to_target, *fingers, *offset, *nearby, *turned, *to_goal]
        return rows_of(seen, readings[0])
