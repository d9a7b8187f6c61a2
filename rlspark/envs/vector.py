"""Gymnasium's vector environments as an engine. Each instance is one block of worlds."""

from copy import deepcopy
from typing import cast

import numpy as np
from gymnasium.vector import AutoresetMode

from rlspark.envs.first_world import FirstWorld, info_of
from rlspark.envs.info import InfoLog
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.tasks.batch import EnvBatch, Options, Summary, Transition


class VectorBatch(EnvBatch):
    """Its worlds cannot be stepped apart, so no episode can be replayed."""

    recovery = "restart"

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self.block = simulator, simulator.vector_size
        self._blocks: list[_Block] = []

    def resize(self, size: int) -> None:
        while len(self._blocks) * self.block > size:
            self._blocks.pop().env.close()
        while len(self._blocks) * self.block < size:
            self._blocks.append(_Block(self._simulator))
        self.size = len(self._blocks) * self.block

    def reset(self, rows: Array, seeds: Array, options: Options = None) -> Array:
        observations = np.empty(len(rows), self._simulator.observations.dtype)
        for index in np.unique(rows // self.block):
            inside = rows // self.block == index
            observations[inside] = self._blocks[index].reset(rows[inside] % self.block, seeds[inside], options)
        return observations

    def step(self, actions: Array, rows: Array | None = None) -> Transition:
        assert rows is None
        steps = list(map(_Block.step, self._blocks, np.split(actions, len(self._blocks))))
        dropped = {self.block * i + row: why for i, step in enumerate(steps) for row, why in step.dropped.items()}
        observations, rewards, terminated, truncated = (np.concatenate([step[i] for step in steps]) for i in range(4))
        return Transition(observations, rewards, terminated, truncated, dropped)

    def summaries(self, rows: Array) -> list[Summary]:
        return [self._blocks[row // self.block].logs[row % self.block].summary for row in rows.tolist()]


class _Block:
    """One vector environment.

    Attributes:
        waiting: Worlds whose next step only brings the start of an episode, and is dropped.
        started: Worlds whose latest observation is such a start.
    """

    def __init__(self, simulator: Simulator) -> None:
        self.env, self._layout, size = cast(FirstWorld, simulator.make()), simulator.observations, simulator.vector_size
        self._name = simulator.name
        self.logs = [InfoLog(simulator.stepping.log_info) for _ in range(size)]
        self._latest = np.zeros(size, self._layout.dtype)
        self.waiting, self.started, self._ended = np.zeros((3, size), bool)

    def reset(self, rows: Array, seeds: Array, options: Options) -> Array:
        mask, mode = np.isin(np.arange(len(self._latest)), rows), self.env.mode
        if options and not self.env.resets_apart:
            raise InputError(
                f"A curriculum cannot reach {self._name}, which starts its episodes by itself, with no options. Use a "
                "SyncVectorEnv or an AsyncVectorEnv, or give it AutoresetMode.DISABLED."
            )
        if mask.all() or not (self._ended | self.started)[mask].all():
            # Only all at once can every kind of vector be reset in mid-episode, or be given a seed.
            self._latest, self.waiting = self._records(self.env.reset_all(int(seeds[0]), options)), ~mask
        elif (options or mode is AutoresetMode.DISABLED) and (due := mask & self._ended).any():
            # A vector's own resets pass no options, so ours take their place or follow them.
            batch, _ = self.env.vector.reset(options={**deepcopy(options or {}), "reset_mask": due})
            self._latest[due] = self._records(batch)[due]
        elif mode is AutoresetMode.NEXT_STEP:
            self.waiting |= mask & self._ended
        self.started[mask] = self._ended[mask] = False
        for row in rows:
            self.logs[row].restart()
        return self._latest[rows]

    def step(self, actions: Array) -> Transition:
        try:
            batch, rewards, terminated, truncated, infos = self.env.vector.step(actions)
        except Exception as error:
            nothing = np.zeros(len(actions), bool)
            dropped = {**dict.fromkeys(range(len(actions))), 0: error}
            return Transition(self._latest.copy(), np.zeros(len(actions)), nothing, nothing, dropped)
        self._latest, self._ended = self._records(batch), np.logical_or(terminated, truncated)
        self.started, self.waiting = self.waiting, np.zeros_like(self.waiting)
        observations = self._latest.copy()
        # Without log_info, only an episode's last step counts.
        for row in range(len(actions)) if infos and self.logs[0].patterns else np.flatnonzero(self._ended).tolist():
            self.logs[row].add(info := info_of(infos, row))
            if "final_obs" in info:
                observations[row] = self._layout.read(info["final_obs"])
        waited = dict.fromkeys(np.flatnonzero(self.started).tolist())
        return Transition(observations, np.array(rewards, float), np.array(terminated), np.array(truncated), waited)

    def _records(self, batch: object) -> Array:
        records = np.empty(len(self._latest), self._layout.dtype)
        for name, values in self._layout.records(batch).items():
            records[name] = values
        return records
