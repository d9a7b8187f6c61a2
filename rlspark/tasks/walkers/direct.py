"""The walkers in PyBullet itself, without the stock environments' Python.

The stock step makes about 60 calls to PyBullet and 100 to NumPy, which take twice as long as the physics. This one
makes six to PyBullet and does its arithmetic in plain floats, which beats NumPy at a handful of worlds.
It also takes the links that have no shape out of collision detection.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rlspark.policy.observations import Observations
from rlspark.policy.parameters import Array
from rlspark.sim.bullet.client import import_pybullet
from rlspark.tasks.batch import Env, EnvBatch, Options, Summary, Transition
from rlspark.tasks.time_limit import time_limit
from rlspark.tasks.walkers import odometer
from rlspark.tasks.walkers.rules import OBSERVATION_BOUND, Rules, Sensed


class DirectWalkers(EnvBatch):
    def __init__(self, make: Callable[[], Env]) -> None:
        self._make = make
        self._worlds: list[_Walker] = []

    def resize(self, size: int) -> None:
        while len(self._worlds) > size:
            self._worlds.pop().env.close()
        while len(self._worlds) < size:
            self._worlds.append(_Walker(self._make()))
        self.size = size

    def reset(self, rows: Array, seeds: Array, options: Options = None) -> Array:
        observations = [world.reset(seed) for world, seed in zip(self._chosen(rows), seeds, strict=True)]
        return self._records(np.array(observations, np.float32))

    def step(self, actions: Array, rows: Array | None = None) -> Transition:
        chosen = self._chosen(rows)
        torques = (np.minimum(np.maximum(actions, -1.0), 1.0) * chosen[0].gains).tolist()
        # All the physics and then all the Python: taking turns would keep pushing each out of the CPU's caches.
        for world, row in zip(chosen, torques, strict=True):
            world.move(row)
        flat, rewards, terminated, truncated = zip(*map(_Walker.finish_step, chosen, actions.tolist()), strict=True)
        observations = np.array(flat, np.float32)
        # Clipping hides an infinite position or speed, but the reward shows it.
        np.minimum(observations, OBSERVATION_BOUND, out=observations)
        np.maximum(observations, -OBSERVATION_BOUND, out=observations)
        return Transition(self._records(observations), np.array(rewards), np.array(terminated), np.array(truncated))

    def summaries(self, rows: Array) -> list[Summary]:
        return [world.summary() for world in self._chosen(rows)]

    def _chosen(self, rows: Array | None) -> list["_Walker"]:
        return self._worlds if rows is None else [self._worlds[row] for row in rows.tolist()]

    def _records(self, observations: Array) -> Array:
        return observations.view(self._worlds[0].layout.dtype)[:, 0]


class _Walker:
    """One stock environment, which loads and resets the robot."""

    def __init__(self, env: Env) -> None:
        stock: Any = env.unwrapped
        robot = stock.robot
        self.env, self._stock, self._rules = env, stock, Rules.read(stock)
        self.layout = Observations.box(*stock.observation_space.shape)
        # Chaos magnifies any rounding of a torque, so each robot keeps the precision that the stock code gives it.
        self.gains = np.array(self._rules.gains, np.float32 if hasattr(robot, "motor_power") else np.float64)
        self._time_limit = time_limit(env)

        self._engine = import_pybullet()
        self._client: int = stock.physicsClientId
        (self._body,) = robot.objects
        ((self._floor, _),) = stock.ground_ids
        self._torso: int = robot.robot_body.bodyPartIndex
        links = range(self._engine.getNumJoints(self._body, self._client))
        self._links = [link for link in links if link != self._torso]
        self._feet: list[int] = [foot.bodyPartIndex for foot in robot.feet]
        self._joints = [joint.jointIndex for joint in robot.ordered_joints]
        self._exclude_empty_links()

    def _exclude_empty_links(self) -> None:
        """Half the links have no mass or shape and only carry a joint, yet the engine tests them for collisions."""
        for link in (-1, *self._links):
            if self._engine.getDynamicsInfo(self._body, link, self._client)[0] == 0:
                self._engine.setCollisionFilterGroupMask(self._body, link, 0, 0, self._client)

    def reset(self, seed: int) -> Array:
        observation: Array = self._stock.reset(seed=int(seed))[0]
        robot = self._stock.robot
        self._contacts: list[float] = robot.feet_contact.tolist()
        self._start_height = float(robot.initial_z)
        self._potential = math.hypot(*self._rules.target) - float(robot.walk_target_dist)
        self._x = self._start_x = float(robot.body_real_xyz[0])
        self._steps = 0
        return observation

    def summary(self) -> Summary:
        feet = self._engine.getLinkStates(self._body, self._feet, 0, 0, self._client)
        hindmost = min(float(foot[0][0]) for foot in feet)
        return odometer.summary(self._x - self._start_x, max(0.0, self._x - hindmost))

    def move(self, torques: list[float]) -> None:
        self._engine.setJointMotorControlArray(
            self._body, self._joints, self._engine.TORQUE_CONTROL, forces=torques, physicsClientId=self._client
        )
        self._engine.stepSimulation(self._client)

    def finish_step(self, action: list[float]) -> tuple[list[float], float, bool, bool]:
        """The unclipped observation, the reward, `terminated` and `truncated` of the step that `move` has made."""
        rules = self._rules
        observation, potential = rules.observe(self._sense(), self._start_height, math.sqrt)
        reward, fallen = rules.judge(observation, self._start_height, potential - self._potential, action, _select)
        self._potential = potential
        self._steps += 1
        return observation, reward, fallen, self._steps >= self._time_limit

    def _sense(self) -> Sensed:
        engine, body, client = self._engine, self._body, self._client
        if self._torso < 0:
            (x, y, z), orientation = engine.getBasePositionAndOrientation(body, client)
            velocity = engine.getBaseVelocity(body, client)[0]
        else:
            (x, y, z), orientation, _, _, _, _, velocity, _ = engine.getLinkState(body, self._torso, 1, 0, client)
        self._x = x
        for link in engine.getLinkStates(body, self._links, 0, 0, client):
            position = link[0]
            x += position[0]
            y += position[1]
        roll, pitch, yaw = engine.getEulerFromQuaternion(orientation)
        motors = engine.getJointStates(body, self._joints, client)
        earlier_contacts = self._contacts
        touching = [point[3] for point in engine.getContactPoints(body, self._floor, -2, -2, client)]
        self._contacts = [1.0 if foot in touching else 0.0 for foot in self._feet]
        return Sensed(z, velocity, roll, pitch, (math.cos(yaw), math.sin(yaw)), (x, y), motors, earlier_contacts)


def _select(condition: bool, a: float, b: float) -> float:
    return a if condition else b
