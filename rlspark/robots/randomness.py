"""Random numbers for many worlds at once, and the differences between episodes that are drawn from them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlspark.core.errors import InputError
from rlspark.core.splitmix import random_bits
from rlspark.core.validation import NonNegative, Positive, Settings, setting
from rlspark.policy.parameters import Array
from rlspark.robots.robot import Robot


class Random:
    """Draws a row for each world. A row depends only on that world's seed, its step and the draws before it."""

    def __init__(self, seeds: Array, steps: Array) -> None:
        self._seeds, self._positions = seeds[:, None], steps[:, None] << 32

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: int | None = None) -> Array:
        """Float32 [worlds, size], or without `size` [worlds, *shape of the bounds]."""
        shape = np.broadcast_shapes(np.shape(low), np.shape(high)) if size is None else (size,)
        bits = random_bits(self._seeds, self._positions + np.arange(1, math.prod(shape) + 1))
        self._positions = self._positions + math.prod(shape)
        shares = (bits >> 40).astype(np.float32).reshape(len(bits), *shape) * 2.0**-24
        return np.asarray(np.asarray(low, np.float32) + shares * np.subtract(high, low, dtype=np.float32))

    def normal(self, size: int | None = None) -> Array:
        """Standard normal, by Box and Muller's transform."""
        radius = np.sqrt(-2 * np.log(1 - self.uniform(size=size)))
        return np.asarray(radius * np.cos(self.uniform(0, math.tau, size)))


@dataclass(frozen=True, kw_only=True)
class Randomisation(Settings):
    """How episodes differ. Everything is drawn uniformly, for each world at each reset."""

    mass: tuple[Positive, Positive] = setting((1.0, 1.0), "The range of a factor on each link's mass and inertia.")
    friction: tuple[NonNegative, NonNegative] = setting((1.0, 1.0), "The range of the floor's friction.")
    motor_strength: tuple[NonNegative, NonNegative] = setting((1.0, 1.0), "The range of a factor on each torque.")
    joint_positions: NonNegative = setting(0.0, "How far each joint may start from the start pose.")
    base_velocity: NonNegative = setting(0.0, "The most that the base starts with, along and about each axis.")
    push: NonNegative = setting(0.0, "The most that a push adds to the base's velocity, along x and along y.")
    push_seconds: Positive = setting(5.0, "The time between pushes.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, bounds in vars(self).items():
            if isinstance(bounds, tuple) and bounds[0] > bounds[1]:
                raise InputError(f"Randomisation's {name} is {bounds}. Give the lower bound first.")

    def draw(self, robot: Robot, random: Random) -> dict[str, Any]:
        """The keywords of `worlds.reset`."""
        joints = len(robot.joint_names)
        offsets = random.uniform(-self.joint_positions, self.joint_positions, joints)
        speeds = ("base_velocity", "base_angular_velocity") if self.base_velocity else ()
        return {
            "joint_positions": np.clip(robot.start_pose + offsets, *robot.joint_limits),
            "mass_scale": random.uniform(*self.mass, len(robot.link_names)),
            "friction": random.uniform(*self.friction),
            "motor_strength": random.uniform(*self.motor_strength, len(robot.actuator_names)),
            **{name: random.uniform(-self.base_velocity, self.base_velocity, 3) for name in speeds},
        }
