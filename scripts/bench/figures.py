"""The figures of docs/benchmarks.md."""

from pathlib import Path

from matplotlib.figure import Figure

from scripts.bench import Results
from scripts.bench.learning import ZOO_RETURN
from scripts.bench.rows import ROWS
from scripts.bench.summary import number, speed_ratio

_MET, _MISSED = "#2b7bba", "#d95f02"


def draw(measured: dict[str, Results], folder: Path) -> dict[str, str]:
    """Draws what has been measured. Returns the file of each section that has a figure."""
    figures = {"results": _speeds(measured), "learning": _curves(measured.get("learning", {}))}
    files = {}
    for section, figure in figures.items():
        if figure is not None:
            files[section] = f"benchmark-{section}.png"
            figure.savefig(folder / files[section], dpi=110)
    return files


def _speeds(measured: dict[str, Results]) -> Figure | None:
    bars = [
        (f"{row.title.replace('`', '')}, against {row.against}", speed_ratio(*samples, row.unit), row.target)
        for row in ROWS
        if row.target is not None and (samples := row.samples(measured))
    ]
    if not bars:
        return None
    figure = Figure(figsize=(9, 1.2 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for place, (_, ratio, target) in enumerate(bars):
        axes.barh(place, ratio.typical - 1, left=1, height=0.6, color=_MET if ratio.typical >= target else _MISSED)
        axes.plot([ratio.low, ratio.high], [place, place], color="black", linewidth=0.8)
        axes.plot(target, place, marker="D", markersize=4, color="black", markerfacecolor="white")
        axes.text(1.01, place, number(ratio.typical), transform=axes.get_yaxis_transform(), va="center", fontsize=8)
    axes.set_xscale("log")
    axes.set_xlim(
        min(min(ratio.low, target, 1) for _, ratio, target in bars) / 1.3,
        max(max(ratio.high, target, 1) for _, ratio, target in bars) * 1.3,
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.set_yticks(range(len(bars)), [label for label, _, _ in bars], fontsize=8)
    axes.set_ylim(len(bars) - 0.4, -0.6)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xlabel("Times as fast (diamond: the target; line: the spread; orange: missed)", fontsize=9)
    return figure


def _curves(results: Results) -> Figure | None:
    curves = {name: samples for name, samples in results.items() if name.startswith("seed")}
    if not curves:
        return None
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    for name, samples in curves.items():
        axes.plot(samples["seconds"], samples["return"], marker=".", label=name)
    axes.axhline(ZOO_RETURN, color="grey", linestyle="--", label="RL Zoo's tuned PPO after 2M steps")
    axes.set(xlabel="Seconds of training", ylabel="Return in the run's checks", title="PPO on Walker2D")
    axes.legend()
    return figure
