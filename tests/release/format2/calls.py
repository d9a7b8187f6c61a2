"""The calls with which 8605cd1 wrote runs/. They are made in the folder that holds balance.py."""

import jax.numpy as jnp
import numpy as np

import rlspark
from rlspark.deeprm import ENV_ID, DeepRM


class OneLayer:
    """A user's own JAX network."""

    def init(self, rng, observation, outputs, gain):
        return {"weights": rng.normal(size=(observation.shape[-1], outputs))}

    def apply(self, parameters, observation, memory):
        return jnp.tanh(observation @ parameters["weights"]), memory

    def initial_memory(self):
        return np.zeros(0, np.float32)


class Lagged:
    """A user's own algorithm, which keeps the collector's state and its last experience."""

    def init(self, env, seed):
        worlds = rlspark.Collector(env).init(2, seed)
        return {"env": env, "weights": np.zeros((3, 1), np.float32), "worlds": worlds, "last": None}

    def step(self, rl, state):
        collector = rlspark.Collector(state["env"])
        worlds, experience = collector.collect(rl, state["worlds"], self.policy(state), 4, 0.5)
        last = state["last"] or experience
        weights = state["weights"] + np.float32(0.1 * np.mean(last.rewards[..., None] * last.samples))
        after = state | {"weights": weights, "worlds": worlds, "last": experience}
        return after, collector.metrics(worlds, since=state["worlds"])

    def policy(self, state):
        env, layer = state["env"], (state["weights"], np.zeros(1, np.float32))
        return rlspark.Policy([layer], "tanh", rlspark.Normaliser.empty(3), env.observations, env.actions)


def ppo(**settings):
    return rlspark.PPO(**{"num_envs": 2, "horizon": 4, "minibatch": 8, "epochs": 1, "hidden": (4,)} | settings)


WALKER = "Walker2DBulletEnv-v0"
ES = rlspark.ES(pairs=2, horizon=10, hidden=(4,))
SAC = rlspark.SAC(rounds=2, updates_per_step=0.02, minibatch=8, buffer_size=1000, warm_up_steps=100, hidden=(4,))
DEEPRM = DeepRM(hidden=4, jobsets=2, jobsets_per_task=2, episodes=2)
RUNS = {
    "a1": ("rlspark.tasks.a1:Walk", ppo(), {}),
    "kuka": ("rlspark.tasks.kuka:Reach", ppo(), {}),
    "own-task": ("balance.py:Balance", ppo(), {"seed": 1}),
    "own-task-stock": ("balance.py:Balance", ppo(), {"engine": "stock"}),
    "mjcf-task": ("arms.py:Fold", ES, {"engine": "stock"}),
    "mimic-task": ("arms.py:Grip", ES, {"engine": "stock"}),
    "own-worlds": ("arms.py:Swing", ES, {}),
    "ppo-walker": (WALKER, ppo(), {}),
    "ppo-gru": ("CartPole-v1", ppo(network="gru"), {"eval_every": 8, "eval_episodes": 1, "keep_every": 16}),
    "ppo-own-network": (rlspark.Simulator("Pendulum-v1", g=9.0), ppo(network=OneLayer()), {}),
    "own-algorithm": ("Pendulum-v1", Lagged(), {}),
    "sac": ("Pendulum-v1", SAC, {"seed": 3}),
    "es": ("Pendulum-v1", ES, {"seed": 5}),
    "ars": ("CartPole-v1", rlspark.ARS(pairs=2, horizon=10), {}),
    "averaging-ppo": ("CartPole-v1", rlspark.LocalAveraging(ppo(), replicas=2, iterations=1, prune_episodes=1), {}),
    "averaging-es": ("Pendulum-v1", rlspark.LocalAveraging(ES, replicas=2, iterations=1, prune=0, bits=8), {}),
    "deeprm": (rlspark.Simulator(ENV_ID, rate=0.6, ticks=8, slots=3), DEEPRM, {"seed": 2}),
}
