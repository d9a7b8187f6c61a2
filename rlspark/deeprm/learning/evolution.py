"""Trains a `BackfillPolicy` on a job log in seconds, by evolution strategies (Salimans et al., 2017)."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from msgspec import Meta

from rlspark.deeprm.env import scenario_of
from rlspark.deeprm.joblog.jobs import JobLog, load_jobs
from rlspark.deeprm.joblog.ticks import LogWorkload
from rlspark.deeprm.learning.reinforce import OPTIMISERS, rate_share
from rlspark.deeprm.policies.backfill import BackfillPolicy, job_features
from rlspark.deeprm.simulation.replay import Window, baseline_plan, bounded_slowdowns
from rlspark.deeprm.simulation.workload import TRAINING, WEIGHTS
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn import sizing
from rlspark.learn.evolution.noise import Generation
from rlspark.learn.evolution.strategy import Strategy
from rlspark.learn.optimisers import Learner
from rlspark.learn.protocol import Metrics
from rlspark.policy.parameters import Array, Parameters, shapes_of, unflatten
from rlspark.runtime.current import Tasks
from rlspark.settings import Count, Overrides, Positive, setting
from rlspark.storage.states import stored_as

WINDOWS = (512, 4096)  # jobs; mixed lengths, so that a policy meets both short and long queues
LOAD_SPREAD = 0.1  # arrivals are sped up or slowed by about this much, so that a short log is not learned by heart
_NEGLIGIBLE_SLOWDOWN, _NEGLIGIBLE_WAIT = 0.1, 60
_Step = Annotated[float, Meta(gt=0, le=1)]
_USUAL_JOBSETS = 8


@stored_as("backfill")
class BackfillState(NamedTuple):
    """Everything that changes in a run, the policy's `scaling`, and the `checksum` of the log that it began on."""

    env: Simulator
    seed: int
    iteration: int
    learner: Learner
    scaling: Parameters
    checksum: int


@dataclass(frozen=True, kw_only=True)
class BackfillES(Overrides):
    """Lowers the bounded slowdown of DeepRM-v0's job log in a replay, and keeps the longest wait in check.

    From a job's run time and size, its network sets the job's priority, the wait after which it may take the
    reservation, and the share of the cluster that it must leave free. The cost is the bounded slowdown relative to
    SJF's, plus a penalty where the longest wait exceeds `wait_ratio` times SJF's. A job that takes the reservation
    still waits for running jobs and for older ones.
    """

    max_wait: Positive | None = setting(None, "Seconds after which the oldest job takes the reservation in any case.")
    wait_ratio: Positive = setting(0.75, "The longest wait to aim below, as a multiple of SJF's on the same jobs.")
    wait_penalty: Annotated[float, Meta(ge=0, le=1000)] = setting(3.0, "The cost of a longest wait e times that aim.")
    window: Count | None = setting(None, "Consecutive jobs in a job set. By default 512 to 4,096, at random.")
    jobsets: Annotated[int, Meta(ge=1, le=1000)] | Literal["auto"] = setting(
        _USUAL_JOBSETS, "Job sets in an iteration. Each is a task."
    )
    pairs: Annotated[int, Meta(ge=1, le=1000)] = setting(10, "Directions in an iteration. Each is tried both ways.")
    sigma: _Step = setting(0.2, "The standard deviation of the noise on each weight.")
    learning_rate: _Step = setting(0.06, "Adam's step size.")
    anneal_iterations: Count = setting(200, "In the second half of so many, the learning rate falls to 4%.")
    hidden: Annotated[int, Meta(ge=1, le=256)] = setting(8, "Units in the network's one layer.")

    @property
    def iterations(self) -> int:
        """A length of run that suits these settings."""
        self = self.filled()
        return self.anneal_iterations

    def resolve(self, env: Simulator) -> Self:
        return replace(self, jobsets=_USUAL_JOBSETS).filled() if self.jobsets == "auto" else self.filled()

    def for_workers(self, env: Simulator, workers: int) -> Self:
        jobsets = min(sizing.worlds_for(workers, _USUAL_JOBSETS, 1), 1000)
        return replace(self, jobsets=jobsets) if self.jobsets == "auto" else self

    def parallelism(self, env: Simulator) -> tuple[int, str]:
        return int(self.jobsets), "jobsets"

    def check(self, env: Simulator) -> None:
        _read(env).part(held_out=False)

    def init(self, env: Simulator, seed: int) -> BackfillState:
        self = self.filled()
        log = _read(env)
        jobs = log.window(log.part(held_out=False))
        features = job_features(jobs.sizes)
        inputs, spread = features.shape[1] + 1, np.maximum(features.std(axis=0), 0.4)
        scaling = {"mean": features.mean(axis=0), "spread": spread, "long": np.array(np.percentile(jobs.estimate, 99))}
        first = {
            "hidden": np.random.default_rng([WEIGHTS, seed]).normal(0, 0.8, (inputs, self.hidden)),
            "hidden_out": np.zeros((self.hidden, 3)),
            "out": np.zeros((inputs, 3)),
            "overdue": np.zeros(2),
        }
        model = {name: part.astype(np.float32) for name, part in first.items()}
        return BackfillState(env, seed, 0, Learner.new(model), scaling, log.checksum)

    def init_from(self, state: BackfillState, policy: object) -> BackfillState:
        self = self.filled()
        if not isinstance(policy, BackfillPolicy) or shapes_of(policy.weights) != shapes_of(state.learner.parameters):
            raise InputError(f"Cannot start from {policy!r}: these settings give {self.policy(state)!r}.")
        return state._replace(learner=Learner.new(dict(policy.weights)), scaling=policy.scaling)

    def policy(self, state: BackfillState) -> BackfillPolicy:
        self = self.filled()
        _training_jobs(state.env, state.checksum)
        return BackfillPolicy(state.learner.parameters, state.scaling, self.max_wait)

    def step(self, rl: Tasks, state: BackfillState) -> tuple[BackfillState, Metrics]:
        self = self.filled()
        strategy = Strategy(self.pairs, self.sigma, _scaled_differences, OPTIMISERS["adam"])
        left = max(1 - state.iteration / self.anneal_iterations, 0)
        rate = self.learning_rate * rate_share(left)
        fitness = partial(self._fitness, rl, state)
        learner, metrics = strategy.step(rl, state.learner, fitness, state.seed, state.iteration, rate)
        return state._replace(learner=learner, iteration=state.iteration + 1), metrics

    def _fitness(self, rl: Tasks, state: BackfillState, generation: Generation) -> tuple[Array, Metrics]:
        """Minus each candidate's cost, all on the same job sets. The metrics are those of the centre."""
        shapes = shapes_of(state.learner.parameters)
        vectors = [generation.centre, *generation.vectors(range(2 * self.pairs))]
        policies = rl.put([BackfillPolicy(unflatten(each, shapes), state.scaling, self.max_wait) for each in vectors])
        random = np.random.default_rng([TRAINING, state.seed, state.iteration])
        jobsets = _USUAL_JOBSETS if self.jobsets == "auto" else self.jobsets
        windows = [self._draw(state, random) for _ in range(jobsets)]
        results = np.array(rl.sync([rl.submit(_replay_each, jobs, policies) for jobs in windows]))
        slowdown, longest_wait = results[:, 0].mean(axis=0), results[:, 1]
        costs = self._costs(slowdown, longest_wait)
        return -costs[1:].reshape(self.pairs, 2), {
            "steps": sum(len(jobs.arrival) for jobs in windows) * len(vectors),
            "mean_return": -float(costs[0]),
            "bounded_slowdown": float(slowdown[1]),
            "sjf_bounded_slowdown": float(slowdown[0]),
            "longest_wait": float(longest_wait[:, 1].max()),
            "sjf_longest_wait": float(longest_wait[:, 0].max()),
        }

    def _draw(self, state: BackfillState, random: np.random.Generator) -> Window:
        log, rows = _training_jobs(state.env, state.checksum)
        length = min(self.window or round(np.exp(random.uniform(*np.log(WINDOWS)))), len(rows))
        first = random.integers(len(rows) - length + 1)
        return log.window(rows[first : first + length], speed=np.exp(random.uniform(-LOAD_SPREAD, LOAD_SPREAD)))

    def _costs(self, slowdown: Array, longest_wait: Array) -> Array:
        """Of each policy, from [scheduler] and [job set, scheduler] with SJF first. It sets the scale of any log."""
        excess = slowdown - 1 + _NEGLIGIBLE_SLOWDOWN
        ratio = excess[1:] / excess[0]
        aim = np.minimum(self.wait_ratio * longest_wait[:, :1], self.max_wait or np.inf)
        late = np.log(np.maximum((longest_wait[:, 1:] + _NEGLIGIBLE_WAIT) / (aim + _NEGLIGIBLE_WAIT), 1))
        # Past SJF's slowdown the cost grows slowly, so that one bad candidate does not decide the step.
        softened = np.where(ratio < 1, ratio, 1 + np.log(ratio))
        return np.asarray(softened + self.wait_penalty * late.mean(axis=0))


def _scaled_differences(scores: Array) -> Array:
    """Each direction's weight: the difference between its two scores, over the root mean square of all of those."""
    differences = scores[:, 0] - scores[:, 1]
    return np.asarray(differences / (len(scores) * np.sqrt(np.mean(differences**2)) + 1e-9))


def _replay_each(jobs: Window, policies: list[BackfillPolicy]) -> Array:
    """[(mean bounded slowdown, longest wait), scheduler], for SJF and then each policy."""
    from rlspark.deeprm.simulation.events import start_times  # the driver has no use for Numba

    results = []
    for policy in [None, *policies]:
        wait = start_times(jobs, policy(jobs.sizes) if policy else baseline_plan("sjf", jobs)) - jobs.arrival
        results.append((bounded_slowdowns(wait, jobs.duration).mean(), wait.max()))
    return np.transpose(results)


def _read(env: Simulator) -> JobLog:
    if not isinstance(workload := scenario_of(env)[1], LogWorkload):
        raise InputError("BackfillES trains on a job log. Give the environment one with trace=, or --trace.")
    return load_jobs(workload.trace)


@lru_cache(maxsize=1)
def _training_jobs(env: Simulator, checksum: int) -> tuple[JobLog, Array]:
    if (log := _read(env)).checksum != checksum:
        raise InputError("The job log has changed since this run began. Restore it, or train into a new folder.")
    return log, log.part(held_out=False)
