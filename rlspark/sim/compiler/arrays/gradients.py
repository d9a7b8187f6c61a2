"""Reverse-mode differentiation, which records a gradient as more operations of the same graph."""

from collections.abc import Sequence
from functools import partial

from rlspark.sim.compiler.arrays import graph
from rlspark.sim.compiler.arrays.graph import ROWS, Matrix, elementwise

_STEPWISE = {"less", "less_equal", "equal"}

_add, _subtract, _multiply, _divide, _negative, _where = (
    partial(elementwise, name) for name in ("add", "subtract", "multiply", "divide", "negative", "where")
)


def shares() -> Matrix:
    """Each row's share in a mean over the batch. The rows that fill up the last chunk have none."""
    return graph.record("streamed", (ROWS, 1), detail="shares")


def mean_of_rows(x: Matrix) -> Matrix:
    return graph.down("sum", _multiply(x, shares())) if x.shape[0] == ROWS else x


def mean_gradients(losses: Matrix, variables: Sequence[Matrix]) -> list[Matrix]:
    """The gradients of the mean of `losses`, which is [rows, 1]. No alias but the variables lets a gradient through."""
    history, varying = graph.ancestry([losses]), set(variables)
    for matrix in history:
        if matrix.operation not in ("alias", *_STEPWISE) and not varying.isdisjoint(matrix.operands):
            varying.add(matrix)
    slopes = {losses: shares()}
    for matrix in reversed(history):
        if matrix not in slopes or matrix.operation == "alias":
            continue
        for place, operand in enumerate(matrix.operands):
            if operand in varying and (matrix.operation, place) != ("where", 0):
                slope = _unbroadcast(_pulled_back(matrix, place, slopes[matrix]), operand)
                slopes[operand] = _add(slopes[operand], slope) if operand in slopes else slope
    return [slopes.get(variable) or _zeros(variable.shape) for variable in variables]


def _pulled_back(result: Matrix, place: int, slope: Matrix) -> Matrix:
    """The gradient for one operand, from `slope`, which is the result's."""
    x, first, last = result.operands[place], result.operands[0], result.operands[-1]
    match result.operation, place:
        case ("copy" | "add", _) | ("subtract", 0):
            return slope
        case "negative" | "subtract", _:
            return _negative(slope)
        case "multiply", _:
            return _multiply(slope, result.operands[1 - place])
        case "divide", 0:
            return _divide(slope, last)
        case "divide", _:
            return _negative(_multiply(_divide(slope, last), result))
        case "abs", _:
            return _where(elementwise("less", x, 0.0), _negative(slope), slope)
        case "sqrt", _:
            return _divide(_multiply(slope, 0.5), result)
        case "exp", _:
            return _multiply(slope, result)
        case "log", _:
            return _divide(slope, x)
        case "tanh", _:
            return _multiply(slope, _subtract(1.0, _multiply(result, result)))
        case "maximum", _:
            # Asking the result, a ReLU need not keep its input. A tie goes to the second, so its slope at 0 is 0.
            return _gated(elementwise("less", last, result), place == 0, slope)
        case "minimum", _:
            # A tie goes to the first, so an ELU's slope at 0 is 1.
            return _gated(elementwise("less_equal", first, last), place == 0, slope)
        case "where", _:
            return _gated(first, place == 1, slope)
        case "product", 0:
            return graph.product(slope, graph.transposed(last))
        case "product", _:
            return graph.product(graph.transposed(first), slope)
        case "transposed", _:
            return graph.transposed(slope)
        case "sum", _:
            return graph.broadcast(slope, x.shape)
        case "max", _:
            is_largest = elementwise("equal", x, result)
            return _multiply(is_largest, _divide(slope, graph.across("sum", is_largest)))
        case "columns", _:
            (height, count), start = result.shape, int(result.detail)
            return graph.joined([_zeros((height, start)), slope, _zeros((height, x.shape[1] - start - count))])
        case "joined", _:
            return graph.columns(slope, sum(part.shape[1] for part in result.operands[:place]), x.shape[1])
    raise graph.Unsupported(f"the gradient of {result.operation}")


def _gated(condition: Matrix, wanted: bool, slope: Matrix) -> Matrix:
    return _where(condition, slope, 0.0) if wanted else _where(condition, 0.0, slope)


def _unbroadcast(slope: Matrix, operand: Matrix) -> Matrix:
    slope = graph.across("sum", slope) if operand.shape[1] == 1 else slope
    return graph.down("sum", slope) if operand.shape[0] == 1 else slope


def _zeros(shape: graph.Shape) -> Matrix:
    return graph.broadcast(graph.constant(0.0), shape)
