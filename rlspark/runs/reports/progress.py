"""What a run shows as it goes: a bar on a terminal, a live line in a notebook, plain lines elsewhere."""

import html
import math
import sys
import time
from typing import Protocol

from tqdm import tqdm

from rlspark.runs.store.metrics import Record
from rlspark.runtime.current import Tasks

LINE_SECONDS = 5.0
REDRAW_SECONDS = 0.25


class Progress:
    """Shows steps a second, the latest return and the time left. A labelled run keeps to plain lines."""

    def __init__(self, column: str, total: int, first: Record, label: str = "") -> None:
        self._column, self._total, self._label = column, total, label
        self._first = self._latest = self._last_shown = first
        self._started, self._shown = time.monotonic(), -math.inf
        self._return = math.nan
        self._cell = None if label else _notebook_cell()
        self._bar = None
        if not label and self._cell is None and sys.stderr.isatty():
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            self._bar = tqdm(total=total, initial=first[column], desc="starting", bar_format=layout, dynamic_ncols=True)

    def update(self, record: Record) -> None:
        self._latest = record
        if not math.isnan(record["mean_return"]):
            self._return = record["mean_return"]
        plain = self._bar is None and self._cell is None
        if time.monotonic() - self._shown >= (LINE_SECONDS if plain else REDRAW_SECONDS):
            self._show()

    def close(self) -> None:
        if self._latest is not self._last_shown:
            self._show()
        if self._bar is not None:
            self._bar.close()

    def _show(self) -> None:
        self._shown, self._last_shown = time.monotonic(), self._latest
        elapsed, position = self._shown - self._started, self._latest[self._column]
        done, gained = min(position, self._total), position - self._first[self._column]
        rate = (self._latest["steps"] - self._first["steps"]) / elapsed
        left = tqdm.format_interval((self._total - done) * elapsed / gained) if gained else "?"
        latest = "no episode yet" if math.isnan(self._return) else f"return {self._return:,.1f}"
        unit = "steps" if self._column == "steps" else "iterations"
        text = f"{self._label}{position:,}/{self._total:,} {unit}, {rate:,.0f} steps/s, {latest}, {left} left"
        if self._cell is not None:
            bar = f'<progress value="{done}" max="{self._total}"></progress> {html.escape(text)}'
            self._cell.update({"text/html": bar, "text/plain": text}, raw=True)
        elif self._bar is not None:
            self._bar.n = done
            self._bar.set_description_str(text)
        else:
            sys.stderr.write(text + "\n")
            sys.stderr.flush()


class _Output(Protocol):
    def update(self, content: dict[str, str], /, *, raw: bool) -> None: ...


def _notebook_cell() -> _Output | None:
    """A handle on a new output of the running notebook cell, or None outside a notebook."""
    ipython = sys.modules.get("IPython")
    if ipython is None or not hasattr(ipython.get_ipython(), "kernel"):
        return None
    output: _Output = ipython.display.display({"text/plain": "starting"}, raw=True, display_id=True)
    return output


class UsageMeter:
    """What a context's workers and pipeline have done since this was made."""

    def __init__(self, rl: Tasks) -> None:
        self._rl = rl
        self._before = rl.usage()
        self._started = time.monotonic()

    def read(self) -> Record:
        before, now = self._before, self._rl.usage()
        if before is None or now is None:
            return {}
        available = max(now.workers, 1) * (time.monotonic() - self._started)
        return {
            "bytes_up": now.bytes_up - before.bytes_up,
            "bytes_down": now.bytes_down - before.bytes_down,
            "worker_busy": round(min((now.busy_seconds - before.busy_seconds) / available, 1.0), 3),
        }
