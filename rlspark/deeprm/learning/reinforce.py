"""The learning algorithm, behind the protocol that `rlspark.train` drives."""

import logging
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from msgspec import Meta

from rlspark.deeprm.env import scenario_of
from rlspark.deeprm.learning.config import GradientEstimate, Learned, Objective, RolloutConfig
from rlspark.deeprm.learning.networks import NETWORKS
from rlspark.deeprm.policies.cluster import Cluster
from rlspark.deeprm.policies.scheduler import SchedulingPolicy
from rlspark.deeprm.simulation.heuristics import Heuristic
from rlspark.deeprm.simulation.jobs import JobSets
from rlspark.deeprm.simulation.slowdowns import mean_of_known
from rlspark.deeprm.simulation.workload import ACTIONS, TEACHING, TRAINING, WEIGHTS, Workload
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn import sizing
from rlspark.learn.optimisers import Adam, Learner, Optimiser, RMSprop
from rlspark.learn.protocol import Metrics, require_finite
from rlspark.policy.parameters import Parameters, flatten, shapes_of
from rlspark.runtime.current import Tasks
from rlspark.settings import Count, NonNegative, Overrides, Positive, Share, Whole, checked, setting
from rlspark.storage.states import stored_as

log = logging.getLogger(__name__)

MAX_EPISODES_IN_A_TASK = 1024
OPTIMISERS = {"adam": Optimiser(Adam(decay=0.99)), "rmsprop": Optimiser(RMSprop())}
_USUAL_JOBSETS = 48


@stored_as("deeprm")
class DeepRMState(NamedTuple):
    """Everything that changes in a run, and the `checksum` of the workload that it began on."""

    env: Simulator
    seed: int
    iteration: int
    learner: Learner
    checksum: int


@dataclass(frozen=True)
class DeepRM(Overrides):
    """REINFORCE for DeepRM-v0. The defaults learn best; `preset("paper")` gives the settings of Mao et al.

    The "shared" network also sees the arrival rate so far, which tells a light load from the start of a heavy one.
    `compare` takes its best action, and samples the "image" network as the paper does.

    A warm start takes at most 200,000 decisions, and logs `train_loss`, `test_loss`, `train_accuracy` and
    `test_accuracy`. Later iterations log `mean_return`, `mean_slowdown`, `entropy` and `max_return`, which is the mean
    of each job set's best episode.
    """

    network: Literal["shared", "image"] = setting(
        "shared", '"shared" scores all slots with one network and masks jobs that do not fit. "image" is the paper\'s.'
    )
    hidden: Annotated[int, Meta(ge=1, le=1024)] = setting(16, "Units in a layer.")
    jobsets: Annotated[int, Meta(ge=1, le=100_000)] | Literal["auto"] = setting(
        _USUAL_JOBSETS, "Job sets in an iteration."
    )
    jobsets_per_task: Count = setting(8, "Job sets in a task.")
    episodes: Annotated[int, Meta(ge=2, le=MAX_EPISODES_IN_A_TASK)] = setting(
        8, "Episodes on each job set. Their mean return is the baseline."
    )
    fresh_jobsets: bool = setting(True, "Draw new job sets in every iteration, instead of keeping the first.")
    load_factors: Annotated[tuple[Positive, ...], Meta(min_length=1)] = setting(
        (1.4, 1.0, 1.0, 0.4, 0.14, 0.14),
        "The tasks take turns to multiply the arrival rate by these, so one policy meets many loads.",
    )
    baseline: Literal["tick", "step"] = setting(
        "tick", "Compare a job set's episodes at the same tick, or at the same step as the paper does."
    )
    discount: Share = setting(0.99, "For each tick or step, as `baseline` says.")
    normalise: bool = setting(True, "Scale the advantages of each job set by their spread.")
    optimiser: Literal["adam", "rmsprop"] = setting("adam", "The paper uses RMSProp.")
    learning_rate: Positive = setting(0.01, "The optimiser's step size.")
    entropy_bonus: NonNegative = setting(0.1, "The weight of the policy's entropy in the objective.")
    anneal_iterations: Whole = setting(
        1000, "Over so many the entropy bonus falls to 0, and in their second half the learning rate to 4%. 0 is never."
    )
    teacher: Literal["sjf", "packer", "tetris"] = setting("sjf", "The heuristic that the warm start copies.")
    teacher_epochs: Whole = setting(0, "The first iterations, which are the warm start.")
    teacher_jobsets: Annotated[int, Meta(ge=2, le=10_000)] = setting(1000, "Job sets in the warm start.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.episodes and self.jobsets_per_task:
            fitting = Annotated[int, Meta(ge=1, le=MAX_EPISODES_IN_A_TASK // self.episodes)]
            checked(f"With episodes={self.episodes}, jobsets_per_task", self.jobsets_per_task, fitting)

    @property
    def iterations(self) -> int:
        """A length of run that suits these settings."""
        self = self.filled()
        return self.teacher_epochs + (self.anneal_iterations or 1000)

    def resolve(self, env: Simulator) -> Self:
        return replace(self, jobsets=_USUAL_JOBSETS).filled() if self.jobsets == "auto" else self.filled()

    def for_workers(self, env: Simulator, workers: int) -> Self:
        jobsets = sizing.worlds_for(workers * self.filled().jobsets_per_task, _USUAL_JOBSETS, 1)
        return replace(self, jobsets=jobsets) if self.jobsets == "auto" else self

    def parallelism(self, env: Simulator) -> tuple[int, str]:
        return -(-int(self.jobsets) // self.jobsets_per_task), "jobsets"

    def check(self, env: Simulator) -> None:
        _, workload = scenario_of(env)
        workload.draw(np.random.default_rng(0), 1)  # a log may have nothing to train on
        if workload.load == 0:
            raise InputError("With rate=0 no job arrives, so there is nothing to learn. Set a rate above 0.")

    def init(self, env: Simulator, seed: int) -> DeepRMState:
        self = self.filled()
        cluster, workload = scenario_of(env)
        weights = NETWORKS[self.network].init(cluster, self.hidden, np.random.default_rng([WEIGHTS, seed]))
        return DeepRMState(env, seed, 0, Learner.new(weights), workload.checksum)

    def init_from(self, state: DeepRMState, policy: object) -> DeepRMState:
        self = self.filled()
        if not isinstance(policy, SchedulingPolicy) or shapes_of(policy.weights) != shapes_of(state.learner.parameters):
            raise InputError(f"Cannot start from {policy!r}: these settings give {self.policy(state)!r}.")
        policy.check_cluster(scenario_of(state.env)[0])
        weights = {name: policy.weights[name] for name in state.learner.parameters}
        return state._replace(learner=Learner.new(weights), iteration=self.teacher_epochs)

    def policy(self, state: DeepRMState) -> SchedulingPolicy:
        self = self.filled()
        cluster, _ = _scenario(state.env, state.checksum)
        return SchedulingPolicy(self.network, cluster, state.learner.parameters)

    def step(self, rl: Tasks, state: DeepRMState) -> tuple[DeepRMState, Metrics]:
        self = self.filled()
        cluster, workload = _scenario(state.env, state.checksum)
        learn = self._copy_teacher if state.iteration < self.teacher_epochs else self._reinforce
        learner, metrics = learn(rl, state, cluster, workload)
        require_finite({"weights": flatten(learner.parameters)}, state.iteration)
        return state._replace(learner=learner, iteration=state.iteration + 1), metrics

    def training_jobsets(self, workload: Workload, seed: int, update: int = 0) -> list[tuple[float, JobSets]]:
        """The load factor and the job sets of each task in an update."""
        random = np.random.default_rng([TRAINING, seed, update if self.fresh_jobsets else 0])
        tasks, jobsets = [], _USUAL_JOBSETS if self.jobsets == "auto" else self.jobsets
        for task, first in enumerate(range(0, jobsets, self.jobsets_per_task)):
            factor = self.load_factors[task % len(self.load_factors)]
            tasks.append((factor, workload.busier(factor).draw(random, min(self.jobsets_per_task, jobsets - first))))
        return tasks

    def _reinforce(
        self, rl: Tasks, state: DeepRMState, cluster: Cluster, workload: Workload
    ) -> tuple[Learner, Metrics]:
        update = state.iteration - self.teacher_epochs
        left = max(1 - update / self.anneal_iterations, 0) if self.anneal_iterations else 1
        config = self._config(cluster, workload, Learned(self.network))
        objective = Objective(self.episodes, self.baseline, self.discount, self.normalise, self.entropy_bonus * left)
        weights = rl.put(state.learner.parameters)
        tasks = self.training_jobsets(workload, state.seed, update)
        estimates: list[GradientEstimate] = rl.sync(
            [
                rl.submit(_estimate, config, objective, weights, jobs, [ACTIONS, state.seed, update, task])
                for task, (_, jobs) in enumerate(tasks)
            ]
        )
        # The settings fix the tasks and their order, so the sum is the same on any number of workers.
        decisions = max(sum(each.decisions for each in estimates), 1)
        gradients = {
            name: np.sum([each.gradient[name] for each in estimates], axis=0) / decisions
            for name in state.learner.parameters
        }
        learner = OPTIMISERS[self.optimiser](state.learner, gradients, self.learning_rate * rate_share(left))

        # Results at the environment's own load can be held against the heuristics' there.
        own = [each for each, (factor, _) in zip(estimates, tasks, strict=True) if factor == 1] or estimates
        returns = np.concat([each.returns for each in own]).reshape(-1, self.episodes)
        return learner, {
            "steps": sum(each.steps for each in estimates),
            "mean_return": float(returns.mean()),
            "max_return": float(returns.max(axis=1).mean()),
            "mean_slowdown": mean_of_known(np.concat([each.slowdowns for each in own])),
            "entropy": sum(each.entropy for each in estimates) / decisions,
        }

    def _copy_teacher(
        self, rl: Tasks, state: DeepRMState, cluster: Cluster, workload: Workload
    ) -> tuple[Learner, Metrics]:
        epoch = state.iteration + 1
        jobs = workload.draw(np.random.default_rng([TEACHING, state.seed]), self.teacher_jobsets)
        teacher = self._config(cluster, workload, Heuristic(self.teacher))
        seed = [TEACHING, state.seed, epoch]
        learner, metrics = rl.sync(rl.submit(_teach, teacher, self.network, state.learner, jobs, seed))
        scores = (f"{name.replace('_', ' ')} {value:.3f}" for name, value in metrics.items() if name != "steps")
        log.info("Warm start, epoch %d of %d: %s", epoch, self.teacher_epochs, ", ".join(scores))
        if epoch == self.teacher_epochs:  # only the weights carry over
            learner = Learner.new(learner.parameters)
        return learner, {"mean_return": math.nan, **metrics}

    def _config(self, cluster: Cluster, workload: Workload, scheduler: Heuristic | Learned) -> RolloutConfig:
        # The paper's baseline counts steps, idle ones too. A log's can last for days, and are always skipped.
        skip_idle = self.baseline == "tick" or workload.ticks == 0
        return RolloutConfig(cluster, scheduler, workload.ticks, skip_idle, record=True)


def rate_share(left: float) -> float:
    """The share of the learning rate that applies with this share of the schedule left. It falls in the second half."""
    return min(1, 0.04 + 2 * left)


@lru_cache(maxsize=4)
def _scenario(env: Simulator, checksum: int) -> tuple[Cluster, Workload]:
    cluster, workload = scenario_of(env)
    if workload.checksum != checksum:
        raise InputError("The job log has changed since this run began. Restore it, or train into a new folder.")
    return cluster, workload


# JAX loads inside the tasks. The driver has no use for it.


def _estimate(
    config: RolloutConfig, objective: Objective, weights: Parameters, jobs: JobSets, seed: list[int]
) -> GradientEstimate:
    from rlspark.deeprm.learning.gradients import estimate

    return estimate(config, objective, weights, jobs, seed)


def _teach(
    teacher: RolloutConfig, network: str, learner: Learner, jobs: JobSets, seed: list[int]
) -> tuple[Learner, Metrics]:
    from rlspark.deeprm.learning.warm_start import teach_epoch

    return teach_epoch(teacher, network, learner, jobs, seed)
