"""The driver's half of an iteration in which the workers both collect and learn."""

import logging
import time
from collections import Counter
from dataclasses import replace
from functools import partial

from rlspark.envs.simulator import Simulator
from rlspark.rollout import bookkeeping
from rlspark.rollout.collector import Collector
from rlspark.rollout.placement import fewest_workers, workers_of
from rlspark.rollout.replicas import Common, Figures, Iteration, Learn, S, Starts, checksum
from rlspark.rollout.state import CollectorState
from rlspark.rollout.worker import Request
from rlspark.runtime.current import Tasks
from rlspark.runtime.group.driver import groups_of
from rlspark.runtime.serialization import Interned

log = logging.getLogger(__name__)

# Snapshots come to the driver once in so many steps of a world. After a loss, the steps since are played again.
STEPS_BETWEEN_SNAPSHOTS = 256


def iterate_together(
    rl: Tasks, env: Simulator, state: CollectorState, request: Request, replica: S, learn: Learn[S]
) -> tuple[CollectorState, S, Figures]:
    """The collector's next state, and what `learn` gives. After a loss the iteration is done again from its start.

    Args:
        replica: What is learned: arrays and plain values, in dicts, named tuples and dataclasses.
    """
    request = replace(request, saves=_is_time_to_save(state, request))
    return groups_of(rl).despite_losses(partial(_attempt, rl, env, state, request, replica, learn))


def _is_time_to_save(state: CollectorState, request: Request) -> bool:
    """Also once the trail, which holds a policy for each iteration, is larger than the snapshots that it saves."""
    if request.engine.recovery != "snapshot" or state.saved is None:
        return True
    steps = sum(past.horizon for past in state.trail) + request.horizon
    trail_bytes = sum(array.nbytes for past in state.trail for array in past.parameters.values())
    return steps >= STEPS_BETWEEN_SNAPSHOTS or trail_bytes > state.saved.nbytes


def _attempt(
    rl: Tasks, env: Simulator, state: CollectorState, request: Request, replica: S, learn: Learn[S]
) -> tuple[CollectorState, S, Figures]:
    groups, began, workers = groups_of(rl), time.monotonic(), workers_of(rl)
    fit = groups.stragglers.fit(workers, began)
    # Only worlds with snapshots leave a healthy worker cheaply.
    is_cheap_to_move = request.engine.recovery == "snapshot"
    chosen = fewest_workers(state.shards, fit, len(state.episodes.seed) // request.group) if is_cheap_to_move else fit
    shards = Collector(env).place(rl, state, request, chosen)
    members = sorted({shard.worker for shard in shards})
    job = Iteration(request, shards, members, checksum(replica), Interned(learn, "the algorithm"))

    outcome = groups.run(rl, members, job) if all(shard.state_id for shard in shards) else None
    if outcome is None or outcome.value is None:
        common = rl.put(Common(env, replica, state.trail))
        starts: dict[str, Starts] = {member: {} for member in members}
        for shard in shards:
            episodes = bookkeeping.episodes_of(env, state, request, shard)
            starts[shard.worker][shard.start] = episodes, bookkeeping.cold_start(env, state, request, shard)
        outcome = groups.run(rl, members, job, [(common, starts[member]) for member in members])
    assert outcome.value is not None
    replica, figures, report = outcome.value

    seconds = dict(zip(members, outcome.seconds, strict=True))
    pieces = Counter(shard.worker for shard in shards for _ in range(shard.start, shard.stop))
    can_move = request.engine.recovery != "restart"
    if can_move and groups.stragglers.note(seconds, pieces, len(fit), time.monotonic()):
        log.info("A worker that holds the others up sits out for a while.")
    if outcome.traffic:
        busy = sum(outcome.seconds) / (len(workers) * (time.monotonic() - began))
        figures = figures | {"peer_bytes": outcome.traffic, "worker_busy": round(busy, 3)}
    return bookkeeping.after(env, state, request, shards, report), replica, figures
