"""From a robot's files and settings to its `Description`: the base, the floor, the start, collisions and motors."""

from rlspark.sim.scene.building import describe
from rlspark.sim.scene.settings import SceneSettings

__all__ = ["SceneSettings", "describe"]
