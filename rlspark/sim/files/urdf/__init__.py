"""URDF, as ROS means it."""

from rlspark.sim.files.urdf.building import build
from rlspark.sim.files.urdf.gathering import gather

__all__ = ["build", "gather"]
