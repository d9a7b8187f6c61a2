"""Finds objects of one kind through lists, tuples and dicts."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_CONTAINERS = (list, tuple, dict)


def replace_leaves(tree: object, kind: type[T], replace: Callable[[T], object], ancestors: tuple[int, ...] = ()) -> Any:
    """`tree` with `replace(leaf)` for each instance of `kind`. Containers that hold none are returned as they are."""
    if isinstance(tree, kind):
        return replace(tree)
    if not isinstance(tree, _CONTAINERS) or not tree or id(tree) in ancestors:
        return tree
    before = tree.values() if isinstance(tree, dict) else tree
    ancestors, wanted = (*ancestors, id(tree)), (kind, *_CONTAINERS)
    after = [replace_leaves(part, kind, replace, ancestors) if isinstance(part, wanted) else part for part in before]
    if all(map(operator.is_, after, before)):
        return tree
    if isinstance(tree, dict):
        return dict(zip(tree, after, strict=True))
    return tree._make(after) if hasattr(tree, "_make") else type(tree)(after)
