"""Finds a job log's header row, and in it the columns that matter."""

import csv
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rlspark.errors import InputError, unknown_name

SEPARATORS = ",;\t|"
_SEPARATOR_SAMPLE = 1000  # characters
_SECONDS = {
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "seconds", "ticks"), 1.0),
    **dict.fromkeys(("min", "mins", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hours"), 3600.0),
    **dict.fromkeys(("d", "days"), 86400.0),
}
_WHEN = "(job|time)?({})(time|timestamp|ts|at|date|tick)?"
# For each role, the better names first.
_NAMES = {
    "arrival": (_WHEN.format("arriv(al|e|ed)|submi(t|tted|ssion)|queued|creat(ed|ion)"), "time(stamp)?|tick"),
    "duration": ("(job)?(duration|runtime|elapsed(time|raw)?|exec(ution)?time)", "walltime|(job)?(length|len)"),
    "start": (_WHEN.format("start(ed)?|begin|launch(ed)?"), _WHEN.format("scheduled?")),
    "end": (_WHEN.format("end(ed)?|finish(ed)?|complet(ed|ion)|stop(ped)?"), _WHEN.format("delet(ed|ion)")),
    "estimate": ("timelimit(raw)?|(req(uested)?|estimated)(wall|run)?(time|duration)|(wall|run)?timereq|estimate",),
    "id": ("jobid(raw)?",),
    "name": ("jobname",),
    "cpus": ("ncpus|alloccpus", "reqcpus|cpus?|cores"),
    "nodes": ("nnodes|allocnodes", "reqnodes|nodes"),
}
_COUNTED = "v?cpus?|cpucores|cores?|procs?|processors?|nodes?|gpus?"
_RESOURCE = re.compile(
    "(n|num|numberof|alloc|allocated|req|requested|plan)?"
    f"({_COUNTED}|mem|memory|ram|disk|io|net|network|demand|res|resource|r)"
    r"(\d+|[kmgt]i?b|req|request|requested|alloc|demand|count|num|cpu|mem|memory|gpu|(?<=cpu)milli)?"
)


class Field(NamedTuple):
    position: int
    name: str
    seconds: float | None  # in one unit, where the header names it

    @property
    def holds(self) -> str:
        """The role of a resource's cells. In a count, 1K is 1,024. In an amount, it is a size."""
        name = self.name.casefold()
        is_count = re.search(_COUNTED, name) and not re.search("mem|ram|disk", name)
        return "gpus" if name.endswith(("gres", "tres")) else "count" if is_count else "amount"


class Header(NamedTuple):
    separator: str
    cells: list[str]
    fields: dict[str, Field]  # by role, for the roles that the header has
    times: tuple[str, ...]  # the roles that give the arrival and the duration


def split(line: str) -> tuple[str, list[str]]:
    """The line's separator and its cells. Spaces separate the cells of a line that has no other separator."""
    sniffer = csv.Sniffer()
    sniffer.preferred = []  # or a comma in one column's name would win over all the semicolons
    try:
        separator = sniffer.sniff(line[:_SEPARATOR_SAMPLE], SEPARATORS).delimiter
    except csv.Error:
        separator, line = " ", line.strip()
    return separator, next(csv.reader([line], delimiter=separator, skipinitialspace=separator != "\t"), [])


def header_in(line: str, named: Mapping[str, str]) -> Header | None:
    """The header, if `line` is one. `named` holds the column names that the user gave, by role."""
    separator, cells = split(line)
    if separator == " " and re.search("[,;:|]", line):  # a title, such as "Report: start and end of each job"
        return None
    fields = {role: field for role in _NAMES if (field := _find(cells, role, named.get(role)))}
    by_duration = "duration" in named or ("duration" in fields and not named.keys() & {"start", "end"})
    # A log with no submit times is taken to have started each job at once.
    first = "arrival" if "arrival" in fields else "start"
    times = (first, "duration") if by_duration else (first, "start", "end")
    return Header(separator, cells, fields, times) if fields.keys() >= {*times, *named} else None


def no_header(source: str, lines: Sequence[str], named: Mapping[str, str]) -> InputError:
    # Spaces also separate the words of a title, so any other separator comes first.
    _, cells = max(map(split, lines), key=lambda row: (row[0] != " ", len(row[1])))
    names = [cell.strip()[:40] for cell in cells if cell.strip()][:30]
    for role, name in named.items():
        if not _find(cells, role, name):
            return InputError(f"{source}: {unknown_name('column', name, names)}")
    return InputError(
        f"{source} has no header with columns for the arrival and the duration; its fullest row is {names}. Add a "
        "header such as arrival,duration,cpu,memory, or give --arrival-column, and --duration-column or "
        "--start-column and --end-column."
    )


def resources_in(header: Header, names: Sequence[str]) -> list[Field]:
    """The columns of these `names` or, if there are none, those with a resource's usual name."""
    for name in names:
        if not _named(header.cells, name):
            raise unknown_name("resource column", name, [cell.strip() for cell in header.cells])
    taken = {header.fields[role].position for role in header.times}
    return [_named(header.cells, name)[0] for name in names] or [
        Field(position, cell.strip(), None)
        for position, cell in enumerate(header.cells)
        if position not in taken and _RESOURCE.fullmatch(_key_and_unit(re.sub(r"[(\[].*", "", cell))[0])
    ]


def _key_and_unit(name: str) -> tuple[str, float | None]:
    """'Run time (min)' and 'runtime_min' both give ('runtime', 60)."""
    words = re.findall(r"[^\W_]+", name.casefold())
    if len(words) > 1 and words[-1] in _SECONDS:
        return "".join(words[:-1]), _SECONDS[words[-1]]
    return "".join(words), 60.0 if words == ["timelimitraw"] else None


def _named(cells: list[str], name: str) -> list[Field]:
    key, unit = _key_and_unit(name)
    fields = [Field(position, cell.strip(), _key_and_unit(cell)[1] or unit) for position, cell in enumerate(cells)]
    exact = [field for field in fields if field.name == name]
    return exact or [field for field in fields if _key_and_unit(field.name)[0] == key]


def _find(cells: list[str], role: str, name: str | None) -> Field | None:
    if name:
        return next(iter(_named(cells, name)), None)
    for pattern in _NAMES[role]:
        for position, cell in enumerate(cells):
            key, unit = _key_and_unit(cell)
            if re.fullmatch(pattern, key):
                return Field(position, cell.strip(), unit)
    return None
