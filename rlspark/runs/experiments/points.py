"""The points of a grid of named values, for sweeps and for evaluation."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import cloudpickle
import numpy as np

from rlspark.errors import InputError
from rlspark.runs.store.manifest import value_text
from rlspark.storage.json_values import encode

_LARGEST_LONG, _LARGEST_WHOLE_DOUBLE = 2**63 - 1, 2**53

Point: TypeAlias = dict[str, object]
Grid: TypeAlias = Mapping[str, Iterable[object]] | Iterable[Mapping[str, object]]


class Column(NamedTuple):
    """An argument's Spark type, and its value at each point in that type."""

    kind: str
    values: list[object]


def points_of(grid: Grid, most: int, what: str) -> list[Point]:
    """Every combination of a dict of lists, the last name changing fastest, or the dicts of a list as they are."""
    if not isinstance(grid, Mapping):
        return [_point(each, what) for each in _values(grid, most, what)]
    axes = [_values(values, most, f"{what}[{name!r}]") for name, values in grid.items()]
    size = math.prod(map(len, axes))
    if size > most:
        raise InputError(f"{what} has {size:,} points, and the limit is {most:,}. Split it up.")
    return [_point(dict(zip(grid, values, strict=True)), what) for values in itertools.product(*axes)]


def _point(given: object, what: str) -> Point:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError(f"{what} must be a dict of lists such as {{'mass': [1, 2]}}, or a list of dicts: {given!r}")
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()}


def columns_of(points: list[Point]) -> dict[str, Column]:
    """A column for each argument. Different values differ there."""
    columns = {}
    for name in dict.fromkeys(name for point in points for name in point):
        given = {index: point[name] for index, point in enumerate(points) if name in point}
        # Null stands for None, unless it is needed for the points that leave the argument out.
        if len(given) == len(points):
            given = {index: value for index, value in given.items() if value is not None}
        kind, values = _column(name, list(given.values()))
        cells = dict(zip(given, values, strict=True))
        columns[name] = Column(kind, [cells.get(index) for index in range(len(points))])
    return columns


def _column(name: str, values: list[object]) -> Column:
    # A whole number that is a secret is masked, and so becomes text.
    kinds = {type(encode(value, name)) if type(value) is int else type(value) for value in values}
    largest = max((abs(value) for value in values if type(value) is int), default=0)
    if kinds <= {bool}:
        return Column("boolean", values)
    if kinds <= {int} and largest <= _LARGEST_LONG:
        return Column("long", values)
    if kinds <= {int, float} and largest <= _LARGEST_WHOLE_DOUBLE:
        return Column("double", [float(value) if isinstance(value, int) else value for value in values])
    return Column("string", [*_labels(name, values)])


def _labels(name: str, values: list[object]) -> list[str]:
    """Values whose text is the same, as two objects of one class or two secrets have, are numbered in order."""
    numbers: dict[str, dict[str | bytes, int]] = defaultdict(dict)
    found = {}
    for key, value in {id(value): value for value in values}.items():
        text = value_text(name, value)
        same = numbers[text]
        found[key] = text, same.setdefault(_identity(value), len(same) + 1)
    labels = {key: f"{text} #{number}" if len(numbers[text]) > 1 else text for key, (text, number) in found.items()}
    return [labels[id(value)] for value in values]


def _identity(value: object) -> str | bytes:
    """Its JSON if that holds all of it, since the pickles of equal values may differ."""
    text = json.dumps(encode(value, "value"), sort_keys=True)
    try:
        return cloudpickle.dumps(value) if "$withheld" in text else text
    except Exception:  # what cannot be pickled is refused by name as its task is sent
        return str(id(value))


def _values(values: object, most: int, what: str) -> list[object]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{what} must be a list of values, not {values!r}.")
    listed = list(itertools.islice(values, most + 1))
    if not listed:
        raise InputError(f"{what} is empty. Give it at least one value.")
    if len(listed) > most:
        raise InputError(f"{what} has more than the limit of {most:,} values. Split it up.")
    return listed
