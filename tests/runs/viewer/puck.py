"""A puck on ice that is told a speed, with a policy that is written and not learnt.

Nothing slows it sideways, so a push shows for as long as its episode lasts.
"""

from pathlib import Path

import numpy as np

import rlspark

FILE = Path(__file__).with_suffix(".xml")
MARKUP = "<img src=x id=injected>"


class Puck(rlspark.RobotTask):
    robot = rlspark.Robot(FILE, substeps=2)
    max_episode_steps = 50

    def start(self, state, options):
        self.command = self.random.uniform(-0.2, 0.2, 1)

    def update(self, state, actions):
        self.command = np.where(self.steps[:, None] % 20, self.command, self.random.uniform(-0.2, 0.2, 1))

    def reward(self, state, actions):
        return {"speed": -np.abs(self.observe(state)[:, 0]), MARKUP: 1.0}

    def observe(self, state):
        return self.command - state.local_velocity[:, :1]

    def play_sliders(self):
        return {"command": [("Forward, m/s", -1, 2)]}


def policy(gain=1.0):
    env = rlspark.Simulator(Puck)
    layer = np.full((1, 1), gain, np.float32), np.zeros(1, np.float32)
    return rlspark.Policy([layer], "tanh", rlspark.Normaliser.empty(1), env.observations, env.actions)
