"""Cuts a job log into rows of cells, each with the number of its line."""

import csv
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Literal

import chardet
import fsspec
import numpy as np

from rlspark.deeprm.joblog.headers import Field, Header
from rlspark.errors import InputError
from rlspark.policy.parameters import Array

MAX_LINES = 50_000_000
MAX_LINE_LENGTH = 100_000
SWF_WIDTH = 18
_ROWS_AT_ONCE = 500
# Other code pages read as cp1252, which keeps all that matters here: digits, separators and headers in ASCII.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252")
_ENCODING_SAMPLE = 65_536  # bytes
_TOTALS = ("Total", "Totals", "TOTAL", "Grand Total")  # no job's name, even in a row that looks like a job

Rows = Iterator[tuple[int, list[str]]]


def lines_of(path: str) -> Iterator[str]:
    try:
        with fsspec.filesystem("file").open(path, compression="infer") as stream:
            encoding = chardet.detect(stream.read(_ENCODING_SAMPLE), include_encodings=_ENCODINGS)["encoding"]
            stream.seek(0)
            text = io.TextIOWrapper(stream, encoding or "utf-8", errors="replace")
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE_LENGTH + 1), ""), 1):
                if "\0" in line:
                    raise InputError(f"{path}, line {number}: this is not text. Save a workbook as CSV first.")
                if len(line) > MAX_LINE_LENGTH:
                    raise InputError(f"{path}, line {number}: a line may have at most {MAX_LINE_LENGTH:,} characters.")
                if number > MAX_LINES:
                    raise InputError(f"{path} has more than {MAX_LINES:,} lines. Give a part of it.")
                yield line.rstrip("\x1a")
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read the job log {path}: {getattr(error, 'strerror', None) or error}.") from None


def columns_of(rows: Rows, positions: Collection[int]) -> tuple[Array, dict[int, Array]]:
    """The line numbers, and the text at each of these `positions`."""
    text = np.dtypes.StringDType()
    lines: list[Array] = [np.empty(0, int)]
    parts: dict[int, list[Array]] = {position: [np.empty(0, text)] for position in positions}
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        lines.append(np.array([line for line, _ in some]))
        for position, part in parts.items():
            part.append(np.array([row[position] for _, row in some], text))
    return np.concat(lines), {position: np.concat(parts.pop(position)) for position in list(parts)}


def swf_rows(source: str, lines: Iterable[str]) -> Rows:
    for line, text in enumerate(lines, 1):
        row = text.partition(";")[0].split()
        if row and not row[0].startswith("#"):
            if len(row) < SWF_WIDTH:
                raise InputError(f"{source}, line {line}, column {len(row) + 1}: an SWF row has {SWF_WIDTH} numbers.")
            yield line, row


def table_rows(source: str, header: Header, last: Field, first_line: int, lines: Iterator[str]) -> Rows:
    """The rows below `header` that describe jobs. Each reaches the column `last`."""
    width, arrival, name = len(header.cells), header.fields[header.times[0]].position, header.fields.get("name")
    top = next(lines, "")
    ruled = header.separator == " " and re.fullmatch(r"[-= ]+\n?", top) and len(top.split()) == width
    rest = chain([top], lines)
    for line, row in _aligned(source, top, first_line, rest) if ruled else _separated(source, header, first_line, rest):
        if len(row) != width or not row[arrival][:1].isdigit() or row[0].startswith("#") or row[0] in _TOTALS:
            if row == header.cells or _is_remark(row, width, arrival):
                continue
            if header.separator == "|" and name and len(row) > width:  # sacct does not escape a bar in a job's name
                del row[name.position : name.position + len(row) - width]
            if len(row) <= last.position:
                raise InputError(f"{source}, line {line}, column {last.name!r}: the row ends before this column.")
            # Between spaces an empty cell leaves no trace, and the cells after it would shift.
            if "".join(row[width:]).strip() or (header.separator == " " and len(row) < width):
                raise InputError(f"{source}, line {line}: the row has {len(row)} cells, and the header {width}.")
        yield line, row


def _separated(source: str, header: Header, first_line: int, lines: Iterable[str]) -> Rows:
    separator = header.separator
    quoting: Literal[0, 3] = csv.QUOTE_NONE if separator == "|" else csv.QUOTE_MINIMAL  # sacct quotes nothing
    lines = (f"{text.strip()}\n" for text in lines) if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=separator != "\t", strict=True)
    line = first_line
    try:
        for row in reader:
            yield line, row
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"{source}, line {line}: {error}. Check its quotation marks.") from None


def _aligned(source: str, rule: str, first_line: int, lines: Iterable[str]) -> Rows:
    """A table of fixed widths, which the `rule` below its header shows."""
    spans = [dashes.span() for dashes in re.finditer(r"\S+", rule)]
    for line, text in enumerate(lines, first_line):
        if not text.startswith("#"):
            if any(text[end : end + 1].strip() for _, end in spans):
                raise InputError(f"{source}, line {line}: the cells do not line up with the dashes below the header.")
            yield line, [text[start:end].strip() for start, end in spans]


def _is_remark(row: list[str], width: int, arrival: int) -> bool:
    """An empty row, a rule, a comment or a row of totals. A job whose first cell is an id such as #12 is none."""
    first = next((cell.strip().casefold() for cell in row if cell.strip(" \t\u00a0-=")), "")
    is_job = len(row) == width and arrival > 0 and row[arrival][:1].isdigit()
    return not first or first in ("total", "totals", "grand total", "sum") or (first.startswith("#") and not is_job)
