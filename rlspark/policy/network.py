"""Networks, each written once against an array namespace: NumPy on workers and robots, JAX in a learner."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, pairwise, takewhile
from types import ModuleType
from typing import Any, ClassVar, Literal, Protocol, Self, TypeAlias, TypeGuard, runtime_checkable

import numpy as np

from rlspark.policy.images import patches, strides_for, with_channels_last
from rlspark.policy.observations import is_image
from rlspark.policy.parameters import Array, Parameters

Activation: TypeAlias = Literal["relu", "tanh", "elu", "silu"]
Inputs: TypeAlias = Array | Mapping[Any, "Inputs"]
"""An observation as a network gets it. A Dict or a Tuple is a mapping from its keys or its positions."""

_ACTIVATIONS: dict[str, Callable[[ModuleType, Array], Array]] = {
    # JAX differentiates `where` faster, and NumPy computes `maximum` faster.
    "relu": lambda xp, x: xp.where(x <= 0, 0, x) if xp.__name__ == "jax.numpy" else xp.maximum(x, 0),
    "tanh": lambda xp, x: xp.tanh(x),
    "elu": lambda xp, x: xp.maximum(x, xp.exp(xp.minimum(x, 0)) - 1),
    "silu": lambda xp, x: x * activate("sigmoid", x),
    "sigmoid": lambda xp, x: xp.tanh(x * 0.5) * 0.5 + 0.5,
}
_RELU_GAIN = 2**0.5


@runtime_checkable
class Network(Protocol):
    """A function of parameters, an observation and a memory. It is hashable, and holds no weights itself.

    An observation has the structure of the environment's, with numbers normalised and categories one-hot. Images keep
    their type. Its arrays have the leading axes of the memory: [rows] in a learner, and [blocks, rows] on a worker.
    NumPy multiplies each block apart, so no block changes another's rounding.
    """

    def init(self, rng: "np.random.Generator", observation: Inputs, outputs: int, gain: float) -> Parameters:
        """Float32 parameters for observations like these, which are [rows, ...]. `gain` scales the last layer."""
        ...

    def apply(self, parameters: Parameters, observation: Inputs, memory: Array) -> tuple[Array, Array]:
        """The outputs, [..., outputs], and the next memory."""
        ...

    def initial_memory(self) -> Array:
        """The float32 vector that an episode starts with. It is empty for a network with no memory."""
        ...


@dataclass(frozen=True)
class MLP:
    """Dense layers on the flattened observation. With no hidden layer it is linear.

    Its parameters are `weights_0` [inputs, outputs], `biases_0` and so on. They may be stacked, one set for each block.
    """

    kind: ClassVar[str] = "mlp"
    hidden: tuple[int, ...]
    activation: str

    @classmethod
    def of(cls, parameters: Parameters, activation: str) -> Self:
        """The network that these parameters belong to."""
        return cls(tuple(biases.shape[-1] for _, biases in to_layers(parameters)[:-1]), activation)

    def init(self, rng: "np.random.Generator", observation: Inputs, outputs: int, gain: float) -> Parameters:
        return new_layers(rng, [features(observation, 1).shape[-1], *self.hidden, outputs], gain)

    def apply(self, parameters: Parameters, observation: Inputs, memory: Array) -> tuple[Array, Array]:
        x = self._through(parameters, features(observation, memory.ndim - 1), len(self.hidden))
        return dense(parameters, len(self.hidden), x), memory

    def initial_memory(self) -> Array:
        return np.zeros(0, np.float32)

    def _through(self, parameters: Parameters, x: Array, layers: int) -> Array:
        for index in range(layers):
            x = activate(self.activation, dense(parameters, index, x))
        return x


class CNN(MLP):
    """Convolutions on each image, and then an MLP on their results and the other parts."""

    kind = "cnn"

    def init(self, rng: "np.random.Generator", observation: Inputs, outputs: int, gain: float) -> Parameters:
        convolutions = new_convolutions(rng, observation)
        return convolutions | super().init(rng, convolve(convolutions, observation, 1), outputs, gain)

    def apply(self, parameters: Parameters, observation: Inputs, memory: Array) -> tuple[Array, Array]:
        return super().apply(parameters, convolve(parameters, observation, memory.ndim - 1), memory)


class GRU(MLP):
    """A CNN whose last hidden layer is a gated recurrent unit (Cho et al., 2014), with PyTorch's order of gates."""

    kind = "gru"

    @classmethod
    def of(cls, parameters: Parameters, activation: str) -> Self:
        return cls((*MLP.of(parameters, activation).hidden[:-1], len(parameters["weights_memory"])), activation)

    def init(self, rng: "np.random.Generator", observation: Inputs, outputs: int, gain: float) -> Parameters:
        *before, width = self.hidden
        parameters = new_convolutions(rng, observation)
        parameters |= new_layers(rng, [convolve(parameters, observation, 1).shape[-1], *before, 3 * width], 1.0)
        parameters |= new_layer(rng, "memory", width, 3 * width, 1.0)
        parameters |= new_layer(rng, len(before) + 1, width, outputs, gain)
        # The update gate starts out keeping each unit for two to thirty steps (Tallec and Ollivier, 2018).
        parameters["biases_memory"][width : 2 * width] = np.log(np.linspace(1, 30, width))
        return parameters

    def apply(self, parameters: Parameters, observation: Inputs, memory: Array) -> tuple[Array, Array]:
        last, width = len(self.hidden) - 1, self.hidden[-1]
        x = self._through(parameters, convolve(parameters, observation, memory.ndim - 1), last)
        news = dense(parameters, last, x)
        recalled = dense(parameters, "memory", memory)
        gates = activate("sigmoid", news[..., : 2 * width] + recalled[..., : 2 * width])
        reset_gate, update_gate = gates[..., :width], gates[..., width:]
        candidate = activate("tanh", news[..., 2 * width :] + reset_gate * recalled[..., 2 * width :])
        memory = candidate + update_gate * (memory - candidate)
        return dense(parameters, last + 1, memory), memory

    def initial_memory(self) -> Array:
        return np.zeros(self.hidden[-1], np.float32)


NETWORKS: dict[str, type[MLP]] = {network.kind: network for network in (MLP, CNN, GRU)}


def is_built_in(network: object) -> TypeGuard[MLP]:
    return type(network) in NETWORKS.values()


def new_layer(rng: "np.random.Generator", name: int | str, inputs: int, outputs: int, gain: float) -> Parameters:
    return {f"weights_{name}": orthogonal(rng, inputs, outputs, gain), f"biases_{name}": np.zeros(outputs, np.float32)}


def new_layers(rng: "np.random.Generator", sizes: list[int], last_gain: float) -> Parameters:
    parameters: Parameters = {}
    for index, size in enumerate(pairwise(sizes)):
        parameters |= new_layer(rng, index, *size, _RELU_GAIN if index < len(sizes) - 2 else last_gain)
    return parameters


def new_convolutions(rng: "np.random.Generator", observation: Inputs) -> Parameters:
    parameters: Parameters = {}
    for index, array in enumerate(leaves(observation)):
        if is_image(array.shape[1:], array.dtype):
            *sides, inputs = with_channels_last(array, 1).shape[1:]
            for layer, (stride, channels) in enumerate(strides_for(max(sides))):
                parameters |= new_layer(rng, f"image{index}_{layer}", stride**2 * inputs, channels, _RELU_GAIN)
                inputs = channels
    return parameters


def convolve(parameters: Parameters, observation: Inputs, axes: int) -> Array:
    """`features`, with each image replaced by the result of its convolutions."""
    results = {}
    for index, x in enumerate(leaves(observation)):
        if f"weights_image{index}_0" in parameters:
            x = with_channels_last(x, axes)
            for layer, (stride, _) in enumerate(strides_for(max(x.shape[-3:-1]))):
                x = patches(x, stride)
                x = x.astype(np.float32) * (1 / 255) if x.dtype == np.uint8 else x
                rows = dense(parameters, f"image{index}_{layer}", x.reshape(*x.shape[:axes], -1, x.shape[-1]))
                x = activate("relu", rows).reshape(*x.shape[:-1], -1)
        results[index] = x
    return features(results, axes)


def dense(parameters: Parameters, layer: int | str, x: Array) -> Array:
    outputs: Array = x @ parameters[f"weights_{layer}"] + parameters[f"biases_{layer}"][..., None, :]
    return outputs


def activate(name: str, x: Array) -> Array:
    return _ACTIVATIONS[name](x.__array_namespace__(), x)


def features(observation: Inputs, axes: int) -> Array:
    """The arrays of an observation side by side, after so many leading axes."""
    flat = [array.reshape(*array.shape[:axes], -1) for array in leaves(observation)]
    return flat[0] if len(flat) == 1 else flat[0].__array_namespace__().concatenate(flat, axis=-1)


def leaves(observation: Inputs) -> Iterator[Array]:
    if isinstance(observation, Mapping):
        for child in observation.values():
            yield from leaves(child)
    else:
        yield observation


def orthogonal(rng: "np.random.Generator", rows: int, columns: int, gain: float) -> Array:
    """A float32 matrix whose singular values all equal `gain` (Saxe, McClelland and Ganguli, 2014)."""
    # Gram-Schmidt through einsum, because the rounding of LAPACK's QR depends on its thread count.
    vectors = rng.standard_normal((min(rows, columns), max(rows, columns)))
    for index, vector in enumerate(vectors):
        vector -= np.einsum("i,ij", np.einsum("ij,j", vectors[:index], vector), vectors[:index])
        vector /= np.sqrt(np.square(vector).sum())
    return (gain * (vectors if rows < columns else vectors.T)).astype(np.float32, order="C")


def from_layers(layers: Iterable[tuple[Array, Array]]) -> Parameters:
    """An `MLP`'s parameters, from a list of (weights, biases)."""
    parameters = {}
    for index, (weights, biases) in enumerate(layers):
        parameters[f"weights_{index}"], parameters[f"biases_{index}"] = weights, biases
    return parameters


def to_layers(parameters: Mapping[str, Array]) -> list[tuple[Array, Array]]:
    indices = takewhile(lambda index: f"weights_{index}" in parameters, count())
    return [(parameters[f"weights_{index}"], parameters[f"biases_{index}"]) for index in indices]
