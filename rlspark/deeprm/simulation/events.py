"""The event simulator: runs a queue of jobs in continuous time, under any `Plan`. Numba compiles it.

A queue can grow to most of the log, so no event may scan it. The waiting jobs are the leaves of a tree in which each
node holds the least values below it, and a search skips every branch in which no job could start.
"""

from contextlib import suppress
from heapq import heappop, heappush

import numpy as np
from numba import jit
from numba.core.caching import FunctionCache

from rlspark.deeprm.policies.backfill import Plan
from rlspark.deeprm.simulation.replay import Window
from rlspark.policy.parameters import Array

# The tree's columns. A job's rank is in RESERVING too once it may take the reservation. Its needs follow from NEED on.
RANK, RESERVING, ESTIMATE, NEED = range(4)
NONE = -1


def start_times(jobs: Window, plan: Plan) -> Array:
    """When each job starts, on a cluster that is empty at first."""
    by_rank = np.argsort(plan.priority, kind="stable")
    values = np.empty((len(by_rank), NEED + len(jobs.capacity)))
    values[by_rank, RANK], values[:, RESERVING], values[:, ESTIMATE] = np.arange(len(by_rank)), np.inf, jobs.estimate
    values[:, NEED:] = np.minimum(jobs.demand + np.floor(np.outer(plan.headroom, jobs.capacity)), jobs.capacity)
    leaves = np.empty_like(by_rank)
    leaves[jobs.by_size] = np.arange(len(by_rank), 2 * len(by_rank))  # like jobs share branches
    reserve_at = jobs.arrival + plan.reserve_after
    by_reserve_at = np.argsort(reserve_at, kind="stable")
    limits = float(plan.grace), float(plan.slack), float(plan.max_wait)
    return _simulate(jobs, values, leaves, by_rank, reserve_at, by_reserve_at, limits, plan.backfill)


@jit(nogil=True)
def _simulate(
    jobs: Window,
    values: Array,
    leaves: Array,
    by_rank: Array,
    reserve_at: Array,
    by_reserve_at: Array,
    limits: tuple[float, float, float],
    backfill: bool,
) -> Array:
    count, (grace, slack, max_wait) = len(leaves), limits
    tree, absent = np.full((2 * count, values.shape[1]), np.inf), np.full(values.shape[1], np.inf)
    start, free, spare, stack = (
        np.full(count, np.nan),
        jobs.capacity.copy(),
        jobs.capacity.copy(),
        np.empty(128, np.int64),
    )
    ends = [(np.inf, NONE)]  # a heap of the running jobs, by their true end
    running, expected = np.empty(count, np.int64), np.empty(count)  # the same, latest expected end first
    arrived = due = oldest = 0
    queued_work = 0.0  # in seconds of the whole cluster
    while oldest < count:
        now = min(jobs.arrival[arrived] if arrived < count else np.inf, ends[0][0])
        while ends[0][0] <= now:
            job = heappop(ends)[1]
            _add(free, jobs.demand[job], 1)
            _remove(running, expected, len(ends), job)
        while arrived < count and jobs.arrival[arrived] <= now:
            _set_leaf(tree, leaves[arrived], values[arrived])
            queued_work += jobs.estimate[arrived] * jobs.share[arrived]
            arrived += 1
        while due < count and reserve_at[by_reserve_at[due]] <= now:
            job, due = by_reserve_at[due], due + 1
            if np.isnan(start[job]):
                values[job, RESERVING] = values[job, RANK]
                _set_leaf(tree, leaves[job], values[job])

        while oldest < arrived:
            job = by_rank[int(tree[1, RESERVING])] if tree[1, RESERVING] < np.inf else NONE
            if now - jobs.arrival[oldest] >= min(grace + slack * queued_work, max_wait):
                job = oldest
            if job == NONE or not _fits(jobs.demand[job], free):
                if not backfill or not _fits(tree[1, NEED:], free):
                    break
                reserved = (
                    np.inf if job == NONE else _reserve(jobs, job, running, expected, len(ends) - 1, free, spare, now)
                )
                rank = _best_rank(tree, free, spare, reserved - now, stack)
                if rank == np.inf:
                    break
                job = by_rank[int(rank)]
            start[job] = now
            _set_leaf(tree, leaves[job], absent)
            _add(free, jobs.demand[job], -1)
            _insert(running, expected, len(ends) - 1, job, now + jobs.estimate[job])
            heappush(ends, (now + jobs.duration[job], job))
            queued_work -= jobs.estimate[job] * jobs.share[job]
            while oldest < arrived and not np.isnan(start[oldest]):
                oldest += 1
    return start


class _DispensableCache(FunctionCache):
    """Numba's own cache fails the call when a file of it is damaged or cannot be written. This one compiles anew."""

    def load_overload(self, signature: object, context: object) -> object:
        try:
            return super().load_overload(signature, context)  # type: ignore[no-untyped-call]
        except Exception:  # unpickling damaged bytes may raise anything
            with suppress(OSError):
                self.flush()  # type: ignore[no-untyped-call]
            return None

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)  # type: ignore[no-untyped-call]


with suppress(RuntimeError):  # Numba found no folder that it may write to, so each process compiles for itself
    _simulate._cache = _DispensableCache(_simulate.py_func)  # type: ignore[attr-defined, no-untyped-call]


@jit(nogil=True)
def _reserve(
    jobs: Window, job: int, running: Array, expected: Array, count: int, free: Array, spare: Array, now: float
) -> float:
    """The earliest expected start of `job`. `spare` becomes what will be free beside it then.

    A job that has outrun its estimate is expected to end at once.
    """
    for resource in range(len(free)):
        spare[resource] = free[resource]
    time = now
    while count and (expected[count - 1] <= time or not _fits(jobs.demand[job], spare)):
        count -= 1
        time = max(time, expected[count])
        _add(spare, jobs.demand[running[count]], 1)
    _add(spare, jobs.demand[job], -1)
    return time


@jit(nogil=True)
def _best_rank(tree: Array, free: Array, spare: Array, seconds: float, stack: Array) -> float:
    """Among the jobs that fit in `free`, and that either end within `seconds` or fit in `spare` too."""
    best, depth, stack[0] = np.inf, 1, 1
    while depth:
        depth -= 1
        node = stack[depth]
        least = tree[node, NEED:]
        if tree[node, RANK] < best and _fits(least, free) and (tree[node, ESTIMATE] <= seconds or _fits(least, spare)):
            if 2 * node >= len(tree):
                best = tree[node, RANK]
            else:
                better = 2 * node + (tree[2 * node + 1, RANK] < tree[2 * node, RANK])
                stack[depth], stack[depth + 1], depth = better ^ 1, better, depth + 2
    return best


@jit(nogil=True)
def _set_leaf(tree: Array, leaf: int, values: Array) -> None:
    for column in range(len(values)):
        node, least = leaf, values[column]
        while node and tree[node, column] != least:
            tree[node, column] = least
            node, least = node // 2, min(least, tree[node ^ 1, column])


@jit(nogil=True)
def _insert(running: Array, expected: Array, count: int, job: int, end: float) -> None:
    while count and expected[count - 1] < end:
        running[count], expected[count] = running[count - 1], expected[count - 1]
        count -= 1
    running[count], expected[count] = job, end


@jit(nogil=True)
def _remove(running: Array, expected: Array, count: int, job: int) -> None:
    place = count - 1
    while running[place] != job:
        place -= 1
    for later in range(place + 1, count):
        running[later - 1], expected[later - 1] = running[later], expected[later]


@jit(nogil=True)
def _fits(demand: Array, free: Array) -> bool:
    for resource in range(len(free)):  # noqa: SIM110 (Numba compiles no generator expression)
        if demand[resource] > free[resource]:
            return False
    return True


@jit(nogil=True)
def _add(total: Array, amounts: Array, sign: int) -> None:
    for resource in range(len(total)):
        total[resource] += sign * amounts[resource]
