"""Vectors whose elements are columns of [worlds, 1], or plain floats where all worlds share one.

Each operation works on one number of every world. So a result does not depend on the size of the batch, as a matrix
product's would, and the exported controller can be traced from the same code. Products with 0 and 1 cost nothing.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from rlspark.robots.engines import why_no_compiler
from rlspark.sim.simulation import Array

Column: TypeAlias = Any
"""An array or a float."""
Vector: TypeAlias = Sequence[Column]


def call_compiled(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)`. NumPy would spend a microsecond on each of its thousands of columns."""
    if not isinstance(arrays[0], np.ndarray):
        return function(*arrays)
    return _compiled(function, tuple(array.shape[1] for array in arrays))(*arrays)


@lru_cache(maxsize=16)
def _compiled(function: Callable[..., Array], columns: tuple[int, ...]) -> Callable[..., Array]:
    if why_no_compiler():
        return function
    from rlspark.sim.compiler.by_rows import RowKernel

    return RowKernel(function, columns, function(*(np.zeros((1, count), np.float32) for count in columns)).shape[1])


def columns_of(rows: Array) -> list[Column]:
    return [rows[:, at : at + 1] for at in range(rows.shape[1])]


def rows_of(columns: Vector, like: Array) -> Array:
    zeros = like[:, :1] * 0
    whole = [zeros + each if isinstance(each, float) else each for each in columns]
    rows: Array = like.__array_namespace__().concatenate(whole, axis=1)
    return rows


def times(a: Column, b: Column) -> Column:
    if isinstance(a, float):
        a, b = b, a
    if isinstance(b, float) and b in (0, 1):
        return a if b else 0.0
    return a * b


def plus(a: Column, b: Column) -> Column:
    if isinstance(a, float):
        a, b = b, a
    return a if isinstance(b, float) and not b else a + b


def minus(a: Column, b: Column) -> Column:
    return plus(times(b, -1.0), a) if isinstance(a, float) or isinstance(b, float) else a - b


def dot(a: Vector, b: Vector) -> Column:
    total: Column = 0.0
    for x, y in zip(a, b, strict=True):
        total = plus(total, times(x, y))
    return total


def cross(a: Vector, b: Vector) -> Vector:
    return [minus(times(a[i - 2], b[i - 1]), times(a[i - 1], b[i - 2])) for i in range(3)]


def combined(vectors: Sequence[Vector], weights: Vector) -> Vector:
    return [dot(elements, weights) for elements in zip(*vectors, strict=True)]


def difference(a: Vector, b: Vector) -> Vector:
    return list(map(minus, a, b))


def axes_of(quaternion: Vector) -> list[Vector]:
    """Where a rotation of x, y, z, w takes each of the three axes."""
    x, y, z, w = quaternion
    xx, yy, zz, xy, xz, yz, xw, yw, zw = x * x, y * y, z * z, x * y, x * z, y * z, x * w, y * w, z * w
    return [
        [(yy + zz) * -2 + 1, (xy + zw) * 2, (xz - yw) * 2],
        [(xy - zw) * 2, (xx + zz) * -2 + 1, (yz + xw) * 2],
        [(xz + yw) * 2, (yz - xw) * 2, (xx + yy) * -2 + 1],
    ]


def solved(lower_triangle: Sequence[Vector], right: Vector) -> Vector:
    """The solution for a symmetric positive definite matrix, by Gaussian elimination."""
    matrix, values = [list(row) for row in lower_triangle], list(right)
    for pivot in range(len(values)):
        for row in range(pivot + 1, len(values)):
            factor = matrix[row][pivot] / matrix[pivot][pivot]
            values[row] = minus(values[row], times(factor, values[pivot]))
            for column in range(pivot + 1, row + 1):
                matrix[row][column] = minus(matrix[row][column], times(factor, matrix[column][pivot]))
    for pivot in reversed(range(len(values))):
        below = [row[pivot] for row in matrix[pivot + 1 :]]
        values[pivot] = minus(values[pivot], dot(below, values[pivot + 1 :])) / matrix[pivot][pivot]
    return values
