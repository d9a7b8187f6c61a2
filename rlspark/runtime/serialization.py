"""Pickles functions and values within the size limit, and names the variable that cannot be pickled."""

import copyreg
import inspect
import io
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from types import CodeType
from typing import Any, Generic, TypeVar, cast

import cloudpickle

from rlspark.errors import SerializationError
from rlspark.runtime.bundle import Bundle
from rlspark.runtime.limits import MAX_VALUE_BYTES, MIB

SHARED_BUNDLE_BYTES = 32 * 1024
"""A smaller bundle is copied into each value that holds it, which saves its tasks an input."""
_SEARCH_DEPTH = 8
SCALARS = frozenset({int, float, bool, type(None)})
"""Setting up cloudpickle costs more than pickling one of these."""


T = TypeVar("T")
Share = Callable[[Bundle], object]
"""Gives what is pickled in a large bundle's place, and is unpickled as that bundle."""


def dump(value: object, label: str, share: Share | None = None) -> bytes:
    """A snapshot of `value`. `label` says what it is in an error."""
    try:
        data = _dumps(value, share)
    except Exception as error:
        path, part = _find_unpicklable(value)
        at_fault = " → ".join(path) or "it"
        raise SerializationError(
            f"Cannot pickle {label}: {at_fault} is of type {type(part).__qualname__} ({error}). "
            "Create such an object inside the task, and pass plain data in and out."
        ) from error
    return _within_limit(data, label)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    share: Share | None = None

    def reducer_override(self, value: object) -> object:
        if isinstance(value, BaseException):
            return _reduce_exception(value)
        if type(value) is cached_property:  # it holds a lock in Python 3.11
            return cached_property, (value.func,), {"attrname": value.attrname}
        if type(value) is Bundle and self.share and value.size >= SHARED_BUNDLE_BYTES:
            return _itself, (self.share(value),)
        return cloudpickle.Pickler.reducer_override(self, value)


class Interned(Generic[T]):
    """A value that a process unpickles once, however often it is sent. So what was compiled for it is found again."""

    def __init__(self, value: T, label: str, pickled: bytes = b"") -> None:
        self.value, self._label, self._pickled = value, label, pickled

    def __reduce__(self) -> tuple[object, ...]:
        return _interned, (self._label, self._pickled or dump(self.value, self._label))


@lru_cache(maxsize=8)
def _interned(label: str, pickled: bytes) -> Interned[object]:
    return Interned(pickle.loads(pickled), label, pickled)


def _itself(bundle: Bundle) -> Bundle:
    return bundle


def _dumps(value: object, share: Share | None = None) -> bytes:
    buffer = io.BytesIO()
    pickler = Pickler(buffer)
    pickler.share = share
    pickler.dump(value)
    return buffer.getvalue()


def _reduce_exception(error: BaseException) -> object:
    """By default pickle calls the class with `error.args`, which are seldom what a subclass's `__init__` takes."""
    kind = type(error)
    has_own_pickling = inspect.isfunction(kind.__reduce__) or inspect.isfunction(kind.__reduce_ex__)
    has_own_constructor = inspect.isfunction(kind.__init__) or inspect.isfunction(kind.__new__)
    if has_own_pickling or kind in copyreg.dispatch_table or not has_own_constructor:
        return NotImplemented
    _, args, *rest = cast(tuple[Any, ...], error.__reduce__())
    state = object.__getstate__(error)
    attributes = {**(rest[0] if rest else {}), **(state[1] if isinstance(state, tuple) else {})}  # the latter, slots
    if isinstance(error, BaseExceptionGroup):
        args, attributes["args"] = (error.message, error.exceptions), args
    return _new_exception, (kind, args), attributes, None, None, _set_attributes


def _new_exception(kind: type[BaseException], args: tuple[object, ...]) -> BaseException:
    base: Any = kind
    while inspect.isfunction(base.__new__) or inspect.isfunction(base.__init__):
        base = base.__base__
    error: BaseException = base.__new__(kind, *args)
    base.__init__(error, *args)
    return error


def _set_attributes(error: BaseException, attributes: dict[str, object]) -> None:
    for name, value in attributes.items():
        object.__setattr__(error, name, value)  # it may be a frozen dataclass


def dump_scalars(value: object, label: str) -> bytes:
    """A quicker `dump`, for a value that holds only `SCALARS`."""
    return _within_limit(pickle.dumps(value), label)


def _within_limit(data: bytes, label: str) -> bytes:
    if len(data) > MAX_VALUE_BYTES:
        raise SerializationError(
            f"Cannot send {label}: {len(data) // MIB} MiB is over the limit of {MAX_VALUE_BYTES // MIB} MiB. "
            "Cut it into parts, or pass the path of a file that the workers can read."
        )
    return data


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        found = super().find_class(module, name)
        return partial(_complete_class, found) if name == "_class_setstate" else found


def _complete_class(set_state: Callable[..., object], kind: type, state: tuple[dict[str, object], object]) -> object:
    attributes, rest = state
    return set_state(kind, ({name: value for name, value in attributes.items() if name not in vars(kind)}, rest))


def carries_a_class(data: bytes) -> bool:
    """Whether a pickle may hold a class that travels by value."""
    return b"_class_setstate" in data


def load_returned(data: bytes) -> Any:
    """Like `pickle.loads`, but leaves this process's classes as they are.

    A class from a script or notebook travels with its instances. On its way back, cloudpickle would overwrite the
    original's attributes and methods with the worker's older copies.
    """
    if not carries_a_class(data):
        return pickle.loads(data)
    return _Unpickler(io.BytesIO(data)).load()


def _find_unpicklable(value: object) -> tuple[list[str], object]:
    path: list[str] = []
    visited = {id(value)}
    while len(path) < _SEARCH_DEPTH:
        faulty = ((name, part) for name, part in _parts(value) if id(part) not in visited and not _pickles(part))
        found = next(faulty, None)
        if found is None:
            break
        name, value = found
        visited.add(id(value))
        path += [name] if name else []
    return path, value


def _pickles(value: object) -> bool:
    try:
        _dumps(value)
    except Exception:
        return False
    return True


class Arguments(tuple[tuple[object, ...], dict[str, object]]):
    """A call's positional and keyword arguments. They unpickle as a plain pair."""

    def __reduce__(self) -> tuple[object, ...]:
        return tuple, (list(self),)


def _parts(value: object) -> Iterator[tuple[str, object]]:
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


def _globals_used(code: CodeType, namespace: dict[str, object]) -> Iterator[tuple[str, object]]:
    yield from ((name, namespace[name]) for name in code.co_names if name in namespace)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _globals_used(inner, namespace)
