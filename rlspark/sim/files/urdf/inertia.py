"""Makes a URDF's masses and inertias possible, by the least change."""

import numpy as np

from rlspark.policy.parameters import Array


def nearest_possible(moments: Array) -> Array:
    """The nearest principal moments, in rising order, of which none is negative or passes the sum of the others."""
    least, middle, most = np.maximum(moments, 0)
    excess = max(most - middle - least, 0) / 3
    return np.array([least + excess, middle + excess, most - excess * (1 + 1e-9)])
