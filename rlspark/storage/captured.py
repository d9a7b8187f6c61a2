"""The values that an object which JSON cannot hold, such as an environment's factory, is made from."""

import argparse
import inspect
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np

_NUMBERS = (int, float)
_SCALARS = (*_NUMBERS, str, np.number, os.PathLike)


def parts_of(value: object, captured: bool) -> dict[str, object]:
    """By name. The attributes of an ordinary object count only if it is `captured` by a factory."""
    if isinstance(value, partial):
        return {"func": value.func, "args": value.args, **value.keywords}
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.repr}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    if isinstance(value, Enum):
        return {"value": value.value}
    if isinstance(value, MethodType):
        return {"self": value.__self__}
    if isinstance(value, FunctionType):  # an upgrade may change the defaults of a library's function
        return {} if (value.__module__ or "").startswith(("gymnasium.", "rlspark.")) else _function_parts(value)
    if captured and not isinstance(value, type | ModuleType):
        return {name: item for name, item in getattr(value, "__dict__", {}).items() if _is_plain(item, _SCALARS)}
    return {}


def _function_parts(function: FunctionType) -> dict[str, object]:
    """Its defaults, its closure, the plain globals that it names and the numbers written in it."""
    codes = list(_with_nested(function.__code__))
    names = {name for code in codes for name in code.co_names}
    constants = [constant for code in codes for constant in code.co_consts]
    mentioned = names | {constant for constant in constants if isinstance(constant, str)}

    parts: dict[str, object] = {}
    for name in sorted(names):
        if _is_plain(function.__globals__.get(name), _SCALARS):
            parts[f"globals.{name}"] = function.__globals__[name]
    if numbers := [constant for constant in constants if _is_plain(constant, _NUMBERS)]:
        parts["<numbers>"] = numbers
    for name, value in _variables(function):
        # Of a program's configuration, only what the function reads counts.
        read = {f"{name}.{key}": item for key, item in _entries(value).items() if key in mentioned}
        is_to_be_filled = isinstance(value, list | dict) and not value
        if not is_to_be_filled:
            parts |= read or {name: value}
    return parts


def _variables(function: FunctionType) -> Iterator[tuple[str, object]]:
    for parameter in inspect.signature(function, follow_wrapped=False).parameters.values():
        if parameter.default is not parameter.empty:
            yield parameter.name, parameter.default
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable is not assigned yet
            yield name, cell.cell_contents


def _entries(value: object) -> dict[str, object]:
    if isinstance(value, argparse.Namespace):
        return vars(value)
    if is_dataclass(value):
        return parts_of(value, captured=False)
    return value if type(value) is dict else {}


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _is_plain(value: object, scalar: tuple[type, ...]) -> bool:
    """A scalar or a row of them. Following other objects could lead through the whole program."""
    row = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(item, scalar) for item in row)
