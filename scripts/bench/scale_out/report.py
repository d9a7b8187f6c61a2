"""The tables and the chart of docs/scaling.md."""

from typing import Any, NamedTuple

from matplotlib.figure import Figure

import rlspark
from scripts.bench.scale_out import model, recipe_for, usual_steps
from scripts.bench.summary import table

Saved = dict[str, Any]
_MOST_WORKERS = 64


class Point(NamedTuple):
    """The recipe for so many workers. The seconds are an iteration's."""

    workers: int
    recipe: rlspark.PPO
    iterations: float
    seconds: float
    is_timed: bool

    @property
    def total(self) -> float:
        return self.iterations * self.seconds


def points(env: rlspark.Simulator, saved: Saved) -> list[Point]:
    network, found = model.Network(*saved["overheads"]["network"]), []
    for key in sorted(saved["real"] | saved["traces"], key=int):
        workers, seconds = int(key), saved["real"].get(key)
        if seconds is None:
            seconds = _in_the_group(saved, workers, network) + saved["overheads"]["driver"]
        recipe = recipe_for(env, workers)
        steps = usual_steps(env, workers)
        found.append(Point(workers, recipe, steps / recipe.steps_per_iteration(env), seconds, key in saved["real"]))
    if recipe_for(env, _MOST_WORKERS) == found[-1].recipe:  # the other workers are left out
        found.append(found[-1]._replace(workers=_MOST_WORKERS, is_timed=False))
    return found


def tables(env: rlspark.Simulator, saved: Saved) -> str:
    network, all_points = model.Network(*saved["overheads"]["network"]), points(env, saved)
    on_two = next(point.total for point in all_points if point.workers == 2)
    times = [
        (
            str(point.workers),
            *(f"{value:,.0f}" for value in (point.recipe.num_envs, point.recipe.minibatch, point.iterations)),
            *(f"{value:,.0f}" for value in (1000 * point.seconds, point.total)),
            f"{on_two / point.total:.1f}",
            "timed" if point.is_timed else "model",
        )
        for point in all_points
    ]
    scores = [
        (key, f"{each['steps']:,}", f"{each['return']:,.0f}", f"{each['success']:.1%}")
        for key, each in saved["scores"].items()
    ]
    sleeping = []
    for key, seconds in saved["sleeping"].items():
        modelled = _in_the_group(saved, int(key), network.on_one_host())
        sleeping.append((key, f"{1000 * seconds:.0f}", f"{1000 * modelled:.0f}", f"{modelled / seconds - 1:+.0%}"))
    loads = [(key, *(f"{value:,.4g}" for value in each.values())) for key, each in saved["load"].items()]
    return "\n\n".join(
        [
            table(("Workers", "Worlds", "Minibatch", "Iterations", "ms each", "Seconds", "Speed-up", "From"), times),
            table(("Recipe for", "Steps", "Return", "Successes"), scores),
            table(("Sleeping workers", "ms", "The model's", "Its error"), sleeping),
            table(("Workers", *saved["load"]["2"]), loads),
        ]
    )


def chart(env: rlspark.Simulator, saved: Saved) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes, all_points = figure.subplots(), points(env, saved)
    axes.loglog([point.workers for point in all_points], [point.total for point in all_points], ":", color="grey")
    for is_timed, label, fill in ((True, "Timed on real cores", "tab:blue"), (False, "The model's", "white")):
        chosen = [(point.workers, point.total) for point in all_points if point.is_timed == is_timed]
        axes.plot(*zip(*chosen, strict=True), "o", color="tab:blue", markerfacecolor=fill, label=label)
    for point in all_points:
        text = f"{point.total:,.0f} s\n{point.recipe.num_envs:,} worlds"
        axes.annotate(text, (point.workers, point.total), (6, 4), textcoords="offset points", fontsize=7)
    workers = [point.workers for point in all_points]
    axes.set_xticks(workers, map(str, workers))
    axes.set(xlabel="Workers", ylabel="Seconds of training", title="Walk on rough terrain")
    axes.minorticks_off()
    axes.set_yticks(ticks := [100, 200, 400, 800], map(str, ticks))
    axes.margins(0.2)
    axes.legend(fontsize=8, loc="lower left")
    return figure


def _in_the_group(saved: Saved, workers: int, network: model.Network) -> float:
    trace = model.Trace(*saved["traces"][str(workers)])
    return model.computing(trace, workers) + model.messaging(trace, workers, network)
