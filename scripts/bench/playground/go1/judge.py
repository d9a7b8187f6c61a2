"""What runs in EnvPool's own Python. It imports nothing of rlspark."""

import envpool
import numpy as np

from scripts.bench import Samples
from scripts.bench.playground.pool import Controller, play

_TASK = "Go1JoystickFlatTerrain-v1"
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


def score(file: str, episodes: int, seed: int) -> Samples:
    return play(_TASK, Controller(file, _PARTS), episodes, seed)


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
