"""Distillation by DAgger (Ross, Gordon and Bagnell, 2011): the student acts, and learns what the teacher would do.

Each iteration learns from its own steps alone, where the paper keeps all earlier ones.
"""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from rlspark.data.losses import Batch, CloningLoss, Rates, targets_for
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.actor_settings import ActorSettings
from rlspark.learn.backends import backend_for
from rlspark.learn.forward import Forward, History
from rlspark.learn.networks import Architecture, new_actor, observe, optimiser_for, trained_actor
from rlspark.learn.optimisers import Adam, Learner, annealed
from rlspark.learn.presets import KINDS
from rlspark.learn.protocol import Metrics, require_finite
from rlspark.learn.reducers import Minibatches
from rlspark.learn.sizing import require_small_batch, sequence_for
from rlspark.learn.update import Update, descend
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array
from rlspark.policy.policy import Policy
from rlspark.rollout.collector import Collector
from rlspark.rollout.experience import Experience
from rlspark.rollout.state import CollectorState
from rlspark.runs.distillation.teacher import StoredTeacher, Teacher, named_env, named_teacher
from rlspark.runtime.current import Tasks
from rlspark.settings import Count, Layer, NonNegative, Positive, Share, setting
from rlspark.storage.states import stored_as

_ADAM, _MAX_NORM = Adam(epsilon=1e-5), 1.0
# A label says more than a reward does, so a task's student needs only a part of its teacher's steps.
_SHARE_OF_TASK_STEPS = 0.3


@stored_as("distill")
class DistillState(NamedTuple):
    """Everything that changes in a run, and the teacher as it was at the start.

    Attributes:
        teacher_memory: A row for each world, after the student's episode so far.
    """

    env: Simulator
    seed: int
    iteration: int
    architecture: Architecture
    normaliser: Normaliser
    student: Learner
    teacher: StoredTeacher
    teacher_memory: Array
    collector: CollectorState


@dataclass(frozen=True)
class Distill(ActorSettings):
    """Trains a student on its own states, with a teacher's actions as labels. It may have other sensors and memory."""

    by_kind: ClassVar[Mapping[str, Layer]] = {
        **ActorSettings.by_kind,
        "discrete actions": {"std": 1.0},
        "compiled tasks": {
            "num_envs": 512,
            "horizon": 16,
            "stagger": True,
            "minibatch": 1024,
            "epochs": 2,
            "weight_decay": 0.02,
        },
    }

    teacher: object = setting(None, "A run folder, a `Run`, a policy or a policy file.")
    _: KW_ONLY
    teacher_env: object = setting(None, "The task that the teacher trained on, where no run gives it.")
    num_envs: Count = setting(8, "Worlds.")
    horizon: Count = setting(128, "Steps of each world in an iteration.")
    stagger: bool = setting(False, "Cuts first episodes at lengths spread up to the time limit, so worlds run apart.")
    std: NonNegative = setting(0.05, "The noise on the student's actions, with bounds of ±1. Discrete actions get 1.")
    minibatch: Count = setting(256, "Steps in each gradient step.")
    epochs: Count = setting(4, "Passes over an iteration's steps.")
    sequence: Count = setting(16, "For a network with memory, the steps through which a gradient goes back.")
    optimiser: Literal["adam", "muon"] = setting("muon", "Muon for hidden layers and Adam for the rest, or Adam alone.")
    learning_rate: Positive = setting(2e-3, "The step size at the start.")
    final_learning_share: Share = setting(0.05, "The share of the learning rate that is left after `anneal_steps`.")
    anneal_steps: Count = setting(1_000_000, "The steps over which it falls. `train` takes the run's budget.")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "teacher", named_teacher(self.teacher))
        object.__setattr__(self, "teacher_env", named_env(self.teacher_env))

    def init(self, env: Simulator, seed: int) -> DistillState:
        self = self.resolve(env)
        teacher = self._teacher(env)
        architecture, normalisers, parameters = new_actor(self, env, np.random.default_rng(seed))
        return DistillState(
            env=env,
            seed=seed,
            iteration=0,
            architecture=architecture,
            normaliser=normalisers.actor,
            student=Learner.new(parameters),
            teacher=teacher.stored,
            teacher_memory=np.tile(teacher.policy.network.initial_memory(), (self.num_envs, 1)),
            collector=Collector(env).init(self.num_envs, seed, self.stagger),
        )

    def step(self, rl: Tasks, state: DistillState) -> tuple[DistillState, Metrics]:
        self = self.resolve(state.env)
        teacher, student = self._teacher(state.env, state.teacher), self.policy(state)
        env = teacher.env.with_stepping(**vars(state.env.stepping)).with_reset_options(state.env.reset_options)

        collector = Collector(env)
        worlds, experience = collector.collect(rl, state.collector, student, self.horizon, self.std)
        labels, teacher_memory = teacher.label(experience, state.teacher_memory)

        columns = state.architecture.layouts(env).critic.columns_of(student.observations)
        state = state._replace(normaliser=state.normaliser.merge(experience.observed.select(columns)))
        learner, losses = self._learn(state, experience, labels)
        for results in (losses, learner.parameters):
            require_finite(results, state.iteration)

        after = state._replace(
            iteration=state.iteration + 1, student=learner, teacher_memory=teacher_memory, collector=worlds
        )
        return after, collector.metrics(worlds, since=state.collector) | losses

    def policy(self, state: DistillState) -> Policy:
        return state.architecture.policy(state.env, state.normaliser, state.student.parameters, self._own_network)

    def init_from(self, state: DistillState, policy: Policy) -> DistillState:
        """Starts the student from a policy's normaliser and network, whatever its layers."""
        actor = trained_actor(self.resolve(state.env), state.env, policy, state.student.parameters)
        student = Learner.new(actor.parameters)
        return state._replace(architecture=actor.architecture, normaliser=actor.normalisers.actor, student=student)

    def check(self, env: Simulator) -> None:
        self = self.resolve(env)
        if self.teacher is None:
            raise InputError("Distill needs a teacher: --set teacher=RUN, or rlspark.Distill(run) in Python.")
        super().check(env)
        Collector(env).check(self.num_envs)
        require_small_batch(env, self.steps_per_iteration(env))

    def check_start(self, env: Simulator) -> None:
        self.resolve(env)._teacher(env)

    def budget(self, env: Simulator) -> int | None:
        is_compiled = KINDS["compiled tasks"](env)
        share = math.ceil(_SHARE_OF_TASK_STEPS * env.task.training_steps) if env.task and is_compiled else None
        return super().budget(env) or share

    def steps_per_iteration(self, env: Simulator) -> int:
        self = self.resolve(env)
        return self.num_envs * self.horizon

    def parallelism(self, env: Simulator) -> tuple[int, str]:
        worlds = self.resolve(env).num_envs
        return worlds // math.gcd(worlds, Collector(env).block), "num_envs"

    def release(self, rl: Tasks, state: DistillState) -> None:
        Collector(state.env).release(rl, state.collector)

    def _learn(self, state: DistillState, experience: Experience, labels: Array) -> tuple[Learner, Metrics]:
        student, steps = self.policy(state), len(labels)
        records, memories = experience.observations[:-1].ravel(), experience.memories[:-1]
        batch = Batch(
            observations=observe(student.observations, student.normaliser, records),
            targets=targets_for(labels, student.actions),
            history=History(memories.reshape(steps, -1), experience.ended.ravel()) if memories.size else None,
        )
        sequence = sequence_for(self.sequence, self.horizon) if memories.size else 1
        loss = CloningLoss(Forward(student.network, sequence), student.actions)
        update = Update((loss,), optimiser_for(self, student.parameters, student.actions.size, _ADAM, _MAX_NORM))
        minibatches = Minibatches((state.seed, state.iteration), steps, self.minibatch, self.epochs, sequence)
        order = minibatches.order(self.horizon, self.num_envs)
        share = annealed(1.0, self.final_learning_share, state.iteration * steps, self.anneal_steps)
        rates = Rates(self.learning_rate * share)
        return descend(backend_for(student.network), update, state.student, batch, order, rates)

    def _derived(self, env: Simulator, asked: Self) -> Self:
        self = super()._derived(env, asked)
        return self if asked.num_envs else replace(self, num_envs=Collector(env).fitted(self.num_envs))

    def _teacher(self, env: Simulator, stored: StoredTeacher | None = None) -> Teacher:
        """The one that the settings name or, once a run has begun, the copy in its state."""
        if (env.key, stored) not in self._teachers:
            teacher = Teacher(self.teacher, self.teacher_env, env, stored)
            self._teachers[env.key, stored] = self._teachers[env.key, teacher.stored] = teacher
        return self._teachers[env.key, stored]

    @cached_property
    def _teachers(self) -> dict[tuple[str, StoredTeacher | None], Teacher]:
        return {}
