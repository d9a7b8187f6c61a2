"""One iteration's tasks, from their start until the learner has no more use for what they left on the workers."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np

from rlspark.envs.info import Summary
from rlspark.envs.simulator import Simulator
from rlspark.policy.parameters import Array
from rlspark.rollout import worker
from rlspark.rollout.experience import Experience, RunningEpisodes
from rlspark.rollout.placement import Shard, WarmTasks, cancelled_on_error, workers_of
from rlspark.runtime.current import Tasks
from rlspark.runtime.options import pinned, remote

log = logging.getLogger(__name__)

MAX_LINEAGE = 100_000
RECENT_EPISODES = 20

CollectorState: TypeAlias = dict[str, Any]


class Collection:
    """The workers step from when this is made. `result` waits for them, and `state` is then the collector's next."""

    def __init__(
        self, rl: Tasks, env: Simulator, state: CollectorState, request: worker.Request, shards: list[Shard]
    ) -> None:
        self._rl, self._env, self._before, self._request, self._shards = rl, env, state, request, shards
        size = len(request.limits)
        memory = np.tile(request.policy.network.initial_memory(), (size, 1))
        blank = {
            "iteration": np.zeros(size, int),
            "memory": memory,
            "observation": np.zeros(size, env.observations.dtype),
        }
        self._episodes = RunningEpisodes(**blank | state["episodes"])
        self._shared = rl.put(request)
        self._after: CollectorState = {}
        self._tasks = WarmTasks(rl, self._submit_rollout, [not shard.state_id for shard in shards])

    def result(self) -> Experience:
        rollouts: list[worker.Rollout] = self._tasks.results()
        self._note([each.state_id for each in rollouts], any(each.restarted for each in rollouts))
        experience = Experience.join([each.experience for each in rollouts])
        episodes = RunningEpisodes(*map(np.concatenate, zip(*(each.episodes for each in rollouts), strict=True)))
        actions = self._request.policy.actions.decode(experience.samples[:, : len(self._before["lineages"])])
        options = self._before.get("options", {}) | {self._request.iteration: self._request.options}
        errors = [error for each in rollouts for error in each.errors]
        summaries = [summary for each in rollouts for summary in each.summaries]
        self._after |= {
            "options": {
                number: each for number, each in options.items() if each is not None and number in episodes.iteration
            },
            "errors": self._before.get("errors", 0) + len(errors),
            "last_error": errors[0] if errors else self._before.get("last_error"),
            "steps": self._before.get("steps", 0) + int((~experience.dropped).sum()),
            "iteration": self._before["iteration"] + 1,
            "episodes": episodes._asdict(),
            "saved": np.concatenate([each.saved for each in rollouts]),
            "lineages": list(map(extend_lineage, self._before["lineages"], actions.swapaxes(0, 1), episodes.length)),
            **_recent(self._before, experience, summaries, self._request.limits),
        }
        return experience

    @property
    def state(self) -> CollectorState:
        return self._before | self._after | {"shards": [list(shard) for shard in self._shards]}

    def map(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """Calls `function(groups, *args)` on each worker, with the `Group`s of experience that it was told to keep.

        Where those are lost, they are first collected again.
        """

        def submit(index: int, cold: bool) -> Any:
            task = self._task(worker.visit, index, cold)
            again = self._arguments(index, cold=True) if cold else None
            return self._rl.submit(task, self._shards[index].state_id, again, function, *args)

        state_ids, restarted, results = zip(
            *WarmTasks(self._rl, submit, [False] * len(self._shards)).results(), strict=True
        )
        self._note(list(state_ids), any(restarted))
        return list(results)

    def cancelled_on_error(self) -> AbstractContextManager[Any]:
        return cancelled_on_error(self._rl, self._tasks.futures)

    def _submit_rollout(self, index: int, cold: bool) -> Any:
        return self._rl.submit(self._task(worker.roll_out, index, cold), *self._arguments(index, cold))

    def _task(self, function: Callable[..., Any], index: int, cold: bool) -> Any:
        shards = self._shards
        if cold and shards[index].worker not in (workers := workers_of(self._rl)):
            idlest = min(
                workers, key=lambda name: sum(each.stop - each.start for each in shards if each.worker == name)
            )
            shards[index] = shards[index]._replace(worker=idlest)
        # The affinity serves where tasks cannot be pinned, as inside another task.
        return pinned(remote(function, affinity=(self._request.run, shards[index].start)), shards[index].worker)

    def _arguments(self, index: int, cold: bool) -> tuple[Any, ...]:
        """Those of `roll_out`."""
        shard, saved = self._shards[index], self._before["saved"]
        rows = slice(shard.start * self._request.group, shard.stop * self._request.group)
        lineages, options = self._before["lineages"][rows], self._before.get("options", {})
        start = worker.ColdStart(self._env, None if saved is None else saved[rows], lineages, options)
        episodes = RunningEpisodes(*(column[rows] for column in self._episodes))
        return self._shared, rows.start, episodes, shard.state_id, start if cold else None

    def _note(self, state_ids: list[str], restarted: bool) -> None:
        self._shards[:] = [shard._replace(state_id=each) for shard, each in zip(self._shards, state_ids, strict=True)]
        if restarted and self.state["repeatable"]:
            self._after["repeatable"] = False
            log.warning(
                "This run is no longer repeatable: an episode of %s had to start afresh, because %s. Training goes on.",
                self._env.name,
                f"it did not replay from its seed and actions or was longer than {MAX_LINEAGE:,} steps"
                if self._request.kind[1].is_restorable
                else "a vector environment cannot be restored",
            )


def extend_lineage(lineage: Array | None, actions: Array, length: int) -> Array | None:
    """The actions of an episode that is now `length` steps long, or None once it is past `MAX_LINEAGE`.

    `lineage` is what this returned an iteration ago, and `actions` are the world's actions since, in any episode.
    """
    if length > MAX_LINEAGE:
        return None
    if length <= len(actions):
        return actions[len(actions) - length :].copy()
    return None if lineage is None else np.concatenate([lineage, actions])


def _recent(before: CollectorState, experience: Experience, summaries: list[Summary], limits: Array) -> CollectorState:
    times, worlds = experience.ends
    order = np.argsort(times, kind="stable")
    whole = order[(np.isinf(limits[worlds]) & ~experience.dropped[times, worlds])[order]]
    figures = np.column_stack([experience.returns, experience.lengths, experience.distances])[whole]
    kept = slice(-max(RECENT_EPISODES, len(whole)), None)
    recent = [*before.get("summaries", ()), *(summaries[index] for index in whole)][kept]
    return {
        "recent": np.concatenate([before["recent"], figures])[kept],
        "summaries": recent if any(recent) else [],
        "finished": len(whole),
    }
