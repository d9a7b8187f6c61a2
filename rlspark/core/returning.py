"""Unpickles what comes back from a task."""

import io
import pickle
from functools import partial
from typing import Any


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return partial(_complete_class, found) if name == "_class_setstate" else found


def _complete_class(set_state: Any, kind: type, state: tuple[dict[str, Any], Any]) -> Any:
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
