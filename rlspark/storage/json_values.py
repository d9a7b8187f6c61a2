"""Any value as JSON data, and back. Secrets, and objects that only a pickle could hold, leave a marker.

A marker is {"$withheld": description}. It cannot be decoded, but `changes` sees when its object has changed.
Among its parts, {"$loose": data} is one that may differ harmlessly, so that a change is only warned of.
"""

import argparse
import dis
import hashlib
import json
import logging
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from rlspark.errors import InputError
from rlspark.storage.secrets import names_a_secret, without_credentials

log = logging.getLogger(__name__)

MAX_DEPTH = 64
_LONGEST_CAPTURED = 64
_WITHHELD, _LOOSE, _SECRET = "$withheld", "$loose", "a secret"
_LISTS_OF_NAMES = ("obs", "keys", "names")
NOT_SET: Any = object()


@dataclass
class _Loose:
    value: Any


def encode(value: Any, name: str = "") -> Any:
    """`name` is the value's own, which may mark it as a secret. A callable without one is a factory."""
    return _encode(value, name, (), captured=callable(value) and not name)


def as_shown(name: str, value: Any) -> str:
    """An argument as a message may show it: its `repr`, unless something in it is withheld."""
    data = encode(value, name)
    return as_text(data) if _WITHHELD in json.dumps(data) else repr(value)


def decode(data: Any) -> Any:
    """Raises LookupError, with the description, for a value that was withheld."""
    match data:
        case {"$withheld": what}:
            raise LookupError(what)
        case {"$float": text}:
            return float(text)
        case {"$tuple": items}:
            return tuple(decode(items))
        case {"$dict": pairs}:
            return dict(decode(pairs))
        case {"$array": items, "dtype": dtype}:
            return np.array(decode(items), dtype)
        case dict():
            return {key: decode(item) for key, item in data.items()}
        case list():
            return [decode(item) for item in data]
    return data


def decode_each(entries: dict[str, Any]) -> dict[str, Any]:
    """The entries that can be decoded."""
    values = {}
    for name, data in entries.items():
        with suppress(LookupError):
            values[name] = decode(data)
    return values


def as_text(data: Any) -> str:
    """One spelling for encoded values that mean the same: 2 and 2.0, a tuple and a list."""
    match data:
        case {"$tuple": items} | [*items]:
            return f"[{', '.join(map(as_text, items))}]"
        case {"$withheld": what}:
            return f"<{what}>"
        case {"$loose": inner}:
            return as_text(inner)
        case float() if data.is_integer():
            return str(int(data))
    return json.dumps(_outline(data), sort_keys=True, ensure_ascii=False)


def changes(name: str, before: Any, now: Any) -> Iterator[str]:
    """What differs between two encoded values, in words. What only one of them shows is no difference."""
    match before, now:
        case ({"$loose": old}, new) | (old, {"$loose": new}):
            for change in changes(name, old, new):
                log.warning("Since the run was saved, %s. Start a new folder if that matters to training.", change)
        case ({"$withheld": "a secret"}, other) | (other, {"$withheld": "a secret"}) if other not in (None, NOT_SET):
            pass
        case {"format": 2}, {"kind": "address"}:
            pass  # that format masked other parts of such a text, so the digests cannot be compared
        case _ if _differ_by_masks(before, now):
            pass
        case {"$withheld": _, "parts": old}, {"$withheld": _, "parts": new} if before["kind"] == now["kind"]:
            if (
                now["kind"] in ("function", "method")
                and len({each[_WITHHELD].split(".")[-1] for each in (before, now)}) > 1
            ):
                yield _sentence(name, before, now)
            # An edit to a function may add and remove variables.
            for key in [key for key in old if key in new] if now["kind"] == "function" else old | new:
                yield from changes(f"{name}.{key}", old.get(key, NOT_SET), new.get(key, NOT_SET))
        case (({"$tuple": old} | [*old]), ({"$tuple": new} | [*new])) if len(old) == len(new):
            for index, pair in enumerate(zip(old, new, strict=True)):
                yield from _summary(name, before, now, changes(f"{name}[{index}]", *pair))
        case dict(), dict() if before.keys() == now.keys() and _WITHHELD not in before:
            for key in before:
                yield from _summary(name, before, now, changes(f"{name}.{key}", before[key], now[key]))
        case _ if before is NOT_SET or now is NOT_SET or as_text(before) != as_text(now):
            yield _sentence(name, before, now)


def _differ_by_masks(before: Any, now: Any) -> bool:
    """Whether they are one text, in which an earlier version saw fewer credentials, or took a container for a login."""
    old, new = (
        each[_WITHHELD] if isinstance(each, dict) and [*each] == [_WITHHELD] else each for each in (before, now)
    )
    if not (isinstance(old, str) and isinstance(new, str)):
        return False
    return without_credentials(old) in (new, re.sub(r"://[^/@]+@", "://***@", new))


def _summary(name: str, before: Any, now: Any, inner: Iterator[str]) -> list[str]:
    """Names the whole container where its text shows the change."""
    return [change if as_text(before) == as_text(now) else _sentence(name, before, now) for change in inner]


def _sentence(name: str, before: Any, now: Any) -> str:
    was, is_now = ("not set" if data is NOT_SET else as_text(data) for data in (before, now))
    return f"{name} was {was} and is now {is_now}"


def _outline(data: Any) -> Any:
    """`data` without the parts of what is withheld."""
    if isinstance(data, dict):
        return {_WITHHELD: data[_WITHHELD]} if _WITHHELD in data else {key: _outline(data[key]) for key in data}
    return list(map(_outline, data)) if isinstance(data, list) else data


def _encode(value: Any, name: str, within: tuple[int, ...], captured: bool) -> Any:
    """`captured` is true inside a function or a partial, where no name need show that a text is a secret."""

    def inner(item: Any, key: str = "", captured: bool = captured) -> Any:
        is_loose = isinstance(item, _Loose) or (captured and isinstance(item, list | dict))
        data = _encode(item.value if isinstance(item, _Loose) else item, key, (*within, id(value)), captured)
        return {_LOOSE: data} if is_loose else data

    if id(value) in within or len(within) > MAX_DEPTH:
        if captured:
            return {_WITHHELD: "itself"}
        raise InputError(f"A setting or argument is nested more than {MAX_DEPTH} levels deep, or contains itself.")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if _is_secret(name, value):
        return {_WITHHELD: _SECRET}
    match value:
        case str() if captured and os.path.isabs(value):  # a driver on another machine finds a file in another folder
            folder, file = (_digest("text", part) for part in os.path.split(value))
            return {**file, "kind": "path", "parts": {"folder": {_LOOSE: folder}, "name": file}}
        case str() if captured:
            masked = without_credentials(value)
            return _digest("text", masked) | ({"kind": "address"} if masked != value or "@" in value else {})
        case np.ndarray() if captured and value.size > _LONGEST_CAPTURED and not value.dtype.hasobject:
            return _digest("array", hashlib.sha256(value.tobytes()).hexdigest())
        case list() | tuple() | dict() if captured and len(value) > _LONGEST_CAPTURED:
            return _digest("items", as_text([*map(inner, value.items() if isinstance(value, dict) else value)]))
        case str() if without_credentials(value) != value:
            return {_WITHHELD: without_credentials(value)}
        case float() if not math.isfinite(value):
            return {"$float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [inner(item, key) for key, item in _named_items(value, name)]
        case tuple() if type(value) is tuple:
            return {"$tuple": [inner(item, key) for key, item in _named_items(value, name)]}
        case np.ndarray() if value.dtype.kind in "biuf":
            return {"$array": inner(value.tolist(), captured=False), "dtype": str(value.dtype)}
        case dict() if all(map(_is_plain_key, value)):
            return {key: inner(item, _name_of_entry(key, value)) for key, item in value.items()}
        case dict():
            return {"$dict": [[inner(key), inner(item, str(key))] for key, item in value.items()]}
    kind, title = type(value).__qualname__, getattr(value, "__qualname__", type(value).__qualname__)
    parts = {
        key: inner(item, key, captured or not is_dataclass(value)) for key, item in _parts(value, captured).items()
    }
    if is_dataclass(value) and not isinstance(value, type):
        title = f"{kind} {as_text(parts)}"
    elif isinstance(value, FunctionType):
        kind = "function"
    return {_WITHHELD: title, "kind": kind, "parts": parts} if parts else {_WITHHELD: title}


def _is_secret(name: str, value: Any) -> bool:
    """A flag, a fraction or a small count is no credential, whatever it is called."""
    is_plain = isinstance(value, float | None) or (isinstance(value, int) and abs(value) < 1000)
    return names_a_secret(name) and not is_plain


def _is_plain_key(key: Any) -> bool:
    return isinstance(key, str) and not key.startswith("$") and without_credentials(key) == key


def _named_items(items: Sequence[Any], name: str) -> Iterator[tuple[str, Any]]:
    """Each item, with the one before it if that is its name: a flag, or the first of a pair such as a header."""
    is_pair = len(items) == 2 and not name.endswith(_LISTS_OF_NAMES)
    for before, item in pairwise([None, *items]):
        text = os.fsdecode(before) if isinstance(before, str | bytes) else ""
        is_name = "=" not in text and (is_pair or text.startswith("-"))
        yield text if is_name else "", item


def _name_of_entry(key: str, entries: dict[str, Any]) -> str:
    """Variables and headers are also written as {"name": "API_KEY", "value": ...}."""
    label = entries.get("name")
    return label if key == "value" and isinstance(label, str) else key


def _digest(kind: str, text: str) -> dict[str, str]:
    return {_WITHHELD: f"{kind} {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}"}


def _parts(value: Any, captured: bool = False) -> dict[str, Any]:
    """The values that an object is seen to be made from."""
    if isinstance(value, partial):
        return {"func": value.func, "args": value.args, **value.keywords}
    if is_dataclass(value) and not isinstance(value, type):
        found = {field.name: getattr(value, field.name) for field in fields(value) if field.repr}
        return _loose(found) if captured and not value.__dataclass_params__.frozen else found  # type: ignore[attr-defined]
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    if isinstance(value, Enum):
        return {"value": value.value}
    if isinstance(value, MethodType):
        return _loose({"self": value.__self__})
    if isinstance(value, FunctionType):  # an upgrade may change the defaults of a library's function
        return {} if (value.__module__ or "").startswith(("gymnasium.", "rlspark.")) else _function_parts(value)
    if captured and not isinstance(value, type | ModuleType):
        return _loose({name: item for name, item in getattr(value, "__dict__", {}).items() if _is_plain(item)})
    return {}


def _function_parts(function: FunctionType) -> dict[str, Any]:
    code, steps = function.__code__, list(_instructions(function.__code__))
    defaults = function.__defaults__ or ()
    found = dict(zip(reversed(code.co_varnames[: code.co_argcount]), reversed(defaults), strict=False))
    found |= function.__kwdefaults__ or {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable is not assigned yet
            found[name] = cell.cell_contents
    mentioned = {step.argval for step in steps if isinstance(step.argval, str)}
    assigned = {step.argval for step in steps if step.opname in ("STORE_DEREF", "STORE_ATTR")}
    named = {step.argval: function.__globals__.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"}
    parts = _loose({name: item for name, item in named.items() if _is_plain(item)})
    constants = [step.argval for step in steps if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT")]
    if numbers := [each for each in constants if _is_plain(each, int | float)]:
        parts["constants"] = _Loose(numbers)
    for name, item in found.items():
        # Of a program's configuration, only what the function reads counts: the rest may hold the run's length.
        entries = vars(item) if isinstance(item, argparse.Namespace) else item if type(item) is dict else {}
        if is_dataclass(item):
            entries = _parts(item)
        read = {f"{name}.{key}": entries[key] for key in entries if isinstance(key, str) and key in mentioned}
        if read or not (isinstance(item, list | dict) and not item):  # an empty one is there to be filled
            own = read or {name: item}
            may_change = isinstance(item, dict | np.ndarray) or any(assigned & {*key.split(".")} for key in own)
            parts |= _loose(own) if may_change else own
    return parts


def _loose(parts: dict[str, Any]) -> dict[str, Any]:
    return {name: _Loose(item) for name, item in parts.items()}


def _is_plain(value: Any, scalar: Any = int | float | str | np.number | os.PathLike) -> bool:
    """A scalar or a row of them. Following other objects could lead through the whole program."""
    row = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(item, scalar) for item in row)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        yield from _instructions(step.argval) if isinstance(step.argval, CodeType) else [step]
