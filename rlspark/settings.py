"""Declares each setting once, with its type, bounds, default and help, and checks values against that.

@dataclass(frozen=True, kw_only=True)
class Example(Settings):
    epochs: Annotated[int, Meta(ge=1, le=1000)] = setting(10, "Passes over an iteration's steps.")
"""

import copyreg
import dataclasses
import numbers
import sys
from collections.abc import Collection, Iterable, Mapping
from functools import cache, partial
from typing import Annotated, Any, ClassVar, Self, TypeAlias, TypeVar, get_type_hints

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

Layer: TypeAlias = Mapping[str, object]
"""Values of settings, by name."""

# A subclass from a script or a notebook travels to the workers by value, with the bounds in its fields' types.
copyreg.pickle(Meta, lambda bounds: (partial(Meta, **dict(bounds.__rich_repr__())), ()))


def split_names(texts: Iterable[str]) -> tuple[str, ...]:
    """On the command line, names with commas between them are one text."""
    return tuple(each.strip() for text in texts for each in text.split(","))


def checked(name: str, value: object, annotation: object) -> Any:
    """`value` as the plain type that `annotation` declares, so that 1e6 is a million steps. Raises `InputError`."""
    declared, plain = inspect.type_info(annotation), _plain(value)
    if _takes_only_lists(declared) and not isinstance(plain, list | None):
        plain = [plain]
    try:
        return msgspec.convert(plain, annotation)
    except (msgspec.ValidationError, OverflowError):
        if isinstance(declared, inspect.LiteralType) and all(isinstance(each, str) for each in declared.values):
            raise unknown_name(name.rpartition("'s ")[2], str(value), map(str, declared.values)) from None
        raise InputError(f"{name} must be {_in_words(declared)}, not {value!r}.") from None


def setting(default: T, help: str) -> T:
    """A field of `Settings`. If its annotation is plain data, its value is checked against that."""
    return dataclasses.field(default=default, metadata={"help": help, "default": default})


def derived(help: str) -> Any:
    """A field of `Overrides` with no default, because its owner works it out from the other settings."""
    return setting(None, help)


def _is_setting(field: object) -> bool:
    return isinstance(field, dataclasses.Field) and "help" in field.metadata


def _described(field: dataclasses.Field[object]) -> str:
    """The help, with the default where the signature does not show it."""
    help, default = field.metadata["help"], field.metadata["default"]
    is_hidden = field.default is None and isinstance(default, int | float | str | tuple)
    return f"{help} Default: {default!r}." if is_hidden else str(help)


class Settings:
    """The base of a dataclass of `setting` fields. It checks them, and lists them in its docstring."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[object]]]

    def __init_subclass__(cls) -> None:
        fields = {**getattr(cls, "__dataclass_fields__", {}), **vars(cls)}
        lines = [f"\n        {name}: {_described(field)}" for name, field in fields.items() if _is_setting(field)]
        if lines:
            cls.__doc__ = f"{(cls.__doc__ or '').rstrip()}\n\n    Attributes:{''.join(lines)}\n"

    @classmethod
    def of(cls, arguments: Mapping[str, object]) -> Self:
        """From a task's keywords, where a misspelt one gets the nearest name."""
        for name in arguments.keys() - (known := [field.name for field in dataclasses.fields(cls)]):
            raise unknown_name(f"argument of {cls.__name__.removesuffix('Settings')}", name, ["robot", *known])
        return cls(**arguments)

    def __post_init__(self) -> None:
        owner: type = type(self)
        for name, annotation in plain_annotations(owner).items():
            field, value = self.__dataclass_fields__[name], getattr(self, name)
            is_left_out = value is None and field.default is None
            if _is_setting(field) and not is_left_out:
                object.__setattr__(self, name, checked(self._title(name), value, annotation))

    def _title(self, name: str) -> str:
        """What messages call a setting."""
        return f"{type(self).__name__}'s {name}"


class Overrides(Settings):
    """Settings that go on top of others. One that is not given is None until `filled`.

    The annotations are the types of the filled copy, which is the only one that trains.
    """

    def __init_subclass__(cls) -> None:
        for field in filter(_is_setting, vars(cls).values()):
            field.default = None
        super().__init_subclass__()

    @classmethod
    def defaults(cls) -> dict[str, object]:
        """The default in each setting's declaration."""
        return {field.name: field.metadata["default"] for field in dataclasses.fields(cls) if _is_setting(field)}

    def filled(self, *layers: Layer) -> Self:
        """A copy whose settings of None come from the last layer that has them, or else from the defaults."""
        values = self.defaults()
        for layer in layers:
            values.update(layer)
        missing: dict[str, Any] = {name: value for name, value in values.items() if getattr(self, name) is None}
        return dataclasses.replace(self, **missing) if missing else self


def is_open(value: object) -> bool:
    """Whether a setting's value leaves the choice to rlspark."""
    return value is None or (isinstance(value, str) and value == "auto")


@cache
def plain_annotations(owner: type) -> dict[str, object]:
    """The annotations of a dataclass's fields that hold numbers, text, flags or lists of those."""
    try:
        annotations = get_type_hints(owner, include_extras=True)
    except NameError:  # a type is imported only for the type checker
        annotations = {field.name: field.type for field in dataclasses.fields(owner)}
    names = (field.name for field in dataclasses.fields(owner))
    return {name: annotations[name] for name in names if _is_plain_annotation(annotations[name])}


def _is_plain_annotation(annotation: object) -> bool:
    try:
        return _is_plain(inspect.type_info(annotation))
    except (NameError, TypeError):  # msgspec cannot read it
        return False


def _is_plain(declared: inspect.Type) -> bool:
    match declared:
        case inspect.Metadata(type=inner) | inspect.CollectionType(item_type=inner):
            return _is_plain(inner)
        case inspect.UnionType(types=parts) | inspect.TupleType(item_types=parts):
            return all(map(_is_plain, parts))
    scalars = (inspect.BoolType, inspect.IntType, inspect.FloatType, inspect.StrType, inspect.NoneType)
    return isinstance(declared, (*scalars, inspect.LiteralType))


def _takes_only_lists(declared: inspect.Type) -> bool:
    """Such a setting takes one item for a list of one, as in hidden=64."""
    options = declared.types if isinstance(declared, inspect.UnionType) else (declared,)
    return all(isinstance(each, inspect.CollectionType | inspect.NoneType) for each in options)


def _plain(value: object) -> object:
    """NumPy's numbers and any collection as Python's own, and a whole float as an int, which msgspec widens again."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, numbers.Real) and not isinstance(value, int):
        number = float(value)
        return int(number) if number.is_integer() and abs(number) <= 2**63 else number
    if isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping):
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
