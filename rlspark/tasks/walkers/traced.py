"""A walker's start and step as code to be compiled: Bullet's dynamics, read as the stock task reads PyBullet."""

import math
import os
from dataclasses import dataclass
from functools import reduce
from hashlib import sha256
from pathlib import Path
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
    loop,
    maximum,
    minimum,
    select,
    sqrt,
    vector,
)
from rlspark.sim.splitmix import random_bits
from rlspark.tasks.walkers.rules import BODY_FEATURES, OBSERVATION_BOUND, Rules, Sensed

_START_RADIANS = 0.1
# The compiler's cache knows only the source of rlspark.sim.
_TRACED_FILES = ("episodes.py", "kernels.py", "rules.py", "traced.py")
_SOURCE = sha256(b"".join(Path(__file__).with_name(name).read_bytes() for name in _TRACED_FILES)).digest()


@dataclass(frozen=True)
class Walker:
    """All that is needed to compile a stock environment, without PyBullet. Links have the model's numbers."""

    model: Model
    rules: Rules
    motors: tuple[int, ...]
    """The link that each action turns."""
    torso: int
    feet: tuple[int, ...]

    @classmethod
    def read(cls, stock: Any) -> "Walker":
        """From an unwrapped stock environment that has been reset. It is left as it was."""
        # Imported here so that a process that only compiles never loads PyBullet.
        import pybullet_data

        from rlspark.sim.bullet.reading import read_scene, read_walker_model

        rules, robot = Rules.read(stock), stock.robot
        ((floor, _),) = stock.ground_ids
        scene = read_scene(Body(stock.physicsClientId, floor))
        path = os.path.join(pybullet_data.getDataPath(), "mjcf", robot.model_xml)
        return cls(
            model=read_walker_model(Body(stock.physicsClientId, *robot.objects), path, scene),
            rules=rules,
            motors=tuple(joint.jointIndex + 1 for joint in robot.ordered_joints),
            torso=robot.robot_body.bodyPartIndex + 1,
            feet=tuple(foot.bodyPartIndex + 1 for foot in robot.feet),
        )

    @property
    def key(self) -> bytes:
        """All that its kernels depend on, for the compiler's cache."""
        return _SOURCE + repr(self).encode()

    @property
    def action_size(self) -> int:
        return len(self.motors)

    @property
    def observation_size(self) -> int:
        return BODY_FEATURES + 2 * len(self.motors) + len(self.feet)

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
        self.metres = buffer.reserve(2)  # the distance and the trailing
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
        self._start_height[0] = walker.rules.health.start_height or pose.torso[2]
        return _clipped(self._observe(pose, [0.0] * len(walker.feet)))

    def step(self, actions: Vector) -> tuple[Vector, Scalar, Condition]:
        """The observation, the reward and whether the robot has fallen. The reward is NaN if anything is not finite."""
        feet = [self._touches_floor(foot) for foot in self._walker.feet]
        potential = self._potential[0]
        observation = self._observe(self._move(actions), feet)
        gain = self._potential[0] - potential
        reward, fallen = self._walker.rules.judge(observation, self._start_height[0], gain, list(actions), select)
        finite = sum(map(abs, [*observation, self.metres[0]])) < math.inf
        return _clipped(observation), select(finite, reward, math.nan), fallen

    def _move(self, actions: Vector) -> _Pose:
        torques = vector(*[0.0] * len(self._model.dof_links))
        for dof, gain, action in zip(self._dofs, self._walker.rules.gains, actions, strict=True):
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

    def _observe(self, pose: _Pose, feet: list[Scalar]) -> list[Scalar]:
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
        self.metres[0] = torso[0] - self._start_x[0]
        self.metres[1] = maximum(torso[0] - pose.hindmost_foot, 0.0)

        level = maximum(norm(rotation[:2, 0]), 1e-9)
        angles, speeds = self.state.joint_positions, self.state.velocities
        sensed = Sensed(
            height=torso[2],
            velocity=list(velocity),
            roll=atan2(rotation[2, 1], rotation[2, 2]),
            pitch=atan2(-rotation[2, 0], level),
            heading=list(rotation[:2, 0] / level),
            part_sum=list(part_sum),
            motors=[(angles[dof - model.base_dofs], speeds[dof]) for dof in self._dofs],
            feet=feet,
        )
        observation, self._potential[0] = walker.rules.observe(sensed, self._start_height[0], sqrt)
        return observation


def _clipped(observation: list[Scalar]) -> Vector:
    return vector(*(clip(x, -OBSERVATION_BOUND, OBSERVATION_BOUND) for x in observation))
