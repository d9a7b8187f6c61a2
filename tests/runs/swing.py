"""A small task, full of the NumPy whose rounding follows the CPU."""

import numpy as np

import rlspark

MIXING = np.random.default_rng(0).normal(size=(4, 24)).astype(np.float32)


class Swing(rlspark.RobotTask):
    robot = rlspark.Robot("cartpole.urdf", fixed_base=True)
    randomisation = rlspark.Randomisation(mass=(0.8, 1.2), joint_positions=0.1)
    max_episode_steps, action_size = 20, 1

    def control(self, actions):
        return actions * (100, 0)

    def reward(self, state, actions):
        return {"upright": np.exp(np.cos(state.joint_positions[:, 1]))}

    def observe(self, state):
        joints = np.column_stack([state.joint_positions, state.joint_velocities])
        # A product for each world, so that no other world changes its rounding.
        return np.arctan(np.sin(joints[:, None] @ MIXING)[:, 0])
