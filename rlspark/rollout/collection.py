"""One iteration's tasks, from their start until the learner has no more use for what they left on the workers."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.policy.observations import Observations
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.rollout import worker
from rlspark.rollout.experience import Experience
from rlspark.rollout.placement import Shard, WarmTasks, cancelled_on_error, workers_of
from rlspark.rollout.state import CollectorState, RunningEpisodes
from rlspark.runtime.current import Tasks
from rlspark.runtime.options import pinned, remote
from rlspark.tasks.batch import Played

log = logging.getLogger(__name__)

MAX_LINEAGE = 100_000
RECENT_EPISODES = 20

T = TypeVar("T")


class Collection:
    """The workers step from when this is made. `result` waits for them, and `state` is then the collector's next."""

    def __init__(
        self, rl: Tasks, env: Simulator, state: CollectorState, request: worker.Request, shards: list[Shard]
    ) -> None:
        self._rl, self._env, self._before, self._request, self._shards = rl, env, state, request, shards
        self._episodes = _with_places(state.episodes, request.policy, env.observations)
        self._shared = rl.put(request)
        self._after = state
        self._tasks = WarmTasks(rl, self._submit_rollout, [not shard.state_id for shard in shards])

    def result(self) -> Experience:
        before, request = self._before, self._request
        rollouts: list[worker.Rollout] = self._tasks.results()
        self._note([each.state_id for each in rollouts], any(each.restarted for each in rollouts))
        experience = Experience.join([each.experience for each in rollouts])
        episodes = RunningEpisodes(*map(np.concatenate, zip(*(each.episodes for each in rollouts), strict=True)))
        actions = request.policy.actions.decode(experience.samples[:, : len(before.lineages)])
        options = before.options | {request.iteration: request.options}
        errors = [error for each in rollouts for error in each.finished.errors]
        finished = _finished(rollouts)
        self._after = self._after._replace(
            iteration=before.iteration + 1,
            episodes=episodes,
            saved=np.concatenate([each.saved for each in rollouts]),
            lineages=list(map(extend_lineage, before.lineages, actions.swapaxes(0, 1), episodes.length)),
            options={
                number: each for number, each in options.items() if each is not None and number in episodes.iteration
            },
            recent=_recent(before.recent, finished),
            finished=len(finished.returns),
            steps=before.steps + int(np.count_nonzero(~experience.dropped)),
            errors=before.errors + len(errors),
            last_error=errors[0] if errors else before.last_error,
        )
        return experience

    @property
    def state(self) -> CollectorState:
        return self._after._replace(shards=list(self._shards))

    def map(self, function: Callable[..., T], *args: object) -> list[T]:
        """Calls `function(groups, *args)` on each worker, with the `Group`s of experience that it was told to keep.

        Where those are lost, they are first collected again.
        """

        def submit(index: int, cold: bool) -> object:
            task = self._task(worker.map_groups, index, cold)
            again = self._arguments(index, cold=True) if cold else None
            return self._rl.submit(task, self._shards[index].state_id, again, function, *args)

        state_ids, restarted, results = zip(
            *WarmTasks(self._rl, submit, [False] * len(self._shards)).results(), strict=True
        )
        self._note(list(state_ids), any(restarted))
        return list(results)

    def cancelled_on_error(self) -> AbstractContextManager[object]:
        return cancelled_on_error(self._rl, self._tasks.futures)

    def _submit_rollout(self, index: int, cold: bool) -> object:
        return self._rl.submit(self._task(worker.roll_out, index, cold), *self._arguments(index, cold))

    def _task(self, function: Callable[..., object], index: int, cold: bool) -> Callable[..., object]:
        shards = self._shards
        if cold and shards[index].worker not in (workers := workers_of(self._rl)):
            idlest = min(
                workers, key=lambda name: sum(each.stop - each.start for each in shards if each.worker == name)
            )
            shards[index] = shards[index]._replace(worker=idlest)
        # The affinity serves where tasks cannot be pinned, as inside another task.
        return pinned(remote(function, affinity=(self._request.run, shards[index].start)), shards[index].worker)

    def _arguments(self, index: int, cold: bool) -> tuple[object, ...]:
        """Those of `roll_out`."""
        shard, saved = self._shards[index], self._before.saved
        rows = slice(shard.start * self._request.group, shard.stop * self._request.group)
        lineages, options = self._before.lineages[rows], self._before.options
        start = worker.ColdStart(self._env, None if saved is None else saved[rows], lineages, options)
        episodes = RunningEpisodes(*(column[rows] for column in self._episodes))
        return self._shared, rows.start, episodes, shard.state_id, start if cold else None

    def _note(self, state_ids: list[str], restarted: bool) -> None:
        self._shards[:] = [shard._replace(state_id=each) for shard, each in zip(self._shards, state_ids, strict=True)]
        if restarted and self._after.repeatable:
            self._after = self._after._replace(repeatable=False)
            log.warning(
                "This run is no longer repeatable: an episode of %s had to start afresh, because %s. Training goes on.",
                self._env.name,
                f"it did not replay from its seed and actions or was longer than {MAX_LINEAGE:,} steps"
                if self._request.engine.recovery != "restart"
                else "a vector environment cannot be restored",
            )


def _with_places(episodes: RunningEpisodes, policy: Policy, layout: Observations) -> RunningEpisodes:
    """With room for each world's memory and observation, whose shapes are known only once there is a policy."""
    if len(episodes.observation):
        return episodes
    size = len(episodes.seed)
    memory = np.tile(policy.network.initial_memory(), (size, 1))
    return episodes._replace(memory=memory, observation=np.zeros(size, layout.dtype))


def extend_lineage(lineage: Array | None, actions: Array, length: int) -> Array | None:
    """The actions of an episode that is now `length` steps long, or None once it is past `MAX_LINEAGE`.

    `lineage` is what this returned an iteration ago, and `actions` are the world's actions since, in any episode.
    """
    if length > MAX_LINEAGE:
        return None
    if length <= len(actions):
        return actions[len(actions) - length :].copy()
    return None if lineage is None else np.concatenate([lineage, actions])


def _finished(rollouts: list[worker.Rollout]) -> Played:
    """The episodes that count, by the time of their end and then by world."""
    times = np.concatenate([each.finish_times for each in rollouts])
    return Played.join([each.finished for each in rollouts]).take(np.argsort(times, kind="stable"))


def _recent(before: Played, finished: Played) -> Played:
    if len(finished.returns) >= RECENT_EPISODES:
        return finished
    both = Played.join([before, finished])
    return both.take(np.arange(len(both.returns))[-RECENT_EPISODES:])
