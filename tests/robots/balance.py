"""A task that is quick to build, for tests to change one method of."""

import numpy as np

import rlspark


class Balance(rlspark.RobotTask):
    robot = rlspark.Robot("cartpole.urdf", fixed_base=True)
    randomisation = rlspark.Randomisation(mass=(0.8, 1.2), joint_positions=0.1)
    max_episode_steps, action_size = 300, 1

    def start(self, state, options):
        self.goal = self.random.uniform(-1, 1)

    def control(self, actions):
        return actions * (100, 0)

    def reward(self, state, actions):
        return {"alive": 1.0, "miss": -0.2 * np.abs(state.joint_positions[:, 0] - self.goal)}

    def terminated(self, state):
        return np.abs(state.joint_positions[:, 1]) > 0.5

    def observe(self, state):
        return np.column_stack([state.joint_positions, state.joint_velocities, self.goal])


def variant(**members):
    return type("Variant", (Balance,), members)
