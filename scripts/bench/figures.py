"""The figures of docs/benchmarks.md."""

from pathlib import Path

from matplotlib.figure import Figure

from scripts.bench import Results
from scripts.bench.learning import ZOO_RETURN


def draw(measured: dict[str, Results], folder: Path) -> dict[str, str]:
    """Draws what has been measured. Returns the file of each section that has a figure."""
    figures = {"learning": _curves(measured.get("learning", {}))}
    files = {}
    for section, figure in figures.items():
        if figure is not None:
            files[section] = f"benchmark-{section}.png"
            figure.savefig(folder / files[section], dpi=110)
    return files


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
