"""Observations and actions as Arrow arrays."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from rlspark.errors import InputError
from rlspark.policy.observations import Part
from rlspark.policy.parameters import Array

# Arrow carries one of Spark's ML vectors as a struct with these fields.
_ML_VECTOR = {"type", "size", "indices", "values"}
_SPARSE = 0
# The share of its range by which an action may pass a bound, as rounding in a log makes it do.
_OVERSHOOT = 0.01
_NO_RANGE = 1e30


class _Vector(TypedDict):
    type: int
    size: int
    indices: list[int]
    values: list[float]


class Fault(NamedTuple):
    """The first row of a column that is wrong."""

    row: int
    what: str
    advice: str = "Mend or filter out such rows."


def nested_lists(values: Array) -> pa.Array:
    """A row for each element of the first axis. Spark has no unsigned or 16-bit numbers, so those are widened."""
    if values.dtype in (np.float32, np.float64, bool):
        kind = values.dtype
    else:
        kind = np.dtype(np.float32 if values.dtype.kind == "f" else np.int64)
    array = pa.array(values.astype(kind, copy=False).ravel())
    for length in reversed(values.shape[1:]):
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, length, dtype=np.int32), array)
    return array


def observation_column(parts: Sequence[Part], records: Array, depth: int = 0) -> pa.Array:
    """A Dict or a Tuple becomes a struct, and a uint8 image its bytes."""
    if len(parts[0].path) > depth:
        groups = groupby(parts, lambda part: str(part.path[depth]))
        children = {key: observation_column(list(group), records, depth + 1) for key, group in groups}
        return pa.StructArray.from_arrays(list(children.values()), list(children))
    values = records[parts[0].name]
    if parts[0].is_image and parts[0].dtype == "uint8":
        return pa.array([image.tobytes() for image in values], pa.binary())
    return nested_lists(values)


def numbers_of(column: pa.Array, part: Part, bounds: tuple[Array, Array] | None = None) -> Array | Fault:
    """A column of flat lists or of bytes as [rows, *shape], if it fits the part's type and, for actions, the bounds."""
    size = math.prod(part.shape)
    column = _as_lists(column)
    lengths = column.value_lengths().fill_null(-1).to_numpy()
    for row in np.flatnonzero(lengths != size).tolist():
        return Fault(row, "is null" if lengths[row] < 0 else f"has {lengths[row]} numbers, and needs {size}")
    flat = column.flatten()
    values: Array = flat.to_numpy(zero_copy_only=False).reshape(len(column), size)
    for row, place in np.argwhere(~np.isfinite(values)):
        found = flat[row * size + place].as_py()
        return Fault(row, f"holds {'a null' if found is None else found}")
    fault = _misfit(values, part)
    if fault is None and bounds is not None:
        fault = _outside(values, *bounds)
    return fault or values.reshape(len(column), *part.shape)


def _misfit(values: Array, part: Part) -> Fault | None:
    """A value that the part's type cannot hold."""
    if part.counts is not None:
        low, high, kind = part.starts or 0, np.add(part.starts or 0, part.counts) - 1, "category"
    elif part.dtype == "uint8" and values.dtype != np.uint8:
        low, high, kind = 0, 255, "whole number from 0 to 255, as the environment gives"
    elif part.dtype == "int64":
        low, high, kind = -(2**63), 2**63 - 1, "whole number"
    else:
        return None
    for row, place in np.argwhere((values < low) | (values > high) | (values % 1 != 0)):
        return Fault(row, f"holds {values[row, place]!s}, which is no {kind}")
    return None


def _outside(actions: Array, low: Array, high: Array) -> Fault | None:
    # An element with one bound has no range, so it gets that of -1 to 1.
    slack = _OVERSHOOT * np.where(high - low < _NO_RANGE, high - low, 2)
    for row, place in np.argwhere((actions < low - slack) | (actions > high + slack)):
        return Fault(
            row,
            f"holds {actions[row, place]:g} in element {place}, outside the bounds {low[place]:g} to {high[place]:g}",
            "Convert the actions to the environment's units or, if it clipped them as it played, clip the column.",
        )
    return None


def numbers_or_nan(observations: pa.Array, part: Part) -> Array:
    """A part of a column of observations as float32 [rows, its size]. A row with a null in it is all NaN."""
    column, count, size = observations, len(observations), math.prod(part.shape)
    for key in map(str, part.path):
        if key not in (fields := _fields(column)):
            raise InputError(f"The policy reads {part.name}, so the column must be a struct that has it.")
        column = fields[key]
    # Row i owns the elements of `column` from bounds[i] to bounds[i + 1], at each level of nested lists in turn.
    column = _as_lists(column)
    bounds = np.arange(count + 1)
    is_whole = np.ones(count, bool)
    while True:
        nulls = np.flatnonzero(column.is_null())
        is_whole[np.searchsorted(bounds, nulls, "right") - 1] = False
        if not pa.types.is_list(column.type):
            break
        offsets = np.append(0, np.cumsum(column.value_lengths().fill_null(0)))
        bounds = offsets[bounds]
        column = column.flatten()
    try:
        flat = column.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        raise InputError(f"The policy reads numbers for {part.name}, and the column holds {column.type}.") from None
    lengths = np.diff(bounds)
    for length in lengths[is_whole & (lengths != size)]:
        raise InputError(f"The policy reads {size} numbers for {part.name}, and a row has {length}.")
    values = np.full((count, size), np.nan, np.float32)
    values[is_whole] = flat[np.repeat(is_whole, lengths)].reshape(-1, size)
    return values


def _fields(column: pa.Array) -> dict[str, pa.Array]:
    if not pa.types.is_struct(column.type):
        return {}
    return {field.name: values for field, values in zip(column.type, column.flatten(), strict=True)}


def _as_lists(column: pa.Array) -> pa.Array:
    """Bytes and ML vectors as lists of numbers. pa.Array other column stays as it is."""
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        images = (None if image is None else np.frombuffer(image, np.uint8) for image in column.to_pylist())
        return pa.array(images, pa.list_(pa.uint8()))
    if (fields := _fields(column)).keys() != _ML_VECTOR:
        return column
    if _SPARSE not in fields["type"].unique().to_pylist():
        return fields["values"]
    return pa.array((vector and _dense(vector) for vector in column.to_pylist()), pa.list_(pa.float64()))


def _dense(vector: _Vector) -> Array | list[float]:
    if vector["type"] != _SPARSE:
        return vector["values"]
    dense = np.zeros(int(vector["size"]))
    dense[np.asarray(vector["indices"], int)] = vector["values"]
    return dense
