"""The layout of an environment's observations: how they are stored, and what a network gets."""

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from rlspark.errors import InputError, unknown_name
from rlspark.policy.parameters import Array

_SMALLEST_IMAGE = 8

Records: TypeAlias = Array | Mapping[str, Array]


def is_image(shape: Sequence[int], dtype: object) -> bool:
    """Whether an array has a height and a width. A matrix of floats is more often a table, so it needs channels too."""
    return len(shape) >= (2 if dtype == "uint8" else 3) and max(map(min, pairwise(shape))) >= _SMALLEST_IMAGE


@dataclass(frozen=True)
class Part:
    """One array of an observation.

    Attributes:
        path: The dict keys and tuple positions that lead to it. Empty where the observation is one array.
        counts: For categories, how many values each element has; each is one-hot encoded. None for numbers.
        starts: For categories, the lowest value of each element.
        dtype: The type in which it is stored and sent.
    """

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    counts: tuple[int, ...] | None = None
    starts: tuple[int, ...] | None = None
    dtype: str = field(default="float32", compare=False)

    @cached_property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.counts is None else sum(self.counts)

    @property
    def is_image(self) -> bool:
        return self.counts is None and is_image(self.shape, self.dtype)

    def find(self, observation: Any) -> object:
        """This part of a raw observation, as it is."""
        for key in self.path:
            observation = observation[key]
        return observation

    def read(self, observation: object) -> Array:
        """This part of a raw observation, or of a batch of them, checked."""
        try:
            values = np.asarray(self.find(observation), np.float32 if self.counts is None else np.float64)
        except (LookupError, TypeError, ValueError) as error:
            hint = " env.reset() returns (observation, info): pass the first." if _is_reset_pair(observation) else ""
            raise InputError(f"Expected {self.name} to be numbers of shape {self.shape} ({error!r}).{hint}") from None
        if self.shape not in (values.shape, values.shape[1:]):
            raise InputError(f"Expected {self.name} of shape {self.shape}, or a batch of them, not {values.shape}.")
        if self.counts is not None:
            counts, starts = np.reshape(self.counts, self.shape), np.reshape(self.starts or 0, self.shape)
            if not ((values >= starts) & (values < starts + counts) & (values == np.floor(values))).all():
                raise InputError(
                    f"Expected {self.name} to be whole numbers from {starts} to {starts + counts - 1}: {values}"
                )
        return values

    def batch_shape(self, values: Array) -> tuple[int, ...]:
        return tuple(values.shape[: values.ndim - len(self.shape)])

    def encode(self, values: Array) -> Array:
        """Float32 [..., size], for values shaped [..., *shape]."""
        values = values.reshape(*self.batch_shape(values), math.prod(self.shape))
        if self.counts is None:
            return values.astype(np.float32, copy=False)
        encoded = np.zeros((*values.shape[:-1], self.size), np.float32)
        columns = (values - self.starts).astype(np.intp) + (np.cumsum(self.counts) - self.counts)
        np.put_along_axis(encoded, columns, 1.0, axis=-1)
        return encoded


@dataclass(frozen=True)
class Observations:
    """The parts of an observation, in the order in which they are laid side by side.

    Many observations are held as records: one structured array of `dtype`, with a field for each part. A dict of
    arrays by the parts' names serves as well.

    Attributes:
        raw_images: Whether images reach a network as they are. They are then no part of the flat row.
    """

    parts: tuple[Part, ...]
    raw_images: bool = False

    @classmethod
    def box(cls, *shape: int) -> "Observations":
        return cls((Part((), shape),))

    @cached_property
    def flat_parts(self) -> tuple[Part, ...]:
        return tuple(part for part in self.parts if not (self.raw_images and part.is_image))

    @cached_property
    def size(self) -> int:
        """The length of the flat row."""
        return sum(part.size for part in self.flat_parts)

    @cached_property
    def dtype(self) -> np.dtype[np.void]:
        return np.dtype([(part.name, part.dtype, part.shape) for part in self.parts])

    def select(self, keys: Sequence[str | int]) -> "Observations":
        """Only the parts under these keys of a Dict, or positions of a Tuple."""
        known = [str(part.path[0]) for part in self.parts if part.path]
        if not known:
            raise InputError("actor_obs needs a Dict observation, and this one is one array. Split it into keys.")
        for key in set(map(str, keys)) - set(known):
            raise unknown_name("key in actor_obs", key, known)
        return replace(self, parts=tuple(part for part in self.parts if str(part.path[0]) in map(str, keys)))

    def columns_of(self, selection: "Observations") -> Array:
        """Where the flat row of a selection stands in this one."""
        chosen = [part in selection.parts for part in self.flat_parts]
        return np.flatnonzero(np.repeat(chosen, [part.size for part in self.flat_parts])) if chosen else np.arange(0)

    def read(self, observation: object) -> tuple[Array, ...]:
        """A raw observation, as an element of a structured array."""
        return tuple(part.read(observation) for part in self.parts)

    def records(self, observation: object) -> dict[str, Array]:
        """Records for one raw observation, or for a batch in which every part has a leading axis."""
        records = {part.name: part.read(observation) for part in self.parts}
        if len(set((sizes := {part.name: part.batch_shape(records[part.name]) for part in self.parts}).values())) > 1:
            found = ", ".join(f"{name}: {size}" for name, size in sizes.items())
            raise InputError(f"The parts of the observation have different batch sizes ({found}).")
        return records

    def encode(self, records: Records) -> Array:
        """The flat rows: float32 [..., size]."""
        pieces = [part.encode(records[part.name]) for part in self.flat_parts]
        if not pieces:
            return np.zeros((*self.parts[0].batch_shape(records[self.parts[0].name]), 0), np.float32)
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1)

    def flatten(self, observation: object) -> Array:
        """Float32 [size] for one raw observation, or [batch, size] for a batch."""
        return self.encode(self.records(observation))

    def unflatten(self, rows: Array, records: Any = None) -> Any:
        """What a network gets: an array for each part, in dicts by the keys of its path. `records` has the images."""
        # Ordered, because JAX sorts the keys of a plain dict.
        root: OrderedDict[Any, Any] = OrderedDict()
        start = 0
        for part in self.parts:
            if self.raw_images and part.is_image:
                array = records[part.name].astype(part.dtype, copy=False).reshape(rows.shape[:-1] + part.shape)
            else:
                shape = part.shape if part.counts is None else (part.size,)
                array, start = rows[..., start : start + part.size].reshape(rows.shape[:-1] + shape), start + part.size
            if not part.path:
                return array
            parent = root
            for key in part.path[:-1]:
                parent = parent.setdefault(key, OrderedDict())
            parent[part.path[-1]] = array
        return root

    def example(self) -> Any:
        """An observation of zeros, from which a network takes its shapes."""
        return self.unflatten(np.zeros((1, self.size), np.float32), np.zeros(1, self.dtype))

    def not_finite(self, records: Records) -> dict[int, tuple[str, float]]:
        """For each row of a batch that has a NaN or an infinity, the name and the value of the first."""
        found: dict[int, tuple[str, float]] = {}
        for part in self.parts:
            if (values := records[part.name]).dtype.kind == "f" and not np.isfinite(values).all():
                values = values.reshape(-1, *part.shape)
                for row, *place in np.argwhere(~np.isfinite(values)).tolist():
                    found.setdefault(row, (f"{part.name}{place or ''}", values[row, *place]))
        return found

    def describe(self) -> list[dict[str, object]]:
        names = ("path", "shape", "counts", "starts", *["dtype"] * self.raw_images)
        return [{name: getattr(part, name) for name in names} for part in self.parts]

    @classmethod
    def from_description(cls, parts: Sequence[Mapping[str, Any]]) -> "Observations":
        fields: Any = [{name: tuple(v) if isinstance(v, list) else v for name, v in part.items()} for part in parts]
        return cls(tuple(Part(**part) for part in fields), raw_images="dtype" in parts[0])


def _is_reset_pair(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict)
