"""Draws learning curves: for each setting, the mean over its runs and one standard deviation around it."""

import io
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlspark.runs.store.metrics import Record

POINTS = 400
KINDS = ("png", "svg", "pdf")
_AXIS_LABELS = {"steps": "environment steps", "mean_return": "mean return", "eval_return": "evaluation return"}
DRAWING = threading.Lock()  # matplotlib shares its fonts between figures, and a sweep's runs end in threads


class Band(NamedTuple):
    x: NDArray[np.float64]
    mean: NDArray[np.float64]
    spread: NDArray[np.float64]


def band_of(runs: Sequence[Sequence[Record]], x: str, y: str) -> Band:
    """Mean and standard deviation of column `y` over the runs that reach each value of column `x`."""
    curves = [curve for records in runs if len(curve := _points(records, x, y))]
    if not curves:
        return Band(np.empty(0), np.empty(0), np.empty(0))
    grid = np.unique(np.concatenate([curve[:, 0] for curve in curves]))
    values = np.array([np.interp(grid, curve[:, 0], curve[:, 1], left=np.nan, right=np.nan) for curve in curves])
    return Band(grid, np.nanmean(values, axis=0), np.nanstd(values, axis=0))


def draw_curves(
    groups: Mapping[str, Sequence[Sequence[Record]]],
    *,
    x: str = "steps",
    y: str = "mean_return",
    title: str = "",
    kind: str = "png",
) -> bytes:
    """An image with one curve for each label of `groups`, whose values are the records of each run."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    with DRAWING:
        figure = Figure(figsize=(7, 4), dpi=100)
        figure.subplots_adjust(left=0.12, right=0.97, top=0.91, bottom=0.13)
        axes = figure.add_subplot()
        lines = []
        for runs in groups.values():
            band = band_of(runs, x, y)
            lines += axes.plot(band.x, band.mean, marker="o" if len(band.x) < 3 else "")
            low, high = band.mean - band.spread, band.mean + band.spread
            axes.fill_between(band.x, low, high, alpha=0.2, color=lines[-1].get_color(), linewidth=0)
        if any(groups):
            for label in axes.legend(lines, list(groups), fontsize="small").get_texts():
                label.set_parse_math(False)
        axes.set_title(title, parse_math=False)
        axes.set_xlabel(_AXIS_LABELS.get(x, x), parse_math=False)
        axes.set_ylabel(_AXIS_LABELS.get(y, y), parse_math=False)
        if x == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        image = io.BytesIO()
        figure.savefig(image, format=kind)
    return image.getvalue()


def _points(records: Sequence[Record], x: str, y: str) -> NDArray[np.float64]:
    """The finite (x, y) pairs, with neighbours averaged down to `POINTS`."""
    pairs = [(record.get(x, np.nan), record.get(y, np.nan)) for record in records]
    points: NDArray[np.float64] = np.array(pairs, float).reshape(-1, 2)
    points = points[np.isfinite(points).all(axis=1)]
    points = points[np.argsort(points[:, 0], kind="stable")]
    if len(points) <= POINTS:
        return points
    return np.array([part.mean(axis=0) for part in np.array_split(points, POINTS)])
