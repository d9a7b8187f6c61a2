"""What a kernel reads and writes: the caller's arrays, and scratch space on the stack."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rlspark.sim.compiler.program import Node, current
from rlspark.sim.compiler.values import Condition, Index, Scalar, Value, Vector, select, vector

Row: TypeAlias = int | Index

_CACHE_LINE_BYTES = 64


class Buffer:
    """An argument of a kernel: a float32 array [blocks, size, lanes]. The kernel runs once for each block."""

    def __init__(self) -> None:
        self.size = 0

    def reserve(self, columns: int, rows: int = 1) -> "Memory":
        memory = Memory(self, self.size, columns, rows)
        self.size += rows * columns
        return memory

    def zeros(self, blocks: int, width: int) -> NDArray[np.float32]:
        """An array for this argument."""
        return aligned_zeros(blocks * self.size * width).reshape(blocks, self.size, width)


def aligned_zeros(count: int) -> NDArray[np.float32]:
    """Aligned so that no vector straddles two cache lines."""
    raw = np.zeros(count + _CACHE_LINE_BYTES, np.float32)
    start = -raw.ctypes.data % _CACHE_LINE_BYTES // raw.itemsize
    return raw[start : start + count]


class Memory:
    """Rows of scalars, for each lane. `memory[column]` is short for `memory[0, column]`."""

    def __init__(self, base: Buffer | Node, start: int, columns: int, rows: int, lanes: Condition = True) -> None:
        self.base, self.columns, self.rows = base, columns, rows
        self.span = slice(start, start + rows * columns)
        self.written: set[int] = set()
        """The columns that some traced code stores to."""
        # Scratch space means nothing outside the lanes that declared it, so a store to all of those needs no mask.
        self._lanes = lanes

    def __getitem__(self, key: int | tuple[Row, int]) -> Scalar:
        return current().append(Value, "load", self._address(*_row_and_column(key)))

    def __setitem__(self, key: int | tuple[Row, int], value: Scalar) -> None:
        program, (row, column) = current(), _row_and_column(key)
        address, is_masked = self._address(row, column), program.mask is not self._lanes
        if is_masked:
            value = select(program.mask, value, program.append(Value, "load", address))
        is_in_memory = isinstance(self.base, Buffer) or isinstance(row, Index)
        program.append(Node, "store_all_lanes" if is_masked and is_in_memory else "store", address, value)
        self.written.add(column)

    def load(self, row: Row = 0) -> Vector:
        return vector(*(self[row, column] for column in range(self.columns)))

    def store(self, values: Iterable[Scalar], row: Row = 0) -> None:
        for column, value in zip(range(self.columns), values, strict=True):
            self[row, column] = value

    def _address(self, row: Row, column: int) -> Node:
        program = current()
        if isinstance(row, Index):
            start = program.compute(Node, "address", self.base, row * self.columns)
            return program.compute(Node, "address", start, self.span.start + column)
        return program.compute(Node, "address", self.base, self.span.start + row * self.columns + column)


def _row_and_column(key: int | tuple[Row, int]) -> tuple[Row, int]:
    return key if isinstance(key, tuple) else (0, key)


def scratch(columns: int, rows: int = 1) -> Memory:
    """Memory that is undefined until it is written. If no `Index` addresses it, it lives in registers."""
    program = current()
    return Memory(program.append(Node, "allocate", rows * columns), 0, columns, rows, program.mask)


def variable(*values: Scalar) -> Memory:
    memory = scratch(len(values))
    memory.store(values)
    return memory


class Table:
    """Scratch rows whose stores all come before their loads, so a column of one constant loads as that constant."""

    def __init__(self, columns: int, rows: int = 1) -> None:
        self._memory = scratch(columns, rows)
        self._stored: list[set[Scalar]] = [set() for _ in range(columns)]
        self._loaded = False

    def store(self, values: Iterable[Scalar], row: Row = 0) -> None:
        assert not self._loaded, "an earlier load may have taken this column for a constant"
        for column, (stored, value) in enumerate(zip(self._stored, values, strict=True)):
            stored.add(value)
            self._memory[row, column] = value

    def load(self, row: Row = 0) -> Vector:
        self._loaded = True
        values = self._memory.load(row)
        for column, (first, *others) in enumerate(self._stored):
            if not others and not isinstance(first, Value):
                values[column] = first
        return values


class Integers:
    """Scratch space for `Index`es, such as the length of a list. All lanes share it, so no mask holds back a store."""

    def __init__(self, size: int = 1) -> None:
        self._base = current().append(Node, "allocate_integers", size)

    def __getitem__(self, place: Row) -> Index:
        return current().append(Index, "load_integer", self._base, place)

    def __setitem__(self, place: Row, integer: Row) -> None:
        current().append(Node, "store_integer", self._base, place, integer)


class Rows:
    """An argument of a kernel: a plain float32 array [rows, columns], of which each lane copies a row of its choice.

    The row's number is not checked, and counts only in the lanes that are not masked.
    """

    size = 0
    """Every block sees the same array."""

    def copy_to(self, memory: Memory, row: Scalar) -> None:
        self._copy("copy_in", memory, row)

    def copy_from(self, memory: Memory, row: Scalar) -> None:
        self._copy("copy_out", memory, row)

    def _copy(self, operation: str, memory: Memory, row: Scalar) -> None:
        program = current()
        start = program.compute(Node, "address", memory.base, memory.span.start)
        program.append(Node, operation, start, self, memory.rows * memory.columns, row, program.mask)
