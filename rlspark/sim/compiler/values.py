"""Traced numbers, whose arithmetic is simplified as it is recorded.

`x * 0` and `x - x` become 0 although x might not be finite. Sums and products are never regrouped.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rlspark.sim.compiler.program import Node, current

Scalar: TypeAlias = Any
"""A `Value`, or a float where it is known while tracing."""
Condition: TypeAlias = Any
"""A `Value`, or a bool where it is known while tracing."""
Vector: TypeAlias = NDArray[Any]
"""An array of `Scalar`s, of dtype object, so that NumPy's operators trace."""


class Value(Node):
    """A float32, or a truth value, in each lane."""

    __slots__ = ()

    def __neg__(self) -> Scalar:
        return self.operands[0] if self.operation == "neg" else compute("neg", self)

    def __abs__(self) -> Scalar:
        return compute("fabs", _split_sign(self)[1])

    def __add__(self, other: Scalar | Vector) -> Scalar:
        return _add(self, other, subtract=False)

    def __sub__(self, other: Scalar | Vector) -> Scalar:
        return _add(self, other, subtract=True)

    def __rsub__(self, other: Scalar | Vector) -> Scalar:
        return -self + other

    def __mul__(self, other: Scalar | Vector) -> Scalar:
        if isinstance(other, np.ndarray):
            return NotImplemented
        (negative, a), (other_negative, b) = _split_sign(self), _split_sign(other)
        product: Scalar
        if isinstance(b, Value):
            product = compute("mul", a, b) if a.number < b.number else compute("mul", b, a)
        else:
            product = 0.0 if b == 0 else a if b == 1 else compute("mul", a, b)
        return -product if negative != other_negative else product

    def __truediv__(self, other: Scalar) -> Scalar:
        return compute("div", self, other) if isinstance(other, Value) else self * (1 / other)

    def __rtruediv__(self, other: float) -> Scalar:
        return compute("div", other, self) if other else 0.0

    def __lt__(self, other: Scalar) -> Condition:
        return compute("lt", self, other)

    def __le__(self, other: Scalar) -> Condition:
        return compute("le", self, other)

    def __gt__(self, other: Scalar) -> Condition:
        return compute("lt", other, self)

    def __ge__(self, other: Scalar) -> Condition:
        return compute("le", other, self)

    def __and__(self, other: Condition) -> Condition:
        return compute("and", self, other) if isinstance(other, Value) else self if other else False

    def __or__(self, other: Condition) -> Condition:
        return compute("or", self, other) if isinstance(other, Value) else True if other else self

    def __invert__(self) -> Condition:
        return compute("not", self)

    def __bool__(self) -> bool:
        raise TypeError("A traced value differs from lane to lane. Use select() or when() in place of `if`.")

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__


class Index(Node):
    """An integer that all lanes share, such as a loop's counter. Only these address memory."""

    __slots__ = ()

    def __add__(self, other: "Index | int") -> "Index":
        return current().compute(Index, "index_add", self, other)

    def __mul__(self, other: "Index | int") -> "Index":
        return current().compute(Index, "index_mul", self, other)

    @property
    def value(self) -> Value:
        return compute("broadcast", self)


def compute(operation: str, *operands: object) -> Value:
    return current().compute(Value, operation, *operands)


def _split_sign(x: Scalar) -> tuple[bool, Scalar]:
    """Signs are kept outside sums and products, so that `a * -b` and `-a * b` are seen to be the same."""
    if isinstance(x, Value):
        return (True, x.operands[0]) if x.operation == "neg" else (False, x)
    return x < 0, abs(x)


def _add(left: Value, right: Scalar | Vector, subtract: bool) -> Scalar:
    if isinstance(right, np.ndarray):
        return NotImplemented
    (a_negative, a), (b_negative, b) = _split_sign(left), _split_sign(right)
    b_negative = b_negative != subtract
    if not isinstance(b, Value):
        if b == 0:
            return left
    elif a is b and a_negative != b_negative:
        return 0.0
    elif b.number < a.number:
        a, a_negative, b, b_negative = b, b_negative, a, a_negative
    total = compute("add" if a_negative == b_negative else "sub", a, b)
    return -total if a_negative else total


def vector(*elements: Scalar | Vector) -> Vector:
    return np.array(elements, object)


def sqrt(x: Scalar) -> Scalar:
    return compute("sqrt", x) if isinstance(x, Value) else math.sqrt(x)


def nearest_integer(x: Scalar) -> Scalar:
    return compute("rint", x) if isinstance(x, Value) else float(round(x))


def multiply_add(a: Value, b: Value, c: Scalar) -> Value:
    """`a * b + c`, rounded once."""
    return compute("product_plus", a, b, c)


def equal(a: Scalar, b: Scalar) -> Condition:
    return compute("eq", a, b) if isinstance(a, Value) or isinstance(b, Value) else a == b


def select(condition: Condition, a: Scalar | Vector, b: Scalar | Vector) -> Scalar:
    """`a` where the condition holds and `b` elsewhere, for scalars or vectors."""
    if not isinstance(condition, Value):
        return a if condition else b
    if isinstance(a, np.ndarray):
        return vector(*(select(condition, x, y) for x, y in np.broadcast(a, b)))
    return a if a == b else compute("select", condition, a, b)


def minimum(a: Scalar, b: Scalar) -> Scalar:
    """The smaller, or `a` if either is NaN."""
    return select(b < a, b, a)


def maximum(a: Scalar, b: Scalar) -> Scalar:
    """The larger, or `a` if either is NaN."""
    return select(b > a, b, a)


def lookup(integers: Sequence[int], index: Index) -> Index:
    return current().compute(Index, "lookup", tuple(integers), index)


def lane_number() -> Value:
    return compute("lane")
