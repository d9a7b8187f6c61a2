"""A `Scanner` as a kernel. Importing this module loads llvmlite."""

import numpy as np

from rlspark.sim.compiler import Buffer, Kernel, Scalar, maximum, native_width, select, variable, vector, when
from rlspark.sim.compiler.memory import aligned_zeros
from rlspark.sim.description import model_bytes
from rlspark.sim.simulation import Array
from rlspark.sim.terrain.ground import Ground
from rlspark.sim.terrain.lookup import BoxLists, FieldTable

_CELL_METRES = 0.1


class CompiledScanner:
    """It has a point in each lane, and is quickest where points that follow each other are near each other."""

    def __init__(self, ground: Ground, width: int | None = None) -> None:
        self._ground, self._width, buffers = ground, width or native_width(), [Buffer(), Buffer(), Buffer()]
        self._memories = [buffer.reserve(1) for buffer in buffers]
        key = repr(ground.geoms).encode() + model_bytes(ground.model)
        self._kernel = Kernel(self._scan, buffers, self._width, key)

    def __call__(self, x: Array, y: Array) -> Array:
        blocks = -(-x.size // self._width)
        arrays = aligned_zeros(3 * blocks * self._width).reshape(3, -1)
        given_x, given_y, heights = (row[: x.size].reshape(x.shape) for row in arrays)
        given_x[...], given_y[...] = x, y
        self._kernel(blocks, *(row.ctypes.data for row in arrays))
        return np.asarray(heights)

    def _scan(self) -> None:
        x, y, height = self._memories
        height[0] = self._height(x[0], y[0])

    def _height(self, x: Scalar, y: Scalar) -> Scalar:
        ground = self._ground
        best = variable(ground.void)
        for normal, level in map(ground.plane, ground.planes):
            ahead, left, up = normal.round(12).tolist()
            best[0] = maximum(best[0], (level - x * ahead - y * left) * (1 / up))
        for field in map(ground.height_field, ground.height_fields):
            table = FieldTable(field)
            point = table.local(vector(x, y, 0.0))
            with when(is_over := table.covers(point), masked=False):
                height = table.triangle(point)[0] + float(field.position[2])
                best[0] = select(is_over, maximum(best[0], height), best[0])
        if ground.boxes:
            lists = BoxLists(ground.boxes_of(ground.boxes), [0.0], _CELL_METRES)
            # Rounding must not decide whether a lane looks at a box, since its neighbours may make it do so.
            for box in lists.near(vector(x, y), 0.0, lambda: best[0] - 1e-4):
                best[0] = maximum(best[0], box.height_at(x, y))
        return best[0]
