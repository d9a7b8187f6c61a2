"""Any value as JSON data, and back. Secrets, and objects that only a pickle could hold, leave a marker.

A marker is {"$withheld": description}. It cannot be decoded, but it may hold its object's `kind` and `parts`, in which
`changes` sees a difference.
"""

import hashlib
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from itertools import pairwise
from types import FunctionType
from typing import Any

import numpy as np

from rlspark.errors import InputError
from rlspark.storage.captured import parts_of
from rlspark.storage.secrets import names_a_secret, without_credentials

MAX_DEPTH = 64
_LONGEST_CAPTURED = 64
_WITHHELD, _SECRET = "$withheld", "a secret"
_LISTS_OF_NAMES = ("obs", "keys", "names")


def encode(value: object, name: str = "") -> Any:
    """`name` is the value's own, which may mark it as a secret. A callable without one is a factory."""
    return _encode(value, name, (), captured=callable(value) and not name)


def as_shown(name: str, value: object) -> str:
    """An argument as a message may show it: its `repr`, unless something in it is withheld."""
    data = encode(value, name)
    return as_text(data) if _WITHHELD in json.dumps(data) else repr(value)


def decode(data: object) -> Any:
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


def decode_each(entries: Mapping[str, object]) -> dict[str, Any]:
    """The entries that can be decoded."""
    values = {}
    for name, data in entries.items():
        with suppress(LookupError):
            values[name] = decode(data)
    return values


def as_text(data: object) -> str:
    """One spelling for encoded values that mean the same: 2 and 2.0, a tuple and a list."""
    match data:
        case {"$tuple": items} | [*items]:
            return f"[{', '.join(map(as_text, items))}]"
        case {"$withheld": what}:
            return f"<{what}>"
        case float() if data.is_integer():
            return str(int(data))
    return json.dumps(_outline(data), sort_keys=True, ensure_ascii=False)


def _outline(data: object) -> object:
    """`data` without the parts of what is withheld."""
    if isinstance(data, dict):
        return {_WITHHELD: data[_WITHHELD]} if _WITHHELD in data else {key: _outline(data[key]) for key in data}
    return list(map(_outline, data)) if isinstance(data, list) else data


def _encode(value: object, name: str, within: tuple[int, ...], captured: bool) -> object:
    """`captured` is true inside a function or a partial, where no name need show that a text is a secret."""

    def inner(item: object, key: str = "", captured: bool = captured) -> object:
        return _encode(item, key, (*within, id(value)), captured)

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
            return {**file, "kind": "path", "parts": {"folder": folder, "name": file}}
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
        key: inner(item, key, captured or not is_dataclass(value)) for key, item in parts_of(value, captured).items()
    }
    if is_dataclass(value) and not isinstance(value, type):
        title = f"{kind} {as_text(parts)}"
    elif isinstance(value, FunctionType):
        kind = "function"
    return {_WITHHELD: title, "kind": kind, "parts": parts} if parts else {_WITHHELD: title}


def _is_secret(name: str, value: object) -> bool:
    """A flag, a fraction or a small count is no credential, whatever it is called."""
    is_plain = isinstance(value, float | None) or (isinstance(value, int) and abs(value) < 1000)
    return names_a_secret(name) and not is_plain


def _is_plain_key(key: object) -> bool:
    return isinstance(key, str) and not key.startswith("$") and without_credentials(key) == key


def _named_items(items: Sequence[object], name: str) -> Iterator[tuple[str, object]]:
    """Each item, with the one before it if that is its name: a flag, or the first of a pair such as a header."""
    is_pair = len(items) == 2 and not name.endswith(_LISTS_OF_NAMES)
    for before, item in pairwise([None, *items]):
        text = os.fsdecode(before) if isinstance(before, str | bytes) else ""
        is_name = "=" not in text and (is_pair or text.startswith("-"))
        yield text if is_name else "", item


def _name_of_entry(key: str, entries: Mapping[str, object]) -> str:
    """Variables and headers are also written as {"name": "API_KEY", "value": ...}."""
    label = entries.get("name")
    return label if key == "value" and isinstance(label, str) else key


def _digest(kind: str, text: str) -> dict[str, str]:
    return {_WITHHELD: f"{kind} {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}"}
