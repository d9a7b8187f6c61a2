"""Numbers that are compiled into a kernel, so that one loop can serve many items in place of code for each."""

import numpy as np
from numpy.typing import ArrayLike

from rlspark.sim.compiler.program import current
from rlspark.sim.compiler.values import Index, Scalar, Value, Vector, compute, select, vector


class Constants:
    """Rows of numbers. A column that is the same in all rows is read as that constant, and so costs nothing."""

    def __init__(self, rows: ArrayLike) -> None:
        self.values = np.asarray(rows, float)
        self._is_same = (self.values == self.values[0]).all(axis=0)

    def row(self, number: Index) -> Vector:
        """One row for all lanes."""
        return self._read("constant", number * self.values.shape[1])

    def gather(self, number: Scalar) -> Vector:
        """A row of each lane's own choice. A number that is out of range, or NaN, gives row 0."""
        safe = select((number >= 0) & (number < len(self.values)), number, 0.0)
        return self._read("gather", compute("to_offsets", safe, self.values.shape[1]))

    def _read(self, operation: str, start: Scalar) -> Vector:
        """Each call loads afresh, so that a branch pays for what only it uses."""
        return vector(
            *(
                first if self._is_same[column] else current().append(Value, operation, self, start, column)
                for column, first in enumerate(self.values[0].tolist())
            )
        )
