"""A compiled task under `on_env_error="reset"` or `step_timeout`."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from rlspark.envs.info import Summary
from rlspark.envs.isolation import Child
from rlspark.envs.simulator import Simulator
from rlspark.envs.tasks import TaskWorlds
from rlspark.envs.world import Options
from rlspark.envs.worlds import KernelWorlds, Transition
from rlspark.policy.parameters import Array

T = TypeVar("T")


class GuardedTaskWorlds(KernelWorlds, engine="guarded task"):
    """`TaskWorlds` in one child process or, with `isolate=False`, in this one.

    A task fails for a whole batch at once. The batch is then put back, and its worlds try one by one, so that only
    those at fault lose their episodes, whichever others they share a worker with.
    """

    priority = 3

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        self._stepping, build = simulator.stepping, partial(TaskWorlds, simulator)
        self._inner = Child(build, simulator.name) if self._stepping.guards_a_process else build()

    @classmethod
    def accepts(cls, simulator: Simulator) -> bool:
        return TaskWorlds.accepts(simulator) and simulator.stepping.wants_isolation

    def reset(self, rows: Array, seeds: Array, options: Options = None) -> Array:
        """A reset that fails leaves every world as it was."""
        if not self._stepping.survives_errors:
            return self._timed(TaskWorlds.reset, rows, seeds, options)
        before = self.snapshot()
        try:
            return self._timed(TaskWorlds.reset, rows, seeds, options)
        except Exception:
            self._put_back(before)
            raise

    def _step_all(self, actions: Array) -> Transition:
        if not self._stepping.survives_errors:
            return self._timed(TaskWorlds.step, actions)
        before = self.snapshot()
        try:
            return self._timed(TaskWorlds.step, actions)
        except Exception as error:
            return self._step_without_faults(before, actions, error)

    def _step_without_faults(self, before: Array, actions: Array, error: Exception) -> Transition:
        faults = self._faults(before, actions)
        sound = [row for row in range(self.size) if row not in faults]
        if faults and sound:
            # A sound world stands in for each of the others, which are reset next.
            rows = [sound[0] if row in faults else row for row in range(self.size)]
            self._put_back(before[rows])
            try:
                return self._timed(TaskWorlds.step, actions[rows])._replace(dropped=faults)
            except Exception as again:
                faults[sound[0]] = again
        self._put_back(before)
        observations, unended = np.zeros(self.size, self.simulator.observations.dtype), np.zeros(self.size, bool)
        dropped = dict.fromkeys(range(self.size)) | (faults or {0: error})
        return Transition(observations, np.zeros(self.size), unended, unended, dropped)

    def _faults(self, before: Array, actions: Array) -> dict[int, Exception]:
        """The worlds that fail alone. The search ends once there are more than the run would survive."""
        faults: dict[int, Exception] = {}
        for row in range(self.size):
            self._put_back(before[[row]])
            try:
                self._timed(TaskWorlds.step, actions[[row]])
            except Exception as error:
                faults[row] = error
            if len(faults) > self._stepping.max_env_errors:
                break
        return faults

    def _put_back(self, snapshot: Array) -> None:
        self._allocate(len(snapshot))
        self.restore(snapshot)

    def _allocate(self, size: int) -> None:
        self._call(TaskWorlds.resize, size)

    def snapshot(self) -> Array:
        return self._call(TaskWorlds.snapshot)

    def restore(self, snapshot: Array) -> None:
        self._call(TaskWorlds.restore, snapshot)

    def summaries(self, rows: Array) -> list[Summary]:
        return self._call(TaskWorlds.summaries, rows)

    def close(self) -> None:
        self._inner.close()

    def _timed(self, method: Callable[..., T], *arguments: Any) -> T:
        return self._call(method, *arguments, timeout=self._stepping.step_timeout)

    def _call(self, method: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        if isinstance(self._inner, Child):
            return self._inner.call(method, *arguments, timeout=timeout)
        return method(self._inner, *arguments)
