"""Random numbers by position (Steele, Lea and Flood's SplitMix64), so that many streams are drawn from at once."""

import numpy as np
from numpy.typing import NDArray


def random_bits(seeds: NDArray[np.integer], positions: NDArray[np.integer]) -> NDArray[np.uint64]:
    """The 64 bits at each position of each seed's stream. The two arrays are broadcast together."""
    bits = seeds.astype(np.uint64) * 0xD1B54A32D192ED03 + positions.astype(np.uint64) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    return np.asarray((bits ^ (bits >> 27)) * 0x94D049BB133111EB)
