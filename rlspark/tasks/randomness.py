"""Random numbers for many worlds at once, and the differences between episodes that are drawn from them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.robots.robot import Robot
from rlspark.settings import Finite, NonNegative, Positive, Settings, setting
from rlspark.sim.splitmix import random_bits

Factors = tuple[NonNegative, NonNegative]
_NOMINAL = (1.0, 1.0)


class Random:
    """Draws a row for each world. A row depends only on that world's seed, its step and the draws before it."""

    def __init__(self, seeds: Array, steps: Array) -> None:
        self._seeds, self._start = seeds[:, None], steps[:, None] << 32
        self._drawn = 0

    def select(self, stream: int) -> None:
        """Goes to the start of one of the step's 16 streams."""
        self._drawn = stream << 28

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: int | None = None) -> Array:
        """Float32 [worlds, size], or without `size` [worlds, *shape of the bounds]."""
        shape = np.broadcast_shapes(np.shape(low), np.shape(high)) if size is None else (size,)
        bits = random_bits(self._seeds, self._start + self._drawn + np.arange(1, math.prod(shape) + 1))
        self._drawn += math.prod(shape)
        shares = (bits >> 40).astype(np.float32).reshape(len(bits), *shape) * 2.0**-24
        return np.asarray(np.asarray(low, np.float32) + shares * np.subtract(high, low, dtype=np.float32))

    def normal(self, size: int | None = None) -> Array:
        """Standard normal, by Box and Muller's transform."""
        radius = np.sqrt(-2 * np.log(1 - self.uniform(size=size)))
        return np.asarray(radius * np.cos(self.uniform(0, math.tau, size)))


@dataclass(frozen=True, kw_only=True)
class Randomisation(Settings):
    """How episodes differ. Everything is drawn uniformly, for each world at each reset."""

    mass: tuple[Positive, Positive] = setting(_NOMINAL, "The range of a factor on each link's mass and inertia.")
    centre_of_mass: tuple[Finite, Finite] = setting((0.0, 0.0), "The range of its shift in each link, along each axis.")
    friction: Factors = setting(_NOMINAL, "The range of a factor on the sliding friction of all contacts.")
    motor_strength: Factors = setting(_NOMINAL, "The range of a factor on each actuator's force.")
    kp: Factors = setting(_NOMINAL, "The range of a factor on each servo's position gain.")
    kd: Factors = setting(_NOMINAL, "The range of a factor on each servo's velocity gain.")
    armature: Factors = setting(_NOMINAL, "The range of a factor on each joint's armature.")
    damping: Factors = setting(_NOMINAL, "The range of a factor on each joint's damping.")
    joint_friction: Factors = setting(_NOMINAL, "The range of a factor on each joint's dry friction.")
    joint_positions: NonNegative = setting(0.0, "How far each joint may start from the start pose.")
    base_velocity: NonNegative = setting(0.0, "The most that the base starts with, along and about each axis.")
    push: NonNegative = setting(0.0, "The most that a push adds to the base's velocity, along x and along y.")
    push_seconds: Positive = setting(5.0, "The time between pushes. An episode's first comes at a random time.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, bounds in vars(self).items():
            if isinstance(bounds, tuple) and bounds[0] > bounds[1]:
                raise InputError(f"Randomisation's {name} is {bounds}. Give the lower bound first.")

    def check(self, robot: Robot) -> None:
        """Raises `InputError` for a range or a push that could change nothing in this robot."""
        if self.push and not robot.is_floating:
            raise InputError(f"The base of {robot.name} is fixed, so it cannot be pushed. Leave out push.")
        model = robot.description.model
        dofs = model.jnt_dofadr[list(robot.description.joints)]
        nominal = {
            "kp": model.actuator_biasprm[:, 1],
            "kd": model.actuator_biasprm[:, 2],
            "armature": model.dof_armature[dofs],
            "damping": model.dof_damping[dofs],
            "joint_friction": model.dof_frictionloss[dofs],
        }
        for name, values in nominal.items():
            if getattr(self, name) != _NOMINAL and not values.any():
                raise InputError(
                    f"Randomisation's {name} is a range of factors, and {robot.name} has no {name} to multiply. "
                    "Give it one in its file or its settings, or leave the range out."
                )

    def draw(self, robot: Robot, random: Random) -> dict[str, Any]:
        """The keywords of `worlds.reset`."""
        joints, links, actuators = robot.description.sizes
        offsets = random.uniform(-self.joint_positions, self.joint_positions, joints)
        speeds = ("base_velocity", "base_angular_velocity") if self.base_velocity else ()
        start = {
            "joint_positions": np.clip(robot.start_pose + offsets, *robot.joint_limits),
            "mass_scale": random.uniform(*self.mass, links),
            "friction": random.uniform(*self.friction),
            "motor_strength": random.uniform(*self.motor_strength, actuators),
            **{name: random.uniform(-self.base_velocity, self.base_velocity, 3) for name in speeds},
        }
        # These are drawn only where they are set, so that the draws of a task without them stay as they were stored.
        if any(self.centre_of_mass):
            start["com_offset"] = random.uniform(*self.centre_of_mass, 3 * links).reshape(-1, links, 3)
        sizes = {"kp": actuators, "kd": actuators, "armature": joints, "damping": joints, "joint_friction": joints}
        for name, size in sizes.items():
            low, high = getattr(self, name)
            if (low, high) != _NOMINAL:
                start[f"{name}_scale"] = random.uniform(low, high, size)
        return start
