"""Checks of an algorithm's settings, for the `__post_init__` of a frozen dataclass. Each stores the plain value."""

import math
from collections.abc import Collection, Iterable
from numbers import Real
from typing import Any

from rlspark.core.errors import InputError, unknown_name

MAX_LAYERS = 16
MAX_WIDTH = 4096


def whole(owner: object, name: str, least: int = 1, most: float = math.inf, *, optional: bool = False) -> None:
    value = getattr(owner, name)
    if value is None and optional:
        return
    if not (_is_whole(value) and least <= value <= most):
        raise _refusal(owner, name, f"a whole number, {_span(least, most)}")
    object.__setattr__(owner, name, int(value))


def number(owner: object, name: str, least: float = -math.inf, most: float = math.inf) -> None:
    value = getattr(owner, name)
    if not (_is_number(value) and least <= value <= most):
        raise _refusal(owner, name, "a number" if least == -math.inf else f"a number, {_span(least, most)}")
    object.__setattr__(owner, name, float(value))


def positive(owner: object, name: str) -> None:
    value = getattr(owner, name)
    if not (_is_number(value) and value > 0):
        raise _refusal(owner, name, "a number above 0")
    object.__setattr__(owner, name, float(value))


def choice(owner: object, name: str, known: Collection[str]) -> None:
    value = getattr(owner, name)
    if not isinstance(value, str) or value not in known:
        raise unknown_name(name, str(value), known)


def widths(owner: object, name: str) -> None:
    """The widths of hidden layers. One number stands for one layer."""
    value = getattr(owner, name)
    layers = list(value) if isinstance(value, Iterable) else [value]
    if len(layers) > MAX_LAYERS or not all(_is_whole(width) and 1 <= width <= MAX_WIDTH for width in layers):
        raise _refusal(owner, name, f"up to {MAX_LAYERS} widths from 1 to {MAX_WIDTH:,}, such as (64, 64)")
    object.__setattr__(owner, name, tuple(map(int, layers)))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_whole(value: Any) -> bool:
    return _is_number(value) and value % 1 == 0


def _span(least: float, most: float) -> str:
    return f"{least:,} or more" if most == math.inf else f"from {least:,} to {most:,}"


def _refusal(owner: object, name: str, expected: str) -> InputError:
    return InputError(f"{type(owner).__name__}'s {name} must be {expected}, not {getattr(owner, name)!r}.")
