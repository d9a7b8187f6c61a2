"""Runs every scheduler on the same job sets, in this process."""

from dataclasses import replace
from typing import Annotated

import gymnasium
import numpy as np
from msgspec import Meta

from rlspark.deeprm.env import scenario_of
from rlspark.deeprm.holdout import require_unseen
from rlspark.deeprm.joblog.ticks import LogWorkload
from rlspark.deeprm.learning.config import Learned, RolloutConfig
from rlspark.deeprm.learning.reinforce import DeepRM
from rlspark.deeprm.policies.cluster import Cluster
from rlspark.deeprm.policies.scheduler import SchedulingPolicy
from rlspark.deeprm.simulation.heuristics import LABELS, TETRIS_KNOB, Heuristic
from rlspark.deeprm.simulation.jobs import JobSets
from rlspark.deeprm.simulation.slowdowns import Slowdowns, mean_of_known
from rlspark.deeprm.simulation.workload import ACTIONS, TRAINING, Workload
from rlspark.errors import InputError
from rlspark.runs.experiments.evaluation import as_simulator
from rlspark.runs.run import Run, as_policy
from rlspark.settings import Whole, checked

TITLES = {**LABELS, "learned": "Learned"}
SETS_AT_ONCE = 100
MAX_JOBS_COMPARED = 10_000_000
JobSetCount = Annotated[int, Meta(ge=1, le=100_000)]


class Comparison(dict[str, float]):
    """Mean slowdown by scheduler: over jobs for a log, and as the mean of each job set's mean otherwise."""

    def __init__(self, results: dict[str, Slowdowns], workload: Workload) -> None:
        pooled = isinstance(workload, LogWorkload)
        super().__init__(
            {name: mean_of_known(o.slowdown) if pooled else o.mean_slowdown for name, o in results.items()}
        )
        self.results, self.load = results, workload.load

    def __str__(self) -> str:
        slowdowns = self.results["sjf"].slowdown
        lines = [
            f"{np.sum(~np.isnan(slowdowns)):,} jobs in {slowdowns.shape[1]:,} job sets, at {self.load:.0%} load",
            f"{'scheduler':<10}{'mean slowdown':>15}{'95th percentile':>17}{'dropped':>9}{'unfinished':>12}",
        ]
        for name, result in self.results.items():
            tail = np.nanpercentile(result.slowdown, 95)
            counts = f"{result.dropped.sum():>9,}{result.unfinished.sum():>12,}"
            lines.append(f"{TITLES[name]:<10}{self[name]:>15.2f}{tail:>17.2f}{counts}")
        return "\n".join(lines)


class Comparator:
    """The heuristics, and a trained scheduler if there is one, on the cluster of an environment."""

    def __init__(self, env: object, policy: object = None, *, seed: int = 0, knob: float = TETRIS_KNOB) -> None:
        self.cluster, self.workload = scenario_of(env if isinstance(env, gymnasium.Env) else as_simulator(env))
        self.seed = checked("seed", seed, Whole)
        self.on_log = isinstance(self.workload, LogWorkload)
        names = [name for name in LABELS if self.on_log or name not in ("fcfs", "easy")]
        # On a log the heuristics see the whole queue, as a batch system does. Random picks a slot, empty or not.
        whole = replace(self.cluster, slots=self.workload.most_jobs, backlog=0) if self.on_log else self.cluster
        self._configs = {
            name: RolloutConfig(
                self.cluster if name == "random" else whole,
                Heuristic(name, knob, self.workload.long, self.cluster.slots),
            )
            for name in names
        }
        self._weights, self._source = {}, policy
        if policy is not None:
            scheduler = _as_scheduler(policy, self.cluster)
            # The paper's network has no mask, so its best action can be to wait for ever. It samples, as in the paper.
            learned = Learned(scheduler.network, greedy=scheduler.network == "shared")
            self._configs["learned"] = RolloutConfig(self.cluster, learned)
            self._weights = scheduler.weights

    def unseen(self, count: int | None = None, workload: Workload | None = None) -> Comparison:
        workload = workload or self.workload
        if isinstance(workload, LogWorkload):
            require_unseen(workload.trace, self._source)
        count = int(checked("jobsets", count, JobSetCount | None) or (1000 if self.on_log else 100))
        if count * workload.most_jobs > MAX_JOBS_COMPARED:
            raise InputError(
                f"A comparison takes at most {MAX_JOBS_COMPARED:,} jobs. Ask for fewer than {count:,} sets."
            )
        return self._on(workload.unseen(self.seed, count), workload)

    def in_training(self, run: Run) -> Comparison:
        """On the job sets that `run` kept, or on 100 like those that it drew afresh."""
        algorithm, seed = DeepRM(**run.manifest["algorithm"]["settings"]), run.manifest["seed"]
        if algorithm.fresh_jobsets:
            return self._on(self.workload.draw(np.random.default_rng([TRAINING, seed]), SETS_AT_ONCE), self.workload)
        tasks = [jobs for _, jobs in algorithm.training_jobsets(self.workload, seed)]
        kept = JobSets(*(np.concat(parts, axis=-1) for parts in zip(*tasks, strict=True)))
        # A few are run several times each, because one sampled episode says little.
        return self._on(kept.take(np.arange(kept.episodes).repeat(-(-SETS_AT_ONCE // kept.episodes))), self.workload)

    def _on(self, jobs: JobSets, workload: Workload) -> Comparison:
        if not jobs.job_count:
            raise InputError("No job arrives in these job sets. Set a higher rate.")
        return Comparison({name: self._run(name, jobs) for name in self._configs}, workload)

    def _run(self, name: str, jobs: JobSets) -> Slowdowns:
        from rlspark.deeprm.learning.rollouts import simulate

        config, random = self._configs[name], np.random.default_rng([ACTIONS, self.seed])
        weights, size = self._weights if name == "learned" else {}, min(SETS_AT_ONCE, jobs.episodes)
        # The last batch is filled up with repeats, because another size would be compiled again.
        batches = np.minimum(np.arange(-(-jobs.episodes // size) * size), jobs.episodes - 1).reshape(-1, size)
        results = [simulate(config, jobs.take(batch), weights, random)[0] for batch in batches]
        return Slowdowns(*(np.concat(parts, axis=-1)[..., : jobs.episodes] for parts in zip(*results, strict=True)))


def compare(
    env: object, policy: object = None, *, jobsets: int | None = None, seed: int = 0, knob: float = TETRIS_KNOB
) -> Comparison:
    """The mean slowdown of each scheduler on job sets that training never sees. It prints as a table.

    Args:
        env: DeepRM-v0, as a `Simulator`, an id or a live environment.
        policy: A trained scheduler, a `Run` or a run folder, entered as "learned".
        jobsets: 100 by default, and up to 1,000 from a log.
        knob: The weight of Packer's score in Tetris.
    """
    return Comparator(env, policy, seed=seed, knob=knob).unseen(jobsets)


def _as_scheduler(source: object, cluster: Cluster) -> SchedulingPolicy:
    scheduler = as_policy(source)
    if not isinstance(scheduler, SchedulingPolicy):
        raise InputError(f"{scheduler!r} is not a scheduler for ticks. Train one with `rlspark deeprm train`.")
    scheduler.check_cluster(cluster)
    return scheduler
