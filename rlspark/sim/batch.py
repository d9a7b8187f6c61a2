"""The arrays of many worlds, and the calls of the two kernels that start and step them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlspark.sim.compiler import Buffer, Kernel, Memory
from rlspark.sim.simulation import Array


class Kernels(NamedTuple):
    """`start` and `step` take the three `buffers`: the worlds, their inputs and their outputs.

    `start` writes the first `state_size` columns of a world without reading any, and a snapshot holds those.
    """

    start: Kernel
    step: Kernel
    buffers: tuple[Buffer, Buffer, Buffer]
    state_size: int
    width: int


class Batch:
    """`size` worlds, which are not finite until they are started or restored. `rows` are arrays of their numbers."""

    def __init__(self, kernels: Kernels, size: int) -> None:
        if size < 1:
            raise ValueError(f"A batch needs at least 1 world, not {size}.")
        self.size, self._kernels, self._width = size, kernels, kernels.width
        self.snapshot_size = kernels.state_size
        blocks = -(-size // self._width)
        arrays = [buffer.zeros(blocks, self._width) for buffer in (kernels.buffers[0], *kernels.buffers)]
        self._fresh_worlds, self._worlds, self._inputs, self._outputs = arrays
        # NaN touches nothing, so the spare lanes of the last block cost no work on contacts.
        self._worlds[:, : kernels.state_size] = np.nan
        self._places = np.array(np.divmod(np.arange(size), self._width))
        self._step_addresses = [array.ctypes.data for array in arrays[1:]]
        self._start_addresses = [self._fresh_worlds.ctypes.data, *self._step_addresses[1:]]

    def start(self, rows: ArrayLike, inputs: Array, keep: Memory | None = None) -> NDArray[np.float32]:
        """Runs the `start` kernel for these worlds, and returns their outputs. `keep` and all after it stay as is."""
        blocks, lanes = self._locate(rows)
        end = keep.span.start if keep else self._kernels.state_size
        used = self._set_inputs(inputs)
        self._kernels.start(used, *self._start_addresses)
        self._worlds[blocks, :end, lanes] = _to_rows(self._fresh_worlds[:used, :end], len(blocks))
        return _to_rows(self._outputs[:used], len(blocks))

    def advance(self, inputs: Array) -> NDArray[np.float32]:
        """Runs the `step` kernel for all worlds, and returns their outputs."""
        self._kernels.step(self._set_inputs(inputs), *self._step_addresses)
        return _to_rows(self._outputs, self.size)

    def read(self, memory: Memory, rows: ArrayLike) -> NDArray[np.float64]:
        """A part of the worlds, as [rows, columns]."""
        blocks, lanes = self._locate(rows)
        return np.asarray(self._worlds[blocks, memory.span, lanes], np.float64)

    def add(self, memory: Memory, rows: ArrayLike, values: Array, column: int = 0) -> None:
        """Adds to a part of the worlds, from its `column` on."""
        blocks, lanes = self._locate(rows)
        first = memory.span.start + column
        self._worlds[blocks, first : first + values.shape[1], lanes] += values

    def move(self, sources: ArrayLike, targets: ArrayLike) -> None:
        """Copies whole worlds to other rows, all at once."""
        (blocks, lanes), (new_blocks, new_lanes) = self._locate(sources), self._locate(targets)
        self._worlds[new_blocks, :, new_lanes] = self._worlds[blocks, :, lanes]

    def snapshot(self, rows: ArrayLike) -> NDArray[np.float32]:
        """A row of `snapshot_size` numbers for each world."""
        blocks, lanes = self._locate(rows)
        return self._worlds[blocks, : self._kernels.state_size, lanes]

    def restore(self, rows: ArrayLike, snapshots: Array) -> None:
        """The inverse of `snapshot`, into any worlds of any batch with the same kernels."""
        blocks, lanes = self._locate(rows)
        if snapshots.shape != (len(blocks), self.snapshot_size):
            raise ValueError(f"The snapshots must have shape {len(blocks), self.snapshot_size}, not {snapshots.shape}.")
        self._worlds[blocks, : self._kernels.state_size, lanes] = snapshots[:, : self._kernels.state_size]

    def _locate(self, rows: ArrayLike) -> Array:
        """The blocks and the lanes."""
        return self._places.take(np.asarray(rows, np.intp), axis=1)

    def _set_inputs(self, rows: Array) -> int:
        """Returns the number of blocks that they fill."""
        used, columns = -(-len(rows) // self._width), rows.shape[1]
        padded = np.zeros((used * self._width, columns), np.float32)
        padded[: len(rows)] = rows
        self._inputs[:used, :columns] = padded.reshape(used, self._width, columns).transpose(0, 2, 1)
        return used


def _to_rows(blocks: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    """A copy of the first `count` lanes, as [count, columns]."""
    return blocks.transpose(0, 2, 1).copy().reshape(-1, blocks.shape[1])[:count]
