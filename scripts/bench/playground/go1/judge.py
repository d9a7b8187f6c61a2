"""What runs in EnvPool's own Python. It imports nothing of rlspark."""

import envpool
import numpy as np

from scripts.bench import Samples
from scripts.bench.playground.pool import Rows, open_model, play

_TASK = "Go1JoystickFlatTerrain-v1"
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
        self._session = open_model(file)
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


def score(file: str, episodes: int, seed: int) -> Samples:
    return play(_TASK, Actor(file), episodes, seed)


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
