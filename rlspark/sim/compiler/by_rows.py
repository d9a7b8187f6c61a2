"""Compiles array code that works on each row alone, with a row in each lane."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlspark.sim.compiler.functions import sin_cos
from rlspark.sim.compiler.kernel import Kernel, native_width
from rlspark.sim.compiler.memory import Buffer
from rlspark.sim.compiler.values import maximum, minimum

Array = NDArray[Any]


class _Row(np.ndarray[Any, Any]):
    """One row of traced values. Slices and arithmetic are NumPy's own."""

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return SimpleNamespace(
            sin=np.frompyfunc(lambda angle: sin_cos(angle)[0], 1, 1),
            cos=np.frompyfunc(lambda angle: sin_cos(angle)[1], 1, 1),
            minimum=np.frompyfunc(minimum, 2, 1),
            maximum=np.frompyfunc(maximum, 2, 1),
            concatenate=lambda parts, axis: np.concatenate(parts, axis).view(_Row),
        )


class RowKernel:
    """`function` takes arrays with these numbers of columns, and returns one with `size`. All are float32."""

    def __init__(self, function: Callable[..., Array], columns: Sequence[int], size: int) -> None:
        self._buffers, self._width = (Buffer(), Buffer()), native_width()
        inputs, output = [self._buffers[0].reserve(count) for count in columns], self._buffers[1].reserve(size)

        def run() -> None:
            output.store(list(function(*(each.load()[None].view(_Row) for each in inputs))[0]))

        self._kernel = Kernel(run, self._buffers, self._width)

    def __call__(self, *arrays: Array) -> Array:
        count, width = len(arrays[0]), self._width
        blocks = -(-count // width)
        inputs, outputs = (buffer.zeros(blocks, width) for buffer in self._buffers)
        rows = np.zeros((blocks * width, inputs.shape[1]), np.float32)
        np.concatenate(arrays, axis=1, out=rows[:count])
        inputs[:] = rows.reshape(blocks, width, -1).transpose(0, 2, 1)
        self._kernel(blocks, inputs.ctypes.data, outputs.ctypes.data)
        return outputs.transpose(0, 2, 1).reshape(blocks * width, -1)[:count]
