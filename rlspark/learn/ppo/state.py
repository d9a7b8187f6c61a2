"""What changes in a run of PPO, and how it begins."""

from collections import OrderedDict
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.learn.networks import Architecture, FirstActor, Groups, Observer
from rlspark.learn.optimisers import Learner
from rlspark.learn.ppo.settings import PPOSettings
from rlspark.learn.returns import ReturnStatistics
from rlspark.policy.actions import DiscreteActions
from rlspark.policy.network import CNN, MLP, Inputs
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array, Parameters
from rlspark.rollout.experience import Experience
from rlspark.rollout.state import CollectorState
from rlspark.storage.states import stored_as

LOG_STD = "log_std"
Replica: TypeAlias = dict[str, Any]


@stored_as("ppo actor")
class Actor(Learner):
    """The noise, where that is learned, is one more parameter beside the network's."""

    @property
    def log_std(self) -> Array | None:
        return self.parameters.get(LOG_STD)

    @property
    def weights(self) -> Parameters:
        return {name: array for name, array in self.parameters.items() if name != LOG_STD}


@stored_as("ppo rollout")
class Rollout(NamedTuple):
    """An iteration's steps, and the log of the noise with which they were taken."""

    experience: Experience
    log_std: float | Array


@stored_as("ppo")
class PPOState(NamedTuple):
    """Everything that changes in a run.

    Attributes:
        steering: The factor by which `target_kl` has changed the actor's learning rate.
        ahead: With `overlap`, what was collected during the last update.
    """

    env: Simulator
    seed: int
    iteration: int
    architecture: Architecture
    normalisers: Groups[Normaliser]
    actor: Actor
    critic: Learner
    returns: ReturnStatistics
    collector: CollectorState
    steering: float = 1.0
    ahead: Rollout | None = None

    @property
    def replica(self) -> Replica:
        """The fields of which every worker that learns has a copy."""
        return {name: value for name, value in self._asdict().items() if name not in ("env", "collector")}

    @classmethod
    def of_replica(cls, env: Simulator, replica: Replica) -> "PPOState":
        """As a worker sees it: with no collector, which is the driver's."""
        return cls(env=env, collector=cast(CollectorState, None), **replica)

    @property
    def observer(self) -> Observer:
        return Observer(self.architecture.layouts(self.env), self.normalisers)

    @property
    def critic_network(self) -> MLP:
        return _critic_kind(self.architecture).of(self.critic.parameters, self.architecture.activation)


def first_state(
    settings: PPOSettings,
    env: Simulator,
    seed: int,
    actor: FirstActor,
    collector: CollectorState,
    rng: np.random.Generator,
) -> PPOState:
    """The state around an actor, with an untrained critic."""
    architecture, normalisers, parameters = actor
    policy = architecture.policy(env, normalisers.actor, parameters, settings._own_network)
    example = with_memory(architecture.layouts(env).critic.example(), policy.network.initial_memory()[None])
    critic = _critic_kind(architecture)(settings.hidden, architecture.activation).init(rng, example, 1, 1.0)
    if settings.learn_std and not isinstance(env.actions, DiscreteActions):
        parameters = parameters | {LOG_STD: np.full(env.actions.size, settings.log_std, np.float32)}
    return PPOState(
        env=env,
        seed=seed,
        iteration=0,
        architecture=architecture,
        normalisers=normalisers,
        actor=Actor.new(parameters),
        critic=Learner.new(critic),
        returns=ReturnStatistics.empty(settings._worlds),
        collector=collector,
    )


def with_memory(observations: Inputs, memories: Array) -> Inputs:
    """The critic's inputs. It sees the actor's memory, in place of one of its own."""
    # Ordered, because JAX sorts the keys of a plain dict.
    return OrderedDict(observation=observations, memory=memories) if memories.size else observations


def _critic_kind(architecture: Architecture) -> type[MLP]:
    return MLP if architecture.kind == "mlp" else CNN
