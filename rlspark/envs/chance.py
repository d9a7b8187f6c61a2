"""Holds the global random generators still, so that the trial can compare an environment that draws from them."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def fixed_chance(seed: int) -> Iterator[None]:
    """Seeds `random` and `np.random` for the block, and then leaves them as they were."""
    pythons, numpys = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)
