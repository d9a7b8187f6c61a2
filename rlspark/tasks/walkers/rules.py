"""The walkers' observation, reward and ending, as the stock environments define them.

They are plain arithmetic, so the direct engine runs them on floats and the compiler traces them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import mul
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Number: TypeAlias = float
"""A float, or a traced value that stands for one in each lane of a kernel."""

OBSERVATION_BOUND = 5.0
BODY_FEATURES = 8

_PITCH = 7
# The stock code compares in float32, so the boundary lies halfway to the next float32.
_AT_LIMIT = float(np.float32(0.99)) + 2.0**-25


class Sensed(NamedTuple):
    """What an engine reads of one robot, in world axes.

    Attributes:
        height, velocity, roll, pitch: The torso's.
        heading: The cosine and the sine of its yaw.
        part_sum: The sum of the x and of the y of all parts.
        motors: The angle and the speed of each.
        feet: For each, 1 if it touched the floor in the step before, as in the stock code, and else 0.
    """

    height: Number
    velocity: Sequence[Number]
    roll: Number
    pitch: Number
    heading: Sequence[Number]
    part_sum: Sequence[Number]
    motors: Sequence[Sequence[Number]]
    feet: Sequence[Number]


@dataclass(frozen=True)
class Health:
    """When a robot earns its alive bonus. The stock task has this in its code, where it cannot be read.

    Attributes:
        lifted_feet: The "feet" that cost the bonus if they touch the floor.
        can_fall: Whether the episode ends with the bonus.
        start_height: What the observed height is measured from, if not from the height at the start.
    """

    min_height: float = -math.inf
    max_pitch: float = math.inf
    lifted_feet: tuple[int, ...] = ()
    bonus: float = 1.0
    can_fall: bool = True
    start_height: float | None = None


_HEALTH = {
    "Walker2D": Health(min_height=0.8, max_pitch=1.0),
    "Hopper": Health(min_height=0.8, max_pitch=1.0),
    "HalfCheetah": Health(max_pitch=1.0, lifted_feet=(1, 2, 4, 5), can_fall=False),
    "Ant": Health(min_height=0.26),
    "Humanoid": Health(min_height=0.78, bonus=2.0, start_height=0.8),
}


@dataclass(frozen=True)
class Rules:
    """One robot's task.

    Attributes:
        gains: The torque of each motor at an action of 1.
        ranges: The lowest angle of each motor, and 2 over the width of its range.
        part_count: The stock code counts the floor among the parts, at the origin.
    """

    health: Health
    gains: tuple[float, ...]
    ranges: tuple[tuple[float, float], ...]
    part_count: int
    target: tuple[float, float]
    step_seconds: float
    electricity_cost: float
    stall_cost: float
    limit_cost: float

    @classmethod
    def read(cls, stock: Any) -> "Rules":
        """From an unwrapped stock environment that has been reset."""
        robot, name = stock.robot, type(stock.robot).__name__
        if name not in _HEALTH:
            raise ValueError(f"The compiled engine has no task for the robot {name}. It has {', '.join(_HEALTH)}.")
        if not hasattr(stock, "ground_ids"):
            raise ValueError(f"{name} is not loaded yet. Reset its environment before reading it.")
        joints = robot.ordered_joints
        powers = getattr(robot, "motor_power", [joint.power_coef for joint in joints])
        return cls(
            health=_HEALTH[name],
            gains=tuple(robot.power * power for power in powers),
            ranges=tuple((joint.lowerLimit, 2 / (joint.upperLimit - joint.lowerLimit)) for joint in joints),
            part_count=len(robot.parts),
            target=(robot.walk_target_x, robot.walk_target_y),
            step_seconds=stock.scene.dt,
            electricity_cost=stock.electricity_cost,
            stall_cost=stock.stall_torque_cost,
            limit_cost=stock.joints_at_limit_cost,
        )

    def observe(
        self, sensed: Sensed, start_height: Number, sqrt: Callable[[Number], Number]
    ) -> tuple[list[Number], Number]:
        """The observation before clipping, and the potential: how much nearer the target it is than the origin is."""
        target_x, target_y = self.target
        x, y = sensed.part_sum[0] / self.part_count, sensed.part_sum[1] / self.part_count
        ahead, aside = target_x - x, target_y - y
        remaining = sqrt(ahead * ahead + aside * aside)
        # This is |target| - remaining, without the cancellation.
        potential = (x * (2 * target_x - x) + y * (2 * target_y - y)) / (math.hypot(*self.target) + remaining)

        cos, sin = sensed.heading
        vx, vy, vz = sensed.velocity
        observation = [
            sensed.height - start_height,
            (cos * aside - sin * ahead) / remaining,
            (cos * ahead + sin * aside) / remaining,
            0.3 * (cos * vx + sin * vy),
            0.3 * (cos * vy - sin * vx),
            0.3 * vz,
            sensed.roll,
            sensed.pitch,
        ]
        for motor, (lowest, scale) in zip(sensed.motors, self.ranges, strict=True):
            observation += ((motor[0] - lowest) * scale - 1, 0.1 * motor[1])
        observation += sensed.feet
        return observation, potential

    def judge(
        self,
        observation: Sequence[Number],
        start_height: Number,
        potential_gain: Number,
        actions: Sequence[Number],
        select: Callable[[bool, Number, Number], Number],
    ) -> tuple[Number, bool]:
        """The reward of a step, and whether the robot has fallen. `select(condition, a, b)` is `a if ... else b`."""
        health, first_foot = self.health, BODY_FEATURES + 2 * len(actions)
        angles = observation[BODY_FEATURES:first_foot:2]
        speeds = observation[BODY_FEATURES + 1 : first_foot : 2]

        is_high = observation[0] + start_height > health.min_height
        is_upright = abs(observation[_PITCH]) < health.max_pitch
        is_off_knees = sum([observation[first_foot + foot] for foot in health.lifted_feet]) <= 0
        alive = select(is_high & is_upright & is_off_knees, health.bonus, -1.0)

        progress = potential_gain / self.step_seconds
        work = sum(map(abs, map(mul, actions, speeds)))
        effort = self.electricity_cost * work + self.stall_cost * sum(map(mul, actions, actions))
        at_limit = sum([select(abs(angle) > _AT_LIMIT, 1.0, 0.0) for angle in angles])
        reward = alive + progress + effort / len(actions) + self.limit_cost * at_limit
        return reward, (alive < 0) & health.can_fall
