"""Finds the worlds at fault when a step fails for a whole batch at once."""

import numpy as np

from rlspark.policy.observations import Observations
from rlspark.policy.parameters import Array
from rlspark.tasks.batch import EnvBatch, Options, Summary, Transition


class RetryingBatch(EnvBatch):
    """Wraps a batch that has snapshots.

    After an error the batch is put back, and its worlds try one by one. So only those at fault lose their episodes,
    whichever others they share a worker with. The search ends after `max_faults`, more than the run would survive.
    """

    def __init__(self, inner: EnvBatch, layout: Observations, max_faults: int) -> None:
        self._inner, self._layout, self._max_faults = inner, layout, max_faults
        self.block, self.recovery = inner.block, inner.recovery

    def resize(self, size: int) -> None:
        self._inner.resize(size)
        self.size = size

    def reset(self, rows: Array, seeds: Array, options: Options = None) -> Array:
        """A reset that fails leaves every world as it was."""
        before = self.snapshot()
        try:
            return self._inner.reset(rows, seeds, options)
        except Exception:
            self._put_back(before)
            raise

    def step(self, actions: Array, rows: Array | None = None) -> Transition:
        before = self.snapshot()
        try:
            return self._inner.step(actions, rows)
        except Exception as error:
            return self._step_without_faults(before, actions, np.arange(self.size) if rows is None else rows, error)

    def summaries(self, rows: Array) -> list[Summary]:
        return self._inner.summaries(rows)

    def snapshot(self) -> Array:
        return self._inner.snapshot()

    def restore(self, snapshot: Array) -> None:
        self._inner.restore(snapshot)

    def close(self) -> None:
        self._inner.close()

    def _step_without_faults(self, before: Array, actions: Array, rows: Array, error: Exception) -> Transition:
        faults = self._faults(before[rows], actions)
        sound = [index for index in range(len(rows)) if index not in faults]
        result = Transition.blank(len(rows), self._layout.dtype)
        self._put_back(before)
        if faults and sound:
            try:
                step = self._inner.step(actions[sound], rows[sound])
            except Exception as again:
                faults[sound[0]] = again
                self._put_back(before)
            else:
                result.observations[sound], result.rewards[sound] = step.observations, step.rewards
                result.terminated[sound], result.truncated[sound] = step.terminated, step.truncated
                return result._replace(dropped=faults)
        return result._replace(dropped=dict.fromkeys(range(len(rows))) | (faults or {0: error}))

    def _faults(self, worlds: Array, actions: Array) -> dict[int, Exception]:
        """The rows of a snapshot that fail alone."""
        faults: dict[int, Exception] = {}
        for index in range(len(worlds)):
            self._put_back(worlds[[index]])
            try:
                self._inner.step(actions[[index]])
            except Exception as error:
                faults[index] = error
            if len(faults) > self._max_faults:
                break
        return faults

    def _put_back(self, snapshot: Array) -> None:
        """The resize also serves a new process, after one that crashed."""
        self._inner.resize(len(snapshot))
        self._inner.restore(snapshot)
