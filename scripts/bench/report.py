"""The results as Markdown, exactly as docs/benchmarks.md holds them."""

import math
from functools import partial
from itertools import groupby
from statistics import median

from scripts.bench import Results, Samples, clusters, model
from scripts.bench.rows import ROWS, Row
from scripts.bench.summary import (
    MICROSECONDS,
    MILLISECONDS,
    PER_SECOND,
    SECONDS,
    Unit,
    number,
    speed_ratio,
    table,
    with_spread,
)

Measured = dict[str, Results]

_MISSING = "not measured"
_PARTIES = {"Driver, direct": ("direct", "driver"), "Driver, Kafka": ("kafka", "driver"), "Broker": ("kafka", "broker")}
_WORKLOADS = {
    "10 ms, no data": model.Workload(0.01, 0, 0),
    "100 ms, 100 kB down, 100 kB up": model.Workload(0.1, 0.1, 0.1),
    "1 s, 10 kB down, 1 kB up": model.Workload(1, 0.01, 0.001),
    "1 s, 1 MB down, 1 MB up": model.Workload(1, 1, 1),
    "10 s, 1 MB down, 1 MB up": model.Workload(10, 1, 1),
}
_CLUSTER = 1000
_SHARE, _MEGABYTES, _STEPS = Unit("%", 100), Unit("MB"), Unit("steps")
_OTHERS = {
    "Time that 2 workers are inside a task, during ES": ("scaling", "2 workers", "busy", _SHARE),
    "The driver's share of CPU time, in PPO with 4,096 Ants": ("large", "2 workers", "ppo driver", _SHARE),
    "The driver's share of CPU time, in ES with 4,096 Ants": ("large", "2 workers", "es driver", _SHARE),
    "Hopper-v5 to a return of 2,000, with 8 worlds": ("scores", "rlspark", "8 worlds", _STEPS),
    "Hopper-v5 to a return of 2,000, with 64 worlds": ("scores", "rlspark", "64 worlds", _STEPS),
    "SAC's checkpoint at 100,000 stored steps": ("learners", "rlspark", "checkpoint at 100000", MILLISECONDS),
    "SAC's checkpoint at 1,000,000 stored steps": ("learners", "rlspark", "checkpoint at 1000000", MILLISECONDS),
    "The table that goes to Parquet": ("parquet", "rlspark", "rows", _STEPS),
    "Growth of the driver's Python while it is written": ("parquet", "rlspark", "growth", _MEGABYTES),
    "A clone of 200 episodes, as a share of its teacher's return": ("tables", "rlspark", "share", _SHARE),
    "The driver's Python at its peak, after that clone": ("tables", "rlspark", "small", _MEGABYTES),
    "The same after a clone from ten times the rows": ("tables", "rlspark", "large", _MEGABYTES),
    "Rows through `policy_udf`, on two executors": ("tables", "rlspark", "udf", PER_SECOND),
    "Go1's mean return in EnvPool, where Playground's policy has 28.8": ("go1", "rlspark", "return", Unit("points")),
    "Go1's training, over both stages": ("go1", "rlspark", "seconds", SECONDS),
}


def sections(measured: Measured) -> dict[str, str]:
    """The text that belongs between each pair of markers in the page."""
    return {
        "results": _results(measured),
        "others": _others(measured),
        "workers": _workers(measured),
        "configurations": _configurations(measured),
        "learning": _trainings(measured.get("learning", {}), {"rlspark": "Walker2D"}),
        "robots": _trainings(robots := measured.get("robots", {}), {robot: robot for robot in robots}),
        "model": _model(measured["costs"]) if "costs" in measured else f"{_MISSING.capitalize()}.",
    }


def _results(measured: Measured) -> str:
    """A line for each measure, with all that it is set against in one cell."""
    found = [(row, samples) for row in ROWS if (samples := row.samples(measured))]
    lines = []
    for title, group in groupby(found, key=lambda each: each[0].title):
        compared = list(group)
        row, (ours, _) = compared[0]
        peers = "<br>".join(_peer(*each) for each in compared)
        lines.append((title, with_spread(ours, row.unit), peers, row.benchmark))
    return table(("Measure", "Ours", "Theirs, and times as fast", "`--only`"), lines)


def _peer(row: Row, samples: tuple[list[float], list[float]]) -> str:
    ratio = number(speed_ratio(*samples, row.unit).typical)
    return f"{row.against}, {with_spread(samples[1], row.unit)}: **{ratio}**"


def _others(measured: Measured) -> str:
    rows = [
        (title, with_spread(measured[benchmark][contender][metric], unit), benchmark)
        for title, (benchmark, contender, metric, unit) in _OTHERS.items()
        if benchmark in measured
    ]
    return table(("Measure", "Ours", "`--only`"), rows)


def _workers(measured: Measured) -> str:
    if not {"scores", "slow"} <= measured.keys():
        return f"{_MISSING.capitalize()}."
    rows = [
        (str(workers), *(f"{number(each)} s" for each in seconds))
        for workers, seconds in clusters.seconds_to_score(measured).items()
    ]
    return table(("Workers", "From the measured rate", "The model"), rows)


def _configurations(measured: Measured) -> str:
    rows = []
    for benchmark, peer in (("ppo", "Stable-Baselines3"), ("learning", "RL Zoo"), ("es", "EvoTorch")):
        tried = measured.get(benchmark, {}).get("tried", {})
        fastest_first = sorted(tried, key=tried.__getitem__, reverse=True)
        if cells := [f"{name}: {with_spread(tried[name], PER_SECOND)}" for name in fastest_first]:
            rows.append((peer, cells[0], "<br>".join(cells[1:])))
    if not rows:
        return f"{_MISSING.capitalize()}."
    return table(("Peer", "Chosen, with its steps", "Also tried"), rows)


def _trainings(results: Results, robots: dict[str, str]) -> str:
    if not results:
        return f"{_MISSING.capitalize()}."
    rows = [(robot, *map("<br>".join, _seeds(results[name]))) for name, robot in robots.items()]
    return table(("Robot", "Seed", "Steps", "Seconds", "Return", "Deviation", "Metres"), rows)


def _seeds(samples: Samples) -> list[list[str]]:
    """The cells of one robot, each with a line for each seed."""
    columns = ("seed", "steps", "seconds", "return", "deviation")
    metres = ["" if math.isnan(value) else f"{value:.1f}" for value in samples["metres"]]
    return [*([f"{value:,.0f}" for value in samples[column]] for column in columns), metres]


def _model(results: Results) -> str:
    samples = {
        label: [results[pipeline][f"{party} {cost}"] for cost in model.Costs._fields]
        for label, (pipeline, party) in _PARTIES.items()
    }
    costs = table(
        ("CPU time", "Task", "MB put", "MB delivered", "MB returned"),
        [(label, *(with_spread(values, MICROSECONDS) for values in series)) for label, series in samples.items()],
    )
    direct, kafka, broker = (model.Costs(*map(median, series)) for series in samples.values())
    rows = []
    for label, work in _WORKLOADS.items():
        on_broker = partial(model.broker_cores_used, broker, work)
        drivers = [partial(model.cores_used, costs, work) for costs in (direct, kafka)]
        limits = map(model.saturation, [*drivers, on_broker, partial(model.link_share_used, work)])
        cells = [f"{limit:,}+" if limit == model.MOST_WORKERS else f"{float(f'{limit:.2g}'):,.0f}" for limit in limits]
        rows.append((label, *cells, number(on_broker(_CLUSTER))))
    header = ("Each task", "Driver, direct", "Driver, Kafka", "One broker core", "10 Gbit/s link")
    limits_table = table((*header, f"Broker cores at {_CLUSTER:,}"), rows)
    return f"{costs}\n\nThe number of workers at which each part is saturated:\n\n{limits_table}"
