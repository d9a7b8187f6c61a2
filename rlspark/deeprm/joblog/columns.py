"""Turns the columns of a job log into numbers, or names the cell that stands in the way."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rlspark.deeprm.joblog.cells import PARSERS, Spelling
from rlspark.deeprm.joblog.spelling import DATE_ORDER, DECIMAL, Convention
from rlspark.deeprm.joblog.trace import Trace
from rlspark.errors import InputError
from rlspark.policy.parameters import Array

LARGEST = 1e20
LONGEST_CELL = 200
ROWS_AT_ONCE = 50_000
_MISSING = ["", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "\\n", "0?"]
_NO_LIMIT = ["unlimited", "partition_limit", "invalid"]


class Parsed(NamedTuple):
    values: Array  # NaN where a cell is missing
    kind: str | None  # None if every cell is 0 or missing


class Column:
    """The `cells` of the given `lines`, in one of the roles of `PARSERS`."""

    def __init__(self, source: str, name: str, role: str, lines: Array, cells: Array) -> None:
        self.source, self.name, self.role, self.lines = source, name, role, lines
        self.cells = np.strings.strip(np.strings.strip(np.strings.strip(cells), '"'))
        # Most cells of most logs are whole numbers, which need no parser.
        self._is_whole = np.strings.isdecimal(self.cells) & (np.strings.str_len(self.cells) < 20)
        conventions = (DECIMAL, DATE_ORDER) if role == "time" else (DECIMAL,)
        self.proofs = {each: each.proven_by(self.cells[~self._is_whole]) for each in conventions}

    def error(self, row: int | np.integer, problem: str) -> InputError:
        place = f"{self.source}, line {self.lines[row]}, column {self.name!r}"
        return InputError(f"{place}: {self.cells[row][:60]!r} {problem}")

    def choice(self, convention: Convention, stated: str | None, likely: str | None) -> str:
        """What the user `stated`, or else what a cell proves, or else what is `likely`."""
        if proof := self.proofs.get(convention):
            proven, cell = proof
            if stated not in (None, proven):
                raise self.error(self._row_of(cell), f"does not agree with {convention.flag} {stated}.")
            return proven
        if known := stated or likely:
            return known
        first, second = convention.choices
        if convention in self.proofs:
            for cell in filter(convention.ambiguous.match, self.cells[~self._is_whole]):
                advice = f"Say {convention.flag} {first} or {convention.flag} {second}."
                raise self.error(self._row_of(cell), f"is ambiguous. {advice}")
        return first

    def parse(self, spelling: Spelling) -> Parsed:
        values, kinds = np.full(len(self.cells), np.nan), np.zeros(len(self.cells), np.int8)
        for first in range(0, len(values), ROWS_AT_ONCE):
            self._parse_rows(np.arange(first, min(first + ROWS_AT_ONCE, len(values))), spelling, values, kinds)

        names = list(PARSERS[self.role])
        telling = np.flatnonzero(np.abs(values) > 0)  # zero means the same in every unit
        kind = names[kinds[telling[0]]] if len(telling) else None
        for row in telling[kinds[telling] != kinds[telling[:1]]][:1]:
            raise self.error(row, f"is a {names[kinds[row]]}, but each cell above it is a {kind}.")
        return Parsed(values, kind)

    def _parse_rows(self, rows: Array, spelling: Spelling, values: Array, kinds: Array) -> None:
        whole, others = rows[self._is_whole[rows]], rows[~self._is_whole[rows]]
        values[whole] = self.cells[whole].astype(float)
        left = pd.Series(self.cells[others].tolist(), others, dtype=str)
        left = left[~left.str.lower().isin(_MISSING + _NO_LIMIT * (self.role == "duration"))]
        for kind, parse in enumerate(PARSERS[self.role].values()):
            if len(left):
                which, distinct = left.where(left.str.len() < LONGEST_CELL, "").factorize()
                parsed = parse(pd.Series(distinct), spelling)[which]
                values[left.index] = np.where(np.abs(parsed) < LARGEST, parsed, np.nan)
                kinds[left.index] = kind
                left = left[np.isnan(values[left.index])]
        if len(left):
            raise self.error(left.index[0], self._fault(left.iloc[0]))

    def _fault(self, cell: str) -> str:
        for convention, proof in self.proofs.items():
            own = convention.proven_by([cell])
            if proof and own and own[0] != proof[0]:
                return f"is not written like {proof[1]!r} in line {self.lines[self._row_of(proof[1])]}."
        return f"is not a {' or a '.join(PARSERS[self.role])}."

    def _row_of(self, cell: str) -> int:
        return int(np.argmax(self.cells == cell))


def parse_columns(trace: Trace, columns: Sequence[Column], usual_decimal: str | None) -> list[Parsed]:
    """A column that does not show its spelling follows the others, if they agree."""
    decimal = _proven(DECIMAL, columns) or usual_decimal
    date_order = _proven(DATE_ORDER, columns)
    parsed = []
    for column in columns:
        spelling = Spelling(
            decimal=column.choice(DECIMAL, trace.decimal, decimal),
            date_order=column.choice(DATE_ORDER, trace.date_order, date_order),
        )
        parsed.append(column.parse(spelling))
    return parsed


def _proven(convention: Convention, columns: Sequence[Column]) -> str | None:
    choices = {proof[0] for column in columns if (proof := column.proofs.get(convention))}
    return choices.pop() if len(choices) == 1 else None
