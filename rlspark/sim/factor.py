"""The Cholesky factor of a matrix that is as sparse as a tree (Featherstone, 2008, section 6.5)."""

from rlspark.sim.compiler import Vector, maximum, sqrt
from rlspark.sim.dynamics import LowerTriangle

# As a share of M's diagonal. M is singular where two hinges of a ball joint line up, and a pivot may round below zero.
LEAST_PIVOT = 1e-5


class Factor:
    """M = L'L, where L is lower triangular. It is as sparse as a tree's M, and fills in where a loop is closed."""

    def __init__(self, matrix: LowerTriangle) -> None:
        self._columns = columns = _filled_in(matrix)
        self._lower = lower = {(i, j): matrix.get((i, j), 0.0) for i, row in enumerate(columns) for j in (i, *row)}
        self._inverse_diagonal = {}
        for k in reversed(range(len(columns))):
            self._inverse_diagonal[k] = 1 / sqrt(maximum(lower[k, k], LEAST_PIVOT * matrix[k, k]))
            for i in columns[k]:
                lower[k, i] *= self._inverse_diagonal[k]
            for place, i in enumerate(columns[k]):
                for j in columns[k][place:]:
                    lower[i, j] -= lower[k, i] * lower[k, j]

    @staticmethod
    def cost(matrix: LowerTriangle) -> int:
        """About the number of multiply-adds."""
        return sum(len(row) * (len(row) + 1) // 2 for row in _filled_in(matrix))

    def solve_transposed(self, right: Vector) -> Vector:
        """The x of L'x = right."""
        x = right.copy()
        for i in reversed(range(len(x))):
            x[i] *= self._inverse_diagonal[i]
            for j in self._columns[i]:
                x[j] -= self._lower[i, j] * x[i]
        return x

    def solve(self, right: Vector) -> Vector:
        """The x of Lx = right."""
        x = right.copy()
        for i in range(len(x)):
            for j in reversed(self._columns[i]):
                x[i] -= self._lower[i, j] * x[j]
            x[i] *= self._inverse_diagonal[i]
        return x


def _filled_in(matrix: LowerTriangle) -> list[list[int]]:
    """For each row of L, the columns left of the diagonal that may not be zero, nearest first."""
    columns: list[set[int]] = [set() for i, j in matrix if i == j]
    for i, j in matrix:
        if i != j:
            columns[i].add(j)
    for row in reversed(columns):
        if row:
            columns[max(row)] |= row - {max(row)}
    return [sorted(row, reverse=True) for row in columns]
