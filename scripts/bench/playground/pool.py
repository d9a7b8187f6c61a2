"""Plays episodes in EnvPool. It runs in EnvPool's own Python, and imports nothing of rlspark."""

from collections.abc import Callable

import envpool
import numpy as np
import onnxruntime
from numpy.typing import NDArray

from scripts.bench import Samples

Rows = NDArray[np.float64]

_WORLDS = 10
_ACTION_SCALE = 0.5


def open_model(file: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options)


class Controller:
    """An ONNX controller as a function of a joystick task's observation. Its memory is always zeros."""

    def __init__(self, file: str, parts: dict[str, slice]) -> None:
        self._session, self._parts = open_model(file), parts
        self._pose = np.array(self._session.get_modelmeta().custom_metadata_map["default_joint_pos"].split(","), float)
        self._memory_size = next(each.shape[1] for each in self._session.get_inputs() if each.name == "memory")

    def __call__(self, observations: Rows) -> Rows:
        inputs = {name: observations[:, part] for name, part in self._parts.items()}
        inputs["joint_positions"] = inputs["joint_positions"] + self._pose
        inputs["memory"] = np.zeros((len(observations), self._memory_size))
        [targets] = self._session.run(
            ["joint_targets"], {name: each.astype(np.float32) for name, each in inputs.items()}
        )
        return np.asarray((targets - self._pose) / _ACTION_SCALE)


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
