"""The actor and the critic of a gradient learner: their kind, and the group of observations that each one sees."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.actor_settings import ActorSettings
from rlspark.learn.optimisers import Adam, Muon, Optimiser, hidden_matrices
from rlspark.learn.protocol import check_first_policy
from rlspark.policy.actions import is_squashed, with_squashing
from rlspark.policy.network import NETWORKS, Inputs, Network
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.observations import Observations
from rlspark.policy.parameters import Array, Parameters, shapes_of
from rlspark.policy.policy import Policy
from rlspark.storage.states import stored_as

T = TypeVar("T")


@stored_as("groups")
class Groups(NamedTuple, Generic[T]):
    """Something of each group of observations. The critic's group is the whole observation."""

    actor: T
    critic: T


@stored_as("architecture")
class Architecture(NamedTuple):
    """What the actor is. It is part of the state, because a policy to start from overrides the settings.

    Attributes:
        kind: As `Policy.kind`.
        actor_obs: The keys of the observation that the actor sees, or () for all.
        squashed: Whether its outputs pass through tanh.
    """

    kind: str
    activation: str
    actor_obs: tuple[str | int, ...]
    squashed: bool = False

    def layouts(self, env: Simulator) -> Groups[Observations]:
        everything = replace(env.observations, raw_images=self.kind != "mlp")
        return Groups(everything.select(self.actor_obs) if self.actor_obs else everything, everything)

    def policy(
        self, env: Simulator, normaliser: Normaliser, parameters: Parameters, own_network: Network | None = None
    ) -> Policy:
        network = NETWORKS[self.kind].of(parameters, self.activation) if self.kind in NETWORKS else own_network
        assert network is not None
        actions = with_squashing(env.actions, self.squashed)
        return Policy.of(network, parameters, normaliser, self.layouts(env).actor, actions)


@dataclass(frozen=True)
class Observer:
    """Turns raw observations into what each network gets."""

    layouts: Groups[Observations]
    normalisers: Groups[Normaliser]

    def inputs(self, records: Array, rows: Array | None = None) -> Groups[Inputs]:
        """A dense network gets the flat row, and any other the observation's own structure.

        Args:
            rows: `critic_rows(records)`, if the caller has them.
        """
        critic = _shaped(self.layouts.critic, self.critic_rows(records) if rows is None else rows, records)
        if self._is_shared:
            return Groups(critic, critic)
        return Groups(observe(self.layouts.actor, self.normalisers.actor, records), critic)

    def critic_rows(self, records: Array) -> Array:
        """The whole observation, flat and normalised, without the images that a network takes raw."""
        return self.normalisers.critic(self.layouts.critic.encode(records))

    def updated(self, observed: Normaliser) -> Groups[Normaliser]:
        """The normalisers, once they have taken in the statistics of whole observations."""
        critic = self.normalisers.critic.merge(observed)
        if self._is_shared:
            return Groups(critic, critic)
        columns = self.layouts.critic.columns_of(self.layouts.actor)
        return Groups(self.normalisers.actor.merge(observed.select(columns)), critic)

    @cached_property
    def _is_shared(self) -> bool:
        return self.layouts.actor == self.layouts.critic


class FirstActor(NamedTuple):
    """The actor that training starts with."""

    architecture: Architecture
    normalisers: Groups[Normaliser]
    parameters: Parameters


def architecture_of(settings: ActorSettings) -> Architecture:
    return Architecture(settings._kind, settings.activation, tuple(settings.actor_obs or ()))


def new_actor(settings: ActorSettings, env: Simulator, rng: np.random.Generator) -> FirstActor:
    architecture = architecture_of(settings)
    seen, everything = architecture.layouts(env)
    normalisers = Groups(
        actor=Normaliser.empty(seen.size, settings.normalise),
        critic=Normaliser.empty(everything.size, settings.normalise),
    )
    network = settings._own_network or NETWORKS[architecture.kind](settings.hidden, settings.activation)
    return FirstActor(architecture, normalisers, network.init(rng, seen.example(), env.actions.size, 0.01))


def trained_actor(settings: ActorSettings, env: Simulator, policy: Policy, own: Parameters) -> FirstActor:
    """The actor of a trained policy. `own` are the parameters that a new actor has."""
    check_first_policy(policy, env)
    if policy.kind == "exported" and (settings._own_network is None or shapes_of(own) != shapes_of(policy.parameters)):
        raise InputError("The policy of init_from has a network of your own. Give the same one as network=.")
    keys = keys_seen_by(policy, env)
    activation = policy.activation or settings.activation
    architecture = Architecture(policy.kind, activation, keys, is_squashed(policy.actions))
    seen, everything = architecture.layouts(env)
    if settings.actor_obs and everything.select(settings.actor_obs) != seen:
        raise InputError(f"The policy of init_from sees {keys or 'every key'}. Leave out actor_obs, or match it.")
    critic = Normaliser.empty(everything.size, settings.normalise) if keys else policy.normaliser
    return FirstActor(architecture, Groups(policy.normaliser, critic), policy.parameters)


def keys_seen_by(policy: Policy, env: Simulator) -> tuple[str | int, ...]:
    """The `actor_obs` that it was trained with."""
    if len(policy.observations.parts) == len(env.observations.parts):
        return ()
    return tuple(dict.fromkeys(part.path[0] for part in policy.observations.parts))


def with_earlier_critic(
    architecture: Architecture, normalisers: Groups[Normaliser], earlier: Groups[Normaliser]
) -> Groups[Normaliser]:
    """The normalisers for an earlier run's critic. One that sees the same as the actor shares the actor's."""
    return normalisers._replace(critic=earlier.critic) if architecture.actor_obs else normalisers


def optimiser_for(
    settings: ActorSettings, parameters: Parameters, outputs: int, adam: Adam, max_norm: float | None = None
) -> Optimiser:
    """The optimiser that the settings name, for a network with so many outputs. Only matrices decay."""
    is_muon = settings.optimiser == "muon"
    rule = Muon(hidden_matrices(parameters, outputs), settings.muon_gain, adam) if is_muon else adam
    undecayed = tuple(name for name in sorted(parameters) if parameters[name].ndim < 2)
    return Optimiser(rule, max_norm, settings.weight_decay, undecayed)


def observe(layout: Observations, normaliser: Normaliser, records: Array) -> Inputs:
    """One group's inputs."""
    return _shaped(layout, normaliser(layout.encode(records)), records)


def first_rows(observations: Groups[Inputs], count: int) -> Groups[Inputs]:
    """So many rows of each group. Groups that are one array stay one."""

    def cut(inputs: Inputs) -> Inputs:
        if isinstance(inputs, Mapping):
            return OrderedDict((key, cut(child)) for key, child in inputs.items())
        return inputs[:count]

    critic = cut(observations.critic)
    return Groups(critic if observations.actor is observations.critic else cut(observations.actor), critic)


def _shaped(layout: Observations, rows: Array, records: Array) -> Inputs:
    return layout.unflatten(rows, records) if layout.raw_images else rows
