"""One iteration's tasks, which bring its experience to the driver."""

from contextlib import AbstractContextManager

from rlspark.envs.simulator import Simulator
from rlspark.rollout import bookkeeping, worker
from rlspark.rollout.experience import Experience
from rlspark.rollout.placement import Shard, WarmTasks, workers_of
from rlspark.rollout.report import Report
from rlspark.rollout.state import CollectorState
from rlspark.runtime.awaiting import cancelled_on_error
from rlspark.runtime.current import Tasks
from rlspark.runtime.options import pinned, remote


class Collection:
    """The workers step from when this is made. `result` waits for them, and `state` is then the collector's next."""

    def __init__(
        self, rl: Tasks, env: Simulator, state: CollectorState, request: worker.Request, shards: list[Shard]
    ) -> None:
        self._rl, self._env, self._before, self._request, self._shards = rl, env, state, request, shards
        self._shared = rl.put(request)
        self._tasks = WarmTasks(rl, self._submit, [not shard.state_id for shard in shards])
        self.state = state

    def result(self) -> Experience:
        rollouts: list[worker.Rollout] = self._tasks.results()
        report = Report.join([each.report for each in rollouts])
        self.state = bookkeeping.after(self._env, self._before, self._request, self._shards, report)
        return Experience.join([each.experience for each in rollouts])

    def cancelled_on_error(self) -> AbstractContextManager[object]:
        return cancelled_on_error(self._rl, self._tasks.futures)

    def _submit(self, index: int, cold: bool) -> object:
        if cold:
            self._find_worker(index)
        shard, request = self._shards[index], self._request
        episodes = bookkeeping.episodes_of(self._env, self._before, request, shard)
        start = bookkeeping.cold_start(self._env, self._before, request, shard) if cold else None
        # The affinity serves where tasks cannot be pinned, as inside another task.
        task = pinned(remote(worker.roll_out, affinity=(request.run, shard.start)), shard.worker)
        return self._rl.submit(task, self._shared, shard.start * request.group, episodes, shard.state_id, start)

    def _find_worker(self, index: int) -> None:
        """Moves a shard whose worker is gone to the one with the fewest blocks."""
        shards, workers = self._shards, workers_of(self._rl)

        def load(name: str) -> int:
            return sum(each.stop - each.start for each in shards if each.worker == name)

        if shards[index].worker not in workers:
            shards[index] = shards[index]._replace(worker=min(workers, key=load))
