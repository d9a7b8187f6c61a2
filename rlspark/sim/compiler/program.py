"""The record of a traced function: nested lists of operations, each of which is defined once."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

_EFFECTS = {
    *("store", "store_all_lanes", "store_integer", "store_unaligned"),
    *("copy_in", "copy_out", "subroutine", "call", "restore_denormals"),
}
_current: ContextVar["Program"] = ContextVar("program")


class Node:
    """An operation and its result. A branch or a loop has a `body`."""

    __slots__ = ("body", "number", "operands", "operation")

    def __init__(self, number: int, operation: str, operands: tuple[Any, ...]) -> None:
        self.number, self.operation, self.operands = number, operation, operands
        self.body: list[Node] | None = None


N = TypeVar("N", bound=Node)


class Program:
    def __init__(self) -> None:
        self.block: list[Node] = []
        self.mask: Any = True
        """The lanes in which stores now take effect."""
        self._count = 0
        self._known: dict[tuple[str, tuple[object, ...]], Node] = {}
        self._subroutines: dict[Hashable, str] = {}

    def append(self, kind: type[N], operation: str, *operands: object) -> N:
        self._count += 1
        node = kind(self._count, operation, operands)
        self.block.append(node)
        return node

    def compute(self, kind: type[N], operation: str, *operands: object) -> N:
        """Like `append`, for an operation that depends on its operands alone, so that an earlier result will do."""
        node = self._known.get((operation, operands))
        if not isinstance(node, kind):
            node = self._known[operation, operands] = self.append(kind, operation, *operands)
        return node

    @contextmanager
    def inside(self, node: Node) -> Iterator[None]:
        """Records the body of `node`. It may not run, so its results are forgotten at its end."""
        outer, known = self.block, len(self._known)
        self.block = node.body = []
        yield
        self.block = outer
        while len(self._known) > known:
            self._known.popitem()

    def subroutine(self, key: Hashable, count: int, body: Callable[[list[Node]], None]) -> str:
        """The name of a function of `count` pointers. Its `body` is traced only for the first of equal keys."""
        if key not in self._subroutines:
            name = self._subroutines[key] = f"subroutine{len(self._subroutines)}"
            parameters = [Node(self._count + 1 + place, "parameter", ()) for place in range(count)]
            self._count += count
            # The caller's results are out of its reach.
            known, self._known = self._known, {}
            with self.inside(self.append(Node, "subroutine", name, *parameters)):
                body(parameters)
            self._known = known
        return self._subroutines[key]


def current() -> Program:
    return _current.get()


def trace(function: Callable[[], None]) -> tuple[list[Node], Counter[Node]]:
    """The operations of `function` that lead to an effect, and the number of uses of each."""
    program = Program()
    token = _current.set(program)
    try:
        function()
    finally:
        _current.reset(token)
    uses: Counter[Node] = Counter()
    return _without_dead_code(program.block, uses), uses


def _without_dead_code(block: list[Node], uses: Counter[Node]) -> list[Node]:
    kept = []
    for node in reversed(block):
        if node.body is not None:
            node.body = _without_dead_code(node.body, uses)
        if node.body or node.operation in _EFFECTS or (node.body is None and node in uses):
            kept.append(node)
            for operand in node.operands:
                if isinstance(operand, Node):
                    uses[operand] += 1
    return kept[::-1]
