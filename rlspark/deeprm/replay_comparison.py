"""Replays a job log in seconds under each scheduler, in this process."""

from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush

import numpy as np

from rlspark.deeprm.comparison import TITLES
from rlspark.deeprm.holdout import require_unseen
from rlspark.deeprm.joblog.jobs import load_jobs
from rlspark.deeprm.joblog.ticks import load_trace
from rlspark.deeprm.joblog.trace import Trace, TraceSource, as_trace
from rlspark.deeprm.policies.backfill import BackfillPolicy
from rlspark.deeprm.policies.cluster import IDLE_CAP, Cluster, View, arrival_rate
from rlspark.deeprm.policies.networks import shared_scores
from rlspark.deeprm.policies.scheduler import SchedulingPolicy
from rlspark.deeprm.simulation.events import start_times
from rlspark.deeprm.simulation.replay import HEADINGS, Measures, Window, baseline_plan
from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.runs.run import as_policy
from rlspark.settings import Count, checked


class ReplayComparison(dict[str, float]):
    """Mean bounded slowdown by scheduler. `measures` holds the waits and the utilisation too."""

    def __init__(self, measures: dict[str, Measures], subject: str) -> None:
        super().__init__({name: each.bounded_slowdown for name, each in measures.items()})
        self.measures, self._subject = measures, subject

    def __str__(self) -> str:
        rows = [["scheduler", *HEADINGS]]
        rows += [[TITLES[name], *(f"{value:,.2f}" for value in each.shown)] for name, each in self.measures.items()]
        return "\n".join([self._subject, *(f"{name:<9}" + "".join(f"{c:>18}" for c in cells) for name, *cells in rows)])


def replay(
    trace: TraceSource,
    policy: object = None,
    *,
    window: int | None = None,
    jobsets: int | None = None,
    held_out: bool = True,
) -> ReplayComparison:
    """The mean bounded slowdown of FCFS, EASY and SJF on a job log, with no ticks or clipping. It prints as a table.

    With estimates, an unknown request counts as the longest, and a job that outruns its request is not killed. A
    "shared" network that trained in ticks can be replayed too, far more slowly: it sees times rounded to ticks, and the
    shortest waiting jobs in its slots.

    Args:
        trace: A path, a `Trace` or a dict of its arguments.
        policy: A trained scheduler, a `Run` or a run folder, entered as "learned".
        window: Consecutive jobs in a job set, each of which starts on an empty cluster. By default all are in one.
        jobsets: The most to run, spread evenly. By default all.
        held_out: False replays the part of the log that is for training.
    """
    log = load_jobs(trace := as_trace(trace))
    rows = log.part(checked("held_out", held_out, bool))
    if held_out:
        require_unseen(trace, policy)
    window = checked("window", window, Count | None) or len(rows)
    firsts = np.arange(0, len(rows), min(window, len(rows)))
    count = min(checked("jobsets", jobsets, Count | None) or len(firsts), len(firsts))
    windows = [log.window(rows[first:][:window]) for first in firsts[np.arange(count) * len(firsts) // count]]

    schedulers: dict[str, Callable[[Window], Array]] = {n: partial(_baseline, n) for n in ("fcfs", "easy", "sjf")}
    if policy is not None:
        schedulers["learned"] = _learned(as_policy(policy), trace, log.capacity)
    measures = {name: Measures.of(windows, list(map(schedule, windows))) for name, schedule in schedulers.items()}
    sets, times = f"{count:,} job set{'s' * (count > 1)}", "requested" if trace.estimates else "true"
    return ReplayComparison(
        measures, f"{sum(len(w.arrival) for w in windows):,} jobs in {sets}, by their {times} times"
    )


def _baseline(name: str, jobs: Window) -> Array:
    return start_times(jobs, baseline_plan(name, jobs))


def _learned(policy: object, trace: Trace, capacity: tuple[int, ...]) -> Callable[[Window], Array]:
    if isinstance(policy, BackfillPolicy):
        return lambda jobs: start_times(jobs, policy(jobs.sizes))
    if not isinstance(policy, SchedulingPolicy) or policy.network != "shared":
        raise InputError(f"{policy!r} cannot run in a replay. Train a scheduler with `rlspark deeprm train --replay`.")
    cluster = Cluster(capacity, policy.cluster.slots, policy.cluster.horizon)
    policy.check_cluster(cluster)
    return partial(_in_seconds, policy, cluster, load_trace(trace, cluster.horizon).tick)


def _in_seconds(policy: SchedulingPolicy, cluster: Cluster, tick: float, jobs: Window) -> Array:
    """The start times under a policy that trained in ticks. It decides at each event, and again after each tick.

    It sees times rounded to ticks, and in its slots the shortest waiting jobs, those that fit first.
    """
    ticks, ahead = np.clip(np.ceil(jobs.estimate / tick), 1, cluster.horizon - 1), np.arange(cluster.horizon)
    busy_ticks = np.cumsum(np.diff(jobs.arrival // tick, prepend=-1) > 0)
    start, queue, free = np.empty(len(ticks)), np.empty(0, int), jobs.capacity.copy()
    ends: list[tuple[float, int]] = []
    now, arrived = 0.0, 0
    while arrived < len(start) or len(queue):
        while ends and ends[0][0] <= now:
            free += jobs.demand[heappop(ends)[1]]
        queue = np.r_[queue, arrived : (arrived := int(np.searchsorted(jobs.arrival, now, "right")))]
        fits = np.all(jobs.demand[queue] <= free, axis=1)
        if fits.any():
            slots = queue[np.lexsort([jobs.estimate[queue], ~fits])[: cluster.slots]]
            running = np.array([job for _, job in ends], int)
            left = np.maximum((start[running] + jobs.estimate[running] - now) / tick, 1)
            shown = np.zeros((1 + cluster.resources, cluster.slots, 1))
            shown[:, : len(slots), 0] = ticks[slots], *jobs.demand[slots].T
            view = View(
                free=(jobs.capacity[:, None] - jobs.demand[running].T @ (left[:, None] > ahead))[..., None],
                duration=shown[0],
                demand=shown[1:],
                backlog=np.array([len(queue) - len(slots)]),
                idle=np.array([min((now - jobs.arrival[arrived - 1]) // tick, IDLE_CAP)]),
                rate=arrival_rate(busy_ticks[arrived - 1], np.array(now // tick + 1)),
            )
            if (action := shared_scores(cluster, policy.weights, view).argmax()) < cluster.slots:
                job = slots[action]
                start[job], queue, free = now, queue[queue != job], free - jobs.demand[job]
                heappush(ends, (now + jobs.duration[job], job))
                continue
        arrival = jobs.arrival[arrived] if arrived < len(start) else np.inf
        # The wait doubles once the idle counter is full, so that a short tick cannot take for ever.
        again = now + max(tick, now - jobs.arrival[arrived - 1] - IDLE_CAP * tick) if fits.any() else np.inf
        now = min(arrival, ends[0][0] if ends else np.inf, again)
    return start
