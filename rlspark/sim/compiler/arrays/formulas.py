"""What each elementwise operation does in one lane."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from rlspark.sim.compiler.functions import exp, log, tanh
from rlspark.sim.compiler.values import Condition, Scalar, Value, compute, equal, maximum, minimum, select, sqrt


def _number(condition: Condition) -> Scalar:
    return select(condition, 1.0, 0.0)


def _where(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    if isinstance(condition, Value) and condition.operation == "select" and condition.operands[1:] == (1.0, 0.0):
        return select(condition.operands[0], a, b)
    return select(equal(condition, 0.0), b, a)


ELEMENTWISE: dict[str, Callable[..., Scalar]] = {
    "copy": lambda x: x,
    "negative": operator.neg,
    "abs": abs,
    # Not a Value's operators, which take x * 0 for 0 and so would hide a NaN.
    "add": partial(compute, "add"),
    "subtract": partial(compute, "sub"),
    "multiply": partial(compute, "mul"),
    "divide": partial(compute, "div"),
    "maximum": maximum,
    "minimum": minimum,
    "less": lambda a, b: _number(a < b),
    "less_equal": lambda a, b: _number(a <= b),
    "equal": lambda a, b: _number(equal(a, b)),
    "where": _where,
    "sqrt": sqrt,
    "exp": exp,
    "log": log,
    "tanh": tanh,
}
_NEED_A_VALUE = {"sqrt", "exp", "log"}


class Line(NamedTuple):
    """An operation on the values of earlier lines, by their numbers, or else a "constant" or the next "input"."""

    operation: str
    operands: tuple[int, ...] = ()
    value: float = 0.0


def evaluate(formula: Sequence[Line], inputs: Sequence[Scalar]) -> Scalar:
    """The value of the last line."""
    values: list[Scalar] = []
    unread = iter(inputs)
    for line in formula:
        operands = [values[number] for number in line.operands]
        if line.operation in _NEED_A_VALUE and not isinstance(operands[0], Value):
            operands = [compute("add", operands[0], 0.0)]
        if operands:
            values.append(ELEMENTWISE[line.operation](*operands))
        else:
            values.append(next(unread) if line.operation == "input" else line.value)
    return values[-1]
