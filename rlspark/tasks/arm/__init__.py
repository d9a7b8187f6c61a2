"""Tasks that take any arm with a gripper, and the parts from which a task of your own is made."""

from rlspark.tasks.arm.arm import Arm
from rlspark.tasks.arm.lift import Lift
from rlspark.tasks.arm.modes import ArmChanges, ArmTargets, HandChanges

__all__ = ["Arm", "ArmChanges", "ArmTargets", "HandChanges", "Lift"]
