"""Plays episodes in EnvPool. It runs in EnvPool's own Python, and imports nothing of rlspark."""

from collections.abc import Callable

import envpool
import numpy as np
import onnxruntime
from numpy.typing import NDArray

from scripts.bench import Samples

Rows = NDArray[np.float64]

_WORLDS = 10


def open_model(file: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options)


def play(task: str, actor: Callable[[Rows], Rows], episodes: int, seed: int) -> Samples:
    """Each world's first episodes count. Taking the first to end would favour the short ones."""
    worlds = min(episodes, _WORLDS)
    pool = envpool.make(task, env_type="gymnasium", num_envs=worlds, num_threads=1, seed=seed)
    left = np.bincount(np.arange(episodes) % worlds)
    returns = np.zeros(worlds)
    played: Samples = {"return": [], "fell": []}
    observations, _ = pool.reset()
    while left.any():
        state = observations["state"] if isinstance(observations, dict) else observations
        # The step after an episode's last one resets its world, and pays nothing.
        observations, rewards, terminated, truncated, _ = pool.step(actor(state))
        returns += rewards
        for world in np.flatnonzero((terminated | truncated) & (left > 0)):
            played["return"].append(float(returns[world]))
            played["fell"].append(float(terminated[world]))
            returns[world] = 0
            left[world] -= 1
    return played
