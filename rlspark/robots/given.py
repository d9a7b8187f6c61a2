"""Checks the arrays that a user gives to a reset or a step."""

import reprlib
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from rlspark.errors import InputError
from rlspark.sim.simulation import Array


def numbers(name: str, values: object) -> Array:
    with suppress(ValueError):
        if (array := np.asarray(values)).dtype.kind in "biuf":
            return array
    raise InputError(f"{name} must be an array of numbers, not {reprlib.repr(values)}.")


def finite(name: str, values: object) -> Array:
    array = numbers(name, values)
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, not {array[~np.isfinite(array)][0]}.")
    return array


def positive(name: str, array: Array) -> Array:
    if (array <= 0).any():
        raise InputError(f"{name} must be above 0, not {array.min()}.")
    return array


def fitted(name: str, values: ArrayLike, count: int, width: int) -> Array:
    array = np.asarray(values)
    if array.shape == (count, width):
        return array
    try:
        return np.broadcast_to(array[:, None] if width == 1 == array.ndim else array, (count, width))
    except ValueError:
        raise InputError(f"{name} must have the shape ({count}, {width}) or ({width},), not {array.shape}.") from None


def normalise(name: str, quaternions: Array) -> None:
    lengths = np.linalg.norm(quaternions, axis=1, keepdims=True)
    if not lengths.all():
        raise InputError(f"{name} is a quaternion, x, y, z, w. For no rotation, give (0, 0, 0, 1).")
    quaternions /= lengths
