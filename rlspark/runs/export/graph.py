"""Records array code as a graph, in the words of ONNX's operators, so that the code that trains also exports."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from types import EllipsisType
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rlspark.policy.parameters import Array
from rlspark.tasks.controller import Description

Attribute: TypeAlias = int | str | tuple[int, ...]
Operand: TypeAlias = "Tensor | ArrayLike"

INPUT, CONSTANT = "Input", "Constant"


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """An operation and its result. The batch stays the first axis.

    Attributes:
        example: Has its shape and type for a batch of one. For a constant, it is the value.
    """

    operator: str
    example: Array
    operands: tuple["Tensor", ...] = ()
    attributes: Mapping[str, Attribute] = field(default_factory=dict)

    def __array_namespace__(self) -> "Namespace":
        return Namespace()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.example.shape

    @property
    def ndim(self) -> int:
        return self.example.ndim

    @property
    def size(self) -> int:
        return self.example.size

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self.example.dtype

    def __getitem__(self, index: tuple[slice | EllipsisType, ...]) -> "Tensor":
        """Slices of the leading axes or, after an ellipsis, of the last."""
        result = self
        for axis, cut in enumerate(index, self.ndim - len(index) if index[0] is Ellipsis else 0):
            if isinstance(cut, slice) and cut != slice(None):
                start, stop, _ = cut.indices(self.shape[axis])
                example = result.example.take(np.arange(start, stop), axis)
                result = result.then("Slice", example, *np.array([[start], [stop], [axis]], np.int64))
        return result

    def __matmul__(self, matrix: Array) -> "Tensor":
        example = np.zeros((*self.shape[:-1], matrix.shape[1]), self.dtype)
        return self.then("MatMul", example, matrix.astype(self.dtype))

    def __add__(self, other: Operand) -> "Tensor":
        return self.elementwise("Add", other)

    def __sub__(self, other: Operand) -> "Tensor":
        return self.elementwise("Sub", other)

    def __mul__(self, other: Operand) -> "Tensor":
        return self.elementwise("Mul", other)

    def __truediv__(self, other: Operand) -> "Tensor":
        return self.elementwise("Div", other)

    def __rtruediv__(self, other: float) -> "Tensor":
        return (self * 0 + other) / self

    def elementwise(self, operator: str, *others: Operand) -> "Tensor":
        operands = [each if isinstance(each, Tensor) else np.asarray(each, self.dtype) for each in others]
        shape = np.broadcast_shapes(self.shape, *(each.shape for each in operands))
        return self.then(operator, np.zeros(shape, self.dtype), *operands)

    def sum_of_rows(self) -> "Tensor":
        return self.then("ReduceSum", self.example.sum(1, keepdims=True), np.array([1], np.int64))

    def reshape(self, *shape: int) -> "Tensor":
        example = self.example.reshape(*shape)
        if example.shape == self.shape:
            return self
        return self.then("Reshape", example, np.array([0, *example.shape[1:]], np.int64))

    def transpose(self, order: tuple[int, ...]) -> "Tensor":
        return self.then("Transpose", self.example.transpose(order), perm=order)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "Tensor":
        return self if self.dtype == dtype else self.then("Cast", self.example.astype(dtype))

    def then(self, operator: str, example: Array, *others: "Tensor | Array", **attributes: Attribute) -> "Tensor":
        """The result of any operator, with this as its first operand."""
        operands = [each if isinstance(each, Tensor) else constant(each) for each in others]
        return Tensor(operator, example, (self, *operands), attributes)


class Namespace:
    """The functions of the array API that networks and controllers use."""

    __name__ = "export"

    def tanh(self, x: Tensor) -> Tensor:
        return x.elementwise("Tanh")

    def exp(self, x: Tensor) -> Tensor:
        return x.elementwise("Exp")

    def sin(self, x: Tensor) -> Tensor:
        return x.elementwise("Sin")

    def cos(self, x: Tensor) -> Tensor:
        return x.elementwise("Cos")

    def maximum(self, x: Tensor, y: Operand) -> Tensor:
        return x.elementwise("Max", y)

    def minimum(self, x: Tensor, y: Operand) -> Tensor:
        return x.elementwise("Min", y)

    def take(self, table: Array, rows: Tensor, axis: int) -> Tensor:
        return constant(table).then("Gather", table.take(rows.example, axis), rows, axis=axis)

    def zeros_like(self, x: Tensor) -> Tensor:
        return (x.astype("float32") * 0).astype(x.dtype)

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return joined(parts, axis)


class Graph(NamedTuple):
    """A whole model.

    Attributes:
        guarded: If any of these has a NaN or an infinity, no output may be an ordinary number. Clipping and comparing
            can both lose a NaN, so each writer sees to that in a way that holds in its language.
    """

    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    guarded: Sequence[Tensor]
    description: Description


def placeholder(dtype: DTypeLike, *shape: int) -> Tensor:
    return Tensor(INPUT, np.zeros((1, *shape), dtype))


def constant(value: Array) -> Tensor:
    return Tensor(CONSTANT, value)


def joined(parts: Sequence[Tensor], axis: int = 1) -> Tensor:
    first, *others = parts
    example = np.concatenate([part.example for part in parts], axis)
    return first.then("Concat", example, *others, axis=axis) if others else first


def in_order(results: Iterable[Tensor]) -> list[Tensor]:
    """The results and all that they need, each after its operands."""
    needs: dict[Tensor, tuple[Tensor, ...]] = {}
    waiting = list(results)
    while waiting:
        if (tensor := waiting.pop()) not in needs:
            needs[tensor] = tensor.operands
            waiting += tensor.operands
    return list(TopologicalSorter(needs).static_order())
