"""Typed states, which a checkpoint stores by a name and their fields, so that their classes can move.

A checkpoint reads one as a dict of its fields, with the name under the key `TYPE`. Migrations work on those dicts, and
`typed` then makes the objects. So no migration depends on today's classes.
"""

import dataclasses
from collections.abc import Callable
from enum import Enum
from typing import TypeVar

from rlspark.errors import InputError

T = TypeVar("T")


class _Key(Enum):
    TYPE = "type"


# Not a string, so that no key of a user's dict is mistaken for it.
TYPE = _Key.TYPE

_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}


def stored_as(name: str) -> Callable[[type[T]], type[T]]:
    """Lets a checkpoint hold a named tuple or a dataclass. To change the name or a field takes a migration.

    Only a named tuple may hold the run's Simulator, because a curriculum swaps that in tuples, lists and dicts alone.
    """

    def register(cls: type[T]) -> type[T]:
        taken = _CLASSES.get(name, cls)
        assert taken.__qualname__ == cls.__qualname__, f"{taken} is already stored as {name!r}"
        _CLASSES[name] = cls
        _NAMES[cls] = name
        return cls

    return register


def stored_name(value: object) -> str | None:
    return _NAMES.get(type(value))


def fields_of(value: object) -> dict[str, object]:
    """The fields of a named tuple or a dataclass."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {name: getattr(value, name) for name in getattr(value, "_fields", ())}


def typed(tree: object) -> object:
    """The tree with an object for each dict that has a `TYPE`."""
    if isinstance(tree, dict):
        fields = {key: typed(child) for key, child in tree.items() if key is not TYPE}
        return _class_of(tree[TYPE])(**fields) if TYPE in tree else fields
    if isinstance(tree, list | tuple):
        children = [typed(child) for child in tree]
        return tree._make(children) if hasattr(tree, "_make") else type(tree)(children)
    return tree


def _class_of(name: str) -> type:
    if name in _CLASSES:
        return _CLASSES[name]
    module, _, class_name = name.rpartition(":")
    if module:  # a file never causes an import
        raise InputError(f"The checkpoint holds a {class_name}. Import {module} before resuming.")
    raise InputError(f"The checkpoint holds the state {name!r}, of another algorithm than this run's.")
