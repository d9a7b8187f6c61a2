"""The loader of a model in MLflow. A copy goes into each model, so it imports only NumPy and rlspark's public names."""

import copy
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from rlspark.policy.observations import Part
    from rlspark.policy.parameters import Array
    from rlspark.policy.policy import Policy

CODE_ARCHIVE = "rlspark.zip"
"""rlspark's source, beside this file in a model. It serves where rlspark is not installed."""


class Model:
    """Keeps nothing between requests, which may come from any client, in any order and on any thread."""

    def __init__(self, policy: "Policy") -> None:
        self._policy = policy

    def predict(self, request: Any, params: object = None) -> object:
        """The actions. For a request that brings `memory`, the `action` and the `next_memory`."""
        policy = copy.copy(self._policy)
        if hasattr(policy, "reset"):
            policy.reset()
        if not hasattr(policy, "observations"):  # one of DeepRM's schedulers
            return policy(request)
        parts, is_frame = policy.observations.parts, hasattr(request, "columns")
        if not is_frame and not isinstance(request, Mapping):
            return policy(request)
        columns = {str(name): request[name] for name in request}
        size = policy.network.initial_memory().size
        if not size or "memory" not in columns or any(part.path[:1] == ("memory",) for part in parts):
            return policy(_observation(columns, parts, is_frame))
        policy.memory = _memory(columns.pop("memory"), size)
        action = policy(_observation(columns, parts, is_frame))
        next_memory = policy.memory.reshape(np.shape(_plain(request["memory"])))
        answer = {"action": action, "next_memory": next_memory}
        return type(request)({name: array.tolist() for name, array in answer.items()}) if is_frame else answer

    def get_raw_model(self) -> "Policy":
        return self._policy


def _observation(columns: dict[str, Any], parts: Sequence["Part"], is_frame: bool) -> object:
    """A batch of raw observations, in dicts by the keys of each part's path."""
    if not parts[0].path:
        if "observation" in columns or len(columns) == 1:
            return _shaped(columns.get("observation", next(iter(columns.values()))), parts[0], is_frame)
        return _shaped(list(zip(*columns.values(), strict=True)), parts[0], is_frame)  # a column for each number
    root: dict[object, Any] = {}
    for part in parts:
        parent = root
        for key in part.path[:-1]:
            parent = parent.setdefault(key, {})
        if (values := _column_of(part.path, columns)) is not None:  # the policy names what is missing
            parent[part.path[-1]] = _shaped(values, part, is_frame)
    return root


def _column_of(path: tuple[str | int, ...], columns: Mapping[str, object]) -> object:
    """A part may be a column with a dotted name, or a field of a column of structs, with or without `observation`."""
    for keys in (path, ("observation", *path)):
        for cut in range(len(keys), 0, -1):
            if (name := ".".join(map(str, keys[:cut]))) in columns:
                return _field(columns[name], keys[cut:])
    return None


def _field(values: Any, keys: tuple[str | int, ...]) -> object:
    if not keys or values is None:
        return values
    if isinstance(values, Mapping):
        return _field(values.get(keys[0], values.get(str(keys[0]))), keys[1:])
    if isinstance(values, tuple):
        return _field(values[int(keys[0])], keys[1:])
    return [_field(row, keys) for row in values]


def _shaped(values: object, part: "Part", is_frame: bool) -> object:
    """A frame's row may hold its part flat. What does not fit is left for the policy to refuse."""
    rows = _plain(values)
    if is_frame and all(np.size(row) == np.prod(part.shape) for row in rows):
        return np.reshape(rows, (len(rows), *part.shape))
    return rows


def _plain(values: Any) -> Any:
    """pandas holds a column of arrays, and Spark's nested arrays, as arrays of objects."""
    if hasattr(values, "__array__") and np.asarray(values).dtype != object:
        return np.asarray(values)
    if isinstance(values, list | tuple) or np.ndim(values):
        return [_plain(each) for each in values]
    return values


def _memory(values: object, size: int) -> "Array":
    from rlspark import InputError

    memory = np.asarray(_plain(values), np.float32)
    if memory.shape[-1:] != (size,) or not np.isfinite(memory).all():
        raise InputError(f"memory must hold {size} finite numbers for each observation: zeros, then next_memory.")
    return memory.reshape(-1, 1, size)


def _load_pyfunc(path: str) -> Model:
    """MLflow calls this. A model brings its own code, so whoever loads it already trusts its policy file."""
    if find_spec("rlspark") is None:
        sys.path.append(str(Path(__file__).with_name(CODE_ARCHIVE)))
    import rlspark

    return Model(rlspark.load_policy(path, trust=True))
