"""A batch whose snapshots also hold the contact points that Bullet's manifolds remember."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlspark.sim.batch import Batch, Kernels
from rlspark.sim.bullet.state import MANIFOLD_POINTS, State
from rlspark.sim.compiler import Buffer, Kernel
from rlspark.sim.simulation import Array


def compile_kernels(
    start: Callable[[], None],
    step: Callable[[], None],
    buffers: tuple[Buffer, Buffer, Buffer],
    state: State,
    width: int,
    key: bytes,
) -> Kernels:
    """`state` is the last part of the worlds. `key` tells these two functions and their model from all others."""

    def step_and_note_point_columns() -> list[int]:
        step()
        return sorted(state.points.written)

    kernels = Kernel(start, buffers, width, key), Kernel(step_and_note_point_columns, buffers, width, key)
    return Kernels(*kernels, buffers, state.points.span.start, width)


class BulletBatch(Batch):
    """A snapshot is a world's state, then its contact points with no gaps, then zeros.

    Attributes:
        layout: Where each part of the state lies in a snapshot, up to the contact points.
    """

    def __init__(self, kernels: Kernels, layout: State, size: int) -> None:
        super().__init__(kernels, size)
        self.layout = layout
        self._point_columns = np.array(kernels.step.notes, int)
        self.snapshot_size += layout.max_contacts * len(self._point_columns)
        self._worlds[:, layout.point_counts.span] = 0

    def snapshot(self, rows: ArrayLike) -> NDArray[np.float32]:
        (blocks, lanes), states = self._locate(rows), super().snapshot(rows)
        points = np.zeros((len(states), self.layout.max_contacts, len(self._point_columns)), np.float32)
        world, rank, offsets = self._find_points(states)
        points[world, rank] = self._worlds[blocks[world, None], offsets, lanes[world, None]]
        return np.hstack([states, points.reshape(len(states), self.snapshot_size - states.shape[1])])

    def restore(self, rows: ArrayLike, snapshots: Array) -> None:
        super().restore(rows, snapshots)
        blocks, lanes = self._locate(rows)
        shape = len(blocks), self.layout.max_contacts, len(self._point_columns)
        points = snapshots[:, self._kernels.state_size :].reshape(shape)
        world, rank, offsets = self._find_points(snapshots)
        self._worlds[blocks[world, None], offsets, lanes[world, None]] = points[world, rank]

    def _find_points(self, states: Array) -> tuple[Array, Array, Array]:
        """For each remembered point: its row of `states`, its rank in that row, and where its columns lie."""
        counts, points = states[:, self.layout.point_counts.span, None], self.layout.points
        world, manifold, slot = np.nonzero((np.arange(MANIFOLD_POINTS) < counts) & np.isfinite(counts))
        starts = points.span.start + (manifold * MANIFOLD_POINTS + slot) * points.columns
        return world, np.arange(len(world)) - np.searchsorted(world, world), starts[:, None] + self._point_columns
