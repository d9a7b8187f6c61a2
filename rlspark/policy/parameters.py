"""A network's parameters as named arrays, and the same laid end to end in one vector."""

import math
from collections.abc import Mapping
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Shapes and dtypes are stated in docstrings.
Array: TypeAlias = NDArray[Any]
Parameters: TypeAlias = dict[str, Array]
Shapes: TypeAlias = dict[str, tuple[int, ...]]


def shapes_of(parameters: Mapping[str, Array]) -> Shapes:
    return {name: array.shape for name, array in parameters.items()}


def flatten(parameters: Mapping[str, Array], shapes: Shapes | None = None, xp: ModuleType = np) -> Array:
    """One float32 vector, in the order of `shapes` or else of `parameters`. `xp` is NumPy or jax.numpy."""
    vector: Array = xp.concatenate([xp.ravel(parameters[name]) for name in shapes or parameters], dtype=xp.float32)
    return vector


def unflatten(vectors: Array, shapes: Shapes) -> Parameters:
    """Views of `vectors`, [..., size], each shaped [..., *shape]. It takes NumPy's arrays and JAX's."""
    parameters, start = {}, 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        parameters[name] = vectors[..., start:stop].reshape(vectors.shape[:-1] + shape)
        start = stop
    return parameters


def prefixed(parameters: Mapping[str, Array], prefix: str) -> Parameters:
    """The parameters under names that let several networks share one dict."""
    return {prefix + name: array for name, array in parameters.items()}


def unprefixed(parameters: Mapping[str, Array], prefix: str) -> Parameters:
    return {name.removeprefix(prefix): array for name, array in parameters.items() if name.startswith(prefix)}


def sorted_shapes(parameters: Mapping[str, Array]) -> Shapes:
    """The shapes in the order of their names, which is the order that JAX gives a dict."""
    return dict(sorted(shapes_of(parameters).items()))
