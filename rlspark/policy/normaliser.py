"""Running statistics that bring each feature to zero mean and unit variance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlspark.policy.parameters import Array
from rlspark.storage.states import stored_as

CLIP = 10.0
_VARIANCE_FLOOR = 1e-8
# A deviation below either is rounding: in a simulator's arithmetic about zero, or in the last bits of a float32.
_ABSOLUTE_NOISE, _RELATIVE_NOISE = 1e-7, 5e-7
_SMALLEST_REWARD = 1e-30


@stored_as("normaliser")
@dataclass(frozen=True, eq=False)
class Normaliser:
    """The count, mean and summed squared deviations of the rows seen so far, in float64.

    Merging the statistics of two sets gives those of their union (Chan, Golub and LeVeque, 1979).

    Attributes:
        is_on: False for one that learns nothing and changes nothing.
    """

    count: float
    mean: Array
    squares: Array
    is_on: bool = True

    @classmethod
    def empty(cls, size: int, is_on: bool = True) -> "Normaliser":
        """One that has seen nothing, and so only clips."""
        return cls(0.0, np.zeros(size), np.zeros(size), is_on)

    @classmethod
    def of(cls, rows: Array) -> "Normaliser":
        """The statistics of `rows`, shaped [count, size]."""
        if not len(rows):
            return cls.empty(rows.shape[1])
        mean = rows.mean(axis=0, dtype=np.float64)
        return cls(float(len(rows)), mean, np.square(rows - mean).sum(axis=0))

    @classmethod
    def pooled(cls, counts: Array, means: Array, squares: Array) -> "Normaliser":
        """The statistics of the union of several sets, from those of each: [sets] and twice [sets, size]."""
        mean = (counts[:, None] * means).sum(axis=0) / counts.sum()
        return cls(float(counts.sum()), mean, (squares + counts[:, None] * np.square(means - mean)).sum(axis=0))

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "Normaliser":
        return cls(float(arrays["count"]), arrays["mean"], arrays["squares"], "off" not in arrays)

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"count": np.array(self.count), "mean": self.mean, "squares": self.squares}
        return arrays if self.is_on else arrays | {"off": np.array(True)}

    def select(self, columns: Array) -> "Normaliser":
        return Normaliser(self.count, self.mean[columns], self.squares[columns], self.is_on)

    def merge(self, other: "Normaliser") -> "Normaliser":
        if not (other.count and self.is_on):
            return self
        count = self.count + other.count
        gap = other.mean - self.mean
        between = np.square(gap) * (self.count * other.count / count)
        return Normaliser(count, self.mean + gap * (other.count / count), self.squares + other.squares + between)

    def without(self, earlier: "Normaliser") -> "Normaliser":
        """The statistics of what was merged into `earlier` to give these."""
        count = self.count - earlier.count
        if count <= 0:
            return Normaliser.empty(len(self.mean))
        gap = (self.mean - earlier.mean) * (self.count / count)
        between = np.square(gap) * (earlier.count * count / self.count)
        return Normaliser(count, earlier.mean + gap, np.maximum(self.squares - earlier.squares - between, 0.0))

    @cached_property
    def shift(self) -> Array:
        return self.mean.astype(np.float32)

    @cached_property
    def variance(self) -> Array:
        return self.squares / self.count if self.count > 1 else np.ones_like(self.squares)

    @cached_property
    def scale(self) -> Array:
        """Zero for a feature that has never varied. No network has learned what a change in it means."""
        noise = np.maximum(_RELATIVE_NOISE * np.abs(self.mean), _ABSOLUTE_NOISE)
        is_constant = (np.sqrt(self.variance) <= noise) & (self.count > 1)
        return np.where(is_constant, 0.0, 1.0 / np.sqrt(self.variance + _VARIANCE_FLOOR)).astype(np.float32)

    @property
    def reward_scale(self) -> float:
        """For the statistics of returns: the factor that gives them a deviation of 1, however small their units are."""
        deviation, size = np.sqrt(self.variance).item(), np.abs(self.mean).item()
        unit = deviation if deviation > _RELATIVE_NOISE * size else size
        return float(np.float32(1 / unit)) if unit > _SMALLEST_REWARD else 1.0

    @property
    def clip(self) -> float:
        return CLIP if self.is_on else np.inf

    def __call__(self, rows: Array) -> Array:
        """`clip((rows - shift) * scale, -clip, clip)`."""
        scaled: Array = (rows - self.shift) * self.scale
        # Two ufuncs in place take a third of the time of np.clip on the small batches of a rollout.
        np.maximum(np.minimum(scaled, self.clip, out=scaled), -self.clip, out=scaled)
        return scaled
