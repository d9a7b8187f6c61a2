"""One wild reward does not set the scale of PPO's others."""

import gymnasium
import numpy as np

import rlspark


class Glitch(gymnasium.Env):
    """Its rewards are noise, but for the one of its 3,000th step."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, reward):
        self.reward, self.steps = reward, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        reward = self.reward if self.steps == 3000 else self.np_random.normal()
        return np.zeros(1, np.float32), reward, True, False, {}


def scale_after(reward):
    rl, algorithm = rlspark.InlineContext(), rlspark.PPO(num_envs=1, horizon=2048, epochs=1, hidden=(4,))
    state = algorithm.init(rlspark.Simulator(Glitch, reward=reward), seed=0)
    for _ in range(2):
        state, _ = algorithm.step(rl, state)
    return state.returns.reward_scale


def test_a_reward_counts_in_full_up_to_a_thousand_deviations_and_no_further():
    scales = [scale_after(reward) for reward in (0, -640, -1e12)]
    np.testing.assert_allclose(scales, 1 / np.sqrt(1 + np.array([0, 640, 1000]) ** 2 / 4096), rtol=0.05)
