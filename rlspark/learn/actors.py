"""The settings of the policy that a gradient learner trains, and of its optimiser."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError, unknown_name
from rlspark.learn.presets import PresetSettings
from rlspark.learn.protocol import Widths
from rlspark.policy.network import NETWORKS, Activation, Network
from rlspark.policy.observations import Observations
from rlspark.settings import NonNegative, Positive, setting

Keys = Annotated[tuple[str | int, ...], Meta(min_length=1)]


@dataclass(frozen=True, kw_only=True)
class ActorSettings(PresetSettings):
    network: Any = setting("auto", '"mlp", "cnn", "gru", a Flax module or a `Network`. By default "cnn" for images.')
    hidden: Widths = setting((128, 128), "The widths of each network's hidden layers.")
    activation: Activation = setting("relu", "The function between layers.")
    actor_obs: Keys | None = setting(None, "The keys of the observation that the policy sees. The critic sees all.")
    normalise: bool = setting(True, "Scales and clips observations by their running statistics.")
    optimiser: Literal["adam", "muon"] = setting("adam", '"muon" takes Muon for hidden layers, and Adam for the rest.')
    muon_learning_rate: Positive = setting(1e-2, "Muon's step size at the start. It falls along with `learning_rate`.")
    weight_decay: NonNegative = setting(0.0, "Each step shrinks the weight matrices by this times the learning rate.")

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
            self._own_network.init(
                np.random.default_rng(0), replace(seen, raw_images=True).example(), env.actions.size, 1
            )

    @property
    def _kind(self) -> str:
        return self.network.lower() if isinstance(self.network, str) else "exported"

    @cached_property
    def _own_network(self) -> Network | None:
        if isinstance(self.network, str):
            return None
        from rlspark.policy.own_networks import OwnNetwork

        return OwnNetwork.around(self.network)


def _selected(layout: Observations, keys: Any) -> Observations:
    return layout.select(keys) if keys else layout
