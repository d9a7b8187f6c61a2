"""Where the view looks, and from how far."""

import math

import numpy as np

from rlspark.robots.rotations import rotate
from rlspark.runs.viewer.figures import Figure, Poses
from rlspark.sim.simulation import Array

# The view trails a robot by this long, so that it does not shake with each step.
_TRAIL_SECONDS = 0.25
_LEAST_SIZE = 0.1


class Framing:
    """It is fitted to the robot's start, and then follows the robot.

    Attributes:
        size: The diagonal of the box round the robot at its start.
        centre: The point that the view looks at.
    """

    def __init__(self, figure: Figure, poses: Poses) -> None:
        points = [poses.positions[list(figure.framed)], poses.marks]
        for shape in (each for each in figure.shapes if each.body in figure.framed):
            points.append(poses.positions[shape.body] + rotate(poses.orientations[shape.body], shape.vertices))
        lowest, highest = np.vstack(points).min(axis=0), np.vstack(points).max(axis=0)
        self.size = max(float(np.linalg.norm(highest - lowest)), _LEAST_SIZE)
        self.centre: Array = (lowest + highest) / 2
        self._followed = figure.followed
        self._above_body = np.array([0, 0, self.centre[2] - poses.positions[figure.followed or 0, 2]])

    def follow(self, poses: Poses, seconds: float) -> None:
        """Moves after the robot, `seconds` of the simulation later. It jumps to one that starts again elsewhere."""
        if self._followed is None:
            return
        way = poses.positions[self._followed] + self._above_body - self.centre
        has_jumped = seconds <= 0 or np.linalg.norm(way) > self.size
        self.centre = self.centre + way * (1 if has_jumped else 1 - math.exp(-seconds / _TRAIL_SECONDS))
