"""Plain addresses and subroutines, for code that lays out its own memory. Nothing here is masked or checked."""

import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rlspark.sim.compiler.memory import Rows
from rlspark.sim.compiler.program import Node, current
from rlspark.sim.compiler.values import Index, Scalar, Value, compute


class Pointer:
    """The address of a float32 or an int32. `pointer + n` is that of the nth after it."""

    def __init__(self, address: Node | Rows) -> None:
        self.address = address

    def __add__(self, offset: int | Index) -> "Pointer":
        return Pointer(current().compute(Node, "advance", self.address, offset)) if offset else self

    def load(self) -> Value:
        """One float for each lane."""
        return current().append(Value, "load_unaligned", self.address)

    def store(self, value: Scalar) -> None:
        current().append(Node, "store_unaligned", self.address, value)

    def repeated(self, count: int, width: int) -> Value:
        """The next `count` floats, over and over across `width` lanes."""
        lanes = _lane_list(lane % count for lane in range(width))
        return current().append(Value, "load_repeated", self.address, count, lanes)

    def integer(self) -> Index:
        return current().append(Index, "load_int32", self.address)


class Words:
    """An argument of a kernel that is an int64 array of counts and addresses."""

    def __init__(self, argument: Rows) -> None:
        self._argument = argument

    def count(self, place: int) -> Index:
        return current().append(Index, "load_integer", self._argument, place)

    def pointer(self, place: int) -> Pointer:
        return Pointer(current().append(Node, "load_pointer", self._argument, place))


def shuffle(a: Value, b: Value, lanes: Iterable[int]) -> Value:
    """The chosen lanes. Those of `b` are numbered after those of `a`."""
    return compute("shuffle", a, b, _lane_list(lanes))


def call(function: Callable[..., None], width: int, *pointers: Pointer) -> None:
    """Runs `function(width, *pointers)` as a subroutine. Equal functions are compiled once."""
    program = current()
    name = program.subroutine(function, len(pointers), lambda addresses: function(width, *map(Pointer, addresses)))
    program.append(Node, "call", name, *(pointer.address for pointer in pointers))


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """Subroutines in the block take numbers below 1.2e-38 for zero on x86, where those can cost a hundred cycles."""
    if platform.machine() != "x86_64":
        yield
        return
    before = current().append(Node, "flush_denormals")
    yield
    current().append(Node, "restore_denormals", before)


def _lane_list(lanes: Iterable[int]) -> str:
    return "<" + ", ".join(f"i32 {lane}" for lane in lanes) + ">"
