"""Dense matrices in scratch memory, as tiles of 3 by 3. Their code is loops, so its length does not grow with them."""

from itertools import chain

import numpy as np

from rlspark.sim.algebra import IDENTITY, join
from rlspark.sim.compiler import Index, Memory, Vector, loop, maximum, scratch
from rlspark.sim.dynamics import Entries, LowerTriangle
from rlspark.sim.factor import LEAST_PIVOT, Factor

TILE = 3


def tile_count(size: int) -> int:
    return -(-size // TILE)


def tiled_vector(elements: Vector) -> Memory:
    """A row for each tile, with zeros to fill the last."""
    memory = scratch(TILE, tile_count(len(elements)))
    for tile, part in enumerate(join(elements, *[0.0] * (-len(elements) % TILE)).reshape(-1, TILE)):
        memory.store(part, tile)
    return memory


def untiled_vector(memory: Memory, size: int) -> Vector:
    return join(*(memory.load(tile) for tile in range(memory.rows)))[:size]


class TiledMatrix:
    """The lower triangle of a symmetric matrix. Ones on the diagonal fill the last tile."""

    def __init__(self, size: int, entries: Entries) -> None:
        self.size, self.tiles = size, tile_count(size)
        self._memory = scratch(TILE * TILE, self.tiles**2)
        with loop(self.tiles) as i, loop(i + 1) as j:
            self[i, j] = IDENTITY * 0.0
        padding = {(i, i): 1.0 for i in range(self.size, self.tiles * TILE)}
        for (row, column), entry in chain(entries, padding.items()):
            self._memory[row // TILE * self.tiles + column // TILE, row % TILE * TILE + column % TILE] = entry

    def __getitem__(self, place: tuple[Index, Index]) -> Vector:
        return self._memory.load(place[0] * self.tiles + place[1]).reshape(TILE, TILE)

    def __setitem__(self, place: tuple[Index, Index], tile: Vector) -> None:
        self._memory.store(tile.flat, place[0] * self.tiles + place[1])


class TiledFactor:
    """A `Factor` with no regard for zeros. It overwrites the matrix with L', whose diagonal tiles are inverted."""

    def __init__(self, matrix: TiledMatrix) -> None:
        self._matrix = matrix
        with loop(matrix.tiles) as i:
            with loop(i) as j:
                matrix[i, j] = self._remainder(i, j) @ matrix[j, j].T
            least = matrix[i, i].diagonal() * LEAST_PIVOT
            tile = self._remainder(i, i)
            entries = {(a, b): tile[a, b] for a in range(TILE) for b in range(a)}
            factor = Factor(entries | {(a, a): maximum(tile[a, a], least[a]) for a in range(TILE)})
            matrix[i, i] = np.column_stack([factor.solve_transposed(unit) for unit in IDENTITY])

    def solve_transposed(self, right: Vector) -> Vector:
        matrix, x = self._matrix, tiled_vector(right)
        with loop(matrix.tiles) as i:
            with loop(i) as j:
                x.store(x.load(i) - matrix[i, j] @ x.load(j), i)
            x.store(matrix[i, i] @ x.load(i), i)
        return untiled_vector(x, matrix.size)

    def solve(self, right: Vector) -> Vector:
        matrix, x = self._matrix, tiled_vector(right)
        with loop(matrix.tiles) as turn:
            i = turn * -1 + (matrix.tiles - 1)
            x.store(solved := x.load(i) @ matrix[i, i], i)
            with loop(i) as j:
                x.store(x.load(j) - solved @ matrix[i, j], j)
        return untiled_vector(x, matrix.size)

    def _remainder(self, i: Index, j: Index) -> Vector:
        """A tile, less what the columns before it have taken."""
        matrix, total = self._matrix, scratch(TILE * TILE)
        total.store(matrix[i, j].flat)
        with loop(j) as k:
            tile, left, right = total.load().reshape(TILE, TILE), matrix[i, k], matrix[j, k]
            for column in range(TILE):
                tile = tile - np.outer(left[:, column], right[:, column])
            total.store(tile.flat)
        return total.load().reshape(TILE, TILE)


# Past this many multiply-adds, code for each one compiles slowly and runs no faster than the loops.
_MOST_UNROLLED = 8000


def factorise(matrix: LowerTriangle) -> Factor | TiledFactor:
    """The factor that suits the matrix's size and sparsity."""
    if Factor.cost(matrix) <= _MOST_UNROLLED:
        return Factor(matrix)
    return TiledFactor(TiledMatrix(sum(i == j for i, j in matrix), matrix.items()))
