"""What runs in EnvPool's own Python. It imports nothing of rlspark."""

from collections.abc import Callable

import envpool
import numpy as np
import onnxruntime
from numpy.typing import NDArray

from scripts.bench import Samples

Rows = NDArray[np.float64]

_TASK = "Go1JoystickFlatTerrain-v1"
_WORLDS = 10
_ACTION_SCALE = 0.5
# The parts of EnvPool's observation, under the names of the controller's inputs.
_PARTS = {
    "velocity": slice(0, 3),
    "gyro": slice(3, 6),
    "gravity": slice(6, 9),
    "joint_positions": slice(9, 21),
    "joint_velocities": slice(21, 33),
    "earlier_action": slice(33, 45),
    "command": slice(45, 48),
}


class Actor:
    """An ONNX controller as a function of EnvPool's 48 numbers. Its memory is always zeros, so it knows no more."""

    def __init__(self, file: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(file, options)
        self._pose = np.array(self._session.get_modelmeta().custom_metadata_map["default_joint_pos"].split(","), float)
        self._memory_size = next(each.shape[1] for each in self._session.get_inputs() if each.name == "memory")

    def __call__(self, observations: Rows) -> Rows:
        inputs = {name: observations[:, part] for name, part in _PARTS.items()}
        inputs["joint_positions"] = inputs["joint_positions"] + self._pose
        inputs["memory"] = np.zeros((len(observations), self._memory_size))
        [targets] = self._session.run(
            ["joint_targets"], {name: each.astype(np.float32) for name, each in inputs.items()}
        )
        return np.asarray((targets - self._pose) / _ACTION_SCALE)


def play(actor: Callable[[Rows], Rows], episodes: int, seed: int) -> Samples:
    """Each world's first episodes count. Taking the first to end would favour the short ones."""
    worlds = min(episodes, _WORLDS)
    pool = envpool.make(_TASK, env_type="gymnasium", num_envs=worlds, num_threads=1, seed=seed)
    left = np.bincount(np.arange(episodes) % worlds)
    returns = np.zeros(worlds)
    played: Samples = {"return": [], "fell": []}
    observations, _ = pool.reset()
    while left.any():
        # The step after an episode's last one resets its world, and pays nothing.
        observations, rewards, terminated, truncated, _ = pool.step(actor(observations["state"]))
        returns += rewards
        for world in np.flatnonzero((terminated | truncated) & (left > 0)):
            played["return"].append(float(returns[world]))
            played["fell"].append(float(terminated[world]))
            returns[world] = 0
            left[world] -= 1
    return played


def score(file: str, episodes: int, seed: int) -> Samples:
    return play(Actor(file), episodes, seed)


def record(actions: list[list[list[float]]], seed: int) -> dict[str, object]:
    """The privileged observations, without noise, and the reward's terms along [steps, worlds, 12] actions."""
    pool = envpool.make(
        _TASK, env_type="gymnasium", num_envs=len(actions[0]), num_threads=1, seed=seed, noise_level=0.0
    )
    observations = [pool.reset()[0]["privileged_state"].tolist()]
    terms: dict[str, list[list[float]]] = {}
    for action in actions:
        observation, *_, info = pool.step(np.array(action))
        observations.append(observation["privileged_state"].tolist())
        for key in (key for key in info if key.startswith("reward_")):
            terms.setdefault(key.removeprefix("reward_"), []).append(info[key].tolist())
    return {"observations": observations, "terms": terms}
