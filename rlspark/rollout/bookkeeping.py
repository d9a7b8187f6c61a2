"""The collector's state on the driver: what it gives a worker that lacks a shard, and what it takes from a report."""

import logging

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.policy.parameters import Array
from rlspark.rollout.placement import Shard
from rlspark.rollout.report import Report
from rlspark.rollout.state import CollectorState, PastIteration, RunningEpisodes
from rlspark.rollout.worker import ColdStart, Request
from rlspark.tasks.batch import Played

log = logging.getLogger(__name__)

MAX_LINEAGE = 100_000
RECENT_EPISODES = 20


def episodes_of(env: Simulator, state: CollectorState, request: Request, shard: Shard) -> RunningEpisodes:
    episodes = RunningEpisodes(*(column[shard.rows(request.group)] for column in state.episodes))
    if len(episodes.observation):
        return episodes
    # The shapes of a world's memory and observation are known only once there is a policy.
    size = len(episodes.seed)
    memory = np.tile(request.policy.network.initial_memory(), (size, 1))
    return episodes._replace(memory=memory, observation=np.zeros(size, env.observations.dtype))


def cold_start(env: Simulator, state: CollectorState, request: Request, shard: Shard) -> ColdStart:
    rows = shard.rows(request.group)
    return ColdStart(env, None if state.saved is None else state.saved[rows], state.lineages[rows], state.options)


def after(
    env: Simulator, before: CollectorState, request: Request, shards: list[Shard], report: Report
) -> CollectorState:
    """The state once `request` has been carried out."""
    if report.restarted and before.repeatable:
        _warn_of_restart(env, request)
    errors = report.finished.errors
    state = before._replace(
        iteration=before.iteration + 1,
        shards=[Shard(*shard[:3], state_id) for shard, state_id in zip(shards, report.state_ids, strict=True)],
        recent=_recent(before.recent, report.finished._replace(errors=())),
        finished=len(report.finished.returns),
        steps=before.steps + report.steps,
        errors=before.errors + len(errors),
        last_error=errors[0] if errors else before.last_error,
        repeatable=before.repeatable and not report.restarted,
    )
    policy = request.policy
    if report.saved is None:
        past = PastIteration(
            policy.parameters, policy.normaliser, request.horizon, request.std, request.options, request.limits
        )
        return state._replace(trail=(*before.trail, past))
    episodes, actions = report.episodes, policy.actions.decode(report.samples)
    options = before.options | {request.iteration: request.options}
    return state._replace(
        episodes=episodes,
        saved=report.saved,
        lineages=list(map(extend_lineage, before.lineages, actions.swapaxes(0, 1), episodes.length)),
        options={number: each for number, each in options.items() if each is not None and number in episodes.iteration},
        trail=(),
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


def _recent(before: Played, finished: Played) -> Played:
    if len(finished.returns) >= RECENT_EPISODES:
        return finished
    both = Played.join([before, finished])
    return both.take(np.arange(len(both.returns))[-RECENT_EPISODES:])


def _warn_of_restart(env: Simulator, request: Request) -> None:
    log.warning(
        "This run is no longer repeatable: an episode of %s had to start afresh, because %s. Training goes on.",
        env.name,
        f"it did not replay from its seed and actions or was longer than {MAX_LINEAGE:,} steps"
        if request.engine.recovery != "restart"
        else "a vector environment cannot be restored",
    )
