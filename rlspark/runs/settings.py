"""Algorithms from names and settings, as the command line, a config file, a sweep and a stored run give them.

Settings are flat dicts. An inner algorithm stands in one by its class's name, with its own settings under dotted keys.
"""

import dataclasses
from pathlib import PurePath
from typing import Any, TypeGuard

from rlspark.errors import InputError, unknown_name
from rlspark.learn.protocol import Algorithm, AnyAlgorithm
from rlspark.learn.registry import ALGORITHMS, built_in
from rlspark.settings import Layer, Overrides, checked, is_open, plain_annotations

MAX_BITS = 256
_OPTIONAL_METHODS = (
    *("for_workers", "budget", "steps_per_iteration", "for_budget", "resolve", "check", "check_start"),
    *("init_from", "init_critic", "init_buffer", "warm_up", "parallelism", "release"),
)


def is_algorithm(value: object) -> TypeGuard[AnyAlgorithm]:
    return isinstance(value, Algorithm) and not isinstance(value, type)


def as_algorithm(value: object) -> AnyAlgorithm:
    """An algorithm, or the built-in one of that name with no setting given."""
    if isinstance(value, type):
        raise InputError(f"The algorithm must be an instance, not a class. Write {value.__name__}().")
    if isinstance(value, str):
        if (found := built_in(value)) is None:
            raise unknown_name("algorithm", value, ALGORITHMS)
        value = found()
    if not is_algorithm(value):
        raise InputError(f"An algorithm has the methods init, step and policy, such as rlspark.PPO(). Got {value!r}.")
    for name in _OPTIONAL_METHODS:
        if (attribute := getattr(value, name, None)) is not None and not callable(attribute):
            raise InputError(f"{type(value).__name__}'s {name} has the name of an optional method. Rename it.")
    return value


def settings_of(algorithm: object) -> dict[str, object]:
    settings: dict[str, object] = {}
    for name, value in _values(algorithm).items():
        settings[name] = type(value).__name__ if is_algorithm(value) else value
        if is_algorithm(value):
            settings |= {f"{name}.{key}": inner for key, inner in settings_of(value).items()}
    return settings


def defaults_of(algorithm: object) -> dict[str, object]:
    """The declared defaults of its settings, and of its inner algorithm's."""
    defaults = _defaults(algorithm)
    for name, value in _values(algorithm).items():
        if is_algorithm(value):
            defaults.pop(name, None)
            defaults |= {f"{name}.{key}": inner for key, inner in defaults_of(value).items()}
    return defaults


def with_settings(algorithm: AnyAlgorithm, changes: Layer, stored: Layer | None = None) -> AnyAlgorithm:
    """A copy of `algorithm` with `changes`. `stored` fills in what is then None or "auto"."""
    changes, stored = {str(key).replace("-", "_"): value for key, value in changes.items()}, stored or {}
    before, defaults = _values(algorithm), _defaults(algorithm)
    after = dict(before)
    for name, value in before.items():
        if is_algorithm(value) or is_algorithm(defaults.get(name)):
            after[name] = _inner(name, changes.get(name, value), defaults.get(name), changes, stored)
            continue
        if name in changes:
            after[name] = _as_declared(algorithm, name, changes[name])
        if is_open(after[name]) and not is_open(stored.get(name)):
            after[name] = _stored_value(stored[name], defaults.get(name))
    _refuse_unknown(algorithm, changes, after)
    # A copy runs the class's own __init__, so none is made without need.
    changed: dict[str, Any] = {name: value for name, value in after.items() if value is not before[name]}
    return dataclasses.replace(algorithm, **changed) if changed else algorithm  # type: ignore[type-var]


def _inner(name: str, chosen: object, default: object, changes: Layer, stored: Layer) -> AnyAlgorithm:
    if chosen is None:
        chosen = stored[name] if built_in(str(stored.get(name))) else default
    inner = as_algorithm(chosen)
    is_stored = type(inner).__name__ == stored.get(name)
    return with_settings(inner, _under(name, changes), _under(name, stored) if is_stored else None)


def _under(name: str, settings: Layer) -> Layer:
    return {key.partition(".")[2]: value for key, value in settings.items() if key.startswith(f"{name}.")}


def _refuse_unknown(algorithm: object, changes: Layer, values: Layer) -> None:
    title = type(algorithm).__name__
    known = [*values, *(f"{name}.{key}" for name, value in values.items() for key in _inner_names(value))]
    for key in changes:
        if not values:
            raise InputError(f"{title} has no settings to change. Make it a dataclass.")
        if key not in known:
            for path in (path for path in known if path.endswith(f".{key}")):
                raise InputError(f"Unknown {title} setting {key!r}. Did you mean {path!r}?")
            raise unknown_name(f"{title} setting", key, known)


def _inner_names(value: object) -> list[str]:
    return list(settings_of(value)) if is_algorithm(value) else []


def _as_declared(algorithm: object, name: str, value: object) -> object:
    """`value` as its annotation declares. A type that is more than plain data is left to the algorithm to check."""
    owner: type = type(algorithm)
    title, annotation = f"{owner.__name__}'s {name}", plain_annotations(owner).get(name)
    if isinstance(value, int) and value.bit_length() > MAX_BITS:
        raise InputError(f"{title} must be smaller: a setting has at most {MAX_BITS} bits.")
    is_left_out = value is None and isinstance(algorithm, Overrides)
    return value if annotation is None or is_left_out else checked(title, value, annotation)


def _stored_value(stored: object, default: object) -> object:
    """run.json holds a setting's tuple as a list, and its path as text."""
    if isinstance(stored, list) and not isinstance(default, list):
        return tuple(stored)
    return type(default)(stored) if isinstance(stored, str) and isinstance(default, PurePath) else stored


def _fields(algorithm: object) -> list[dataclasses.Field[object]]:
    return (
        [field for field in dataclasses.fields(algorithm) if field.init] if dataclasses.is_dataclass(algorithm) else []
    )


def _values(algorithm: object) -> dict[str, object]:
    return {field.name: getattr(algorithm, field.name) for field in _fields(algorithm)}


def _defaults(algorithm: object) -> dict[str, object]:
    defaults = {}
    for field in _fields(algorithm):
        if field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            defaults[field.name] = field.metadata.get("default", field.default)
    return defaults
