"""The policy that a gradient learner trains, and the view of the environment that its critic has.

An algorithm's state holds the entries that `new_actor` gives, and the parameters under a prefix of its `model`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError, unknown_name
from rlspark.learn.presets import PresetSettings
from rlspark.learn.protocol import State, Widths, check_first_policy
from rlspark.policy.actions import is_squashed, with_squashing
from rlspark.policy.network import CNN, MLP, NETWORKS, Activation, Network
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.observations import Observations
from rlspark.policy.parameters import Parameters, shapes_of
from rlspark.policy.policy import Policy
from rlspark.settings import setting

Keys = Annotated[tuple[str | int, ...], Meta(min_length=1)]


@dataclass(frozen=True, kw_only=True)
class ActorSettings(PresetSettings):
    network: Any = setting("auto", '"mlp", "cnn", "gru", a Flax module or a `Network`. By default "cnn" for images.')
    hidden: Widths = setting((128, 128), "The widths of each network's hidden layers.")
    activation: Activation = setting("relu", "The function between layers.")
    actor_obs: Keys | None = setting(None, "The keys of the observation that the policy sees. The critic sees all.")
    normalise: bool = setting(True, "Scales and clips observations by their running statistics.")

    def __post_init__(self) -> None:
        if isinstance(self.actor_obs, str):  # as --set gives it
            object.__setattr__(self, "actor_obs", [key.strip(" []'\"") for key in self.actor_obs.split(",")])
        super().__post_init__()
        if self._kind not in (*NETWORKS, "auto") and self._own_network is None:
            raise unknown_name("network", self.network, NETWORKS)
        if self._kind == "gru" and not self.hidden:
            raise InputError('network="gru" needs a hidden layer, whose width is that of its memory.')

    def check(self, env: Simulator) -> None:
        super().check(env)
        resolved = self.resolve(env)
        seen = _selected(env.observations, self.actor_obs)
        if resolved._kind == "cnn" and not any(part.is_image for part in env.observations.parts):
            shapes = ", ".join(f"{part.name} {part.shape}" for part in seen.parts)
            raise InputError(f'network="cnn" needs an image of 8 by 8 or more, and {env.name} gives {shapes}.')
        if self._own_network is not None:
            resolved.new_actor(env, np.random.default_rng(0))

    def new_actor(self, env: Simulator, rng: np.random.Generator) -> tuple[State, Parameters]:
        state: State = {"network": self._kind, "activation": self.activation, "actor_obs": self.actor_obs}
        seen, everything = layouts(state | {"env": env})
        state["normaliser"] = Normaliser.empty(seen.size, self.normalise).to_arrays()
        if self.actor_obs:
            state["critic_normaliser"] = Normaliser.empty(everything.size, self.normalise).to_arrays()
        network = self._own_network or NETWORKS[self._kind](self.hidden, self.activation)
        return state, network.init(rng, seen.example(), env.actions.size, 0.01)

    def actor_from(self, state: State, policy: Policy, own: Parameters) -> State:
        """The entries of `new_actor` for a trained policy. `own` are the parameters that a new actor has."""
        check_first_policy(policy, env := state["env"])
        if policy.kind == "exported" and (self._own_network is None or shapes_of(own) != shapes_of(policy.parameters)):
            raise InputError("The policy of init_from has a network of your own. Give the same one as network=.")
        is_partial = len(policy.observations.parts) < len(env.observations.parts)
        keys = tuple(dict.fromkeys(part.path[0] for part in policy.observations.parts)) if is_partial else None
        if self.actor_obs and _selected(env.observations, self.actor_obs) != _selected(env.observations, keys):
            raise InputError(f"The policy of init_from sees {keys or 'every key'}. Leave out actor_obs, or match it.")
        taken: State = {"network": policy.kind, "actor_obs": keys, "normaliser": policy.normaliser.to_arrays()}
        taken |= {"activation": policy.activation or self.activation, "squashed": is_squashed(policy.actions)}
        if is_partial:
            taken["critic_normaliser"] = Normaliser.empty(layouts(state | taken)[1].size, self.normalise).to_arrays()
        return taken

    def actor(self, state: State, parameters: Parameters) -> Policy:
        kind, normaliser = state.get("network", "mlp"), Normaliser.from_arrays(state["normaliser"])
        network = NETWORKS[kind].of(parameters, state["activation"]) if kind in NETWORKS else self._own_network
        assert network is not None
        actions = with_squashing(state["env"].actions, state.get("squashed", False))
        return Policy.of(network, parameters, normaliser, layouts(state)[0], actions)

    @property
    def _kind(self) -> str:
        return self.network.lower() if isinstance(self.network, str) else "exported"

    @cached_property
    def _own_network(self) -> Network | None:
        if isinstance(self.network, str):
            return None
        from rlspark.policy.own_networks import OwnNetwork

        return OwnNetwork.around(self.network)


def layouts(state: State) -> tuple[Observations, Observations]:
    """What the actor sees, and what the critic sees."""
    everything = replace(state["env"].observations, raw_images=state.get("network", "mlp") != "mlp")
    return _selected(everything, state.get("actor_obs")), everything


def critic_kind(state: State) -> type[MLP]:
    return CNN if layouts(state)[1].raw_images else MLP


def critic_view(state: State) -> tuple[Observations, Normaliser]:
    return layouts(state)[1], Normaliser.from_arrays(state.get("critic_normaliser") or state["normaliser"])


def with_observed(state: State, observed: Normaliser) -> State:
    """The state's normalisers, once they have taken in an experience's statistics."""
    seen, everything = layouts(state)
    news = {"normaliser": observed.select(everything.columns_of(seen)), "critic_normaliser": observed}
    return {name: Normaliser.from_arrays(state[name]).merge(news[name]).to_arrays() for name in news if name in state}


def _selected(layout: Observations, keys: Any) -> Observations:
    return layout.select(keys) if keys else layout
