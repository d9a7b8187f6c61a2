"""Array code with one row in each lane, where each lane has "stored" matrices of its own."""

from collections.abc import Mapping

from rlspark.sim.compiler.arrays.formulas import evaluate
from rlspark.sim.compiler.arrays.fusion import schedule
from rlspark.sim.compiler.arrays.graph import Matrix
from rlspark.sim.compiler.arrays.loops import SUMS_IN_FLIGHT, blocks
from rlspark.sim.compiler.control import loop
from rlspark.sim.compiler.memory import Memory, scratch, variable
from rlspark.sim.compiler.values import multiply_add


def compute_in_lanes(result: Matrix, given: Mapping[Matrix, Memory]) -> Memory:
    """Traces products and elementwise operations, to the bits of a `Routine`.

    Each memory has one column, and holds its matrix row by row.
    """
    memories = dict(given)
    for task in schedule([result]):
        if task.result in given:
            continue
        reads = [memories[matrix] for matrix in task.reads]
        target = memories[task.result] = scratch(1, task.result.shape[1])
        if task.result.operation == "product":
            _multiply(target, *reads)
            continue
        with loop(target.rows) as column:
            target[column, 0] = evaluate(task.formula, [each[column if each.rows > 1 else 0, 0] for each in reads])
    return memories[result]


def _multiply(target: Memory, row: Memory, matrix: Memory) -> None:
    for first, count in blocks(target.rows, SUMS_IN_FLIGHT):
        sums = variable(*[0.0] * count)
        with loop(row.rows) as inner:
            x, start = row[inner, 0], inner * target.rows + first
            sums.store(multiply_add(x, matrix[start + column, 0], sums[column]) for column in range(count))
        for column in range(count):
            target[first + column, 0] = sums[column]
