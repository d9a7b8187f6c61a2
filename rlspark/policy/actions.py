"""How a network's outputs become an action within the environment's bounds."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from rlspark.policy.parameters import Array

# Environments often write "no bound" as the largest float32.
_UNBOUNDED = 1e30


@dataclass(frozen=True)
class ContinuousActions:
    """`clip(outputs * scale + offset, low, high)`: outputs from -1 to 1 span an element that has both bounds.

    Actions of a whole-number type are rounded. With `squashed`, the outputs first pass through tanh.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"
    squashed: bool = field(default=False, compare=False)

    @property
    def size(self) -> int:
        """The number of network outputs."""
        return len(self.low)

    @cached_property
    def mapping(self) -> tuple[Array, Array, Array, Array]:
        """`scale`, `offset`, `low` and `high`, each [size], in the action's dtype if that is a float."""
        low, high = np.array(self.low), np.array(self.high)
        bounded = (low > -_UNBOUNDED) & (high < _UNBOUNDED)
        start, end = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
        offset = np.clip((start + end) / 2, low, high)
        scale, offset, low, high = np.array(
            [(end - start) / 2, offset, low, high], "float64" if self.is_whole else self.dtype
        )
        return scale, offset, low, high

    @cached_property
    def _compact_mapping(self) -> tuple[Array, ...]:
        """One element stands for all that are equal, which NumPy broadcasts several times faster than a short row."""
        return tuple(row[:1] if (row == row[0]).all() else row for row in self.mapping)

    @property
    def is_bounded(self) -> bool:
        return max(map(abs, (*self.low, *self.high))) < _UNBOUNDED

    @cached_property
    def is_whole(self) -> bool:
        return not np.issubdtype(self.dtype, np.floating)

    def decode(self, outputs: Array) -> Array:
        """The actions, [..., *shape], for outputs shaped [..., size]."""
        scale, offset, low, high = self._compact_mapping
        outputs = _tanh(outputs) if self.squashed else outputs
        actions: Array = np.minimum(np.maximum(outputs * scale + offset, low), high)
        actions = np.rint(actions) if self.is_whole else actions
        return actions.astype(self.dtype, copy=False).reshape(outputs.shape[:-1] + self.shape)

    def encode(self, actions: Array) -> Array:
        """The outputs, [rows, size], that give these actions without squashing."""
        scale, offset, low, high = self.mapping
        centred = actions.reshape(len(actions), -1).clip(low, high) - offset
        return np.asarray(centred / np.where(scale, scale, 1), np.float32)

    def describe(self) -> dict[str, object]:
        # JSON has no infinity.
        low, high = ([None if np.isinf(bound) else bound for bound in side] for side in (self.low, self.high))
        described = {"kind": "continuous", "low": low, "high": high, "shape": self.shape, "dtype": self.dtype}
        return described | ({"squashed": True} if self.squashed else {})


@dataclass(frozen=True)
class DiscreteActions:
    """Element i of the action is `starts[i]` plus the position of the largest of its `counts[i]` outputs."""

    counts: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: str = "int64"

    @property
    def size(self) -> int:
        """The number of network outputs."""
        return sum(self.counts)

    @cached_property
    def groups(self) -> list[slice]:
        """The outputs that belong to each element."""
        ends = np.cumsum(self.counts).tolist()
        return [slice(end - count, end) for end, count in zip(ends, self.counts, strict=True)]

    def decode(self, outputs: Array) -> Array:
        """The actions, [..., *shape], for outputs shaped [..., size]."""
        actions = np.empty((*outputs.shape[:-1], len(self.counts)), self.dtype)
        for element, (group, start) in enumerate(zip(self.groups, self.starts, strict=True)):
            actions[..., element] = outputs[..., group].argmax(axis=-1) + start
        return actions.reshape(outputs.shape[:-1] + self.shape)

    def describe(self) -> dict[str, object]:
        return {"kind": "discrete", **asdict(self)}


Actions: TypeAlias = ContinuousActions | DiscreteActions


def _tanh(outputs: Array) -> Array:
    """The C library's, because NumPy's rounds by CPU type, and a replay on another node needs the very same actions."""
    values = np.fromiter(map(math.tanh, outputs.ravel().tolist()), outputs.dtype, outputs.size)
    return values.reshape(outputs.shape)


def actions_from_description(description: Mapping[str, Any]) -> Actions:
    shape, dtype = tuple(description["shape"]), np.dtype(description["dtype"]).name
    if description["kind"] == "discrete":
        return DiscreteActions(tuple(description["counts"]), tuple(description["starts"]), shape, dtype)
    low = tuple(-np.inf if bound is None else float(bound) for bound in description["low"])
    high = tuple(np.inf if bound is None else float(bound) for bound in description["high"])
    return ContinuousActions(low, high, shape, dtype, description.get("squashed", False))


def is_squashed(actions: Actions) -> bool:
    return isinstance(actions, ContinuousActions) and actions.squashed


def with_squashing(actions: Actions, squashed: bool) -> Actions:
    return replace(actions, squashed=True) if squashed and isinstance(actions, ContinuousActions) else actions
