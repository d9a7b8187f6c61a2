"""Multilayer perceptrons as lists of (weights [inputs, outputs], biases [outputs])."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from rlspark.policy.arrays import Array

Layers: TypeAlias = Sequence[tuple[Array, Array]]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"relu": lambda x: np.maximum(x, 0), "tanh": np.tanh}


def forward(layers: Layers, activation: str, inputs: Array) -> Array:
    """The outputs of the last layer, which has no activation. Leading axes of weights and inputs broadcast."""
    activate = ACTIVATIONS[activation]
    for weights, biases in layers[:-1]:
        inputs = activate(inputs @ weights + biases)
    weights, biases = layers[-1]
    outputs: Array = inputs @ weights + biases
    return outputs


def orthogonal_layers(rng: "np.random.Generator", sizes: Sequence[int], output_gain: float) -> Layers:
    """Float32 layers from `sizes[0]` inputs to `sizes[-1]` outputs (Saxe, McClelland and Ganguli, 2014)."""
    gains = [2**0.5] * (len(sizes) - 2) + [output_gain]
    return [
        ((gain * _orthogonal(rng, inputs, outputs)).astype(np.float32, order="C"), np.zeros(outputs, np.float32))
        for gain, (inputs, outputs) in zip(gains, pairwise(sizes), strict=True)
    ]


def _orthogonal(rng: "np.random.Generator", rows: int, columns: int) -> Array:
    # Gram-Schmidt through einsum, because the rounding of LAPACK's QR depends on its thread count.
    vectors = rng.standard_normal((min(rows, columns), max(rows, columns)))
    for index, vector in enumerate(vectors):
        vector -= np.einsum("i,ij", np.einsum("ij,j", vectors[:index], vector), vectors[:index])
        vector /= np.sqrt(np.square(vector).sum())
    return vectors if rows < columns else vectors.T


def name_layers(layers: Layers, prefix: str = "") -> dict[str, Array]:
    """A flat dict with the keys `{prefix}weights_0`, `{prefix}biases_0`, `{prefix}weights_1` and so on."""
    named = {}
    for index, (weights, biases) in enumerate(layers):
        named[f"{prefix}weights_{index}"], named[f"{prefix}biases_{index}"] = weights, biases
    return named


def named_layers(arrays: Mapping[str, Array], prefix: str = "") -> Layers:
    """The inverse of `name_layers`. Other keys are ignored."""
    depth = sum(name.startswith(f"{prefix}weights_") for name in arrays)
    return [(arrays[f"{prefix}weights_{index}"], arrays[f"{prefix}biases_{index}"]) for index in range(depth)]
