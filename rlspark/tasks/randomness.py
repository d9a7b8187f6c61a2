"""Random numbers for many worlds at once, and the differences between episodes that are drawn from them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from rlspark.errors import InputError, unknown_name
from rlspark.policy.parameters import Array
from rlspark.robots.robot import Robot
from rlspark.settings import Finite, NonNegative, Positive, Settings, setting
from rlspark.sim import splitmix

Factors = tuple[NonNegative, NonNegative]
_NOMINAL = (1.0, 1.0)
Seconds = Annotated[float, Meta(ge=0, le=1)]
# The key of a reset's options under which any of `Randomisation`'s settings can be given.
OPTION = "randomisation"


class Stream(IntEnum):
    """With one for each method, a draw that one makes only when some world needs it cannot shift another's draws."""

    PLACEMENT_AND_START = 0
    CONTROL = 1
    REWARD = 2
    TERMINATED = 3
    INFO = 4
    UPDATE = 5
    OBSERVE = 6
    FIRST_PUSH = 7
    DELAY = 8
    SENSORS = 9
    TERRAIN = 10
    TEACHER_SENSORS = 15


class Random:
    """Draws a row for each world. A row depends only on that world's seed, its step and the draws before it."""

    def __init__(self, seeds: Array, steps: Array) -> None:
        self._origins = splitmix.origins(seeds, steps << 32)[:, None]
        self._drawn = 0

    def select(self, stream: int) -> Self:
        """Goes to the start of one of the step's 16 streams."""
        self._drawn = stream << 28
        return self

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: int | None = None) -> Array:
        """Float32 [worlds, size], or without `size` [worlds, *shape of the bounds]."""
        start = np.asarray(low, np.float32)
        span = np.asarray(high, np.float32) - start
        shape = span.shape if size is None else (size,)
        bits = self._bits(math.prod(shape))
        shares = (bits >> 40).astype(np.float32).reshape(len(bits), *shape) * 2.0**-24
        return np.asarray(start + shares * span)

    def normal(self, size: int | None = None) -> Array:
        """Standard normal, by Box and Muller's transform."""
        radius = np.sqrt(-2 * np.log(1 - self.uniform(size=size)))
        return np.asarray(radius * np.cos(self.uniform(0, math.tau, size)))

    def noise(self, size: int) -> Array:
        """Uniform between -1 and 1 in 65,536 levels, for a quarter of the work."""
        levels = self._bits(-(-size // 4)).view(np.int16)[:, :size]
        return np.multiply(levels, 2.0**-15, dtype=np.float32)

    def _bits(self, count: int) -> Array:
        positions = np.arange(self._drawn + 1, self._drawn + count + 1, dtype=np.uint64)
        self._drawn += count
        return splitmix.bits_after(self._origins, positions)


@dataclass(frozen=True, kw_only=True)
class Randomisation(Settings):
    """How episodes differ. Everything is drawn uniformly, for each world at each reset.

    A range of factors on something that the robot has none of is refused, as is a push or a payload on a fixed base.
    """

    mass: tuple[Positive, Positive] = setting(_NOMINAL, "The range of a factor on each link's mass and inertia.")
    payload: tuple[NonNegative, NonNegative] = setting(
        (0.0, 0.0),
        "The range of kilograms on the trunk, which is the heaviest link that is welded to the base. They are spread "
        "as its own mass is.",
    )
    centre_of_mass: tuple[Finite, Finite] = setting((0.0, 0.0), "The range of its shift in each link, along each axis.")
    friction: Factors = setting(_NOMINAL, "The range of a factor on the sliding friction of all contacts.")
    motor_strength: Factors = setting(_NOMINAL, "The range of a factor on each actuator's force, after its limit.")
    kp: Factors = setting(_NOMINAL, "The range of a factor on each servo's position gain.")
    kd: Factors = setting(_NOMINAL, "The range of a factor on each servo's velocity gain.")
    armature: Factors = setting(_NOMINAL, "The range of a factor on each joint's armature.")
    damping: Factors = setting(_NOMINAL, "The range of a factor on each joint's damping.")
    joint_friction: Factors = setting(_NOMINAL, "The range of a factor on each joint's dry friction.")
    object_mass: tuple[Positive, Positive] = setting(_NOMINAL, "The range of a factor on each object's mass.")
    object_size: tuple[Positive, Positive] = setting(
        _NOMINAL, "The range of a factor on each free object's lengths. Sizes cannot vary in PyBullet or on a terrain."
    )
    delay: tuple[Seconds, Seconds] = setting(
        (0.0, 0.0),
        "The range of seconds that a command takes to reach the motors, in whole substeps. Until the first arrives, "
        "they have `robot.start_controls`, or an action mode's `targets`.",
    )
    joint_positions: NonNegative = setting(0.0, "How far each joint may start from the start pose.")
    base_velocity: NonNegative = setting(0.0, "The most that the base starts with, along and about each axis.")
    push: NonNegative = setting(0.0, "The most that a push adds to the base's velocity, along x and along y.")
    push_seconds: Positive = setting(
        5.0,
        "The time between pushes. An episode's first comes at a random time within this, or within the time limit if "
        "that is shorter.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, bounds in vars(self).items():
            if isinstance(bounds, tuple) and bounds[0] > bounds[1]:
                raise InputError(f"Randomisation's {name} is {bounds}. Give the lower bound first.")

    def overridden(self, options: Mapping[str, object]) -> Self:
        """With the settings that a reset's options give. One number in place of a range holds it fixed."""
        changes = options.get(OPTION, {})
        if not isinstance(changes, Mapping):
            raise InputError(f'The option {OPTION} must be a dict, such as {{"delay": 0.02}}, not {changes!r}.')
        for name in changes.keys() - (known := [field.name for field in fields(self)]):
            raise unknown_name(f"key of the option {OPTION}", str(name), known)
        ranges = {name: (value, value) for name, value in changes.items() if np.ndim(value) < np.ndim(vars(self)[name])}
        return replace(self, **{**changes, **ranges})

    def check(self, robot: Robot) -> None:
        """Raises `InputError` for a range or a push that could change nothing in this robot."""
        if self.push and not robot.is_floating:
            raise InputError(f"The base of {robot.name} is fixed, so it cannot be pushed. Leave out push.")
        if self.payload[1] and not robot.is_floating:
            raise InputError(f"The base of {robot.name} is fixed, so a payload on it changes nothing. Leave it out.")
        for name, objects in _varied_objects(robot).items():
            if getattr(self, f"object_{name}") != _NOMINAL and not objects:
                raise InputError(f"{robot.name} has no object whose {name} could vary. Leave object_{name} out.")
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
        joints, links, actuators, _ = robot.description.sizes
        offsets = random.uniform(-self.joint_positions, self.joint_positions, joints)
        speeds = ("base_velocity", "base_angular_velocity") if self.base_velocity else ()
        start: dict[str, Any] = {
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
        if self.payload[1]:
            trunk = trunk_of(robot)
            start["mass_scale"][:, trunk] += random.uniform(*self.payload) / float(robot.description.masses[trunk])
        if robot.object_names:
            start["objects"] = self._draw_objects(robot, random)
        return start

    def _draw_objects(self, robot: Robot, random: Random) -> dict[str, dict[str, Array]]:
        """Every object has a dict, to which a task can add its place."""
        objects: dict[str, dict[str, Array]] = {name: {} for name in robot.object_names}
        for quantity, names in _varied_objects(robot).items():
            low, high = getattr(self, f"object_{quantity}")
            for name in names if (low, high) != _NOMINAL else ():
                objects[name][f"{quantity}_scale"] = random.uniform(low, high)
        return objects


def _varied_objects(robot: Robot) -> dict[str, list[str]]:
    objects, trees = robot.description.objects, robot.description.model.body_treeid
    return {
        "mass": [each.name for each in objects if trees[each.body] >= 0],
        "size": [each.name for each in objects if each.free_joint is not None],
    }


def trunk_of(robot: Robot) -> int:
    """The heaviest link that is welded to the base. A URDF's base is often a frame with no mass."""
    welds = robot.description.model.body_weldid[list(robot.description.links)]
    return int(np.argmax(robot.description.masses * (welds == welds[0])))
