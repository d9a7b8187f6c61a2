"""Quaternions as x, y, z, w in the last axis of NumPy arrays. The other axes broadcast."""

import numpy as np

from rlspark.sim.simulation import Array


def rotate(quaternions: Array, vectors: Array) -> Array:
    axis, scalar = quaternions[..., :3], quaternions[..., 3:]
    return np.asarray(vectors + 2 * _cross(axis, _cross(axis, vectors) + scalar * vectors))


def compose(first: Array, second: Array) -> Array:
    """The rotation `second`, followed by `first`."""
    axis = first[..., :3] * second[..., 3:] + second[..., :3] * first[..., 3:] + _cross(first, second)
    scalar = first[..., 3:] * second[..., 3:] - (first[..., :3] * second[..., :3]).sum(axis=-1, keepdims=True)
    return np.concatenate([axis, scalar], axis=-1)


def inverse(quaternions: Array) -> Array:
    return np.asarray(quaternions * np.array([-1, -1, -1, 1], quaternions.dtype))


def about_z(angles: Array) -> Array:
    zeros = np.zeros_like(angles)
    return np.stack([zeros, zeros, np.sin(angles / 2), np.cos(angles / 2)], axis=-1)


def _cross(a: Array, b: Array) -> Array:
    """Of the first three elements. `np.cross` takes several times as long on small arrays."""
    ax, ay, az, bx, by, bz = a[..., 0], a[..., 1], a[..., 2], b[..., 0], b[..., 1], b[..., 2]
    return np.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], axis=-1)
