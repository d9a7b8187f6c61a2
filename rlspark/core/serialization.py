"""Pickles functions and values, noting the futures in them, and names the variable that cannot be pickled."""

import inspect
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

import cloudpickle

from rlspark.core.errors import SerializationError
from rlspark.core.limits import MAX_VALUE_BYTES, MIB

if TYPE_CHECKING:
    from rlspark.core.futures import Future

_BLAME_DEPTH = 8
# Setting up cloudpickle costs more than pickling one of these.
_SCALARS = frozenset({int, float, bool, type(None)})

_futures_met: ContextVar[list["Future"]] = ContextVar("futures_met")
_look_up: ContextVar[Callable[[int], Any]] = ContextVar("look_up")


def dump(value: Any, label: str) -> tuple[bytes, list["Future"]]:
    """A snapshot of `value`, and the futures that it holds. `label` says what it is in an error."""
    if type(value) in _SCALARS:
        return _within_limit(pickle.dumps(value), label), []
    met: list[Future] = []
    token = _futures_met.set(met)
    try:
        data = cloudpickle.dumps(value)
    except Exception as error:
        path, culprit = _blame(value)
        at_fault = " → ".join(path) or "it"
        raise SerializationError(
            f"Cannot pickle {label}: {at_fault} is of type {type(culprit).__qualname__} ({error}). "
            "Create such an object inside the task, and pass plain data in and out."
        ) from error
    finally:
        _futures_met.reset(token)
    return _within_limit(data, label), met


def _within_limit(data: bytes, label: str) -> bytes:
    if len(data) > MAX_VALUE_BYTES:
        raise SerializationError(
            f"Cannot send {label}: {len(data) // MIB} MiB is over the limit of {MAX_VALUE_BYTES // MIB} MiB. "
            "Cut it into parts, or pass the path of a file that the workers can read."
        )
    return data


def dump_arguments(args: tuple[Any, ...], kwargs: dict[str, Any], label: str) -> tuple[bytes, list["Future"]]:
    if not kwargs and _SCALARS.issuperset(map(type, args)):
        return _within_limit(pickle.dumps((args, kwargs)), label), []
    return dump(Arguments((args, kwargs)), label)


def load(data: bytes, look_up: Callable[[int], Any], unpickle: Callable[[bytes], Any] = pickle.loads) -> Any:
    """The value in `data`, with `look_up(key)` in the place of each future."""
    token = _look_up.set(look_up)
    try:
        return unpickle(data)
    finally:
        _look_up.reset(token)


def reduce_future(future: "Future") -> tuple[Callable[[int], Any], tuple[int]]:
    met = _futures_met.get(None)
    if met is None:
        raise SerializationError("A future can be passed to a task, but not stored. Store the value that sync returns.")
    met.append(future)
    return _value_of, (future.key,)


def _value_of(key: int) -> Any:
    return _look_up.get()(key)


def _blame(value: Any) -> tuple[list[str], Any]:
    path: list[str] = []
    visited = {id(value)}
    while len(path) < _BLAME_DEPTH:
        faulty = ((name, part) for name, part in _parts(value) if id(part) not in visited and not _pickles(part))
        found = next(faulty, None)
        if found is None:
            break
        name, value = found
        visited.add(id(value))
        path += [name] if name else []
    return path, value


def _pickles(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True


class Arguments(tuple[tuple[Any, ...], dict[str, Any]]):
    """A call's positional and keyword arguments. They unpickle as a plain pair."""

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self),)


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Arguments):
        yield from ((f"argument {position}", part) for position, part in enumerate(value[0], start=1))
        yield from ((f"argument {name!r}", part) for name, part in value[1].items())
    elif isinstance(value, partial):
        yield from (("", value.func), ("", Arguments((value.args, value.keywords))))
    elif inspect.ismethod(value):
        yield "self", value.__self__
    elif inspect.isfunction(value):
        with suppress(ValueError):  # a closure variable that has no value yet
            variables = inspect.getclosurevars(value)
            yield from ((f"variable {name!r}", part) for name, part in variables.nonlocals.items())
        yield from ((f"variable {name!r}", part) for name, part in _globals_used(value.__code__, value.__globals__))
        for name, parameter in inspect.signature(value).parameters.items():
            yield f"the default of {name!r}", parameter.default
    elif isinstance(value, dict):
        yield from ((f"item {key!r}", part) for key, part in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"item {index}", part) for index, part in enumerate(value))
    elif not any({"__reduce__", "__getnewargs__"} & vars(base).keys() for base in type(value).__mro__[:-1]):
        yield from ((f"attribute {name!r}", part) for name, part in getattr(value, "__dict__", {}).items())


def _globals_used(code: Any, namespace: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield from ((name, namespace[name]) for name in code.co_names if name in namespace)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _globals_used(inner, namespace)
