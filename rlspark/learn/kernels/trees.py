"""Nests of mappings, tuples and lists with arrays or numbers as leaves, taken apart as JAX does it."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rlspark.sim.compiler.arrays.traced import Traced


class Structure(NamedTuple):
    """A tree without its leaves' values. A leaf has no `kind`, and its shape in place of `keys`."""

    kind: type | None
    keys: tuple[Hashable, ...]
    children: tuple["Structure", ...] = ()

    def filled(self, leaves: Iterable[object]) -> object:
        return self._filled(iter(leaves))

    def _filled(self, leaves: Iterator[object]) -> object:
        if self.kind is None:
            return next(leaves)
        children = [child._filled(leaves) for child in self.children]
        if issubclass(self.kind, dict):
            return self.kind(zip(self.keys, children, strict=True))
        return self.kind(children) if self.kind in (tuple, list) else self.kind(*children)

    def shapes(self) -> list[tuple[int, ...]]:
        if self.kind is None:
            return [tuple(size for size in self.keys if isinstance(size, int))]
        return [shape for child in self.children for shape in child.shapes()]


def take_apart(tree: object, skipped_axes: int = 0) -> tuple[Structure, list[object]]:
    """The structure and the leaves. A plain dict is sorted by its keys, and None has no leaves."""
    leaves: list[object] = []

    def visit(node: object) -> Structure:
        if isinstance(node, Mapping):
            keys = tuple(sorted(node) if type(node) is dict else node)
            return Structure(type(node), keys, tuple(visit(node[key]) for key in keys))
        if node is None or isinstance(node, tuple | list):
            return Structure(type(node), (), tuple(map(visit, node or ())))
        leaves.append(node)
        shape = node.shape if isinstance(node, Traced) else np.asarray(node).shape
        return Structure(None, shape[skipped_axes:])

    return visit(tree), leaves
