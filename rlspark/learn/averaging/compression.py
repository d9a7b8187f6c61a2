"""Fewer bytes for a model: pruning (Fang et al., 2019, section 2.4) and low-precision values."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rlspark.policy.parameters import Array
from rlspark.storage.states import stored_as

FULL_PRECISION = 32
BLOCK = 256


@stored_as("encoded")
class Encoded(NamedTuple):
    """`scales` is None at full precision."""

    scales: bytes | None
    values: bytes


def largest(weights: Array, share: float) -> Array:
    """A mask of what stays once the `share` of `weights` that is nearest to zero is removed. Biases all stay."""
    kept = np.ones(weights.size, bool)
    if weights.ndim > 1:
        kept[np.argsort(np.abs(weights), axis=None, kind="stable")[: int(share * weights.size)]] = False
    return kept.reshape(weights.shape)


def prunable_percent(holds: Callable[[int], bool], start: int, limit: int) -> int:
    """Walks from `start` in steps of 1%: up to `limit` while the quality `holds`, or else down until it does."""
    percent = min(start, limit)
    if percent == 0 or holds(percent):
        while percent < limit and holds(percent + 1):
            percent += 1
        return percent
    return next((lower for lower in range(percent - 1, 0, -1) if holds(lower)), 0)


def pack_mask(kept: Array) -> bytes:
    packed = np.packbits(kept)
    return min(_deflate(packed), zlib.compress(packed.tobytes()), key=len)  # the second, if nearly all is kept


def unpack_mask(mask: bytes, size: int) -> Array:
    return np.unpackbits(np.frombuffer(zlib.decompress(mask), np.uint8), count=size) > 0


def encode(values: Array, bits: int, kept: Array, rng: np.random.Generator | None = None) -> Encoded:
    """Packs those values of a float32 vector that the mask `kept` selects. The receiver must know the mask.

    Below 32 bits, each block of values shares a scale and each value becomes one of `2**bits - 1` levels. With `rng`
    it is rounded up or down at random, so that the error has no bias, and without to the nearest level.
    """
    values = values[kept]
    if bits == FULL_PRECISION:
        return Encoded(None, values.astype("<f4").tobytes())
    top = 2 ** (bits - 1) - 1
    scales = (np.maximum.reduceat(np.abs(values), range(0, values.size, BLOCK)) / top).astype("<f4")
    exact = values / np.repeat(np.where(scales > 0, scales, 1), BLOCK)[: values.size]
    levels = np.rint(exact) if rng is None else np.floor(exact + rng.random(values.size))
    return Encoded(scales.tobytes(), _deflate(levels.clip(-top, top).astype(np.int8)))


def decode(encoded: Encoded, kept: Array, base: Array | None = None) -> Array:
    """The float32 vector, added to `base` if there is one. What the mask leaves out is zero."""
    if encoded.scales is None:
        values = np.frombuffer(encoded.values, "<f4")
    else:
        levels = np.frombuffer(zlib.decompress(encoded.values), np.int8)
        values = levels * np.repeat(np.frombuffer(encoded.scales, "<f4"), BLOCK)[: levels.size]
    vector = np.zeros(kept.size, np.float32)
    vector[kept] = values if base is None else base[kept] + values
    return vector


def _deflate(symbols: Array) -> bytes:
    # Huffman codes alone: they pack any number of levels, and a search for repeats finds none in noise.
    compressor = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    return compressor.compress(symbols.tobytes()) + compressor.flush()
