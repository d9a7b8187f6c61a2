"""A fast engine for the five PyBullet walkers, with the physics, observations and rewards of the stock environments.

The stock step makes about 60 calls to PyBullet and 100 to NumPy, which take twice as long as the physics. This one
makes six to PyBullet and does its arithmetic in plain floats, which beats NumPy at a handful of worlds.
"""

import math
from collections.abc import Callable
from operator import mul
from typing import Any, cast

import numpy as np

from rlspark.envs.bullet.stock import unmodified_walker
from rlspark.envs.info import Summary
from rlspark.envs.simulator import Simulator
from rlspark.envs.world import Options
from rlspark.envs.worlds import GymnasiumWorlds, Transition
from rlspark.policy.parameters import Array
from rlspark.sim.bullet.client import import_pybullet

# The stock code compares in float32, so the boundary lies halfway to the next float32.
_AT_LIMIT = float(np.float32(0.99)) + 2.0**-25


class BulletWorlds(GymnasiumWorlds, engine="pybullet"):
    priority = 1

    @classmethod
    def accepts(cls, simulator: Simulator) -> bool:
        return unmodified_walker(simulator.spec, simulator.kwargs) is not None

    def step(self, actions: Array, rows: Array | None = None) -> Transition:
        chosen = self._chosen(rows)
        torques = (np.minimum(np.maximum(actions, -1.0), 1.0) * chosen[0].gains).tolist()
        # All the physics and then all the Python: taking turns would keep pushing each out of the CPU's caches.
        for world, row in zip(chosen, torques, strict=True):
            world.move(row)
        flat, rewards, terminated, truncated = zip(*map(_Walker.observe, chosen, actions.tolist()), strict=True)
        observations = np.array(flat, np.float32)
        # Clipping hides an infinite position or speed, but the reward shows it.
        np.maximum(np.minimum(observations, 5.0, out=observations), -5.0, out=observations)
        records = observations.view(self.simulator.observations.dtype)[:, 0]
        return Transition(records, np.array(rewards), np.array(terminated), np.array(truncated))

    def _make(self) -> Any:
        return _Walker(self.simulator)


class _Walker:
    """One stock environment, which loads and resets the robot. Every constant is read from it."""

    def __init__(self, simulator: Simulator) -> None:
        self.env = simulator.make()
        self._stock = cast(Any, self.env.unwrapped)
        self._engine = import_pybullet()
        robot = self._stock.robot
        self._client: int = self._stock.physicsClientId
        (self._body,) = robot.objects
        ((self._floor, _),) = self._stock.ground_ids
        self._torso: int = robot.robot_body.bodyPartIndex
        self._links = [
            link for link in range(self._engine.getNumJoints(self._body, self._client)) if link != self._torso
        ]
        self._part_count = len(robot.parts)
        self._feet: list[int] = [foot.bodyPartIndex for foot in robot.feet]
        self._joints = [joint.jointIndex for joint in robot.ordered_joints]
        self._ranges = [(joint.lowerLimit, 2 / (joint.upperLimit - joint.lowerLimit)) for joint in robot.ordered_joints]
        # Chaos magnifies any rounding of a torque, so each robot keeps the precision that the stock code gives it.
        if hasattr(robot, "motor_power"):
            self.gains = np.array([power * robot.power for power in robot.motor_power], np.float32)
        else:
            self.gains = np.array([robot.power * joint.power_coef for joint in robot.ordered_joints])
        self._alive_bonus: Callable[[float, float], float] = robot.alive_bonus
        self._can_fall = type(robot).__name__ != "HalfCheetah"
        self._time_limit = (self.env.spec and self.env.spec.max_episode_steps) or math.inf
        self._steps = 0
        self.x = self.start_x = 0.0
        self._exclude_empty_links()

    def _exclude_empty_links(self) -> None:
        """Half the links have no mass or shape and only carry a joint, yet the engine tests them for collisions."""
        for link in (-1, *self._links):
            if self._engine.getDynamicsInfo(self._body, link, self._client)[0] == 0:
                self._engine.setCollisionFilterGroupMask(self._body, link, 0, 0, self._client)

    def reset(self, seed: int, options: Options = None) -> Array:
        observation: Array = self._stock.reset(seed=int(seed))[0]
        robot = self._stock.robot
        robot.feet_contact = robot.feet_contact.tolist()
        self._start_height = float(robot.initial_z)
        self._to_target = float(robot.walk_target_dist)
        self.x = self.start_x = float(robot.body_real_xyz[0])
        self._steps = 0
        return observation

    def close(self) -> None:
        self.env.close()

    def summary(self) -> Summary:
        return {}

    def distance(self) -> float:
        return self.x - self.start_x

    def trailing(self) -> float:
        feet = self._engine.getLinkStates(self._body, self._feet, 0, 0, self._client)
        return max(0.0, self.x - float(min(foot[0][0] for foot in feet)))

    def move(self, torques: list[float]) -> None:
        self._engine.setJointMotorControlArray(
            self._body, self._joints, self._engine.TORQUE_CONTROL, forces=torques, physicsClientId=self._client
        )
        self._engine.stepSimulation(self._client)

    def observe(self, action: list[float]) -> tuple[list[float], float, bool, bool]:
        """The unclipped observation, the reward, `terminated` and `truncated` of the step that `move` has made."""
        engine, body, client, stock = self._engine, self._body, self._client, self._stock
        robot = stock.robot
        if self._torso < 0:
            (x, y, z), orientation = engine.getBasePositionAndOrientation(body, client)
            vx, vy, vz = engine.getBaseVelocity(body, client)[0]
        else:
            (x, y, z), orientation, _, _, _, _, (vx, vy, vz), _ = engine.getLinkState(body, self._torso, 1, 0, client)
        # The robot's place is the mean of its parts, among which the stock code counts the floor, at the origin.
        sum_x, sum_y = x, y
        for link in engine.getLinkStates(body, self._links, 0, 0, client):
            position = link[0]
            sum_x += position[0]
            sum_y += position[1]
        ahead = robot.walk_target_x - sum_x / self._part_count
        aside = robot.walk_target_y - sum_y / self._part_count
        roll, pitch, yaw = engine.getEulerFromQuaternion(orientation)
        bearing = math.atan2(aside, ahead) - yaw
        cos, sin = math.cos(yaw), math.sin(yaw)
        observation = [z - self._start_height, math.sin(bearing), math.cos(bearing)]
        observation += (0.3 * (cos * vx + sin * vy), 0.3 * (cos * vy - sin * vx), 0.3 * vz, roll, pitch)

        states = engine.getJointStates(body, self._joints, client)
        at_limit, work = 0, 0.0
        for state, (lowest, scale), command in zip(states, self._ranges, action, strict=True):
            angle, speed = (state[0] - lowest) * scale - 1.0, 0.1 * state[1]
            observation += (angle, speed)
            at_limit += abs(angle) > _AT_LIMIT
            work += abs(command * speed)

        # Both the observation and the alive bonus see the foot contacts of the step before.
        observation += robot.feet_contact
        alive = self._alive_bonus(z, pitch)
        touching = [point[3] for point in engine.getContactPoints(body, self._floor, -2, -2, client)]
        robot.feet_contact = [1.0 if foot in touching else 0.0 for foot in self._feet]

        to_target = math.hypot(ahead, aside)
        progress = (self._to_target - to_target) / stock.scene.dt
        effort = stock.electricity_cost * work + stock.stall_torque_cost * sum(map(mul, action, action))
        reward = alive + progress + effort / len(action) + stock.joints_at_limit_cost * at_limit
        self._to_target, self.x = to_target, x
        self._steps += 1
        return observation, reward, self._can_fall and alive < 0, self._steps >= self._time_limit
