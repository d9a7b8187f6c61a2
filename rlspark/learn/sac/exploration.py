"""Pink noise, which explores further than white noise and still varies from step to step (Eberhard et al., 2023)."""

import numpy as np

from rlspark.policy.parameters import Array

_OCTAVES = 8


def pink_noise(seed: int, start: int, horizon: int, worlds: int, size: int) -> Array:
    """Unit normal, [horizon, worlds, size], for the steps from `start` on.

    Voss's method: a sum of draws that are held for 1, 2, 4 and more steps. So it needs no state.
    """
    total = np.zeros((horizon, worlds, size), np.float32)
    for octave in range(_OCTAVES):
        turns = np.arange(start, start + horizon) >> octave
        streams = (np.random.default_rng([seed, octave, turn, 1]) for turn in range(turns[0], turns[-1] + 1))
        total += np.array([rng.standard_normal((worlds, size), np.float32) for rng in streams])[turns - turns[0]]
    return total / np.float32(_OCTAVES**0.5)
