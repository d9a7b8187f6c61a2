"""How a raw observation becomes one row of numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rlspark.core.errors import InputError
from rlspark.policy.arrays import Array


@dataclass(frozen=True)
class Part:
    """One array of an observation.

    Attributes:
        path: The dict keys and tuple positions that lead to it. Empty where the observation is one array.
        counts: For categories, how many values each element has; each is one-hot encoded. None for numbers.
        starts: For categories, the lowest value of each element.
    """

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    counts: tuple[int, ...] | None = None
    starts: tuple[int, ...] | None = None

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.counts is None else sum(self.counts)

    def flatten(self, observation: Any) -> Array:
        """This part of `observation`, shaped [size] or [batch, size]."""
        try:
            for key in self.path:
                observation = observation[key]
            values = np.asarray(observation, np.float32 if self.counts is None else np.float64)
        except (LookupError, TypeError, ValueError) as error:
            hint = " env.reset() returns (observation, info): pass the first." if _is_reset_pair(observation) else ""
            raise InputError(f"Expected {self.name} to be numbers of shape {self.shape} ({error!r}).{hint}") from None
        if values.shape == self.shape:
            batch: tuple[int, ...] = ()
        elif values.shape[1:] == self.shape:
            batch = values.shape[:1]
        else:
            raise InputError(f"Expected {self.name} of shape {self.shape}, or a batch of them, not {values.shape}.")
        values = values.reshape(*batch, math.prod(self.shape))
        return values if self.counts is None else self._one_hot(values, np.array(self.counts))

    def _one_hot(self, values: Array, counts: Array) -> Array:
        starts = np.array(self.starts)
        choices = values - starts
        if not ((choices >= 0) & (choices < counts) & (choices == np.floor(choices))).all():
            raise InputError(
                f"Expected {self.name} to be whole numbers from {starts} to {starts + counts - 1}: {values}"
            )
        encoded = np.zeros((*values.shape[:-1], self.size), np.float32)
        np.put_along_axis(encoded, choices.astype(np.intp) + (np.cumsum(counts) - counts), 1.0, axis=-1)
        return encoded


@dataclass(frozen=True)
class Observations:
    """The parts of an observation, in the order in which they are laid side by side."""

    parts: tuple[Part, ...]

    @classmethod
    def box(cls, *shape: int) -> "Observations":
        return cls((Part((), shape),))

    @cached_property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def flatten(self, observation: Any) -> Array:
        """Float32 [size] for one observation, or [batch, size] where every part has a leading batch axis."""
        if len(self.parts) == 1:
            return self.parts[0].flatten(observation)
        pieces = [part.flatten(observation) for part in self.parts]
        if len({piece.shape[:-1] for piece in pieces}) > 1:
            found = ", ".join(f"{part.name}: {rows.shape[:-1]}" for part, rows in zip(self.parts, pieces, strict=True))
            raise InputError(f"The parts of the observation have different batch sizes ({found}).")
        return np.concatenate(pieces, axis=-1)

    def name_of(self, column: int) -> str:
        """The element of the raw observation that lands in `column` of the row."""
        for part in self.parts:
            if column < part.size:
                if part.counts is not None or not part.shape:
                    return part.name
                return f"{part.name}{[int(axis) for axis in np.unravel_index(column, part.shape)]}"
            column -= part.size
        raise IndexError(column)

    def describe(self) -> list[dict[str, Any]]:
        return [asdict(part) for part in self.parts]

    @classmethod
    def from_description(cls, parts: Sequence[Mapping[str, Any]]) -> "Observations":
        fields = [{name: tuple(value) for name, value in part.items() if value is not None} for part in parts]
        return cls(tuple(Part(**part) for part in fields))


def _is_reset_pair(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict)
