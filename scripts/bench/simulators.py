"""Environments that exist to be measured."""

import time
from contextlib import suppress
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

import rlspark

SLEEP_SECONDS = 0.02


class Sleeper(gymnasium.Env[np.ndarray, np.ndarray]):
    """Takes time and no CPU, so that two cores can stand in for a cluster."""

    observation_space = gymnasium.spaces.Box(-1, 1, (22,))
    action_space = gymnasium.spaces.Box(-1, 1, (6,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        time.sleep(SLEEP_SECONDS)
        return self._observation(), float(action[0]), False, False, {}

    def _observation(self) -> np.ndarray:
        return self.np_random.random(22, np.float32)


class AnnouncedWalker(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Walker2D, which prints the time of its first step in a task. The driver's trial step does not count."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("pybullet_envs_gymnasium:Walker2DBulletEnv-v0", disable_env_checker=True))
        self._has_stepped = False

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        outcome = super().step(action)
        if not self._has_stepped:
            self._has_stepped = True
            with suppress(rlspark.RLSparkError):
                rlspark.current()
                print("done at", time.time(), flush=True)
        return outcome
