"""A part of Playground's observations that rlspark has no sensor for."""

from dataclasses import dataclass

import numpy as np

from rlspark.robots.robot import Robot
from rlspark.robots.state import RobotState
from rlspark.sim.simulation import Array
from rlspark.tasks.mirror import VECTOR, Mirror
from rlspark.tasks.sensors import Moment, Sensor


@dataclass(frozen=True, kw_only=True)
class Velocimeter(Sensor):
    """The velocity of an IMU in the base's axes. Where that sits off centre, its mirror image is only a near one."""

    name = "velocity"
    position: tuple[float, float, float]

    def velocity(self, state: RobotState) -> Array:
        # A spin of the base, times this, is the velocity that it adds at the IMU.
        lever = np.cross(np.eye(3), self.position).astype(np.float32)
        return np.asarray(state.local_velocity + np.einsum("wi,ij->wj", state.local_angular_velocity, lever))

    def at_rest(self, robot: Robot) -> Array:
        return np.zeros(3)

    def measure(self, moment: Moment) -> Array:
        return self.velocity(moment.state)

    def mirror(self, joints: Mirror) -> Mirror:
        return VECTOR
