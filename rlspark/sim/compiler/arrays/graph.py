"""The record of traced array code: float32 matrices, and the operations that give them. A truth value is 0 or 1."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Shape: TypeAlias = tuple[int, int]
Floats: TypeAlias = NDArray[np.float32]

ROWS = 2**24 + 43
"""Stands for the number of rows in a batch, which is not known while tracing."""
PARTIAL_SUMS = 16
"""A sum over a batch's rows keeps this many running sums, whatever the width of the CPU's vectors."""

_current: ContextVar["Graph"] = ContextVar("graph")


class Unsupported(Exception):
    """The traced code does something that cannot be compiled."""


@dataclass(frozen=True, eq=False, repr=False)
class Matrix:
    """An operation and its result. `detail` is a constant's value, a slice's first column or an array's name."""

    number: int
    operation: str
    shape: Shape
    operands: tuple["Matrix", ...]
    detail: float | str

    @property
    def source(self) -> "Matrix":
        """The matrix that holds these numbers. An alias differs from it only in its gradient."""
        return self.operands[0].source if self.operation == "alias" else self


@dataclass
class Graph:
    known: dict[tuple[object, ...], Matrix] = field(default_factory=dict)
    tables: dict[Matrix, Floats] = field(default_factory=dict)
    """The values of the constants that are not scalars."""


@contextmanager
def recording() -> Iterator[Graph]:
    graph = Graph()
    token = _current.set(graph)
    try:
        yield graph
    finally:
        _current.reset(token)


def record(operation: str, shape: Shape, *operands: Matrix, detail: float | str = 0) -> Matrix:
    """An earlier result of the same operation will do."""
    known, key = _current.get().known, (operation, shape, operands, detail)
    if key not in known:
        known[key] = Matrix(len(known), operation, shape, operands, detail)
    return known[key]


def distinct(operation: str, shape: Shape, *operands: Matrix) -> Matrix:
    return record(operation, shape, *operands, detail=len(_current.get().known))


def constant(values: float | Floats) -> Matrix:
    """`values` is a number or a matrix."""
    array = np.array(values, np.float32, ndmin=2)
    if array.size == 1:
        return record("constant", (1, 1), detail=array.item())
    matrix = record("stored", (array.shape[0], array.shape[1]), detail=array.tobytes().hex())
    _current.get().tables[matrix] = array
    return matrix


def elementwise(operation: str, *operands: Matrix | float) -> Matrix:
    matrices = [each if isinstance(each, Matrix) else constant(each) for each in operands]
    height, width = np.broadcast_shapes(*(each.shape for each in matrices))
    return record(operation, (height, width), *matrices)


def broadcast(x: Matrix, shape: Shape) -> Matrix:
    return x if x.shape == shape else record("copy", shape, x)


def transposed(x: Matrix) -> Matrix:
    if x.shape == (1, 1):
        return x
    return x.operands[0] if x.operation == "transposed" else record("transposed", (x.shape[1], x.shape[0]), x)


def product(left: Matrix, right: Matrix) -> Matrix:
    if left.shape[0] == 1 < right.shape[1]:
        # Lanes run down the result's columns, and these would be one element long.
        return transposed(product(transposed(right), transposed(left)))
    return record("product", (left.shape[0], right.shape[1]), left, right)


def is_symmetric(x: Matrix) -> bool:
    """Whether it is known to equal its transpose bit for bit, as `a @ a.T` and the square of that do."""
    if x.operation != "product":
        return False
    left, right = x.operands
    is_gram = right.operation == "transposed" and right.operands[0] is left
    return is_gram or (left is right and is_symmetric(left))


def across(operation: str, x: Matrix) -> Matrix:
    """The "sum" or the "max" of each row."""
    return x if x.shape[1] == 1 else record(operation, (x.shape[0], 1), x)


def down(operation: str, x: Matrix) -> Matrix:
    """The "sum" or the "max" of each column."""
    if x.shape[0] == ROWS:
        assert operation == "sum"
        x = record("partial_sums", (PARTIAL_SUMS, x.shape[1]), x)
    return x if x.shape[0] == 1 else transposed(across(operation, transposed(x)))


def columns(x: Matrix, start: int, count: int) -> Matrix:
    return x if count == x.shape[1] else record("columns", (x.shape[0], count), x, detail=start)


def joined(parts: Sequence[Matrix]) -> Matrix:
    """The parts side by side."""
    parts = [part for part in parts if part.shape[1]] or parts[:1]
    shape = parts[0].shape[0], sum(part.shape[1] for part in parts)
    return parts[0] if len(parts) == 1 else record("joined", shape, *parts)


def ancestry(results: Sequence[Matrix]) -> list[Matrix]:
    """The results and all that they depend on, in the order of their making."""
    found, waiting = set(), list(results)
    while waiting:
        if (matrix := waiting.pop()) not in found:
            found.add(matrix)
            waiting += matrix.operands
    return sorted(found, key=lambda matrix: matrix.number)
