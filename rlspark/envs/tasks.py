"""A `RobotTask` on the compiled engine."""

from contextlib import closing
from typing import cast

import numpy as np

from rlspark.envs.info import SUCCESS
from rlspark.envs.simulator import Simulator
from rlspark.envs.task_trial import TaskFacts
from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.sim.simulation import CompiledSimulation
from rlspark.tasks.batch import CompiledBatch, Options, Summary, Transition
from rlspark.tasks.env import TaskEnv
from rlspark.tasks.episodes import Observation, TaskEpisodes


class TaskBatch(CompiledBatch):
    """A snapshot is the bytes of a world's physics, of the totals of its terms and of the task's arrays."""

    def __init__(self, simulator: Simulator) -> None:
        self._name, self._layout = simulator.name, simulator.observations
        with closing(cast(TaskEnv, simulator.make())) as env:
            self._task = env.task
        self._names: list[str] = cast(TaskFacts, simulator.task).record["terms"]

    def _allocate(self, size: int) -> None:
        worlds = self._task.robot.worlds(size, "compiled")
        assert isinstance(worlds.simulation, CompiledSimulation)
        self._episodes, self._physics = TaskEpisodes(self._task, worlds), worlds.simulation
        self._finals, self._totals = np.zeros((2, size, len(self._names)))

    def _reset(self, rows: Array, seeds: Array, options: Options) -> Array:
        self._totals[rows] = 0
        return self._records(self._episodes.reset(rows, seeds, options), len(rows))

    def _step_all(self, actions: Array) -> Transition:
        step = self._episodes.step(actions)
        for name in step.info.keys() - self._names:
            raise InputError(f"{self._name} gave {name} only later. Give it at every step, as 0 if need be.")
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
        arrays: list[Array] = [self._physics.snapshot(np.arange(self.size)), self._totals, *self._episodes.arrays]
        return np.hstack([array.reshape(self.size, -1).view(np.uint8) for array in arrays])

    def _restore(self, snapshot: Array) -> None:
        physics, start = np.empty((len(snapshot), self._physics.snapshot_size), np.float32), 0
        arrays: list[Array] = [physics, self._totals, *self._episodes.arrays]
        if snapshot.shape[1] != sum(array[:1].nbytes for array in arrays):
            raise InputError(
                f"The stored episodes do not fit {self._name}: its robot, its terms or its arrays have been "
                "edited. Change them back, or start a new folder from these weights with --init-from (init_from=)."
            )
        for array in arrays:
            columns = array[: len(snapshot)].reshape(len(snapshot), -1).view(np.uint8)
            columns[:], start = snapshot[:, start : start + columns.shape[1]], start + columns.shape[1]
        self._physics.restore(np.arange(len(snapshot)), physics)

    def _records(self, observations: Observation, count: int) -> Array:
        records = np.empty(count, self._layout.dtype)
        for part in self._layout.parts:
            records[part.name] = observations[cast(str, part.path[0])] if part.path else observations
        return records
