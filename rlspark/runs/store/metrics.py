"""metrics.csv: one record for each iteration."""

import csv
import io
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rlspark.errors import InputError

Record = dict[str, float]
REQUIRED = ("iteration", "steps", "seconds", "mean_return")
# Spark reads any other spelling as text, and with it the whole column.
_NOT_FINITE = {"nan": "NaN", "inf": "Inf", "-inf": "-Inf"}
# A control character in a name is written as Unicode's picture of it, so that the header stays one line.
_TO_PICTURES = {code: 0x2400 + code for code in range(0x20)}
_FROM_PICTURES = {picture: code for code, picture in _TO_PICTURES.items()}


def numbers_in(metrics: Mapping[str, Any]) -> Record:
    """The entries that are single numbers, as Python ints and floats."""
    record: Record = {}
    for name, value in metrics.items():
        if getattr(value, "shape", None) == ():
            value = np.asarray(value).item()
        if isinstance(value, numbers.Real):
            record[str(name)] = int(value) if isinstance(value, numbers.Integral) else float(value)
    return record


def as_text_cell(text: str) -> str:
    """`text` in a form that a spreadsheet does not run as a formula."""
    return f"'{text}" if text.lstrip("'").startswith(("=", "+", "-", "@", "\t", "\r")) else text


class MetricsTable:
    """Records and their CSV text. Each is formatted once, so a checkpoint late in a long run stays cheap."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.records: list[Record] = []
        self._columns = dict.fromkeys(REQUIRED)
        self._lines: list[str] = []
        for record in records:
            self.append(record)

    def append(self, record: Record) -> None:
        if not record.keys() <= self._columns.keys():
            self._columns.update(dict.fromkeys(record))
            self._lines = [self._line(earlier) for earlier in self.records]
        self.records.append(record)
        self._lines.append(self._line(record))

    def to_csv(self) -> bytes:
        header = io.StringIO()
        csv.writer(header, lineterminator="\n").writerow(map(_title, self._columns))
        return (header.getvalue() + "".join(self._lines)).encode(errors="backslashreplace")

    def _line(self, record: Record) -> str:
        cells = (str(record.get(column, "")) for column in self._columns)
        return ",".join(_NOT_FINITE.get(cell, cell) for cell in cells) + "\n"


def parse_metrics(content: bytes, source: str) -> list[Record]:
    records = []
    try:
        rows = csv.DictReader(io.StringIO(_with_whole_header(content.decode("utf-8-sig")), newline=""), strict=True)
        rows.fieldnames = [_name(title) for title in rows.fieldnames or ()]
        if missing := [column for column in REQUIRED if column not in rows.fieldnames]:
            raise ValueError(f"its first line lacks the columns {', '.join(missing)}")
        for row in rows:
            record = {name: _number(cell) for name, cell in row.items() if cell != ""}
            if record.keys() >= set(REQUIRED):
                records.append(record)
            elif record:
                raise ValueError(f"it needs a number under each of {', '.join(REQUIRED)}")
    except (ValueError, TypeError, AttributeError, csv.Error) as error:
        raise InputError(f"{source} is damaged at row {len(records) + 1}: {error}.") from error
    return records


def _title(name: str) -> str:
    return as_text_cell(name).translate(_TO_PICTURES)


def _name(title: str) -> str:
    text = title.translate(_FROM_PICTURES)
    return text[1:] if as_text_cell(text[1:]) == text else text


def _with_whole_header(text: str) -> str:
    """Formats 1 and 2 wrote a name's carriage return bare. It ends no line in a file whose rows have none."""
    header, _, rows = text.partition("\n")
    return text if "\r" in rows or not rows else f"{header.translate(_TO_PICTURES)}\n{rows}"


def _number(cell: str) -> float:
    return int(cell) if cell.lstrip("-").isdigit() else float(cell)
