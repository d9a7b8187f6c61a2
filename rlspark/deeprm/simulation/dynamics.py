"""The one definition of how the cluster behaves (Mao et al., 2016).

The functions are pure and have no branches, and they work on NumPy and JAX arrays alike. The Gymnasium environment
runs them on one episode, the learners compile them for hundreds. Episodes lie along the last axis, where the CPU's
vector units reach them.
"""

from typing import NamedTuple

import numpy as np

from rlspark.deeprm.policies.cluster import (
    IDLE_CAP,
    Cluster,
    View,
    arrival_rate,
    capacities,
    exceeds,
    indices,
    namespace,
)
from rlspark.deeprm.simulation.jobs import NEVER, JobSets
from rlspark.policy.parameters import Array

EMPTY = -1

# Where a job is until it has a start tick.
IN_SLOT, IN_BACKLOG, DROPPED, TO_COME = -1, -2, -3, -4


class State(NamedTuple):
    tick: Array  # [episode]
    idle: Array  # [episode]: ticks since the last arrival, up to IDLE_CAP
    busy_ticks: Array  # [episode]: ticks in which a job arrived
    free: Array  # [resource, ticks ahead, episode]
    slots: Array  # [slot, episode]: a job's index, or EMPTY
    start: Array  # [job, episode]


def reset(cluster: Cluster, jobs: JobSets) -> State:
    episodes = jobs.episodes
    return State(
        tick=np.zeros(episodes, np.int32),
        idle=np.zeros(episodes, np.int32),
        busy_ticks=np.zeros(episodes, np.int32),
        free=np.tile(capacities(cluster), (1, cluster.horizon, episodes)),
        slots=np.full((cluster.slots, episodes), EMPTY, np.int32),
        start=np.full(jobs.arrival.shape, TO_COME, np.int32),
    )


def observe(jobs: JobSets, state: State) -> View:
    xp = namespace(state.tick)
    duration, demand = _sizes(jobs, state.slots)
    backlog = xp.sum(state.start == IN_BACKLOG, axis=0)
    return View(state.free, duration, demand, backlog, state.idle, arrival_rate(state.busy_ticks, state.tick))


def compact(jobs: JobSets, state: State, view: View, idle_counter: bool = False) -> Array:
    """[value, episode]: booked jobs by tick ahead, free units, each slot's duration and demand, backlog length."""
    horizon, episodes = view.free.shape[1:]
    ends_in = np.where(state.start >= 0, state.start + jobs.duration - state.tick, 0)
    booked = np.sum(ends_in > indices(horizon)[:, None], axis=1)
    slots = np.concat([view.duration[None], view.demand]).swapaxes(0, 1)
    parts = [booked, view.free, slots, view.backlog, *([view.idle] if idle_counter else [])]
    return np.concat([part.reshape(-1, episodes) for part in parts]).astype(np.float32)


def step(cluster: Cluster, jobs: JobSets, state: State, action: Array) -> tuple[State, Array]:
    """Book the job in slot `action` at its earliest start or, where that cannot be done, let one tick pass.

    A booking is free. A tick costs 1 / duration for each job in the system, so an episode's return is minus the
    sum of its slowdowns.
    """
    xp = namespace(state.tick)
    chosen = indices(cluster.slots) == action
    job = xp.max(xp.where(chosen, state.slots, EMPTY), axis=0)
    booked, possible = _book(cluster, jobs, state, chosen, job)
    advanced = _advance(cluster, jobs, state)
    after = State(*(xp.where(possible, one, other) for one, other in zip(booked, advanced, strict=True)))
    cost = xp.sum(xp.where(present(jobs, after), 1 / jobs.duration, 0), axis=0)
    return after, xp.where(possible, 0, -cost)


def present(jobs: JobSets, state: State) -> Array:
    """[job, episode]: waiting, booked or running."""
    waiting: Array = (state.start == IN_SLOT) | (state.start == IN_BACKLOG)
    booked: Array = (state.start >= 0) & (state.start + jobs.duration > state.tick)
    return waiting | booked


def finished(jobs: JobSets, state: State, ticks: int) -> Array:
    """[episode]: the `ticks` of arrivals are over and no job is left."""
    xp = namespace(state.tick)
    to_come = (state.start == TO_COME) & (jobs.arrival != NEVER)
    any_left: Array = xp.any(present(jobs, state) | to_come, axis=0)
    return (state.tick >= ticks) & ~any_left


def skip_idle(jobs: JobSets, state: State) -> State:
    """Move an empty system to the tick before its next arrival. No action could have changed anything on the way."""
    xp = namespace(state.tick)
    arrival = xp.min(xp.where(state.start == TO_COME, jobs.arrival, NEVER), axis=0)
    empty = ~xp.any(present(jobs, state), axis=0) & (arrival != NEVER)
    tick = xp.where(empty, arrival - 1, state.tick)
    return state._replace(tick=tick, idle=xp.minimum(state.idle + (tick - state.tick), IDLE_CAP))


def _sizes(jobs: JobSets, which: Array) -> tuple[Array, Array]:
    xp = namespace(which)
    row, episode = xp.maximum(which, 0), np.arange(which.shape[-1])
    return jobs.duration[row, episode] * (which != EMPTY), jobs.demand[:, row, episode] * (which != EMPTY)


def _book(cluster: Cluster, jobs: JobSets, state: State, chosen: Array, job: Array) -> tuple[State, Array]:
    xp = namespace(state.tick)
    horizon, ahead, order = cluster.horizon, indices(cluster.horizon), indices(len(state.start))
    duration, demand = _sizes(jobs, job[None])
    short_at = xp.where(exceeds(demand, state.free), ahead, horizon - 1)  # as in the original, the last row is unused
    next_short = xp.min(xp.where(ahead[:, None] >= ahead, short_at[:, None], horizon - 1), axis=0)
    offset = xp.min(xp.where(ahead + duration <= next_short, ahead, horizon), axis=0)

    oldest = xp.min(xp.where(state.start == IN_BACKLOG, order, len(order)), axis=0)
    booked = state._replace(
        free=state.free - demand * ((ahead >= offset) & (ahead < offset + duration)),
        slots=xp.where(chosen, xp.where(oldest < len(order), oldest, EMPTY), state.slots),
        start=xp.where(order == job, state.tick + offset, xp.where(order == oldest, IN_SLOT, state.start)),
    )
    return booked, (job != EMPTY) & (offset < horizon)


def _advance(cluster: Cluster, jobs: JobSets, state: State) -> State:
    xp = namespace(state.tick)
    tick = state.tick + 1
    arrives = jobs.arrival == tick
    first, arrivals = xp.sum(jobs.arrival < tick, axis=0), xp.sum(arrives, axis=0)

    # Arrivals fill the empty slots from the lowest, then the backlog. The rest are dropped.
    empty = state.slots == EMPTY
    empties_before = xp.cumsum(empty, axis=0) - empty
    past_slots = indices(len(state.start)) - first - xp.sum(empty, axis=0)
    room = cluster.backlog - xp.sum(state.start == IN_BACKLOG, axis=0)
    place = xp.where(past_slots < 0, IN_SLOT, xp.where(past_slots < room, IN_BACKLOG, DROPPED))
    return State(
        tick=tick,
        idle=xp.where(arrivals > 0, 0, xp.minimum(state.idle + 1, IDLE_CAP)),
        busy_ticks=state.busy_ticks + (arrivals > 0),
        free=xp.concat([state.free[:, 1:], state.free[:, -1:]], axis=1),
        slots=xp.where(empty & (empties_before < arrivals), first + empties_before, state.slots),
        start=xp.where(arrives, place, state.start),
    )
