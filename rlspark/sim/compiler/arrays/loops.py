"""The few kinds of loop that all array code comes down to. Each is called with the vectors' width and its addresses.

A matrix is stored column by column, and lanes run down a column. So every sum runs in index order within one lane, and
the width changes no bit. Lanes past the end of a column hold rubbish, which reaches no other lane.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rlspark.sim.compiler.arrays.formulas import Line, evaluate
from rlspark.sim.compiler.arrays.graph import PARTIAL_SUMS
from rlspark.sim.compiler.control import loop
from rlspark.sim.compiler.memory import variable
from rlspark.sim.compiler.pointers import Pointer, shuffle
from rlspark.sim.compiler.values import Index, Value, maximum, multiply_add

# The (vectors, columns) of a product's result that fit in 16 registers, with the operands.
_TILES = (2, 6), (3, 4), (1, 12), (4, 2), (8, 1)
# Two multiply-adds start in a cycle and each takes four, so fewer sums than this leave the CPU waiting.
SUMS_IN_FLIGHT = 8
_UNROLLED_LINES = 48
# Shuffles are cheapest within groups of four lanes.
_QUAD = 4


@dataclass(frozen=True)
class Map:
    """A formula at each element. Each input has a step down a column, 0 or 1, and a step to the next column."""

    formula: tuple[Line, ...]
    height: int
    columns: int
    stride: int
    steps: tuple[tuple[int, int], ...]

    def __call__(self, width: int, target: Pointer, *inputs: Pointer) -> None:
        is_long = any(line.operation in ("exp", "log", "tanh") for line in self.formula)
        unrolled = 1 if is_long else 2 ** int(math.log2(max(_UNROLLED_LINES / len(self.formula), 1)))
        with loop(self.columns) as column:
            starts = [start + column * across for start, (_, across) in zip(inputs, self.steps, strict=True)]
            for first, count in blocks(math.ceil(self.height / width), min(unrolled, 8)):
                for row in range(0, count * width, width):
                    values = [
                        (start + first * width + row).load() if down else start.repeated(1, width)
                        for start, (down, _) in zip(starts, self.steps, strict=True)
                    ]
                    (target + column * self.stride + first * width + row).store(evaluate(self.formula, values))


@dataclass(frozen=True)
class Product:
    """left [height, depth] times right [depth, columns], a tile of the result at a time in registers.

    The right operand is read one number at a time, by `right_steps`, so its transpose costs nothing.
    """

    height: int
    depth: int
    columns: int
    stride: int
    left_stride: int
    right_steps: tuple[int, int]
    accumulates: bool

    def __call__(self, width: int, target: Pointer, left: Pointer, right: Pointer) -> None:
        vectors = math.ceil(self.height / width)
        tall, wide = min(_TILES, key=lambda tile: _cost(vectors, self.columns, *tile))
        for vector, height in blocks(vectors, tall):
            for column, columns in blocks(self.columns, wide):
                corner = target + vector * width + column * self.stride
                self._tile(width, height, columns, corner, left + vector * width, right + column * self.right_steps[1])

    def _tile(self, width: int, vectors: int, columns: int, target: Pointer, left: Pointer, right: Pointer) -> None:
        places = [target + (column * self.stride + row * width) for column in range(columns) for row in range(vectors)]
        sums = variable(*(place.load() if self.accumulates else 0.0 for place in places))
        down, across = self.right_steps
        with loop(self.depth) as inner:
            lefts = [(left + inner * self.left_stride + row * width).load() for row in range(vectors)]
            for column in range(columns):
                factor = (right + inner * down + column * across).repeated(1, width)
                for number, vector in enumerate(lefts, column * vectors):
                    sums[number] = multiply_add(vector, factor, sums[number])
        for place, total in zip(places, sums.load(), strict=True):
            place.store(total)


@dataclass(frozen=True)
class Reduction:
    """The "sum" or the "max" of each row."""

    operation: str
    height: int
    columns: int
    stride: int

    def __call__(self, width: int, target: Pointer, source: Pointer) -> None:
        for first, count in blocks(math.ceil(self.height / width), SUMS_IN_FLIGHT):
            rows, top = range(0, count * width, width), source + first * width
            results = variable(*((top + row).load() for row in rows))
            with loop(self.columns - 1) as column:
                for number, row in enumerate(rows):
                    so_far, x = results[number], (top + column * self.stride + (self.stride + row)).load()
                    results[number] = so_far + x if self.operation == "sum" else maximum(so_far, x)
            for row, result in zip(rows, results.load(), strict=True):
                (target + first * width + row).store(result)


@dataclass(frozen=True)
class PartialSums:
    """Adds row i of the source to row i % PARTIAL_SUMS of the target."""

    height: int
    columns: int
    stride: int

    def __call__(self, width: int, target: Pointer, source: Pointer) -> None:
        with loop(self.columns) as column:
            for first in range(0, PARTIAL_SUMS, width):
                place = target + column * PARTIAL_SUMS + first
                total = place.load()
                for row in range(first, self.height, PARTIAL_SUMS):
                    total += (source + column * self.stride + row).load()
                place.store(total)


@dataclass(frozen=True)
class Transposition:
    """Lays `height` runs of `columns` floats, `source_stride` apart, along the target's rows.

    With `order`, the address of `height` int32s, it takes the runs that those name.
    """

    height: int
    columns: int
    stride: int
    source_stride: int

    def __call__(self, width: int, target: Pointer, source: Pointer, order: Pointer | None = None) -> None:
        with loop(math.ceil(self.height / width)) as vector:
            first = vector * width
            if order is None:
                runs = [source + first * self.source_stride + lane * self.source_stride for lane in range(width)]
            else:
                runs = [source + (order + first + lane).integer() * self.source_stride for lane in range(width)]
            if self.columns < _QUAD:
                with loop(self.columns) as column:
                    (target + first + column * self.stride).store(_side_by_side(runs, column, width))
                return
            with loop(self.columns // _QUAD) as quad:
                self._four_columns(target + first, runs, quad * _QUAD)
            if self.columns % _QUAD:
                # They overlap the four before, so that nothing is read past the end of a run.
                self._four_columns(target + first, runs, self.columns - _QUAD)

    def _four_columns(self, target: Pointer, runs: Sequence[Pointer], first: int | Index) -> None:
        width = len(runs)

        def mixed(x: Value, y: Value, *lanes: int) -> Value:
            return shuffle(x, y, (quad + lane for quad in range(0, width, _QUAD) for lane in lanes))

        a, b, c, d = (_side_by_side(runs[lane::_QUAD], first, width) for lane in range(_QUAD))
        for pair in (0, 2):
            interleaved = pair, width + pair, pair + 1, width + pair + 1
            upper, lower = mixed(a, b, *interleaved), mixed(c, d, *interleaved)
            for column, half in enumerate((0, 2), pair):
                vector = mixed(upper, lower, half, half + 1, width + half, width + half + 1)
                (target + first * self.stride + column * self.stride).store(vector)


def _side_by_side(runs: Sequence[Pointer], start: int | Index, width: int) -> Value:
    """A vector with an equal share of floats from each run."""
    share = width // len(runs)
    result, *others = ((run + start).repeated(share, width) for run in runs)
    for number, other in enumerate(others, 1):
        result = shuffle(result, other, (lane + width * (lane // share == number) for lane in range(width)))
    return result


def blocks(count: int, size: int) -> Iterator[tuple[int | Index, int]]:
    """The start and the size of each block. The body of a `for` is traced once for the full ones, and for the rest."""
    if count >= size:
        with loop(count // size) as block:
            yield block * size, size
    if rest := count % size:
        yield count - rest, rest


def _cost(vectors: int, columns: int, tall: int, wide: int) -> int:
    """The half cycles that tiles of this size take for one step of the sums: multiply-adds, loads or waiting."""
    return sum(
        down * across * max(height * length, height + length + 1, SUMS_IN_FLIGHT)
        for down, height in ((vectors // tall, tall), (vectors % tall > 0, vectors % tall))
        for across, length in ((columns // wide, wide), (columns % wide > 0, columns % wide))
    )
