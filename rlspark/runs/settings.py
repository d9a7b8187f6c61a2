"""Algorithms from names and settings, as the command line, a config file and a sweep give them."""

import dataclasses
import numbers
import types
import typing
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from rlspark.core.errors import InputError, unknown_name

ALGORITHMS = {"ppo": "PPO", "es": "ES", "ars": "ARS", "averaging": "LocalAveraging"}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", type(None): "none"}


def algorithm_named(name: str) -> Any:
    """The built-in algorithm of that name, with its default settings."""
    aliases = {**ALGORITHMS, **{title.lower(): title for title in ALGORITHMS.values()}}
    if str(name).lower() not in aliases:
        raise unknown_name("algorithm", str(name), ALGORITHMS)
    return getattr(import_module("rlspark"), aliases[name.lower()])()


def is_algorithm(value: object) -> bool:
    return all(callable(getattr(value, verb, None)) for verb in ("init", "step", "policy"))


def as_algorithm(value: Any) -> Any:
    if isinstance(value, str):
        return algorithm_named(value)
    if isinstance(value, type):
        raise InputError(f"The algorithm must be an instance, not a class. Write {value.__name__}().")
    if not is_algorithm(value):
        raise InputError(f"An algorithm has the methods init, step and policy, such as rlspark.PPO(). Got {value!r}.")
    return value


def settings_of(algorithm: Any) -> dict[str, Any]:
    """The algorithm's settings. An inner algorithm gives its class's name, and its own settings under dotted keys."""
    settings = {}
    for field in dataclasses.fields(algorithm) if dataclasses.is_dataclass(algorithm) else ():
        value = getattr(algorithm, field.name)
        if is_algorithm(value):
            settings[field.name] = type(value).__name__
            settings.update({f"{field.name}.{key}": inner for key, inner in settings_of(value).items()})
        elif field.init:
            settings[field.name] = value
    return settings


def with_settings(algorithm: Any, changes: Mapping[str, Any]) -> Any:
    """A copy of `algorithm` with `changes`. An inner algorithm is swapped by name, and reached by dotted keys."""
    if not changes:
        return algorithm
    title = type(algorithm).__name__
    known = settings_of(algorithm)
    if not known:
        raise InputError(f"{title} has no settings to change. Make it a dataclass.")
    values: dict[str, Any] = {}
    nested: dict[str, dict[str, Any]] = {}
    for key, value in changes.items():
        name, _, rest = str(key).replace("-", "_").partition(".")
        has_inner = name in known and is_algorithm(getattr(algorithm, name))
        if name not in known or (rest and not has_inner):
            inner = [path for path in known if path.endswith(f".{name}")]
            if inner:
                raise InputError(f"Unknown {title} setting {key!r}. Did you mean {inner[0]!r}?")
            raise unknown_name(f"{title} setting", str(key), known)
        if rest:
            nested.setdefault(name, {})[rest] = value
        elif has_inner:
            values[name] = value if is_algorithm(value) else algorithm_named(value)
        else:
            values[name] = _as_declared(algorithm, name, value)
    for name, inner_changes in nested.items():
        values[name] = with_settings(values.get(name, getattr(algorithm, name)), inner_changes)
    return dataclasses.replace(algorithm, **values)


def whole_number(name: str, value: Any, least: int) -> int:
    """`value` as an int, so that 1e6 is a million steps."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0 or value < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(typing.cast(float, value))


def _as_declared(algorithm: Any, name: str, value: Any) -> Any:
    try:
        declared = typing.get_type_hints(type(algorithm))[name]
    except NameError:  # a type that the class imports only for the type checker
        return value
    try:
        return _convert(value, declared)
    except TypeError:
        raise InputError(f"The setting {name} must be {_in_words(declared)}, not {value!r}.") from None


def _convert(value: Any, declared: Any) -> Any:
    origin, parts = typing.get_origin(declared), typing.get_args(declared)
    if origin in (types.UnionType, typing.Union):
        for option in sorted(parts, key=lambda part: part is str):
            try:
                return _convert(value, option)
            except TypeError:
                continue
        raise TypeError
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(item, parts[0]) for item in items) if parts[-1] is ... else tuple(items)
    if value is None and (declared is str or (origin is typing.Literal and "none" in parts)):
        return "none"
    if declared is type(None) and isinstance(value, str) and value.lower() == "none":  # TOML has no null
        return None
    number: Any = value if isinstance(value, numbers.Real) and not isinstance(value, bool) else None
    if number is not None and (declared is float or (declared is int and number % 1 == 0)):
        return declared(number)
    if declared in _KINDS and (declared in (int, float) or not isinstance(value, declared)):
        raise TypeError
    return value


def _in_words(declared: Any) -> str:
    origin, parts = typing.get_origin(declared), typing.get_args(declared)
    if origin is tuple:
        return f"a list, each item {_in_words(parts[0])}"
    return " or ".join(map(_in_words, parts)) if parts else _KINDS.get(declared, str(declared))
