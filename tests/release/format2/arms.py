"""A user's own robots, with a joint that has no motor in the file, and a robot that is used without a task."""

from pathlib import Path

import gymnasium
import numpy as np

import rlspark

HERE = Path(__file__).parent


class Fold(rlspark.RobotTask):
    robot = rlspark.Robot(HERE / "arm.xml", fixed_base=True, kp=5, kd=0.1)
    max_episode_steps = 10

    def reward(self, state, actions):
        return {"miss": -np.abs(state.joint_positions - 1).sum(axis=1)}

    def observe(self, state):
        return state.joint_positions


class Grip(Fold):
    robot = rlspark.Robot("franka_panda/panda.urdf", fixed_base=True, kp=50, kd=1)


class Swing(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,)), gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self):
        self.worlds = rlspark.Robot(HERE / "arm.xml", fixed_base=True).worlds(1, "stock")

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.worlds.reset().joint_positions[0].astype(np.float32), {}

    def step(self, action):
        self.steps += 1
        angles = self.worlds.step([action]).joint_positions[0].astype(np.float32)
        return angles, -float(angles[0]), False, self.steps >= 10, {}

    def close(self):
        self.worlds.close()
