"""The two parts of Playground's observation that rlspark has no sensor for."""

import numpy as np

from rlspark.robots.robot import Robot
from rlspark.robots.state import RobotState
from rlspark.sim.simulation import Array
from rlspark.tasks.mirror import VECTOR, Mirror
from rlspark.tasks.sensors import Moment, Sensor

IMU_POSITION = np.array([-0.01592, -0.06659, -0.00617], np.float32)
# A spin of the base, times this, is the velocity that it adds at the IMU.
_LEVER = np.cross(np.eye(3, dtype=np.float32), IMU_POSITION)


def imu_velocity(state: RobotState) -> Array:
    """In the base's axes."""
    return np.asarray(state.local_velocity + np.einsum("wi,ij->wj", state.local_angular_velocity, _LEVER))


class Velocimeter(Sensor):
    """The velocity of the IMU. That sits to the right of the base's centre, so its mirror image is only a near one."""

    name = "velocity"

    def at_rest(self, robot: Robot) -> Array:
        return np.zeros(3)

    def measure(self, moment: Moment) -> Array:
        return imu_velocity(moment.state)

    def mirror(self, joints: Mirror) -> Mirror:
        return VECTOR


class EarlierAction(Sensor):
    """The task's `earlier_actions`. What Playground observes as the last action is the one before the last."""

    name = "earlier_action"

    def at_rest(self, robot: Robot) -> Array:
        return np.zeros(len(robot.actuator_names))

    def measure(self, moment: Moment) -> Array:
        return np.asarray(vars(moment.task)["earlier_actions"])

    def mirror(self, joints: Mirror) -> Mirror:
        return joints
