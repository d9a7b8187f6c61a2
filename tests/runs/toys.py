"""A cheap algorithm and environment for tests of the run machinery."""

from dataclasses import dataclass
from typing import NamedTuple

import gymnasium
import numpy as np

import rlspark
from rlspark.policy.normaliser import Normaliser


class Moments(NamedTuple):
    steps: int
    mean: object


class Reach(gymnasium.Env):
    """Five steps, each rewarded for an action near `target` times the observation."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, target=0.5, api_token=None, extra=None):
        if target > 100:
            raise ValueError("target is out of reach")
        self.target = target

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        self.seen = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        self.left -= 1
        return self.seen, -abs(float(action[0]) - self.target * float(self.seen[0])), False, not self.left, {}


@dataclass(frozen=True)
class Wander:
    """A random walk of the weights, which shows any repeated or missing iteration."""

    scale: float = 0.1
    hidden: tuple[int, ...] = ()
    ballast: int = 0
    fail_at: int | None = None

    def init(self, env, seed):
        weights = np.zeros((env.observations.size, env.actions.size), np.float32)
        return {"env": env, "seed": seed, "count": 0, "weights": weights, "ballast": np.zeros(self.ballast)}

    def step(self, rl, state):
        count = state["count"] + 1
        if count == self.fail_at:
            raise ArithmeticError("the loss is NaN")
        noise = np.random.default_rng([state["seed"], count]).normal(size=state["weights"].shape)
        weights = (state["weights"] + self.scale * noise).astype(np.float32)
        metrics = {"steps": 10, "mean_return": float(count), "norm": np.abs(weights).sum(), "note": "not a number"}
        return {**state, "count": count, "weights": weights}, metrics

    def policy(self, state):
        env, weights = state["env"], state["weights"]
        layers = [(weights, np.zeros(weights.shape[1], np.float32))]
        return rlspark.Policy(layers, "tanh", Normaliser.empty(len(weights)), env.observations, env.actions)

    def init_from(self, state, policy):
        return {**state, "weights": policy.layers[0][0]}


def contents(folder):
    """Every file of a folder, to show that nothing changed."""
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def timeless(records):
    return [{name: value for name, value in record.items() if name != "seconds"} for record in records]
