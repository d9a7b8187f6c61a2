"""A trained policy: raw observation in, deterministic action out."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, get_args

import numpy as np

from rlspark.errors import InputError, unknown_name
from rlspark.policy.actions import Actions, actions_from_description
from rlspark.policy.archive import Header, pack
from rlspark.policy.network import MLP, NETWORKS, Activation, Inputs, Network, from_layers, is_built_in, to_layers
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.observations import Observations
from rlspark.policy.parameters import Array, Parameters, prefixed, unprefixed
from rlspark.storage.files import write_file

_NORMALISER, _EXPORTED = "normaliser_", "exported_"


class Policy:
    """Normalises an observation, applies a network and maps its outputs to an action.

    The constructor makes a policy of dense layers, and `Policy.of` one of any network.

    Args:
        layers: Float32 (weights [inputs, outputs], biases [outputs]). One layer is a linear policy.
        activation: "relu", "tanh", "elu" or "silu", applied between layers.
    """

    held_out_error = math.nan
    """Of a policy that `clone` has just returned. Its file does not hold this."""

    def __init__(
        self,
        layers: Sequence[tuple[Array, Array]],
        activation: str,
        normaliser: Normaliser,
        observations: Observations,
        actions: Actions,
    ) -> None:
        if activation not in get_args(Activation):
            raise unknown_name("activation", activation, get_args(Activation))
        width = observations.size
        for index, (weights, biases) in enumerate(layers):
            if biases.ndim != 1 or weights.shape != (width, len(biases)):
                raise InputError(
                    f"Layer {index} gets {width} inputs, but has weights {weights.shape} and biases {biases.shape}."
                )
            width = len(biases)
        if not layers or width != actions.size:
            raise InputError(f"The policy needs a last layer with {actions.size} outputs.")
        parameters = from_layers(layers)
        self._assemble(MLP.of(parameters, activation), parameters, normaliser, observations, actions)

    @classmethod
    def of(
        cls,
        network: Network,
        parameters: Parameters,
        normaliser: Normaliser,
        observations: Observations,
        actions: Actions,
    ) -> Self:
        """A policy of any network, with `actions.size` outputs."""
        policy = cls.__new__(cls)
        policy._assemble(network, parameters, normaliser, observations, actions)
        return policy

    def _assemble(
        self,
        network: Network,
        parameters: Parameters,
        normaliser: Normaliser,
        observations: Observations,
        actions: Actions,
    ) -> None:
        if not normaliser.mean.shape == normaliser.squares.shape == (observations.size,):
            raise InputError(
                f"The normaliser has shape {normaliser.mean.shape}, but observations have {observations.size}."
            )
        self.network = network
        self.parameters = parameters
        self.normaliser = normaliser
        self.observations = observations
        self.actions = actions
        self.memory: Array | None = None
        """[episodes, 1, size], after the latest step. None as episodes start."""

    @property
    def kind(self) -> str:
        """One of "mlp", "cnn", "gru" and, for a user's own network, "exported"."""
        return self.network.kind if is_built_in(self.network) else "exported"

    @property
    def hidden(self) -> tuple[int, ...]:
        """The widths of the hidden layers."""
        return self.network.hidden if isinstance(self.network, MLP) else ()

    @property
    def activation(self) -> str:
        """That of the hidden layers, or "" for a user's own network."""
        return self.network.activation if isinstance(self.network, MLP) else ""

    @property
    def layers(self) -> list[tuple[Array, Array]]:
        """The (weights, biases) of each layer, if the policy has only dense ones, and otherwise none."""
        return to_layers(self.parameters) if type(self.network) is MLP else []

    def __call__(self, observation: object) -> Any:
        """The action for one observation, or the actions for a batch in which every array has a leading axis."""
        records = self.observations.records(observation)
        for name, value in self.observations.not_finite(records).values():
            raise InputError(f"{name} is {value}, so there is no action for it.")
        return self.act(self.observations.encode(records), records)[()]

    def act(self, rows: Array, records: Array | Mapping[str, Array] | None = None) -> Array:
        """The actions for observations that are already flat, [..., size]. `records` has the images, if any."""
        # Blocks of one row, so that an action is the same alone and in any batch.
        blocks = rows.reshape(math.prod(rows.shape[:-1]), 1, rows.shape[-1])
        memory = self.memory
        if memory is None or not memory.size:
            memory = np.tile(self.network.initial_memory(), (len(blocks), 1, 1))
        elif len(memory) != len(blocks):
            raise InputError(f"The policy remembers {len(memory)} episodes, and got {len(blocks)}. Call reset() first.")
        inputs = self.observations.unflatten(self.normaliser(blocks), records)
        outputs, self.memory = self.network.apply(self.parameters, inputs, memory)
        if np.dtype(self.actions.dtype).kind != "f" and np.isnan(outputs).any():  # a whole number would hide it
            raise InputError("The policy's network gave a NaN, so there is no action. Its training may have diverged.")
        return self.actions.decode(outputs.reshape(*rows.shape[:-1], self.actions.size))

    def reset(self) -> None:
        """Forgets the memory, as an episode starts. It does no harm to a policy with none."""
        self.memory = None

    def inputs(self, records: Array) -> Inputs:
        """What the network gets for a structured array of observations, which may have more parts than it reads."""
        normalised = self.normaliser(self.observations.encode(records))
        inputs: Inputs = self.observations.unflatten(normalised, records)
        return inputs

    def check(self, observations: Observations, actions: Actions, env_name: str = "the environment") -> None:
        """Raises `InputError` unless the policy fits an environment with these observations and actions."""
        if not set(self.observations.parts) <= set(observations.parts):
            mine, theirs = (
                ", ".join(f"{part.name} {part.counts or part.shape}" for part in layout.parts)
                for layout in (self.observations, observations)
            )
            raise InputError(f"The policy reads {mine}, but {env_name} gives {theirs}.")
        if replace(actions, dtype=self.actions.dtype) != self.actions:
            raise InputError(f"The policy produces {self.actions}, but {env_name} takes {actions}.")

    def to_bytes(self) -> bytes:
        """The content of policy.npz. Equal policies give equal bytes."""
        header = {
            "kind": self.kind,
            "activation": self.activation,
            "observations": self.observations.describe(),
            "actions": self.actions.describe(),
        }
        arrays = from_layers(self.layers) if self.layers else dict(sorted(self.parameters.items()))
        if not is_built_in(self.network):
            from rlspark.policy.own_networks import Exported

            exported = Exported.of(self.network, arrays, self.observations.example())
            arrays |= prefixed(exported.to_arrays(), _EXPORTED)
        return pack(header, arrays | prefixed(self.normaliser.to_arrays(), _NORMALISER))

    @classmethod
    def from_archive(cls, header: Header, arrays: Mapping[str, Array], trust: bool = False) -> Self:
        parameters = {name: array for name, array in arrays.items() if not name.startswith((_NORMALISER, _EXPORTED))}
        rest = (
            Normaliser.from_arrays(unprefixed(arrays, _NORMALISER)),
            Observations.from_description(header["observations"]),
            actions_from_description(header["actions"]),
        )
        if header["kind"] == "mlp":
            return cls(to_layers(parameters), header["activation"], *rest)
        if header["kind"] in NETWORKS:
            return cls.of(NETWORKS[header["kind"]].of(parameters, header["activation"]), parameters, *rest)
        from rlspark.policy.own_networks import Exported

        return cls.of(Exported.from_arrays(unprefixed(arrays, _EXPORTED), trust), parameters, *rest)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file that `load_policy` reads."""
        write_file(path, self.to_bytes())

    def __repr__(self) -> str:
        inputs = sum(part.size for part in self.observations.parts)
        sizes = " -> ".join(map(str, (inputs, *self.hidden, self.actions.size)))
        kind = self.activation if self.kind == "mlp" else self.kind
        return f"<Policy {sizes}, {kind}, {self.actions.describe()['kind']} actions>"
