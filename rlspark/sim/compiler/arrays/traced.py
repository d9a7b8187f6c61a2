"""An array that records what is done to it. A batch's arrays have `ROWS` rows, and no operation mixes those."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import EllipsisType
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from rlspark.sim.compiler.arrays import graph
from rlspark.sim.compiler.arrays.gradients import mean_gradients, mean_of_rows
from rlspark.sim.compiler.arrays.graph import ROWS, Matrix, Shape, Unsupported

Operand: TypeAlias = "Traced | ArrayLike"
Key: TypeAlias = int | slice | EllipsisType | None


class Traced:
    """A float32 array of the array API, as far as networks, losses and optimisers use it."""

    # NumPy's operators then leave the work to ours.
    __array_ufunc__ = None
    dtype = np.dtype(np.float32)

    def __init__(self, matrix: Matrix, shape: tuple[int, ...]) -> None:
        if matrix.shape != matrix_shape(shape):
            raise Unsupported(f"an array of shape {shape} from a matrix of shape {matrix.shape}")
        self.matrix, self.shape, self.ndim, self.size = matrix, shape, len(shape), math.prod(shape)

    def __array_namespace__(self, api_version: str | None = None) -> "Namespace":
        return Namespace()

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Unsupported(f"the attribute {name}")

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        raise Unsupported("a branch on an array's value")

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[np.float32]:
        raise Unsupported("a conversion to a NumPy array")

    def __neg__(self) -> "Traced":
        return apply("negative", self)

    def __abs__(self) -> "Traced":
        return apply("abs", self)

    def __add__(self, other: Operand) -> "Traced":
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> "Traced":
        return apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> "Traced":
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> "Traced":
        return apply("multiply", self, other)

    def __truediv__(self, other: Operand) -> "Traced":
        return apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> "Traced":
        return apply("divide", other, self)

    def __pow__(self, exponent: float) -> "Traced":
        if not isinstance(exponent, int | float) or abs(exponent) not in (0.5, 1, 2, 3, 4):
            raise Unsupported(f"the power {exponent}")
        if exponent < 0:
            return 1 / self**-exponent
        return apply("sqrt", self) if exponent == 0.5 else self if exponent == 1 else self * self ** (exponent - 1)

    def __rpow__(self, base: float) -> "Traced":
        if base <= 0:
            raise Unsupported(f"a power of {base}")
        return apply("exp", self * math.log(base))

    def __lt__(self, other: Operand) -> "Traced":
        return apply("less", self, other)

    def __le__(self, other: Operand) -> "Traced":
        return apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> "Traced":
        return apply("less", other, self)

    def __ge__(self, other: Operand) -> "Traced":
        return apply("less_equal", other, self)

    def __eq__(self, other: Operand) -> "Traced":  # type: ignore[override]
        return apply("equal", self, other)

    def __ne__(self, other: Operand) -> "Traced":  # type: ignore[override]
        return ~(self == other)

    def __or__(self, other: Operand) -> "Traced":
        return apply("maximum", self, other)

    def __invert__(self) -> "Traced":
        return 1 - self

    __radd__, __rmul__, __and__, __rand__, __ror__ = __add__, __mul__, __mul__, __mul__, __or__

    def __matmul__(self, other: Operand) -> "Traced":
        right = as_traced(other)
        if self.ndim != 2 or right.ndim != 2 or self.shape[1] != right.shape[0]:
            raise Unsupported(f"a product of shapes {self.shape} and {right.shape}")
        return Traced(graph.product(self.matrix, right.matrix), (self.shape[0], right.shape[1]))

    def __rmatmul__(self, other: Operand) -> "Traced":
        return as_traced(other) @ self

    @property
    def T(self) -> "Traced":
        return self if self.ndim < 2 else Traced(graph.transposed(self.matrix), self.shape[::-1])

    mT = T

    def __getitem__(self, key: Key | tuple[Key, ...]) -> "Traced":
        """Takes new axes anywhere, and an integer or a slice on the last axis."""
        keys = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(each, Key) for each in keys):
            raise Unsupported("indexing by an array")
        keys = keys if ... in keys else (*keys, ...)
        gap, named = keys.index(...), sum(isinstance(each, int | slice) for each in keys)
        keys = (*keys[:gap], *[slice(None)] * (self.ndim - named), *keys[gap + 1 :])
        *leading, last = [each for each in keys if each is not None] or [slice(None)]
        shape = np.broadcast_to(0, self.shape)[keys].shape
        if all(each == slice(None) for each in (*leading, last)):
            return self.reshape(shape)
        start = range(self.shape[-1])[last if isinstance(last, int | slice) else 0]
        chosen = start if isinstance(start, range) else range(start, start + 1)
        if any(each != slice(None) for each in leading) or chosen.step != 1 or not self.ends_in_columns:
            raise Unsupported(f"the index {key} into shape {self.shape}")
        part = graph.columns(self.matrix, chosen.start, len(chosen))
        return Traced(part, (*self.shape[:-1], len(chosen))).reshape(shape)

    @property
    def ends_in_columns(self) -> bool:
        """Whether the last axis is that of the matrix's columns."""
        return self.shape[-1:] == self.matrix.shape[1:]

    def reshape(self, *sizes: int | tuple[int, ...]) -> "Traced":
        wanted = [size for each in sizes for size in (each if isinstance(each, tuple) else (each,))]
        shape = tuple(self.size // -math.prod(wanted) if size == -1 else size for size in wanted)
        is_turned = 1 in self.matrix.shape and matrix_shape(shape) != self.matrix.shape
        return Traced(graph.transposed(self.matrix) if is_turned else self.matrix, shape)

    def astype(self, dtype: DTypeLike) -> "Traced":
        if np.dtype(dtype) != self.dtype:
            raise Unsupported(f"the type {dtype}")
        return self

    def clip(self, min: "Operand | None" = None, max: "Operand | None" = None) -> "Traced":
        """An element that is on a bound keeps its gradient."""
        x = self if min is None else apply("where", self < min, min, self)
        return x if max is None else apply("where", x > max, max, x)

    def sum(self, axis: int | None = None, keepdims: bool = False) -> "Traced":
        return self._reduce("sum", axis, keepdims)

    def mean(self, axis: int | None = None, keepdims: bool = False) -> "Traced":
        return self.sum(axis, keepdims) / (self.size if axis is None else self.shape[axis])

    def max(self, axis: int | None = None, keepdims: bool = False) -> "Traced":
        return self._reduce("max", axis, keepdims)

    def min(self, axis: int | None = None, keepdims: bool = False) -> "Traced":
        return -(-self).max(axis, keepdims)

    def _reduce(self, operation: str, axis: int | None, keepdims: bool) -> "Traced":
        axes = range(self.ndim) if axis is None else [range(self.ndim)[axis]]
        if self.ndim > 2 or any(self.shape[each] == ROWS for each in axes):
            raise Unsupported(f"a {operation} over axis {axis} of shape {self.shape}")
        matrix = graph.across(operation, self.matrix) if self.ndim - 1 in axes else self.matrix
        matrix = graph.down(operation, matrix) if self.ndim - 2 in axes else matrix
        kept = Traced(matrix, tuple(1 if each in axes else size for each, size in enumerate(self.shape)))
        return kept if keepdims else kept.reshape(*(size for each, size in enumerate(self.shape) if each not in axes))


def matrix_shape(shape: tuple[int, ...]) -> Shape:
    """A batch's array is held as [rows, all the rest], and any other vector as one row."""
    if shape[:1] == (ROWS,) and ROWS not in shape[1:]:
        return ROWS, math.prod(shape[1:])
    if ROWS in shape or math.prod(shape[:-2]) != 1:
        raise Unsupported(f"an array of shape {shape}")
    height, width = (1, 1, *shape)[-2:]
    return height, width


def stored(shape: tuple[int, ...]) -> Traced:
    """An array that the caller writes to the workspace."""
    return Traced(graph.distinct("stored", matrix_shape(shape)), shape)


def as_traced(x: Operand) -> Traced:
    if isinstance(x, Traced):
        return x
    array = np.asarray(x)
    if ROWS in array.shape or (array.dtype.kind in "iu" and (array == ROWS).any()):
        raise Unsupported("a constant that depends on the number of rows")
    return Traced(graph.constant(array.astype(np.float32).reshape(matrix_shape(array.shape))), array.shape)


def apply(operation: str, *operands: Operand) -> Traced:
    """An elementwise operation, with NumPy's broadcasting."""
    arrays = [as_traced(operand) for operand in operands]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    if len(shape) > 2 and any(array.shape != shape and array.size != 1 for array in arrays):
        raise Unsupported(f"broadcasting to shape {shape}")
    return Traced(graph.elementwise(operation, *(array.matrix for array in arrays)), shape)


Named: TypeAlias = dict[str, Traced]


class Namespace:
    """The functions of the array API that a `Traced` array offers, and two for gradients."""

    __name__ = "traced"
    float32, inf, pi = np.float32, np.inf, np.pi
    abs, sqrt, exp, log, tanh, where = (
        staticmethod(partial(apply, name)) for name in ("abs", "sqrt", "exp", "log", "tanh", "where")
    )
    sum, mean, max, min = map(staticmethod, (Traced.sum, Traced.mean, Traced.max, Traced.min))
    clip, reshape, astype = staticmethod(Traced.clip), staticmethod(Traced.reshape), staticmethod(Traced.astype)

    def __getattr__(self, name: str) -> object:
        raise Unsupported(f"the function {name}")

    def stop_gradient(self, x: Traced) -> Traced:
        return Traced(graph.distinct("alias", x.matrix.shape, x.matrix), x.shape)

    def mean_gradient(
        self, loss: Callable[[Named], tuple[Traced, Named]], parameters: Mapping[str, Traced]
    ) -> tuple[Named, Named]:
        """The gradient of the mean over a loss's rows, and the means of its metrics."""
        # New names for the same numbers, so that what `loss` reads from elsewhere is a constant.
        variables = {name: self.stop_gradient(array) for name, array in parameters.items()}
        losses, metrics = loss(variables)
        if any(array.shape[:1] != (ROWS,) for array in metrics.values()) or losses.shape != (ROWS,):
            raise Unsupported("a loss or a metric without one value for each row")
        slopes = mean_gradients(losses.matrix, [array.matrix for array in variables.values()])
        gradients = {name: Traced(slope, variables[name].shape) for name, slope in zip(variables, slopes, strict=True)}
        return gradients, {name: Traced(mean_of_rows(x.matrix), x.shape[1:]) for name, x in metrics.items()}

    def square(self, x: Traced) -> Traced:
        return x * x

    # Only a NaN in the first operand is passed on, so a constant comes second.
    def maximum(self, a: Operand, b: Operand) -> Traced:
        return apply("maximum", a, b) if isinstance(a, Traced) else apply("maximum", b, a)

    def minimum(self, a: Operand, b: Operand) -> Traced:
        return apply("minimum", a, b) if isinstance(a, Traced) else apply("minimum", b, a)

    def expm1(self, x: Traced) -> Traced:
        small = x.clip(-0.1, 0.1)
        series = small * (1 + small * (1 / 2 + small * (1 / 6 + small * (1 / 24 + small / 120))))
        return apply("where", abs(x) < 0.1, series, apply("exp", x) - 1)

    def asarray(self, x: Operand, dtype: DTypeLike = np.float32) -> Traced:
        return as_traced(x).astype(dtype)

    def broadcast_to(self, x: Operand, shape: tuple[int, ...]) -> Traced:
        return self.zeros(shape) + x

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Traced:
        shape = (shape,) if isinstance(shape, int) else shape
        return Traced(graph.broadcast(graph.constant(0.0), matrix_shape(shape)), shape).astype(dtype)

    def zeros_like(self, x: Traced) -> Traced:
        return self.zeros(x.shape)

    def ones_like(self, x: Traced) -> Traced:
        return self.zeros(x.shape) + 1

    def concat(self, arrays: Sequence[Operand], axis: int = 0) -> Traced:
        parts = [as_traced(array) for array in arrays]
        leading = parts[0].shape[:-1]
        if axis not in (-1, len(leading)) or not all(x.ends_in_columns and x.shape[:-1] == leading for x in parts):
            raise Unsupported(f"joining shapes {[part.shape for part in parts]} along axis {axis}")
        matrix = graph.joined([part.matrix for part in parts])
        return Traced(matrix, (*leading, matrix.shape[1]))

    concatenate = concat

    def stack(self, arrays: Sequence[Traced], axis: int = 0) -> Traced:
        return self.concat([array[..., None] for array in arrays], axis)
