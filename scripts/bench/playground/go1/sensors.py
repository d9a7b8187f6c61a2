"""What Playground observes as Go1's last action."""

import numpy as np

from rlspark.robots.robot import Robot
from rlspark.sim.simulation import Array
from rlspark.tasks.mirror import Mirror
from rlspark.tasks.sensors import Moment, Sensor


class EarlierAction(Sensor):
    """The task's `earlier_actions`. What Playground observes as the last action is the one before the last."""

    name = "earlier_action"

    def at_rest(self, robot: Robot) -> Array:
        return np.zeros(len(robot.actuator_names))

    def measure(self, moment: Moment) -> Array:
        return np.asarray(vars(moment.task)["earlier_actions"])

    def mirror(self, joints: Mirror) -> Mirror:
        return joints
