"""What became of the jobs of an episode."""

from typing import NamedTuple

import numpy as np

from rlspark.deeprm.policies.cluster import IDLE_CAP, Cluster
from rlspark.deeprm.simulation.dynamics import DROPPED, State
from rlspark.deeprm.simulation.jobs import NEVER, JobSets
from rlspark.policy.parameters import Array


class Slowdowns(NamedTuple):
    slowdown: Array  # [job, episode]; NaN for padding and dropped jobs
    dropped: Array  # [episode]
    unfinished: Array  # [episode]: never booked before the episode was cut short

    @property
    def mean_slowdowns(self) -> Array:
        """[episode]; NaN for an episode without jobs."""
        jobs = np.sum(~np.isnan(self.slowdown), axis=0)
        return np.asarray(np.nansum(self.slowdown, axis=0) / np.where(jobs > 0, jobs, np.nan))

    @property
    def mean_slowdown(self) -> float:
        """The mean over job sets of each set's mean."""
        return mean_of_known(self.mean_slowdowns)


def mean_of_known(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else float("nan")


def step_limit(cluster: Cluster, jobs: JobSets, ticks: int) -> Array:
    """[episode]: the steps that an episode may take, enough to run its jobs one by one twice over with pauses."""
    one_by_one = np.sum((jobs.duration + IDLE_CAP + cluster.slots) * (jobs.arrival != NEVER), axis=0)
    return np.asarray(200 + ticks + 2 * one_by_one)


def slowdowns_of(jobs: JobSets, state: State) -> Slowdowns:
    """Jobs left unbooked count as run one by one after everything else, so leaving them never helps a scheduler."""
    counted = (jobs.arrival != NEVER) & (state.start != DROPPED)
    left = counted & (state.start < 0)
    finish = np.where(state.start >= 0, state.start + jobs.duration, 0)
    all_else = np.maximum(np.maximum(state.tick, finish.max(axis=0)), np.where(left, jobs.arrival, 0))
    finish = np.where(left, all_else + np.cumsum(jobs.duration * left, axis=0), finish)
    slowdown = np.where(counted, (finish - jobs.arrival.astype(np.int64)) / jobs.duration, np.nan)
    return Slowdowns(slowdown, np.sum(state.start == DROPPED, axis=0), left.sum(axis=0))
