"""Decides which matrices are written to memory, and when. The others are computed in the formula that reads them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import NamedTuple

from rlspark.sim.compiler.arrays.formulas import ELEMENTWISE, Line
from rlspark.sim.compiler.arrays.graph import ROWS, Matrix, Unsupported, ancestry

# These cost less to compute again than to store.
_CHEAP = {"copy", "less", "less_equal", "equal"}


class Stage(IntEnum):
    BEFORE = 0
    EACH_CHUNK = 1
    AFTER = 2


class Task(NamedTuple):
    """The work that writes one matrix, from those that it `reads`."""

    stage: Stage
    result: Matrix
    reads: tuple[Matrix, ...]
    formula: tuple[Line, ...] = ()


def schedule(results: Sequence[Matrix]) -> list[Task]:
    """The tasks that give `results`, in the order in which they run."""
    matrices = [matrix for matrix in ancestry(results) if matrix.operation != "alias"]
    stages = _stages(matrices)
    written = {result.source for result in results}
    # For each matrix, the written ones whose tasks need it.
    needed_by: dict[Matrix, set[Matrix]] = defaultdict(set)
    for matrix in reversed(matrices):
        if not (needed_by[matrix] or matrix in written):
            continue
        if not _is_fused(matrix, needed_by[matrix], stages):
            written.add(matrix)
        for operand in _operands(matrix):
            needed_by[operand] |= {matrix} if matrix in written else needed_by[matrix]
    tasks = [
        Task(stages[matrix], matrix, *_work(matrix, written))
        for matrix in matrices
        if matrix in written and matrix.operation not in ("stored", "streamed")
    ]
    return sorted(tasks, key=lambda task: task.stage)


def is_sum_over_rows(matrix: Matrix) -> bool:
    return ROWS not in matrix.shape and any(ROWS in operand.shape for operand in matrix.operands)


def _stages(matrices: list[Matrix]) -> dict[Matrix, Stage]:
    """What no row needs waits until the rows are done, where it can join the formulas that read it."""
    stages: dict[Matrix, Stage] = {}
    early: set[Matrix] = set()
    for matrix in reversed(matrices):
        if is_sum_over_rows(matrix) and matrix in early:
            raise Unsupported("a row that depends on a sum over all rows")
        if ROWS in matrix.shape or is_sum_over_rows(matrix):
            stages[matrix] = Stage.EACH_CHUNK
        else:
            stages[matrix] = Stage.BEFORE if matrix in early else Stage.AFTER
        if stages[matrix] != Stage.AFTER:
            early.update(operand.source for operand in matrix.operands)
    return stages


def _is_fused(matrix: Matrix, readers: set[Matrix], stages: dict[Matrix, Stage]) -> bool:
    if not all(reader.operation in ELEMENTWISE for reader in readers):
        return False
    if matrix.operation == "constant":
        return True
    are_alike = all(reader.shape == matrix.shape and stages[reader] == stages[matrix] for reader in readers)
    return matrix.operation in ELEMENTWISE and are_alike and (len(readers) == 1 or matrix.operation in _CHEAP)


def _operands(matrix: Matrix) -> list[Matrix]:
    """A product reads a transpose on its right from the matrix that was transposed."""
    operands = [operand.source for operand in matrix.operands]
    if matrix.operation == "product" and operands[1].operation == "transposed":
        operands[1] = operands[1].operands[0].source
    return operands


def _work(result: Matrix, written: Collection[Matrix]) -> tuple[tuple[Matrix, ...], tuple[Line, ...]]:
    if result.operation in ELEMENTWISE or result.operation == "constant":
        return formula_of(result, written)
    return tuple(_operands(result)), ()


def formula_of(result: Matrix, written: Collection[Matrix]) -> tuple[tuple[Matrix, ...], tuple[Line, ...]]:
    """Those of `written` that an elementwise result depends on, and its formula in terms of them."""
    reads: list[Matrix] = []
    lines: dict[Matrix, Line] = {}
    numbers: dict[Matrix, int] = {}

    def visit(matrix: Matrix) -> int:
        if matrix not in numbers:
            if matrix.operation == "constant":
                lines[matrix] = Line("constant", value=float(matrix.detail))
            elif matrix in written and matrix is not result:
                reads.append(matrix)
                lines[matrix] = Line("input")
            else:
                lines[matrix] = Line(matrix.operation, tuple(map(visit, _operands(matrix))))
            numbers[matrix] = len(numbers)
        return numbers[matrix]

    visit(result)
    return tuple(reads), tuple(lines.values())
