"""Algorithms from names and settings, as the command line, a config file, a sweep and a stored run give them."""

import dataclasses
import logging
import typing
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from msgspec import inspect

from rlspark.errors import InputError, unknown_name
from rlspark.learn.averaging.algorithm import LocalAveraging
from rlspark.learn.evolution.ars import ARS
from rlspark.learn.evolution.es import ES
from rlspark.learn.ppo.algorithm import PPO
from rlspark.learn.sac.algorithm import SAC
from rlspark.settings import Settings, checked, given, replace
from rlspark.storage.json_values import as_text, encode

log = logging.getLogger(__name__)

MAX_BITS = 256
ALGORITHMS: dict[str, type] = {"ppo": PPO, "sac": SAC, "es": ES, "ars": ARS, "averaging": LocalAveraging}


def built_in(name: object) -> type | None:
    """The class of that name, as the command line or run.json spells it."""
    return {**ALGORITHMS, **{each.__name__.lower(): each for each in ALGORITHMS.values()}}.get(str(name).lower())


def algorithm_named(name: str) -> Any:
    """The built-in algorithm of that name, with its default settings."""
    if (found := built_in(name)) is None:
        raise unknown_name("algorithm", str(name), ALGORITHMS)
    return found()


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


def settings_of(algorithm: Any, *, defaults: bool = False) -> dict[str, Any]:
    """The algorithm's settings, or their defaults where they have any.

    An inner algorithm gives its class's name, and its own settings under dotted keys.
    """
    settings = {}
    for field in _fields(algorithm):
        value = getattr(algorithm, field.name)
        if is_algorithm(value):
            settings[field.name] = type(value).__name__
            settings |= {f"{field.name}.{key}": each for key, each in settings_of(value, defaults=defaults).items()}
        elif defaults and field.default_factory is not dataclasses.MISSING:
            settings[field.name] = field.default_factory()
        elif field.init:
            settings[field.name] = field.default if defaults and field.default is not dataclasses.MISSING else value
    return settings


def with_settings(algorithm: Any, changes: Mapping[str, Any], stored: Mapping[str, Any] | None = None) -> Any:
    """A copy of `algorithm` with `changes`. An inner algorithm is swapped by name, and reached by dotted keys.

    `stored`, in the form of `settings_of`, fills in what neither `changes` nor the algorithm's caller has set.
    """
    values, nested = _read_changes(algorithm, changes)
    stored = stored or {}
    asked = given(algorithm) if _fields(algorithm) else {}
    taken: dict[str, Any] = {}
    for name in (field.name for field in _fields(algorithm) if field.init):
        current = values.get(name, getattr(algorithm, name))
        is_open = name in stored and name not in asked and name not in values
        if is_algorithm(current):
            if is_open and type(current).__name__ != stored[name] and built_in(stored[name]):
                current = algorithm_named(stored[name])
            inner = {key.partition(".")[2]: value for key, value in stored.items() if key.startswith(f"{name}.")}
            current = with_settings(
                current, nested.get(name, {}), inner if type(current).__name__ == stored.get(name) else {}
            )
            if current is not getattr(algorithm, name):
                (values if name in values or name in nested else taken)[name] = current
        elif is_open:
            taken[name] = _stored_value(stored[name], current)
    values |= taken if isinstance(algorithm, Settings) else _overriding(algorithm, taken)
    return replace(algorithm, **values) if values else algorithm


def _overriding(algorithm: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """The stored values that differ from a plain dataclass's own. A copy runs its `__init__`, which may not bear it."""
    texts = {
        name: [as_text(encode(each, name)) for each in (stored[name], getattr(algorithm, name))] for name in stored
    }
    differing = {name: stored[name] for name, (was, now) in texts.items() if was != now}
    named = ["{}={} in place of {}".format(name, *texts[name]) for name in differing if not is_algorithm(stored[name])]
    if named:
        log.warning(
            "%s goes on with the run's %s, because a setting at its default counts as left out.",
            type(algorithm).__name__,
            " and ".join(named),
        )
    return differing


def _stored_value(stored: Any, default: Any) -> Any:
    """run.json holds a setting's tuple as a list, and its path as text."""
    if isinstance(stored, list) and not isinstance(default, list):
        return tuple(stored)
    return type(default)(stored) if isinstance(stored, str) and isinstance(default, PurePath) else stored


def _fields(algorithm: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(algorithm) if dataclasses.is_dataclass(algorithm) else ()


def _read_changes(algorithm: Any, changes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The algorithm's own new values, and the changes for each inner algorithm."""
    title, known = type(algorithm).__name__, settings_of(algorithm)
    if changes and not known:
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
    return values, nested


def _as_declared(algorithm: Any, name: str, value: Any) -> Any:
    """`value` as its annotation declares. A type that is more than plain data is left to the algorithm to check."""
    if isinstance(value, int) and value.bit_length() > MAX_BITS:
        raise InputError(f"{type(algorithm).__name__}'s {name} must be smaller: a setting has at most {MAX_BITS} bits.")
    try:
        declared = typing.get_type_hints(type(algorithm), include_extras=True)[name]
        if not _is_plain(inspect.type_info(declared)):
            return value
    except (NameError, TypeError):  # a type that is imported only for the type checker, or that msgspec cannot read
        return value
    return checked(f"{type(algorithm).__name__}'s {name}", value, declared)


def _is_plain(declared: inspect.Type) -> bool:
    match declared:
        case inspect.Metadata(type=inner) | inspect.CollectionType(item_type=inner):
            return _is_plain(inner)
        case inspect.UnionType(types=parts) | inspect.TupleType(item_types=parts):
            return all(map(_is_plain, parts))
    scalars = (inspect.BoolType, inspect.IntType, inspect.FloatType, inspect.StrType, inspect.NoneType)
    return isinstance(declared, (*scalars, inspect.LiteralType))
