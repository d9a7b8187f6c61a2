"""The calls with which ae386ab wrote runs/."""

from functools import partial

import gymnasium

import rlspark
from rlspark.deeprm import ENV_ID, DeepRM

WALKER = "Walker2DBulletEnv-v0"
PPO = rlspark.PPO(num_envs=4, horizon=4, minibatch=8, epochs=1, hidden=(4,))
ES = rlspark.ES(pairs=2, horizon=10, hidden=(4,))
DEEPRM = DeepRM(hidden=4, jobsets=2, jobsets_per_task=2, episodes=2)
RUNS = {
    "ppo-continuous": (rlspark.Simulator("Pendulum-v1", g=9.0), PPO, {"seed": 3}),
    "ppo-discrete": ("CartPole-v1", PPO, {"eval_every": 16, "eval_episodes": 1}),
    "ppo-walker": (WALKER, PPO, {}),
    "es": ("Pendulum-v1", ES, {"seed": 5}),
    "es-walker": (WALKER, ES, {}),
    "ars": ("CartPole-v1", rlspark.ARS(pairs=2, horizon=10), {}),
    "averaging-ppo": ("CartPole-v1", rlspark.LocalAveraging(PPO, replicas=2, iterations=1, prune_episodes=1), {}),
    "averaging-es": ("Pendulum-v1", rlspark.LocalAveraging(ES, replicas=2, iterations=1, prune=0, bits=8), {}),
    "deeprm": (rlspark.Simulator(ENV_ID, rate=0.6, ticks=8, slots=3), DEEPRM, {"seed": 2}),
    "partial": (partial(gymnasium.make, "Pendulum-v1", g=2), ES, {}),
}
