"""Reads a table of numbers from text, with or without a header."""

import csv
import re
from itertools import zip_longest

import chardet
import numpy as np

from rlspark.errors import InputError
from rlspark.sim.simulation import Array

# The likeliest first: a file with semicolons may have decimal commas too.
_SEPARATORS, _SEPARATOR_SAMPLE = "\t;|, ", 1000
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)


def read_table(name: str, content: bytes, least_width: int) -> tuple[list[str] | None, Array]:
    """The titles, and the columns that hold numbers. A line above them with under `least_width` cells is a caption."""
    rows = _rows(content)
    first = next((line for line, cells in rows.items() if _count_numbers(cells) >= least_width), None)
    if first is None:
        raise InputError(f"{name} has no frames. Each row needs x, y, z, a quaternion and the joints' angles.")
    above = [cells for line, cells in rows.items() if line < first and sum(map(bool, cells)) >= least_width]
    # Of a header and a row of units under it, the header has more distinct cells.
    header = max(above, key=lambda cells: len(set(cells)), default=None)
    rows = {line: cells for line, cells in rows.items() if line >= first and not _is_comment(cells)}
    if (titled := [cell for cell in rows[first] if cell]) == list(map(str, range(len(titled)))):
        skipped = rows.pop(first)[0] == ""  # pandas numbers its columns so, and leaves its index with no title.
        rows = {line: cells[skipped:] for line, cells in rows.items()}
    columns = list(zip_longest(*rows.values(), fillvalue=""))
    titles = [*(header or ()), *[""] * len(columns)]
    kept = [at for at, cells in enumerate(columns) if any(map(_NUMBER.fullmatch, cells)) and (titles[at] or not header)]
    table = [[_number(name, line, cell) for line, cell in zip(rows, columns[at], strict=True)] for at in kept]
    return header and [titles[at] for at in kept], np.array(table, ndmin=2).T


def _rows(content: bytes) -> dict[int, list[str]]:
    """The cells of each line that has any, by its number."""
    text = content.decode(chardet.detect(content)["encoding"] or "utf-8", errors="replace")
    lines, sniffer = [line.strip(" ") for line in text.splitlines()], csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    # With the space, a line that has no separator of its own has one too.
    separator = sniffer.sniff(max(lines, key=len, default="")[:_SEPARATOR_SAMPLE] + " ", _SEPARATORS).delimiter
    lines[:1] = [line.removeprefix("# ") for line in lines[:1]]  # as NumPy writes a header
    split = (next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines)
    return {line: [cell.strip() for cell in cells] for line, cells in enumerate(split, 1) if "".join(cells).strip()}


def _is_comment(cells: list[str]) -> bool:
    """A spreadsheet's error, such as #DIV/0!, starts as one does."""
    return cells[0].startswith("#") and not _count_numbers(cells[1:])


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _number(name: str, line: int, cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise InputError(f"{name}, line {line}: {cell!r} is no number. A frame needs one in each column.") from None
