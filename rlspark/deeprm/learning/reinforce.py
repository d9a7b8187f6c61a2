"""The learning algorithm, behind the protocol that `rlspark.train` drives, and its presets."""

import logging
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta

from rlspark import settings as validation
from rlspark.deeprm.env import scenario_of
from rlspark.deeprm.learning.config import Learned, RolloutConfig
from rlspark.deeprm.learning.networks import NETWORKS
from rlspark.deeprm.learning.optimisers import Moments, adam, no_moments, rmsprop
from rlspark.deeprm.policies.cluster import Cluster
from rlspark.deeprm.policies.scheduler import SchedulingPolicy
from rlspark.deeprm.simulation.heuristics import Heuristic
from rlspark.deeprm.simulation.jobs import JobSets
from rlspark.deeprm.simulation.slowdowns import mean_of_known
from rlspark.deeprm.simulation.workload import ACTIONS, TEACHING, TRAINING, WEIGHTS, Workload
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError, NotFiniteError, unknown_name
from rlspark.learn import sizing
from rlspark.learn.protocol import Metrics, State
from rlspark.policy.parameters import Shapes, flatten, shapes_of, unflatten
from rlspark.runtime.current import Tasks
from rlspark.settings import Count, NonNegative, Positive, Settings, Share, Whole, checked, setting

log = logging.getLogger(__name__)

MAX_EPISODES_IN_A_TASK = 1024


@dataclass(frozen=True)
class DeepRM(Settings):
    """REINFORCE for DeepRM-v0. The defaults learn best; `preset("paper")` gives the settings of Mao et al."""

    network: Literal["shared", "image"] = setting(
        "shared", '"shared" scores all slots with one network and masks jobs that do not fit. "image" is the paper\'s.'
    )
    hidden: Annotated[int, Meta(ge=1, le=1024)] = setting(16, "Units in a layer.")
    jobsets: Annotated[int, Meta(ge=1, le=100_000)] | Literal["auto"] = setting(48, "Job sets in an iteration.")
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
        fitting = Annotated[int, Meta(ge=1, le=MAX_EPISODES_IN_A_TASK // self.episodes)]
        checked(f"With episodes={self.episodes}, jobsets_per_task", self.jobsets_per_task, fitting)

    @property
    def iterations(self) -> int:
        """A length of run that suits these settings."""
        return self.teacher_epochs + (self.anneal_iterations or 1000)

    def for_workers(self, env: Simulator, workers: int) -> Self:
        jobsets = sizing.worlds_for(workers * self.jobsets_per_task, int(DeepRM.jobsets), 1)
        return validation.replace(self, jobsets=jobsets) if self.jobsets == "auto" else self

    def parallelism(self, env: Simulator) -> tuple[int, str]:
        return -(-int(self.jobsets) // self.jobsets_per_task), "jobsets"

    def check(self, env: Simulator) -> None:
        _, workload = scenario_of(env)
        workload.draw(np.random.default_rng(0), 1)  # a log may have nothing to train on
        if workload.load == 0:
            raise InputError("With rate=0 no job arrives, so there is nothing to learn. Set a rate above 0.")

    def init(self, env: Simulator, seed: int) -> State:
        cluster, workload = scenario_of(env)
        weights = NETWORKS[self.network].init(cluster, self.hidden, np.random.default_rng([WEIGHTS, seed]))
        state = {
            "env": env,
            "seed": seed,
            "iteration": 0,
            "model": weights,
            "moments": no_moments(flatten(weights).size),
        }
        return state | {"workload": workload.checksum}

    def init_from(self, state: State, policy: Any) -> State:
        shapes = shapes_of(state["model"])
        if not isinstance(policy, SchedulingPolicy) or not shapes_of(policy.weights).items() <= shapes.items():
            raise InputError(f"Cannot start from {policy!r}: these settings give {self.policy(state)!r}.")
        policy.check_cluster(scenario_of(state["env"])[0])
        model = {name: policy.weights.get(name, 0 * part) for name, part in state["model"].items()}
        return state | {"model": model, "iteration": self.teacher_epochs}

    def policy(self, state: State) -> Any:
        return SchedulingPolicy(self.network, _scenario(state["env"], state["workload"])[0], state["model"])

    def step(self, rl: Tasks, state: State) -> tuple[State, Metrics]:
        cluster, workload = _scenario(state["env"], state["workload"])
        learn = self._copy_teacher if state["iteration"] < self.teacher_epochs else self._reinforce
        changes, metrics = learn(rl, state, cluster, workload)
        iteration = state["iteration"] + 1
        if not all(np.isfinite(part).all() for part in changes["model"].values()):
            raise NotFiniteError(f"The weights became NaN or infinite in iteration {iteration}. Lower learning_rate.")
        return state | changes | {"iteration": iteration}, metrics

    def training_jobsets(self, workload: Workload, seed: int, update: int = 0) -> list[tuple[float, JobSets]]:
        """The load factor and the job sets of each task in an update."""
        random = np.random.default_rng([TRAINING, seed, update if self.fresh_jobsets else 0])
        tasks, jobsets = [], int(DeepRM.jobsets if self.jobsets == "auto" else self.jobsets)
        for task, first in enumerate(range(0, jobsets, self.jobsets_per_task)):
            factor = self.load_factors[task % len(self.load_factors)]
            tasks.append((factor, workload.busier(factor).draw(random, min(self.jobsets_per_task, jobsets - first))))
        return tasks

    def _reinforce(self, rl: Tasks, state: State, cluster: Cluster, workload: Workload) -> tuple[State, Metrics]:
        update, seed = state["iteration"] - self.teacher_epochs, state["seed"]
        left = max(1 - update / self.anneal_iterations, 0) if self.anneal_iterations else 1
        config, weights = self._config(cluster, workload, Learned(self.network)), rl.put(state["model"])
        options = {name: getattr(self, name) for name in ("episodes", "baseline", "discount", "normalise")}
        options["entropy_bonus"] = self.entropy_bonus * left
        tasks = self.training_jobsets(workload, seed, update)
        estimates = rl.sync(
            [
                rl.submit(_estimate, config, weights, jobs, [ACTIONS, seed, update, task], **options)
                for task, (_, jobs) in enumerate(tasks)
            ]
        )
        decisions = max(sum(estimate.decisions for estimate in estimates), 1)
        shapes = _layout(state)
        gradient = np.sum([flatten(estimate.gradient, shapes) for estimate in estimates], axis=0) / decisions
        rate = self.learning_rate * rate_share(left)
        moments = _moments(state, update)
        direction, moments = adam(gradient, moments, 0.99) if self.optimiser == "adam" else rmsprop(gradient, moments)
        model = unflatten(flatten(state["model"], shapes) + rate * direction, shapes)

        # Results at the environment's own load can be held against the heuristics' there.
        own = [each for each, (factor, _) in zip(estimates, tasks, strict=True) if factor == 1] or estimates
        returns = np.concat([estimate.returns for estimate in own]).reshape(-1, self.episodes)
        return {"model": model, "moments": moments}, {
            "steps": sum(estimate.steps for estimate in estimates),
            "mean_return": float(returns.mean()),
            "max_return": float(returns.max(axis=1).mean()),
            "mean_slowdown": mean_of_known(np.concat([estimate.slowdowns for estimate in own])),
            "entropy": sum(estimate.entropy for estimate in estimates) / decisions,
        }

    def _copy_teacher(self, rl: Tasks, state: State, cluster: Cluster, workload: Workload) -> tuple[State, Metrics]:
        epoch, seed = state["iteration"] + 1, state["seed"]
        jobs = workload.draw(np.random.default_rng([TEACHING, seed]), self.teacher_jobsets)
        teacher = self._config(cluster, workload, Heuristic(self.teacher))
        model, moments, metrics = rl.sync(
            rl.submit(_teach, teacher, self.network, state["model"], _moments(state, 0), jobs, [TEACHING, seed, epoch])
        )
        scores = (f"{name.replace('_', ' ')} {value:.3f}" for name, value in metrics.items() if name != "steps")
        log.info("Warm start, epoch %d of %d: %s", epoch, self.teacher_epochs, ", ".join(scores))
        moments = (
            no_moments(flatten(model).size) if epoch == self.teacher_epochs else moments
        )  # only the weights carry over
        return {"model": model, "moments": moments}, {"mean_return": math.nan, **metrics}

    def _config(self, cluster: Cluster, workload: Workload, scheduler: Heuristic | Learned) -> RolloutConfig:
        # The paper's baseline counts steps, idle ones too. A log's can last for days, and are always skipped.
        skip_idle = self.baseline == "tick" or workload.ticks == 0
        return RolloutConfig(cluster, scheduler, workload.ticks, skip_idle, record=True)


_PAPER = DeepRM(
    network="image",
    hidden=20,
    jobsets=10,
    jobsets_per_task=5,
    episodes=10,
    fresh_jobsets=False,
    load_factors=(1.0,),
    baseline="step",
    discount=1.0,
    normalise=False,
    optimiser="rmsprop",
    learning_rate=0.001,
    entropy_bonus=0.0,
    anneal_iterations=0,
    teacher_epochs=20,
)
PRESETS = {
    "default": DeepRM(),
    "paper": _PAPER,
    "paper-full": replace(_PAPER, jobsets=100, episodes=20, teacher_epochs=0),
}


def preset(name: str) -> DeepRM:
    """The settings called default, paper (the example of the authors' code) or paper-full (their experiments)."""
    if name not in PRESETS:
        raise unknown_name("preset", str(name), PRESETS)
    return PRESETS[name]


def rate_share(left: float) -> float:
    """The share of the learning rate that applies with this share of the schedule left. It falls in the second half."""
    return min(1, 0.04 + 2 * left)


@lru_cache(maxsize=4)
def _scenario(env: Simulator, checksum: int) -> tuple[Cluster, Workload]:
    cluster, workload = scenario_of(env)
    if workload.checksum != checksum:
        raise InputError("The job log has changed since this run began. Restore it, or train into a new folder.")
    return cluster, workload


def _layout(state: State) -> Shapes:
    """The order of the weights in a vector. It is sorted, because JAX sorts a dict's keys."""
    return dict(sorted(shapes_of(state["model"]).items()))


def _moments(state: State, updates: int) -> Moments:
    """The optimiser's state. Checkpoints of version 0.1 hold it layer by layer, with no count."""
    moments: Moments = state["moments"]
    if "count" in moments:
        return moments
    mu, nu = (flatten(moments[name], _layout(state)) for name in ("mean", "square"))
    return {"count": np.array(updates, np.int32), "mu": mu, "nu": nu}


# JAX loads inside the tasks. The driver has no use for it.


def _estimate(*args: Any, **kwargs: Any) -> Any:
    from rlspark.deeprm.learning.gradients import estimate

    return estimate(*args, **kwargs)


def _teach(*args: Any) -> Any:
    from rlspark.deeprm.learning.warm_start import teach_epoch

    return teach_epoch(*args)
