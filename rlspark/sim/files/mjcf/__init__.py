"""MJCF, which MuJoCo reads itself. What is done here is to find its files, and to leave out what is only seen."""

from rlspark.sim.files.mjcf.building import build
from rlspark.sim.files.mjcf.gathering import gather

__all__ = ["build", "gather"]
