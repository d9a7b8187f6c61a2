"""The height of the ground at many points, by MuJoCo's own rays. `compiled_scanner` gives the same far sooner."""

import copy
from typing import Protocol

import mujoco
import numpy as np

from rlspark.sim.simulation import Array
from rlspark.sim.terrain.ground import Ground

_SKY_METRES = 1e4


class Scanner(Protocol):
    def __call__(self, x: Array, y: Array) -> Array:
        """The highest ground at each point, as float32. `x` and `y` have one shape."""


class RayScanner:
    def __init__(self, ground: Ground) -> None:
        self._model, self._data, self._void = copy.copy(ground.model), ground.data, ground.void
        model = self._model
        model.geom_group[:] = 1
        # A ray passes through what is invisible, and past the part of a plane that is drawn.
        model.geom_group[ground.geoms], model.geom_matid[:], model.geom_rgba[:] = 0, -1, 1
        model.geom_size[ground.planes, :2] = 0

    def __call__(self, x: Array, y: Array) -> Array:
        return np.asarray(np.vectorize(self._height, otypes=[np.float32])(x, y))

    def _height(self, x: float, y: float) -> float:
        groups = np.arange(mujoco.mjNGROUP, dtype=np.uint8) == 0
        depth = mujoco.mj_ray(self._model, self._data, (x, y, _SKY_METRES), (0, 0, -1), groups, True, -1, None)
        return float(_SKY_METRES - depth) if depth >= 0 else self._void
