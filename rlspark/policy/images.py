"""The geometry of the CNN. Its kernels are as wide as their strides, so a convolution is one matrix product."""

import math
from itertools import pairwise

from rlspark.policy.parameters import Array

_LARGEST_RESULT = 6


def strides_for(side: int) -> list[tuple[int, int]]:
    """Each layer's stride and channels, for an image whose longer side has so many pixels."""
    layers = [(4, 32)]
    side = math.ceil(side / 4)
    while side > _LARGEST_RESULT:
        channels = 32 if len(layers) == 1 else 64
        layers.append((2, channels))
        side = math.ceil(side / 2)
    return layers


def with_channels_last(image: Array, axes: int) -> Array:
    """[..., height, width, channels]. Height and width are the two longest neighbours, and the rest are channels."""
    shortest = [min(pair) for pair in pairwise(image.shape[axes:])]
    first = axes + shortest.index(max(shortest))
    order = (*range(axes), first, first + 1, *range(axes, first), *range(first + 2, image.ndim))
    return image.transpose(order).reshape(*image.shape[:axes], *image.shape[first : first + 2], -1)


def patches(image: Array, size: int) -> Array:
    """Squares of pixels side by side in the last axis. Zeros fill up the last row and column of squares."""
    axes = image.ndim - 3
    for axis in (axes, axes + 1):
        if lacking := -image.shape[axis] % size:
            edge = image[(slice(None),) * axis + (slice(1),)]
            xp = image.__array_namespace__()
            image = xp.concatenate([image, *[xp.zeros_like(edge)] * lacking], axis=axis)
    *leading, height, width, _ = image.shape
    split = image.reshape(*leading, height // size, size, width // size, -1)
    squares = split.transpose((*range(axes), axes, axes + 2, axes + 1, axes + 3))
    return squares.reshape(*leading, height // size, width // size, -1)
