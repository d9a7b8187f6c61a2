"""Checks values against their annotations, so that a setting's bounds and help are declared once, beside it.

@dataclass(frozen=True, kw_only=True)
class Example(Settings):
    epochs: Annotated[int, Meta(ge=1, le=1000)] = setting(10, "Passes over an iteration's steps.")
    gamma: Share | None = setting(None, "The discount.")
"""

import dataclasses
import numbers
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Self, TypeVar, cast, get_type_hints

import msgspec
from msgspec import Meta, inspect

from rlspark.errors import InputError, unknown_name

T = TypeVar("T")
_LARGEST = sys.float_info.max

Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
Finite = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]
Positive = Annotated[float, Meta(gt=0, le=_LARGEST)]
NonNegative = Annotated[float, Meta(ge=0, le=_LARGEST)]


def checked(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the plain type that `annotation` declares, so that 1e6 is a million steps. Raises `InputError`."""
    for reading in _readings(value):
        with suppress(msgspec.ValidationError, OverflowError):
            return msgspec.convert(reading, annotation)
    declared = inspect.type_info(annotation)
    if isinstance(declared, inspect.LiteralType) and all(isinstance(each, str) for each in declared.values):
        raise unknown_name(name.rpartition("'s ")[2], str(value), map(str, declared.values))
    raise InputError(f"{name} must be {_in_words(declared)}, not {value!r}.")


def setting(default: T, help: str) -> T:
    """A field of `Settings`, which is checked against its annotation."""
    return dataclasses.field(default=default, metadata={"help": help})


class Settings:
    """The base of a dataclass of `setting` fields. It checks them, and remembers which ones the caller passed."""

    _given: frozenset[str]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        positional = getattr(cls, "__match_args__", ())[: len(args)]
        object.__setattr__(instance, "_given", frozenset([*positional, *kwargs]))
        return instance

    def __init_subclass__(cls) -> None:
        # So that help() and Jupyter's ? show each setting.
        lines = [
            f"\n        {name}: {field.metadata['help']}"
            for name, field in ({**getattr(cls, "__dataclass_fields__", {}), **vars(cls)}).items()
            if isinstance(field, dataclasses.Field) and "help" in field.metadata
        ]
        if lines:
            cls.__doc__ = f"{(cls.__doc__ or '').rstrip()}\n\n    Attributes:{''.join(lines)}\n"

    def __post_init__(self) -> None:
        for name, annotation in _declared(cast(Any, type(self))).items():
            object.__setattr__(self, name, checked(self._title(name), getattr(self, name), annotation))
        # `dataclasses.replace` passes every field, which says nothing of what the caller chose.
        if self._given >= {field.name for field in dataclasses.fields(cast(Any, self)) if field.init}:
            object.__setattr__(self, "_given", frozenset(_changed(self)))

    def _title(self, name: str) -> str:
        """What messages call a setting."""
        return f"{type(self).__name__}'s {name}"


def given(settings: Any) -> dict[str, Any]:
    """What the caller set. In a plain dataclass, that is whatever differs from its default."""
    if not isinstance(settings, Settings):
        return _changed(settings)
    names = (field.name for field in dataclasses.fields(cast(Any, settings)))
    return {name: getattr(settings, name) for name in names if name in settings._given}


def _changed(settings: Any) -> dict[str, Any]:
    values = {field: getattr(settings, field.name) for field in dataclasses.fields(settings) if field.init}
    return {field.name: value for field, value in values.items() if repr(value) != repr(_default(field))}


def replace(settings: T, /, **changes: Any) -> T:
    """`dataclasses.replace`, after which only `changes` and what was set before count as `given`."""
    copy: T = dataclasses.replace(settings, **changes)  # type: ignore[type-var]
    if isinstance(settings, Settings):
        object.__setattr__(copy, "_given", settings._given | changes.keys())
    return copy


@cache
def _declared(owner: Any) -> dict[str, Any]:
    annotations = get_type_hints(owner, include_extras=True)
    return {field.name: annotations[field.name] for field in dataclasses.fields(owner) if "help" in field.metadata}


def _default(field: dataclasses.Field[Any]) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def _readings(value: Any) -> Iterator[Any]:
    """What `value` may mean, the most literal first."""
    yield _plain(value)
    yield [_plain(value)]  # one number for a list of one
    if value is None:  # the command line reads the word as None
        yield "none"
    elif isinstance(value, str) and value.lower() == "none":  # TOML has no null
        yield None


def _plain(value: Any) -> Any:
    """NumPy's numbers and any collection as Python's own, and a whole float as an int, which msgspec widens again."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, numbers.Real) and not isinstance(value, int):
        return int(float(value)) if value % 1 == 0 and abs(float(value)) <= 2**63 else float(value)
    if isinstance(value, Iterable) and hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping):
        return [_plain(item) for item in value]
    return value


def _in_words(declared: inspect.Type) -> str:
    match declared:
        case inspect.Metadata(type=inner):
            return _in_words(inner)
        case inspect.IntType() | inspect.FloatType():
            return ("a whole number" if isinstance(declared, inspect.IntType) else "a number") + _bounds(declared)
        case inspect.UnionType(types=options):
            return " or ".join(map(_in_words, options))
        case inspect.LiteralType(values=values):
            return " or ".join(map(repr, values))
        case inspect.CollectionType(item_type=item, min_length=least, max_length=most):
            length = f" of {least or 0} to {most} items" if most else f" of {least} or more items" if least else ""
            return f"a list{length}, each item {_in_words(item)}"
    words = {inspect.BoolType: "true or false", inspect.StrType: "text", inspect.NoneType: "none"}
    return words.get(type(declared), f"a {type(declared).__name__.removesuffix('Type').lower()}")


def _bounds(declared: inspect.IntType | inspect.FloatType) -> str:
    least, above, most, below = (
        None if bound is None or abs(bound) == _LARGEST else f"{int(bound) if bound % 1 == 0 else bound:,}"
        for bound in (declared.ge, declared.gt, declared.le, declared.lt)
    )
    if least and most:
        return f", from {least} to {most}"
    parts = [least and f", {least} or more", above and f" above {above}", most and f", at most {most}"]
    return "".join(filter(None, [*parts, below and f", below {below}"]))
