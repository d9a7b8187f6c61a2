"""The results as Markdown, exactly as docs/benchmarks.md holds them."""

from functools import partial
from statistics import median

from scripts.bench import Results, model
from scripts.bench.rows import ROWS, Row
from scripts.bench.summary import (
    MICROSECONDS,
    PER_SECOND,
    Unit,
    number,
    speed_ratio,
    table,
    verdict,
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


def sections(measured: Measured) -> dict[str, str]:
    """The text that belongs between each pair of markers in the page."""
    return {
        "results": _results(measured),
        "configurations": _configurations(measured),
        "learning": _trainings(measured.get("learning", {}), {"rlspark": "Walker2D"}),
        "robots": _trainings(robots := measured.get("robots", {}), {robot: robot for robot in robots}),
        "model": _model(measured["costs"]) if "costs" in measured else f"{_MISSING.capitalize()}.",
    }


def _results(measured: Measured) -> str:
    header = ("Measure", "Ours", "Against", "Theirs", "Times as fast", "Target", "Verdict", "`--only`")
    text = table(header, [_cells(row, measured) for row in ROWS])
    if "scaling" in measured:
        busy = with_spread(measured["scaling"]["2 workers"]["busy"], Unit("%", 100))
        text += f"\n\nDuring ES on 2 workers, they are inside a task for {busy} of the time."
    return text


def _cells(row: Row, measured: Measured) -> tuple[str, ...]:
    target, samples = "" if row.target is None else f"{row.target:g}", row.samples(measured)
    if samples is None:
        return row.title, "", row.against, "", "", target, _MISSING, row.benchmark
    ours, theirs = (with_spread(values, row.unit) for values in samples)
    ratio = speed_ratio(*samples, row.unit)
    return (
        row.title,
        ours,
        row.against,
        theirs,
        number(ratio.typical),
        target,
        verdict(ratio, row.target),
        row.benchmark,
    )


def _configurations(measured: Measured) -> str:
    rows = []
    for benchmark, peer in (("ppo", "Stable-Baselines3"), ("learning", "RL Zoo"), ("es", "EvoTorch")):
        tried = measured.get(benchmark, {}).get("tried", {})
        best = max(tried.values(), default=None)
        for configuration, rates in tried.items():
            rows.append((peer, configuration, with_spread(rates, PER_SECOND), "yes" if rates is best else ""))
    if not rows:
        return f"{_MISSING.capitalize()}."
    return table(("Peer", "Configuration", "Steps in its trial", "Chosen"), rows)


def _trainings(results: Results, robots: dict[str, str]) -> str:
    if not results:
        return f"{_MISSING.capitalize()}."
    columns = ("seed", "steps", "seconds", "return", "deviation", "metres")
    rows = [
        (robot, *(f"{value:,.0f}" for value in values), f"{metres:.1f}")
        for name, robot in robots.items()
        for *values, metres in zip(*(results[name][column] for column in columns), strict=True)
    ]
    return table(("Robot", "Seed", "Steps", "Seconds", "Return", "Its deviation", "Metres"), rows)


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
