"""What `Lift`'s actor works out from its readings: where the cube is as the hand sees it."""

from collections.abc import Mapping
from dataclasses import dataclass

from rlspark.sim.simulation import Array
from rlspark.tasks.action_modes import within
from rlspark.tasks.arm.arm import Arm
from rlspark.tasks.arm.columns import axes_of, columns_of, difference, dot, rows_of
from rlspark.tasks.sensors import Feature, Goal, JointPositions, ObjectOrientation, ObjectPosition


@dataclass(frozen=True, kw_only=True)
class HandView(Feature):
    name = "hand_view"
    size = 19
    arm: Arm

    def compute(self, readings: Mapping[str, Array]) -> Array:
        joints, cube = columns_of(readings[JointPositions.name]), columns_of(readings[ObjectPosition.name])
        pose = self.arm.chain.pose([joints[joint] for joint in self.arm.joints])
        closing, across, forward = pose.axes
        offset = difference(cube, pose.position)
        # The last centimetres decide a grasp, and would be lost in the range of the whole offset.
        nearby = [within(dot(offset, axis), -self.arm.width, self.arm.width) for axis in pose.axes]
        # A cube looks the same after a quarter turn, and so do these sums over its axes.
        faces = axes_of(columns_of(readings[ObjectOrientation.name]))
        along, aside, upward = ([dot(face, way) for face in faces] for way in (closing, across, (0.0, 0.0, 1.0)))
        cubes = [each * each * each for each in along]
        turned = [dot(cubes, along), dot(cubes, aside), dot(*[[each * each for each in upward]] * 2)]
        to_goal = difference(columns_of(readings[Goal.name]), cube)
        seen = [*pose.position, *closing[:2], *forward[:2], *offset, *nearby, *turned, *to_goal]
        return rows_of(seen, readings[Goal.name])
