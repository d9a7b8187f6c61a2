"""The parsers of a job log's cells, one for each kind. Each gives NaN for a cell that is not of its kind."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from rlspark.policy.parameters import Array


class Spelling(NamedTuple):
    """How to read 1,234 and 01/02/2024."""

    decimal: str
    date_order: str


_ASCII = {"\u2212": "-", **dict.fromkeys("'\u2019\u00a0\u202f\u2009", " ")}
_WITH_POINT = {"point": str.maketrans(_ASCII), "comma": str.maketrans(_ASCII | {",": ".", ".": ","})}
# Digits are grouped in threes, or 1,5 would pass for 15.
_NUMBER = r"[+-]?(?:\d*|[1-9]\d{0,2}(?:,\d{3})+|\d{1,3}(?: \d{3})+)(?:\.\d*)?(?:[eE][+-]?\d+)?"
_YEAR_LAST = r"^(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{4}|\d\d)(?:[ T,]+|$)"
_YEAR_FIRST = {"dmy": r"\3-\2-\1 ", "mdy": r"\3-\1-\2 "}
# pandas makes a date of nearly anything, so a cell must begin with a year and a month, or name its month.
_DATE = r"(?i)^\d{4}(?:[ ./-](?:0?[1-9]|1[0-2])[ ./-]\d|\d{4}T)|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"


def _numbers(cells: pd.Series, spelling: Spelling) -> Array:
    cells = cells.str.translate(_WITH_POINT[spelling.decimal])
    ungrouped = cells.where(cells.str.fullmatch(_NUMBER), "").str.replace("[, ]", "", regex=True)
    return np.asarray(pd.to_numeric(ungrouped, errors="coerce"), float)


def _multiples(cells: pd.Series, spelling: Spelling, prefixes: str, suffix: str) -> Array:
    """Numbers with a binary prefix, in units of the second of `prefixes`."""
    parts = cells.str.lower().str.extract(rf"^(.*\d) ?([{prefixes}]){suffix}$").fillna("")
    powers = np.strings.find(prefixes, parts[1].to_numpy(str)) - 1
    return np.asarray(_numbers(parts[0], spelling) * 1024.0**powers)


def _megabytes(cells: pd.Series, spelling: Spelling) -> Array:
    return _multiples(cells, spelling, "kmgt", "i?b?[cn]?")


def _counts(cells: pd.Series, spelling: Spelling) -> Array:
    """Slurm writes 1,024 as 1K."""
    counts: Array = np.fmax(_numbers(cells, spelling), _multiples(cells, spelling, "km", "") * 1024**2)
    return counts


def _gpus(cells: pd.Series, spelling: Spelling) -> Array:
    """From Slurm's lists, such as gpu:v100:2 and cpu=4,gres/gpu=2."""
    count = cells.str.extract(r"\bgpu(?::[^:=,]+)?[:=](\d+)(?![\w.])")[0].astype(float)
    return np.asarray(count.where(cells.str.contains("gpu"), 0))


def _clocks(cells: pd.Series, spelling: Spelling) -> Array:
    """Seconds, from Slurm's [D-]HH:MM:SS or Python's "D days, HH:MM:SS"."""
    parts = cells.str.extract(r"^(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]\d):([0-5]\d)(?:[.,](\d+))?$")
    parts[0] = parts[0].fillna("0")
    parts[4] = "0." + parts[4].fillna("0")
    return np.asarray(parts.to_numpy(float) @ [86400, 3600, 60, 1, 1])


def _dates(cells: pd.Series, spelling: Spelling) -> Array:
    """Seconds since 1970. A time without an offset counts as UTC."""
    # With the year first, pandas never swaps the day and the month, and it takes its fast path.
    cells = cells.str.replace(_YEAR_LAST, _YEAR_FIRST[spelling.date_order], regex=True).str.strip()
    cells = cells.str.replace(r"^(69|[7-9]\d)(-\d)", r"19\1\2", regex=True)
    cells = cells.str.replace(r"^(\d\d-\d)", r"20\1", regex=True)
    cells = cells.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    cells = cells.str.replace(r" (?:UTC|[A-Z]{1,3}T)\b(?<!OCT)(?![+-])", "", regex=True)  # a name gives no offset
    moments = pd.to_datetime(cells.where(cells.str.contains(_DATE)), format="mixed", utc=True, errors="coerce")
    seconds = (moments.dt.as_unit("us") - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds()
    return np.asarray(seconds.where(moments.dt.year >= 1900))  # a date with no year gets the year 1


# For each role of a column, the parser of each kind of cell.
PARSERS: dict[str, dict[str, Callable[[pd.Series, Spelling], Array]]] = {
    "time": {"number": _numbers, "time as HH:MM:SS": _clocks, "date": _dates},
    "duration": {"number": _numbers, "time as HH:MM:SS": _clocks},
    "amount": {"number": _numbers, "size": _megabytes},
    "count": {"number": _counts},
    "gpus": {"number": _numbers, "list such as gpu:2": _gpus},
}
