"""The stock task of PyBullet's five walkers: its start, observation, reward and ending, as code to be compiled."""

import math
import os
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlspark.sim.algebra import join, norm, point_velocity
from rlspark.sim.bullet.client import Body
from rlspark.sim.bullet.kinematics import Kinematics, forward_kinematics
from rlspark.sim.bullet.model import Model
from rlspark.sim.bullet.state import Scales, State
from rlspark.sim.bullet.stepping import substep
from rlspark.sim.compiler import (
    Buffer,
    Condition,
    Scalar,
    Table,
    Vector,
    atan2,
    clip,
    equal,
    loop,
    maximum,
    minimum,
    select,
    vector,
)
from rlspark.sim.splitmix import random_bits

_START_RADIANS = 0.1
_OBSERVATION_BOUND = 5.0


@dataclass(frozen=True)
class _Rules:
    """What the stock task has in its code, where it cannot be read."""

    min_height: float = -math.inf
    max_pitch: float = math.inf
    lifted_feet: tuple[int, ...] = ()
    """The "feet" that cost the alive bonus if they touch the floor."""
    alive_bonus: float = 1.0
    can_fall: bool = True
    start_height: float | None = None
    """What the observed height is measured from, if not from the height at the start."""


_RULES = {
    "Walker2D": _Rules(min_height=0.8, max_pitch=1.0),
    "Hopper": _Rules(min_height=0.8, max_pitch=1.0),
    "HalfCheetah": _Rules(max_pitch=1.0, lifted_feet=(1, 2, 4, 5), can_fall=False),
    "Ant": _Rules(min_height=0.26),
    "Humanoid": _Rules(min_height=0.78, alive_bonus=2.0, start_height=0.8),
}


@dataclass(frozen=True)
class Walker:
    """All that is needed to compile a stock environment, without PyBullet. Links have the model's numbers."""

    model: Model
    rules: _Rules
    motors: tuple[int, ...]
    """The link that each action turns."""
    gains: tuple[float, ...]
    torso: int
    feet: tuple[int, ...]
    part_count: int
    target: tuple[float, float]
    electricity_cost: float
    stall_cost: float
    limit_cost: float

    @classmethod
    def read(cls, stock: Any) -> "Walker":
        """From an unwrapped stock environment that has been reset. It is left as it was."""
        # Imported here so that a process that only compiles never loads PyBullet.
        import pybullet_data

        from rlspark.sim.bullet.reading import read_scene, read_walker_model

        robot, name = stock.robot, type(stock.robot).__name__
        if name not in _RULES:
            raise ValueError(f"The compiled engine has no task for the robot {name}. It has {', '.join(_RULES)}.")
        if not hasattr(stock, "ground_ids"):
            raise ValueError(f"{name} is not loaded yet. Reset its environment before reading it.")
        ((floor, _),) = stock.ground_ids
        scene = read_scene(Body(stock.physicsClientId, floor))
        path = os.path.join(pybullet_data.getDataPath(), "mjcf", robot.model_xml)
        powers = getattr(robot, "motor_power", [joint.power_coef for joint in robot.ordered_joints])
        return cls(
            model=read_walker_model(Body(stock.physicsClientId, *robot.objects), path, scene),
            rules=_RULES[name],
            motors=tuple(joint.jointIndex + 1 for joint in robot.ordered_joints),
            gains=tuple(robot.power * power for power in powers),
            torso=robot.robot_body.bodyPartIndex + 1,
            feet=tuple(foot.bodyPartIndex + 1 for foot in robot.feet),
            part_count=len(robot.parts),
            target=(robot.walk_target_x, robot.walk_target_y),
            electricity_cost=stock.electricity_cost,
            stall_cost=stock.stall_torque_cost,
            limit_cost=stock.joints_at_limit_cost,
        )

    @property
    def action_size(self) -> int:
        return len(self.motors)

    @property
    def observation_size(self) -> int:
        return 8 + 2 * len(self.motors) + len(self.feet)

    def start_angles(self, seeds: ArrayLike) -> NDArray[np.float32]:
        """[seeds, motors], uniform as in the stock reset, from a hash of the seed and the motor's number."""
        bits = random_bits(np.asarray(seeds)[:, None], np.arange(1, len(self.motors) + 1))
        return (bits.view(np.int64) * (_START_RADIANS / 2**63)).astype(np.float32)


@dataclass(frozen=True)
class _Pose:
    """What the task takes from the links' poses, which PyBullet gives as they were before the last substep."""

    torso: Vector
    rotation: Vector
    link_sum: Vector
    """Of the x and y of all links but the base."""
    hindmost_foot: Scalar


class WalkerTask:
    """Lays out a world in `buffer`, and traces its `start` and its `step`. Its contact points come last."""

    def __init__(self, walker: Walker, buffer: Buffer) -> None:
        self._walker, self._model = walker, walker.model
        self._dofs = [walker.model.dof_links.index(link) for link in walker.motors]
        self._start_x, self._start_height, self._potential = (buffer.reserve(1) for _ in range(3))
        self.distance, self.trailing = buffer.reserve(1), buffer.reserve(1)
        self.state = State(walker.model, buffer)

    def start(self, angles: Vector) -> Vector:
        """Begins an episode at rest, with the motors at these angles. Returns the observation."""
        walker, model, state = self._walker, self._model, self.state
        by_link = dict(zip(walker.motors, angles, strict=True))
        state.joint_positions.store(by_link.get(link, 0.0) for link in model.joints)
        state.velocities.store([0.0] * len(model.dof_links))
        if model.floating:
            state.base_position.store(model.links[0].pivot)
            state.base_orientation.store(model.links[0].orientation)
        with loop(state.point_counts.rows) as manifold:
            state.point_counts[manifold, 0] = 0.0
        pose = self._pose(forward_kinematics(model, state))
        self._start_x[0] = pose.torso[0]
        self._start_height[0] = walker.rules.start_height or pose.torso[2]
        return _clipped(self._observe(pose, vector(*[0.0] * len(walker.feet))))

    def step(self, actions: Vector) -> tuple[Vector, Scalar, Condition]:
        """The observation, the reward and whether the robot has fallen. The reward is NaN if anything is not finite."""
        walker, model, rules = self._walker, self._model, self._walker.rules
        # The stock task sees the contacts of the step before.
        feet = vector(*map(self._touches_floor, walker.feet))
        potential = self._potential[0]
        observation = self._observe(self._move(actions), feet)

        height, pitch = observation[0] + self._start_height[0], observation[7]
        angles, speeds = observation[8 : -len(feet)].reshape(-1, 2).T
        alive = (height > rules.min_height) & (abs(pitch) < rules.max_pitch)
        alive &= equal(sum(feet[foot] for foot in rules.lifted_feet), 0)
        progress = (self._potential[0] - potential) / (model.scene.substep_seconds * model.scene.substeps)
        effort = walker.electricity_cost * sum(abs(actions * speeds)) + walker.stall_cost * (actions @ actions)
        at_limit = sum(select(abs(angle) > 0.99, 1.0, 0.0) for angle in angles)
        reward = (
            select(alive, rules.alive_bonus, -1.0) + progress + effort / len(actions) + walker.limit_cost * at_limit
        )
        finite = sum(abs(join(observation, self.distance[0]))) < math.inf
        return _clipped(observation), select(finite, reward, math.nan), ~alive & rules.can_fall

    def _move(self, actions: Vector) -> _Pose:
        torques = vector(*[0.0] * len(self._model.dof_links))
        for dof, gain, action in zip(self._dofs, self._walker.gains, actions, strict=True):
            torques[dof] = gain * clip(action, -1.0, 1.0)
        last = Table(15)
        with loop(self._model.scene.substeps):
            kinematics, _ = substep(self._model, Scales.none(self._model), self.state, torques)
            last.store(join(*vars(self._pose(kinematics)).values()))
        x = last.load()
        return _Pose(x[:3], x[3:12].reshape(3, 3), x[12:14], x[14])

    def _pose(self, kinematics: Kinematics) -> _Pose:
        origin, frames = kinematics.origin, kinematics.frames
        torso = frames[self._walker.torso]
        link_sum = sum((frame.position for frame in frames[1:]), origin * (len(frames) - 1))
        hindmost = reduce(minimum, (frames[foot].position[0] for foot in self._walker.feet))
        return _Pose(origin + torso.position, torso.rotation, link_sum[:2], origin[0] + hindmost)

    def _touches_floor(self, link: int) -> Scalar:
        shapes = [number for number, shape in enumerate(self._model.shapes) if shape.link == link]
        return minimum(sum(self.state.point_counts[number, 0] for number in shapes), 1.0)

    def _observe(self, pose: _Pose, feet: Vector) -> Vector:
        """The observation before clipping. Also brings the potential, the distance and the trailing up to date."""
        walker, model = self._walker, self._model
        now = forward_kinematics(model, self.state)
        frame = now.frames[walker.torso]
        velocity = point_velocity(frame.velocity, frame.position)
        if walker.torso:
            # PyBullet takes a link's fresh velocity in its own frame, and turns that by the stale rotation.
            torso, rotation, part_sum = pose.torso, pose.rotation, pose.link_sum
            velocity = rotation @ (frame.rotation.T @ velocity)
        else:
            torso, rotation, part_sum = now.origin, frame.rotation, pose.link_sum + now.origin[:2]
        self.distance[0] = torso[0] - self._start_x[0]
        self.trailing[0] = maximum(torso[0] - pose.hindmost_foot, 0.0)

        # The robot's place is the mean of its parts, among which the stock code counts the floor, at the origin.
        place, target = part_sum / walker.part_count, vector(*walker.target)
        remaining = norm(target - place)
        # This is |target| - remaining, without the cancellation.
        self._potential[0] = place @ (2 * target - place) / (norm(target) + remaining)

        level = maximum(norm(rotation[:2, 0]), 1e-9)
        cos_yaw, sin_yaw = rotation[:2, 0] / level
        unyaw = vector([cos_yaw, sin_yaw], [-sin_yaw, cos_yaw])
        cos_bearing, sin_bearing = unyaw @ (target - place) / remaining
        roll, pitch = atan2(rotation[2, 1], rotation[2, 2]), atan2(-rotation[2, 0], level)
        body = join(sin_bearing, cos_bearing, 0.3 * join(unyaw @ velocity[:2], velocity[2]), roll, pitch)
        return join(torso[2] - self._start_height[0], body, *map(self._observe_motor, self._dofs), feet)

    def _observe_motor(self, dof: int) -> Vector:
        limits = self._model.joints[self._model.dof_links[dof]].limits
        assert limits
        angle = self.state.joint_positions[dof - self._model.base_dofs]
        return vector((angle - limits[0]) * (2 / (limits[1] - limits[0])) - 1, 0.1 * self.state.velocities[dof])


def _clipped(observation: Vector) -> Vector:
    return vector(*(clip(x, -_OBSERVATION_BOUND, _OBSERVATION_BOUND) for x in observation))
