"""A job log's path, and how to read it."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Annotated, Any, Literal, TypeAlias
from zoneinfo import available_timezones

from msgspec import Meta

from rlspark.errors import InputError, unknown_name
from rlspark.settings import Positive, Settings, Share, setting

MAX_WINDOW = 2000


@dataclass(frozen=True)
class Trace(Settings):
    """A job log in CSV or SWF, and how to read it.

    Cells may be separated by commas, semicolons, tabs, bars or spaces, in UTF-8, UTF-16 or a Windows code page. Title
    rows, empty rows, `#` comments, a row of totals, decimal commas and thousands separators are accepted. Use one
    spelling within a column. An arrival is seconds or a date, a duration is seconds or `[D-]HH:MM:SS`, and a demand is
    a number or a size such as `4G`, which becomes megabytes. A header such as `runtime (min)` or `submit_ms` sets a
    unit. With no submit times, jobs arrive at their start. SWF has processors only.

    Slurm's table of fixed widths is read too, with memory such as `2000Mc` and counts such as `1K`. Its job steps are
    left out. For its GPUs, name `AllocTRES` or `ReqGRES` in `resource_columns`. Give `timezone`, or times across a
    clock change are an hour off. A job that ends before it starts on a night when clocks may go back gains an hour.

    A job with no arrival, duration or demand is skipped and counted, as are SWF's partial runs. One unknown demand
    among several counts as 0. Any other bad cell is refused by line and column, and so are 01/02/2024 and 1.234 where
    the file does not show how to read them. In a comma-separated file, an undecided number has a decimal point.

    A log may have 50,000,000 lines of 100,000 characters, with its header in the first 1,000, and one comparison may
    have 10,000,000 jobs.
    """

    path: str
    arrival_column: str | None = setting(None, "The header of the submit times, where no usual name applies.")
    duration_column: str | None = setting(None, "The header of the run times.")
    resource_columns: tuple[str, ...] = setting((), "The headers of the demands.")
    date_order: Literal["dmy", "mdy"] | None = setting(None, "For dates such as 01/02/2024.")
    decimal: Literal["point", "comma"] | None = setting(None, "For numbers such as 1.234.")
    capacity: tuple[Positive, ...] | None = setting(
        None, "Of each resource, in the log's units. By default SWF's MaxProcs, or else the largest demand."
    )
    tick: Annotated[float, Meta(ge=1e-9, le=1e20)] | None = setting(
        None, "Seconds in a tick. By default the fewest that leave 99% of the jobs unclipped."
    )
    holdout: Share = setting(
        0.2,
        "The share of the jobs, at the log's end, that training never sees. No test may exceed its run's share.",
    )
    window: Annotated[int, Meta(ge=1, le=MAX_WINDOW)] = setting(
        100, "Consecutive jobs in a job set of ticks, up to 2,000. Each starts on an empty cluster."
    )
    _: KW_ONLY
    start_column: str | None = setting(None, "The header of the start times, in a log with no run times.")
    end_column: str | None = setting(None, "The header of the end times.")
    estimate_column: str | None = setting(None, "The header of the requested times.")
    estimates: bool = setting(False, "Replayed schedulers see the requested times, and not the true ones.")
    timezone: str | None = setting(None, "Of dates with no offset, such as Europe/Berlin. By default UTC.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.path, str | os.PathLike):
            raise InputError(f"A trace is the path of a job log, not {self.path!r}.")
        object.__setattr__(self, "path", os.path.expanduser(self.path))
        if self.timezone is not None and self.timezone not in available_timezones():
            raise InputError(f"timezone must be a name such as Europe/Berlin, not {self.timezone!r}.")

    @property
    def named(self) -> dict[str, str]:
        """The column names that the user gave, by role."""
        roles = ("arrival", "duration", "start", "end", "estimate")
        return {role: name for role in roles if (name := getattr(self, f"{role}_column"))}


TraceSource: TypeAlias = Trace | Mapping[str, object] | str | os.PathLike[str]


def as_trace(source: TraceSource, capacity: Any = None) -> Trace:
    if not isinstance(source, Trace):
        options: Mapping[str, Any] = source if isinstance(source, Mapping) else {"path": source}
        known = [field.name for field in fields(Trace)]
        for name in options.keys() - known:
            raise unknown_name("trace option", str(name), known)
        source = Trace(**{"path": "", **options})
    return source if capacity is None else replace(source, capacity=capacity)
