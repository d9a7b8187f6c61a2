"""A Gymnasium vector environment as one plain environment, for whatever plays a single episode."""

import warnings
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from rlspark.policy.parameters import Array
from rlspark.tasks.batch import Options

Vector: TypeAlias = VectorEnv[object, object, Array]


class FirstWorld(gymnasium.Env[object, object]):
    """Gives every world of `vector` the same action, and reports the first.

    Args:
        seeded: Builds the vector with a seed. EnvPool takes one only then.
    """

    def __init__(self, vector: Vector, seeded: Callable[[int], Vector] | None) -> None:
        self.vector, self._seeded = vector, seeded
        self.observation_space, self.action_space = vector.single_observation_space, vector.single_action_space
        self.metadata, self.render_mode = vector.metadata, vector.render_mode
        self.mode = AutoresetMode(vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))

    @property
    def resets_apart(self) -> bool:
        """Whether the option `reset_mask` resets some of its worlds. Gymnasium's own two obey it in every mode."""
        return self.mode is AutoresetMode.DISABLED or isinstance(self.vector.unwrapped, SyncVectorEnv | AsyncVectorEnv)

    def reset_all(self, seed: int | None, options: Options) -> object:
        with warnings.catch_warnings():
            if self._seeded and seed is not None:
                self.vector.close()
                self.vector = self._seeded(seed)
                warnings.filterwarnings("ignore", "EnvPool seeds are fixed")
            return self.vector.reset(seed=seed, options=deepcopy(options))[0]

    def reset(self, *, seed: int | None = None, options: Options = None) -> tuple[object, dict[str, object]]:
        return row_of(self.reset_all(seed, options), 0), {}

    def step(self, action: object) -> tuple[object, float, bool, bool, dict[str, object]]:
        space, size = self.action_space, self.vector.num_envs
        empty: Any = create_empty_array(space, size)
        actions = concatenate(space, [action] * size, empty)
        observations, rewards, terminated, truncated, infos = self.vector.step(actions)
        if self.mode is AutoresetMode.DISABLED and (others := (terminated | truncated) & (np.arange(size) > 0)).any():
            self.vector.reset(options={"reset_mask": others})
        info = info_of(infos, 0)
        return info.get("final_obs", row_of(observations, 0)), rewards[0], terminated[0], truncated[0], info

    def render(self) -> Any:
        frames = self.vector.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.vector.close()


def row_of(batch: object, row: int) -> object:
    if isinstance(batch, Mapping):
        return {key: row_of(child, row) for key, child in batch.items()}
    return tuple(row_of(child, row) for child in batch) if isinstance(batch, tuple) else np.copy(np.asarray(batch)[row])


def info_of(infos: Mapping[str, Any], row: int) -> dict[str, object]:
    """One world's `info`. Gymnasium says under "_KEY" which worlds have KEY."""
    info: dict[str, object] = {}
    for key, values in infos.items():
        if not key.startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][row]):
            if isinstance(values, Mapping):
                info[key] = info_of(values, row)
            elif np.ndim(values) and len(values) > row:
                info[key] = values[row]
    # Where a world has been reset in the same step, the rest belongs to its next episode.
    final = info.get("final_info")
    return {**final, "final_obs": info["final_obs"]} if isinstance(final, Mapping) else info
