"""Gives each matrix its place in memory, and each task its loops."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from rlspark.sim.compiler.arrays.formulas import Line
from rlspark.sim.compiler.arrays.fusion import Stage, Task, is_sum_over_rows, schedule
from rlspark.sim.compiler.arrays.graph import ROWS, Matrix, Shape, is_symmetric, record
from rlspark.sim.compiler.arrays.loops import Map, PartialSums, Product, Reduction, Transposition

WORKSPACE = "workspace"
LINE = 16
"""The floats in a cache line, and in the widest vector."""

_COPY, _ZERO = (Line("input"),), (Line("constant"),)


Pass: TypeAlias = Mapping[Matrix, Matrix]
"""One step of work on a batch: for "stored" and "streamed" matrices, the value that it leaves in each.

It takes the batch's rows a chunk at a time, as the int32 array "order" lists them. A "gathered" matrix is those rows of
the array that it names. A "streamed" one is the next chunk of its array, laid out as in the workspace.
"""


class Place(NamedTuple):
    """An offset in floats into a named array, which moves on by `per_chunk` with each chunk."""

    array: str
    offset: int = 0
    per_chunk: int = 0

    def plus(self, offset: int) -> "Place":
        return self._replace(offset=self.offset + offset)


class Call(NamedTuple):
    loop: Callable[..., None]
    places: tuple[Place, ...]


class Plan:
    """The calls of each stage of each pass, for chunks of `chunk` rows. It is the same at every vector width."""

    def __init__(self, passes: Sequence[Pass], stored: Sequence[Matrix], chunk: int) -> None:
        self.chunk = chunk
        self._end = self._overread = 0
        self._free: dict[int, list[Place]] = defaultdict(list)
        self.places = {matrix: self._allocate(matrix) for matrix in stored}
        self.calls = [self._plan(each) for each in passes]
        self.size = self._end + self._overread
        """Of the workspace, in floats."""

    def shape(self, matrix: Matrix) -> Shape:
        height, columns = (self.chunk if size == ROWS else size for size in matrix.shape)
        return height, columns

    def stride(self, matrix: Matrix) -> int:
        """From one column to the next. An odd number of cache lines spreads the columns over all the cache's sets."""
        height = self.shape(matrix)[0]
        if height == 1 or matrix.operation == "streamed":
            return height
        return LINE * (math.ceil(height / LINE) | 1)

    def layout(self, matrix: Matrix) -> tuple[int, tuple[int, int]]:
        """The offset and the strides in bytes, for NumPy."""
        return 4 * self.places[matrix].offset, (4, 4 * self.stride(matrix))

    def _floats(self, matrix: Matrix) -> int:
        """With room for a vector that is stored from the last element on."""
        return LINE * (math.ceil(self.stride(matrix) * self.shape(matrix)[1] / LINE) + 1)

    def _allocate(self, matrix: Matrix) -> Place:
        """What was freed last is the likeliest to be in the cache."""
        # A transposition reads whole vectors of columns, and so past the last.
        self._overread = max(self._overread, LINE * self.stride(matrix))
        size = self._floats(matrix)
        if self._free[size]:
            return self._free[size].pop()
        self._end += size
        return Place(WORKSPACE, self._end - size)

    def _place(self, matrix: Matrix) -> Place:
        if matrix.operation == "streamed":
            return Place(str(matrix.detail), per_chunk=self.stride(matrix) * matrix.shape[1])
        return self.places[matrix]

    def _plan(self, step: Pass) -> list[list[Call]]:
        # A value that is itself stored is copied first, since an assignment may overwrite it.
        values = {
            target: record("copy", value.shape, value) if value.source.operation == "stored" else value.source
            for target, value in step.items()
            if value.source is not target
        }
        tasks = schedule(list(values.values()))
        stages = {task.result: task.stage for task in tasks}
        last_read = {matrix: number for number, task in enumerate(tasks) for matrix in task.reads}
        homes = {value: target for target, value in values.items()}
        calls: list[list[Call]] = [[] for _ in Stage]
        # What outlives the loop over chunks shares no memory with what comes and goes within it.
        self._free.clear()
        for task in tasks:
            if task.stage == Stage.BEFORE or is_sum_over_rows(task.result):
                self.places[task.result] = self._allocate(task.result)
        for number, task in enumerate(tasks):
            result, home = task.result, homes.get(task.result)
            done = [
                matrix
                for matrix in dict.fromkeys(task.reads)
                if last_read[matrix] == number and matrix not in homes and matrix in stages
                if task.stage == Stage.AFTER or ROWS in matrix.shape
            ]
            overwritten = [matrix for matrix in done if task.formula and matrix.shape == result.shape][:1]
            if is_sum_over_rows(result):
                calls[Stage.BEFORE].append(self._map(_ZERO, result, self.places[result], ()))
            elif task.stage == Stage.BEFORE:
                overwritten = []
            elif home and task.formula and task.stage == Stage.AFTER and last_read.get(home, 0) <= number:
                self.places[result], overwritten = self._place(home), []
            else:
                self.places[result] = self.places[overwritten[0]] if overwritten else self._allocate(result)
            calls[task.stage] += self._loops(task)
            for matrix in done:
                if matrix not in overwritten:
                    self._free[self._floats(matrix)].append(self.places[matrix])
        for target, value in values.items():
            if self._place(value) != self._place(target):
                stage = Stage.EACH_CHUNK if ROWS in target.shape else Stage.AFTER
                calls[stage].append(self._map(_COPY, target, self._place(target), (value,)))
        return calls

    def _loops(self, task: Task) -> Iterator[Call]:
        result, target, stride = task.result, self.places[task.result], self.stride(task.result)
        height, columns = self.shape(result)
        places = (target, *map(self._place, task.reads))
        if task.formula:
            yield self._map(task.formula, result, target, task.reads)
            return
        if result.operation == "gathered":
            places = target, Place(str(result.detail)), Place("order", per_chunk=self.chunk)
            yield Call(Transposition(height, columns, stride, columns), places)
            return
        source = task.reads[0]
        source_stride = self.stride(source)
        match result.operation:
            case "product":
                steps = 1, self.stride(task.reads[1])
                steps = steps if task.reads[1] is result.operands[1].source else (steps[1], 1)
                depth, accumulates = self.shape(source)[1], is_sum_over_rows(result)
                product = Product(height, depth, columns, stride, source_stride, steps, accumulates)
                if is_symmetric(result) and height > LINE:
                    yield from _by_halves(product, *places)
                else:
                    yield Call(product, places)
            case "transposed" if 1 in result.shape:
                yield self._map(_COPY, source, target, task.reads)
            case "transposed":
                yield Call(Transposition(height, columns, stride, source_stride), places)
            case "sum" | "max":
                yield Call(Reduction(result.operation, *self.shape(source), source_stride), places)
            case "partial_sums":
                yield Call(PartialSums(*self.shape(source), source_stride), places)
            case "columns":
                copy = self._map(_COPY, result, target, (result,)).loop
                yield Call(copy, (target, places[1].plus(int(result.detail) * stride)))
            case "joined":
                for part in task.reads:
                    yield self._map(_COPY, part, target, (part,))
                    target = target.plus(part.shape[1] * stride)
            case _:
                raise AssertionError(result.operation)

    def _map(self, formula: tuple[Line, ...], like: Matrix, target: Place, reads: Sequence[Matrix]) -> Call:
        height, columns = self.shape(like)
        steps = [(int(each.shape[0] > 1), self.stride(each) * (each.shape[1] > 1)) for each in reads]
        if height == 1:
            # One row lies in memory as one column does, and fills the lanes as such.
            height, columns, steps = columns, 1, [(across, 0) for _, across in steps]
        loop = Map(formula, height, columns, self.stride(like), tuple(steps))
        return Call(loop, (target, *map(self._place, reads)))


def _by_halves(product: Product, target: Place, left: Place, right: Place) -> Iterator[Call]:
    """A symmetric product in four bands of rows: each as far as the diagonal, and then mirrored."""
    size, stride = product.height, product.stride
    band = LINE * math.ceil(size / (4 * LINE))
    for top in range(0, size, band):
        height = min(band, size - top)
        yield Call(replace(product, height=height, columns=top + height), (target.plus(top), left.plus(top), right))
        if top:
            yield Call(Transposition(top, height, stride, stride), (target.plus(top * stride), target.plus(top)))
