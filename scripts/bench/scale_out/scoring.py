"""A policy's score over many episodes, on the compiled engine, where they take seconds."""

import numpy as np

import rlspark
from rlspark.envs.engines import make_batch
from rlspark.rollout.forward import shared_forward
from rlspark.tasks.batch import Summary

_EPISODES, _FIRST_SEED = 1024, 900_000


def score(env: rlspark.Simulator, policy: rlspark.Policy) -> dict[str, float]:
    """Each world's first episode counts."""
    worlds, forward = make_batch(env, _EPISODES), shared_forward(policy, rlspark.Collector(env).block)
    observations = worlds.reset(np.arange(_EPISODES), _FIRST_SEED + np.arange(_EPISODES), None)
    memories = np.zeros((_EPISODES, 0), np.float32)
    is_first, returns = np.ones(_EPISODES, bool), np.zeros(_EPISODES)
    summaries: list[Summary] = []
    while is_first.any():
        step = worlds.step(policy.actions.decode(forward(observations, memories)[0]))
        observations, ended = step.observations.copy(), step.terminated | step.truncated
        returns += is_first * step.rewards
        summaries += worlds.summaries(np.flatnonzero(ended & is_first))
        is_first &= ~ended
        if len(rows := np.flatnonzero(ended)):
            observations[rows] = worlds.reset(rows, rows, None)
    worlds.close()
    return {"return": float(returns.mean()), "success": float(np.mean([each["is_success"] for each in summaries]))}
