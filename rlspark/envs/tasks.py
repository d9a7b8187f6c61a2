"""A `RobotTask` on the compiled engine."""

from contextlib import closing
from typing import Any, cast

import numpy as np

from rlspark.envs.info import SUCCESS, Summary
from rlspark.envs.simulator import Simulator
from rlspark.envs.task_trial import TaskFacts
from rlspark.envs.world import Options
from rlspark.envs.worlds import KernelWorlds, Transition
from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.tasks.env import TaskEnv
from rlspark.tasks.episodes import Observation, TaskEpisodes


class TaskWorlds(KernelWorlds, engine="compiled task"):
    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        with closing(cast(TaskEnv, simulator.make())) as env:
            self._task = env.task
        self._names: list[str] = cast(TaskFacts, simulator.task).record["terms"]

    @classmethod
    def accepts(cls, simulator: Simulator) -> bool:
        return simulator.stepping.engine == "compiled" and simulator.task is not None

    def _allocate(self, size: int) -> None:
        self._episodes = TaskEpisodes(self._task, self._task.robot.worlds(size, "compiled"))
        self._physics = cast(Any, self._episodes.worlds).simulation
        self._finals, self._totals = np.zeros((2, size, len(self._names)))

    def reset(self, rows: Array, seeds: Array, options: Options = None) -> Array:
        self._totals[rows] = 0
        return self._records(self._episodes.reset(rows, seeds, options), len(rows))

    def _step_all(self, actions: Array) -> Transition:
        step = self._episodes.step(actions)
        for name in step.info.keys() - self._names:
            raise InputError(f"{self.simulator.name} gave {name} only later. Give it at every step, as 0 if need be.")
        for column, name in enumerate(self._names):
            self._finals[:, column] = step.info.get(name, 0)
        self._totals += self._finals
        return Transition(self._records(step.observations, self.size), step.rewards, step.terminated, step.truncated)

    def summaries(self, rows: Array) -> list[Summary]:
        names = [f"{kind}_{name}" for kind in ("final", "total") for name in self._names]
        figures = np.hstack([self._finals[rows], self._totals[rows]]).tolist()
        summaries = [dict(zip(names, row, strict=True)) for row in figures]
        return [each | {SUCCESS: each[f"final_{SUCCESS}"]} if SUCCESS in self._names else each for each in summaries]

    def snapshot(self) -> Array:
        arrays = [self._physics.snapshot(np.arange(self.size)), self._totals, *self._episodes.arrays]
        return np.hstack([array.reshape(self.size, -1).view(np.uint8) for array in arrays])

    def restore(self, snapshot: Array) -> None:
        physics, start = np.empty((len(snapshot), self._physics.snapshot_size), np.float32), 0
        arrays = [physics, self._totals, *self._episodes.arrays]
        if snapshot.shape[1] != sum(array[:1].nbytes for array in arrays):
            raise InputError(
                f"The stored episodes do not fit {self.simulator.name}: its robot, its terms or its arrays have been "
                "edited. Change them back, or start a new folder from these weights with --init-from (init_from=)."
            )
        for array in arrays:
            columns = array[: len(snapshot)].reshape(len(snapshot), -1).view(np.uint8)
            columns[:], start = snapshot[:, start : start + columns.shape[1]], start + columns.shape[1]
        self._physics.restore(np.arange(len(snapshot)), physics)

    def _records(self, observations: Observation, count: int) -> Array:
        records = np.empty(count, self.simulator.observations.dtype)
        for part in self.simulator.observations.parts:
            records[part.name] = observations[cast(str, part.path[0])] if part.path else observations
        return records
