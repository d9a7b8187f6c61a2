"""Reads a job log: a table with a header, such as Slurm's, or the Standard Workload Format (SWF)."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from rlspark.deeprm.joblog.columns import Column, Parsed, parse_columns
from rlspark.deeprm.joblog.headers import Field, Header, header_in, no_header, resources_in
from rlspark.deeprm.joblog.rows import SWF_WIDTH, columns_of, lines_of, swf_rows, table_rows
from rlspark.deeprm.joblog.trace import Trace
from rlspark.deeprm.simulation.jobs import MAX_RESOURCES
from rlspark.errors import InputError
from rlspark.policy.parameters import Array

HEADER_WITHIN = 1000
HOUR = 3600
_SWF_FIELDS = {
    1: "submit time",
    3: "run time",
    4: "processors",
    7: "requested processors",
    8: "requested time",
    10: "status",
}
_SWF_PARTIAL_RUNS = (2, 3, 4)  # pieces of a job that another line sums up
_SPREADSHEET_DAYS = (32_874, 54_789)  # 1990 to 2050
_EPOCH_MILLISECONDS = 1e11


class Log(NamedTuple):
    """Every job, in the file's order. Times are in seconds, and NaN marks what the file does not know."""

    line: Array
    arrival: Array
    duration: Array
    demand: Array  # [resource, row]
    estimate: Array | None  # read only with `estimates`
    names: list[str]  # of the arrival, the duration and each resource
    notes: list[str]
    capacity: tuple[float, ...] | None = None


def read_log(trace: Trace) -> Log:
    lines = lines_of(trace.path)
    top = list(islice(lines, HEADER_WITHIN))
    if not any(line.strip() for line in top):
        raise InputError(f"The job log {trace.path} is empty.")
    first_row = next((line.split() for line in top if line.strip() and line.lstrip()[0] not in ";#"), [])
    if ".swf" in trace.path.lower()[-8:] or (len(first_row) == SWF_WIDTH and all(map(str.isdecimal, first_row[:2]))):
        return _read_swf(trace, top, lines)
    for number, line in enumerate(top, 1):
        if header := header_in(line, trace.named):
            return _read_table(trace, header, number, chain(top[number:], lines))
    raise no_header(trace.path, top, trace.named)


def _read_swf(trace: Trace, top: list[str], rest: Iterator[str]) -> Log:
    if trace.named or trace.resource_columns:
        raise InputError(f"{trace.path} is in the Standard Workload Format, whose columns are fixed. Name none.")
    lines, text = columns_of(swf_rows(trace.path, chain(top, rest)), _SWF_FIELDS)
    columns = [
        Column(trace.path, f"{at + 1} ({name})", "count", lines, text.pop(at)) for at, name in _SWF_FIELDS.items()
    ]
    known = (np.where(values < 0, np.nan, values) for values, _ in parse_columns(trace, columns, "point"))
    arrival, duration, given, asked, estimate, status = known
    duration[np.isin(status, _SWF_PARTIAL_RUNS)] = np.nan
    stated = re.search(r"^\s*;\s*MaxProcs\s*:\s*([1-9]\d{0,15})", "".join(top), re.IGNORECASE | re.MULTILINE)
    demand, capacity = np.where(given > 0, given, asked)[None], (float(stated[1]),) if stated else None
    names = list(_SWF_FIELDS.values())[:3]
    return Log(lines, arrival, duration, demand, estimate if trace.estimates else None, names, [], capacity)


def _read_table(trace: Trace, header: Header, header_line: int, rest: Iterator[str]) -> Log:
    place, known = f"{trace.path}, line {header_line}", header.fields
    resources = resources_in(header, trace.resource_columns)
    if not 0 < len(resources) <= MAX_RESOURCES:
        raise InputError(
            f"{place}: {len(resources)} resource columns among {header.cells[:30]}. "
            f"Name 1 to {MAX_RESOURCES} with --resource-columns."
        )
    if trace.estimates and "estimate" not in known:
        raise InputError(f"{place}: no requested times among {header.cells[:30]}. Name them with --estimate-column.")
    times = {role: known[role] for role in (*header.times, *["estimate"] * trace.estimates)}
    roles = {field: "duration" if role in ("duration", "estimate") else "time" for role, field in times.items()}
    roles |= {field: field.holds for field in resources}
    for field in roles:
        if sum(cell.strip().casefold() == field.name.casefold() for cell in header.cells) > 1:
            raise InputError(f"{place}: two columns are named {field.name!r}. Rename one.")

    wanted = [*roles, *(known[role] for role in ("id", "cpus", "nodes") if role in known)]
    rows = table_rows(trace.path, header, max(wanted), header_line + 1, rest)
    lines, text = columns_of(rows, {field.position for field in wanted})
    notes = [] if "arrival" in times else [f"With no submit times, jobs arrive at their {times['start'].name!r}."]
    if "id" in known and (steps := _job_steps(trace.path, lines, text[known["id"].position])).any():
        lines, text = lines[~steps], {position: cells[~steps] for position, cells in text.items()}
        notes.append(f"{steps.sum():,} job steps were left out.")

    def column(field: Field, role: str) -> Column:
        return Column(trace.path, field.name, role, lines, text[field.position])

    columns = {field: column(field, role) for field, role in roles.items()}
    usual_decimal = "point" if header.separator == "," else None
    parsed = dict(zip(columns, parse_columns(trace, list(columns.values()), usual_decimal), strict=True))
    for field, (values, kind) in parsed.items():
        if roles[field] != "time" and np.any(values < 0):
            raise columns[field].error(np.argmax(values < 0), "is negative. Leave it empty if it is unknown.")
        for suffix, role in (("c", "cpus"), ("n", "nodes")):  # Slurm's memory for each core, and for each node
            if kind == "size" and (each := np.strings.endswith(columns[field].cells, suffix)).any():
                if role not in known:
                    raise columns[field].error(each.argmax(), f"needs the job's number of {role}. Add N{role.upper()}.")
                [counts] = parse_columns(trace, [column(known[role], "count")], "point")
                values[each] *= counts.values[each]

    stated = any(times[role].seconds not in (None, 1) and parsed[times[role]].kind == "number" for role in header.times)
    seconds = {role: _seconds(trace, field, columns[field], parsed[field], stated) for role, field in times.items()}
    if "duration" not in seconds:
        end = times["end"]
        seconds["duration"] = _elapsed(trace, seconds["start"], seconds["end"], columns[end], parsed[end].kind, notes)
    names = [field.name for field in (times[header.times[0]], times[header.times[-1]], *resources)]
    demand = np.stack([parsed[field].values for field in resources])
    return Log(lines, seconds[header.times[0]], seconds["duration"], demand, seconds.get("estimate"), names, notes)


def _job_steps(source: str, lines: Array, cells: Array) -> Array:
    """Which rows are Slurm's steps, such as 7.batch and 7.0 below job 7. PBS's 7.server is a job."""
    ids = pd.Series(cells.tolist(), dtype=str).str.strip(' "')
    dotted = ids.str.contains(".", regex=False)
    jobs, _ = ids.str.replace(r"\..*", "", regex=True).factorize()
    steps = dotted & np.isin(jobs, jobs[~dotted])
    if (cut := ids.str.endswith("+") & ~dotted & ids.duplicated()).any():
        raise InputError(
            f"{source}, line {lines[cut.argmax()]}: the id {ids[cut.argmax()]!r} is cut short, so it may be a job or a "
            "step. Export with `sacct --allocations --parsable2`."
        )
    return np.asarray(steps | ids.str.endswith((".batch", ".extern")))


def _seconds(trace: Trace, field: Field, column: Column, parsed: Parsed, others_have_units: bool) -> Array:
    values, kind = parsed
    if kind == "date" and trace.timezone:  # of an hour that comes twice, the first is taken
        local = pd.to_datetime(values, unit="s")
        zoned = local.tz_localize(trace.timezone, ambiguous=np.ones(len(local), bool), nonexistent="shift_forward")
        has_offset = pd.Series(column.cells.tolist(), dtype=str).str.contains(r":\d\d.*(?:Z|UTC|GMT|[+-]\d\d:?\d*)$")
        return np.where(has_offset, values, values + (zoned.tz_convert(None) - local).total_seconds())
    if kind != "number":
        return values
    if field.seconds is None:
        known = values[~np.isnan(values)]
        days = _SPREADSHEET_DAYS[0] < known.min() and known.max() < _SPREADSHEET_DAYS[1] and np.any(known % 1)
        unlike_seconds = column.role == "time" and (days or known.min() > _EPOCH_MILLISECONDS)
        if others_have_units or unlike_seconds or field.name.casefold() == "timelimit":  # Slurm's is in minutes
            problem = (
                f"is a number whose unit is unclear. Call the column '{field.name} (s)', or (ms), (min), (h), (days)."
            )
            raise column.error(int(np.nanargmax(values)), problem)
    return values * (field.seconds or 1)


def _elapsed(trace: Trace, start: Array, end: Array, column: Column, kind: str | None, notes: list[str]) -> Array:
    """In local time, a job seems to end before it starts if the clocks go back an hour while it runs."""
    duration = end - start
    if len(backwards := np.flatnonzero(duration < 0)):
        when = pd.to_datetime(end[backwards], unit="s", errors="coerce", utc=True).tz_convert(trace.timezone)
        autumn_night = when.month.isin([3, 4, 9, 10, 11]) & when.hour.isin([23, 0, 1, 2, 3])  # in either hemisphere
        for row in backwards[~(autumn_night & (duration[backwards] > -HOUR) & (kind == "date"))]:
            raise column.error(row, "is before the job's start.")
        duration[backwards] += HOUR
        notes.append(f"{len(backwards):,} jobs that end before they start gained the hour by which clocks go back.")
        notes += [] if trace.timezone else ["Other times across the change are an hour off without --timezone."]
    return duration
