"""The settings of the policy that a gradient learner trains, and of its optimiser."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError, unknown_name
from rlspark.learn.presets import PresetSettings
from rlspark.learn.protocol import Widths
from rlspark.policy.network import NETWORKS, Activation, Network
from rlspark.settings import Layer, NonNegative, Positive, setting


@dataclass(frozen=True, kw_only=True)
class ActorSettings(PresetSettings):
    by_kind: ClassVar[Mapping[str, Layer]] = {"cameras": {"network": "cnn"}}

    network: object = setting("mlp", '"mlp", "cnn", "gru", a Flax module or a `Network`. Images get "cnn".')
    hidden: Widths = setting((128, 128), "The widths of each network's hidden layers: up to 16, of up to 4,096.")
    activation: Activation = setting("relu", 'The function between layers: "relu", "tanh", "elu" or "silu".')
    actor_obs: tuple[str | int, ...] = setting((), "The keys of the observation that the policy sees, or () for all.")
    normalise: bool = setting(True, "Scales and clips observations by their running statistics.")
    optimiser: Literal["adam", "muon"] = setting(
        "adam",
        '"adam", or "muon" for Muon in hidden layers and Adam for biases, learned noise and output layers. In a '
        "network of your own, a matrix as wide as the output counts as an output layer.",
    )
    muon_gain: Positive = setting(5.0, "Muon's step size, as a multiple of `learning_rate`.")
    weight_decay: NonNegative = setting(0.0, "Each step shrinks the weight matrices by this times the learning rate.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.network is not None and self._kind not in (*NETWORKS, "auto") and self._own_network is None:
            raise unknown_name("network", str(self.network), NETWORKS)
        if self._kind == "gru" and self.hidden == ():
            raise InputError('network="gru" needs a hidden layer, whose width is that of its memory.')

    def check(self, env: Simulator) -> None:
        super().check(env)
        seen = env.observations.select(self.actor_obs) if self.actor_obs else env.observations
        if self._kind == "cnn" and not any(part.is_image for part in env.observations.parts):
            shapes = ", ".join(f"{part.name} {part.shape}" for part in seen.parts)
            raise InputError(f'network="cnn" needs an image of 8 by 8 or more, and {env.name} gives {shapes}.')
        if self._own_network is not None:
            self._own_network.init(
                np.random.default_rng(0), replace(seen, raw_images=True).example(), env.actions.size, 1
            )

    def _layers(self, env: Simulator) -> dict[str, Any]:
        layers = super()._layers(env)
        if env.task and "actor_obs" not in self._task_layer(env):
            layers["actor_obs"] = env.task.actor_obs
        return layers

    def _derived(self, env: Simulator, asked: Self) -> Self:
        return replace(self, network=self._layers(env)["network"]) if self._kind == "auto" else self

    @property
    def _kind(self) -> str:
        return self.network.lower() if isinstance(self.network, str) else "exported"

    @cached_property
    def _own_network(self) -> Network | None:
        if isinstance(self.network, str | None):
            return None
        from rlspark.policy.own_networks import OwnNetwork

        return OwnNetwork.around(self.network)
