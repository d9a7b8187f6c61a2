"""Finds objects of one kind through lists, tuples and dicts."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def replace_leaves(tree: Any, kind: type[T], replace: Callable[[T], Any]) -> Any:
    """`tree` with `replace(leaf)` for each instance of `kind`. Containers that hold none are returned as they are."""
    ancestors: set[int] = set()

    def visit(branch: Any) -> Any:
        if isinstance(branch, kind):
            return replace(branch)
        if not isinstance(branch, (list, tuple, dict)) or not branch or id(branch) in ancestors:
            return branch
        ancestors.add(id(branch))
        before = branch.values() if isinstance(branch, dict) else branch
        after = [visit(child) for child in before]
        ancestors.remove(id(branch))
        if all(new is old for new, old in zip(after, before, strict=True)):
            return branch
        if isinstance(branch, dict):
            return dict(zip(branch, after, strict=True))
        return branch._make(after) if hasattr(branch, "_make") else type(branch)(after)

    try:
        return visit(tree)
    finally:
        del visit  # it refers to itself, and the cycle would keep what `replace` holds alive until a collection
