"""Turns the cells of a job log's column into numbers.

Some spellings can be read in two ways: 1,234 with a decimal point or a decimal comma, and 01/02/2024 with the day or
the month first. Every parser gives both readings, [2, cell], and a column takes the one that fits all its cells.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from rlspark.errors import InputError
from rlspark.policy.parameters import Array

Cells: TypeAlias = Any  # a pandas Series of text

DECIMALS, DATE_ORDERS = ("point", "comma"), ("dmy", "mdy")
LARGEST = 1e20
CHUNK = 50_000
_MISSING = ["", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "\\n", "0?"]
_NO_LIMIT = ["unlimited", "partition_limit", "invalid"]
_SPACES = str.maketrans({"\u2212": "-", **dict.fromkeys("'\u2019\u00a0\u202f\u2009", " ")})
_MONTH_OR_ISO = r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|^\d{4}-\d+-\d+ .*[ap]m"


def _numbers(cells: Cells) -> Array:
    cells, readings = cells.str.translate(_SPACES), []
    for group, mark in (",.", ".,"):
        whole = rf"\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d{{1,3}}(?: \d{{3}})+"
        valid = cells.where(cells.str.fullmatch(rf"[+-]?(?:{whole})(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?"), "")
        readings.append(pd.to_numeric(valid.str.translate(str.maketrans(mark, ".", f"{group} ")), errors="coerce"))
    return np.array(readings, float)


def _multiples(cells: Cells, prefixes: str, suffix: str) -> Array:
    """Numbers with a binary prefix, in units of the second of `prefixes`."""
    parts = cells.str.lower().str.extract(rf"^(.*\d) ?([{prefixes}]){suffix}$").fillna("")
    return _numbers(parts[0]) * 1024.0 ** (np.strings.find(prefixes, parts[1].to_numpy(str)) - 1)


def _gpus(cells: Cells) -> Array:
    """From Slurm's lists, such as gpu:v100:2 and cpu=4,gres/gpu=2."""
    count = cells.str.extract(r"\bgpu(?::[^:=,]+)?[:=](\d+)(?![\w.])")[0].astype(float)
    return count.where(cells.str.contains("gpu"), 0).to_numpy()


def _clocks(cells: Cells) -> Array:
    parts = cells.str.extract(r"^(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]\d):([0-5]\d)(?:[.,](\d+))?$")
    parts[0], parts[4] = parts[0].fillna("0"), "0." + parts[4].fillna("0")
    return parts.to_numpy(float) @ [86400, 3600, 60, 1, 1]


def _dates(cells: Cells) -> Array:
    """Seconds since 1970. A time without an offset counts as UTC."""
    parts = cells.str.extract(r"^(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)[ T,]*(.*)").fillna("")
    one, separator, other, year, time = (parts[group] for group in parts)
    if (one == "").all():
        return _moments(cells)
    year = year.where(year.str.len() == 4, np.where(year < "69", "20", "19") + year)
    readings = []
    for month, day in ((other, one), (one.where(separator != ".", ""), other)):
        iso = (year + "-" + month + "-" + day + " " + time).str.strip().where(pd.to_numeric(month) <= 12, "")
        readings.append(_moments(iso.where(one != "", cells)))
    return np.array(readings)


def _moments(cells: Cells) -> Array:
    cells = cells.str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
    cells = cells.str.replace(r" (?:UTC|[A-Z]{1,3}T)\b(?<!OCT)(?![+-])", "", regex=True).where(cells.str.len() > 7, "")
    seconds = np.full(len(cells), np.nan)
    # The free format is slow, and would make a date of nearly anything.
    for form, wanted in (("ISO8601", True), ("mixed", cells.str.contains(_MONTH_OR_ISO).to_numpy())):
        left = np.isnan(seconds) & wanted
        moments = pd.to_datetime(cells[left], format=form, utc=True, errors="coerce").dt.as_unit("us")
        seconds[left] = (
            (moments - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds().where(moments.dt.year >= 1900)
        )
    return seconds


# For each role, the parser of each kind of cell. A column holds one kind.
_ROLES: dict[str, dict[str, Callable[[Cells], Array]]] = {
    "time": {"number": _numbers, "time as HH:MM:SS": _clocks, "date": _dates},
    "duration": {"number": _numbers, "time as HH:MM:SS": _clocks},
    "amount": {"number": _numbers, "size": lambda cells: _multiples(cells, "kmgt", "i?b?[cn]?")},
    "count": {"number": lambda cells: np.fmax(_numbers(cells), _multiples(cells, "km", "") * 1024**2)},
    "gpus": {"number": _numbers, "list such as gpu:2": _gpus},
}


class Column:
    """The `cells` of the given `lines`, read as one of the `_ROLES`. Missing cells become NaN."""

    def __init__(self, source: str, name: str, role: str, lines: Array, cells: Array) -> None:
        self.source, self.name, self.role, self.lines = source, name, role, lines
        self.cells = np.strings.strip(np.strings.strip(np.strings.strip(cells), '"'))
        self._readings, kinds = np.full((2, len(cells)), np.nan), np.zeros(len(cells), np.int8)
        for first in range(0, len(cells), CHUNK):
            self._parse(np.arange(first, min(first + CHUNK, len(cells))), kinds)

        names = list(_ROLES[role])
        telling = np.flatnonzero(np.any(np.abs(self._readings) > 0, axis=0))  # zero means the same in every unit
        self.kind = names[kinds[telling[0]]] if len(telling) else None
        for row in telling[kinds[telling] != kinds[telling[:1]]][:1]:
            raise self.error(row, f"is a {names[kinds[row]]}, but each cell above it is a {self.kind}.")
        unread = np.isnan(self._readings)
        self._against = [np.flatnonzero(unread[reading] & ~unread[1 - reading])[:1] for reading in (0, 1)]
        if all(map(len, self._against)):
            earlier, later = np.sort(np.concat(self._against))
            raise self.error(later, f"is not written like {self.cells[earlier]!r} in line {lines[earlier]}.")

    def error(self, row: int | np.integer, problem: str) -> InputError:
        place = f"{self.source}, line {self.lines[row]}, column {self.name!r}"
        return InputError(f"{place}: {self.cells[row][:60]!r} {problem}")

    @property
    def proven(self) -> int | None:
        """The only reading that fits every cell, if the other does not."""
        return 1 if len(self._against[0]) else 0 if len(self._against[1]) else None

    def values(self, stated: str | None, likely: int | None) -> Array:
        """In the reading that the user `stated`, or else the proven one, or else the `likely` one."""
        flag, names = ("--date-order", DATE_ORDERS) if self.kind == "date" else ("--decimal", DECIMALS)
        if stated is not None:
            for row in self._against[names.index(stated)]:
                raise self.error(row, f"does not agree with {flag} {stated}.")
            return self._readings[names.index(stated)]
        reading = likely if self.proven is None else self.proven
        if reading is None and (differs := np.abs(self._readings[0] - self._readings[1]) > 0).any():
            raise self.error(differs.argmax(), f"is ambiguous. Say {flag} {names[0]} or {flag} {names[1]}.")
        return self._readings[reading or 0]

    def _parse(self, rows: Array, kinds: Array) -> None:
        whole = np.strings.isdecimal(self.cells[rows]) & (np.strings.str_len(self.cells[rows]) < 20)
        self._readings[:, rows[whole]] = self.cells[rows[whole]].astype(float)
        left = pd.Series(self.cells[rows[~whole]].tolist(), rows[~whole], dtype=str)
        left = left[~left.str.lower().isin(_MISSING + _NO_LIMIT * (self.role == "duration"))]
        for kind, parse in enumerate(_ROLES[self.role].values()):
            if len(left):
                which, distinct = left.where(left.str.len() < 200, "").factorize()
                readings = parse(pd.Series(distinct))[..., which]
                self._readings[:, left.index] = np.where(np.abs(readings) < LARGEST, readings, np.nan)
                kinds[left.index] = kind
                left = left[np.isnan(self._readings[:, left.index]).all(axis=0)]
        if len(left):
            raise self.error(left.index[0], f"is not a {' or a '.join(_ROLES[self.role])}.")
