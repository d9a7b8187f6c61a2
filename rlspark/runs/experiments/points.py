"""The points of a grid of named values, for sweeps and for evaluation."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import cloudpickle
import numpy as np

from rlspark.errors import InputError
from rlspark.runs.store.manifest import value_text
from rlspark.storage.json_values import encode

_LARGEST_LONG, _LARGEST_WHOLE_DOUBLE = 2**63 - 1, 2**53

Point = dict[str, Any]
Grid = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]


def points_of(grid: Grid, most: int, what: str) -> list[Point]:
    """Every combination of a dict of lists, the last name changing fastest, or the dicts of a list as they are."""
    if isinstance(grid, Mapping):
        axes = [_values(values, most, f"{what}[{name!r}]") for name, values in grid.items()]
        if (size := math.prod(map(len, axes))) > most:
            raise InputError(f"{what} has {size:,} points, and the limit is {most:,}. Split it up.")
        points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*axes)]
    else:
        points = _values(grid, most, what)
    for point in points:
        if not isinstance(point, Mapping) or not all(isinstance(name, str) for name in point):
            raise InputError(
                f"{what} must be a dict of lists such as {{'mass': [1, 2]}}, or a list of dicts: {point!r}"
            )
    return [
        {name: each.item() if isinstance(each, np.generic) else each for name, each in point.items()}
        for point in points
    ]


def columns_of(points: list[Point]) -> dict[str, tuple[str, list[Any]]]:
    """For each argument, the Spark type of its column, and its values in that type. Different values differ there."""
    columns = {}
    for name in dict.fromkeys(name for point in points for name in point):
        given = [point[name] for point in points if name in point]
        # Null stands for None, unless it is needed for the points that leave the argument out.
        is_null = [name not in point or (point[name] is None and len(given) == len(points)) for point in points]
        kind, cells = _column(name, [point[name] for point, null in zip(points, is_null, strict=True) if not null])
        columns[name] = kind, [None if null else next(cells) for null in is_null]
    return columns


def _column(name: str, values: list[Any]) -> tuple[str, Iterator[Any]]:
    kinds = {type(encode(value, name)) if type(value) is int else type(value) for value in values}  # a secret is masked
    largest = max((abs(value) for value in values if type(value) is int), default=0)
    if kinds <= {bool}:
        return "boolean", iter(values)
    if kinds <= {int} and largest <= _LARGEST_LONG:
        return "long", iter(values)
    if kinds <= {int, float} and largest <= _LARGEST_WHOLE_DOUBLE:
        return "double", map(float, values)
    return "string", iter(_labels(name, values))


def _labels(name: str, values: list[Any]) -> list[str]:
    """Values whose text is the same, as two objects of one class or two secrets have, are numbered in order."""
    numbers: dict[str, dict[Any, int]] = defaultdict(dict)
    found = {}
    for key, value in {id(value): value for value in values}.items():
        same = numbers[text := value_text(name, value)]
        found[key] = text, same.setdefault(_identity(value), len(same) + 1)
    labels = {key: f"{text} #{number}" if len(numbers[text]) > 1 else text for key, (text, number) in found.items()}
    return [labels[id(value)] for value in values]


def _identity(value: Any) -> str | bytes:
    """Its JSON if that holds all of it, since the pickles of equal values may differ."""
    text = json.dumps(encode(value, "value"), sort_keys=True)
    try:
        return cloudpickle.dumps(value) if "$withheld" in text else text
    except Exception:  # what cannot be pickled is refused by name as its task is sent
        return str(id(value))


def _values(values: Any, most: int, what: str) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{what} must be a list of values, not {values!r}.")
    listed = list(itertools.islice(values, most + 1))
    if not listed:
        raise InputError(f"{what} is empty. Give it at least one value.")
    if len(listed) > most:
        raise InputError(f"{what} has more than the limit of {most:,} values. Split it up.")
    return listed
