"""Random numbers by position (Steele, Lea and Flood's SplitMix64), so that many streams are drawn from at once."""

import numpy as np
from numpy.typing import NDArray

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


def random_bits(seeds: NDArray[np.integer], positions: NDArray[np.integer]) -> NDArray[np.uint64]:
    """The 64 bits at each position of each seed's stream. The two arrays are broadcast together."""
    return bits_after(origins(seeds, positions), np.zeros(1, np.uint64))


def origins(seeds: NDArray[np.integer], positions: NDArray[np.integer]) -> NDArray[np.uint64]:
    """Places in the seeds' streams, from which many draws can count."""
    return seeds.astype(np.uint64) * 0xD1B54A32D192ED03 + positions.astype(np.uint64) * _INCREMENT


def bits_after(starts: NDArray[np.uint64], positions: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The 64 bits so many positions after each of the `origins`."""
    bits = starts + positions * _INCREMENT
    bits ^= bits >> 30
    bits *= 0xBF58476D1CE4E5B9
    bits ^= bits >> 27
    bits *= 0x94D049BB133111EB
    return bits
