"""The benchmarks, by name."""

import sys
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from scripts.bench import (
    Results,
    clusters,
    costs,
    dispatch,
    engine,
    evolution,
    learners,
    learning,
    ppo,
    robots,
    scaling,
    scheduler,
    startup,
    stepper,
    stream,
    tables,
    update,
)
from scripts.bench.playground.g1 import benchmark as g1
from scripts.bench.playground.go1 import benchmark as go1
from scripts.bench.playground.panda import benchmark as panda
from scripts.bench.timing import scaled
from scripts.bench.trials import Size, add, run_command


class Benchmark(NamedTuple):
    measure: Callable[[Size], Results]
    needs_peers: bool = False
    runs_in: tuple[str, ...] = ("full", "quick", "smoke")
    """The sizes that run it unasked."""


def _stepper(size: Size) -> Results:
    names = {"rlspark": "rlspark", "stock": "stock environment", "physics": "physics"}
    results: Results = {name: {} for name in names.values()}
    for _ in range(size.repeats):
        for key, rates in stepper.compare(rounds=scaled(30, size.scale)).items():
            add(results[names[key]], {"rate": [median(rates)]})
    return results


def _compression(size: Size) -> Results:
    """It prints a table of its own, which belongs to the page on local averaging."""
    flags = ("--seeds", str(size.repeats), "--rounds", str(scaled(15, size.scale)))
    print(run_command([sys.executable, "-m", "scripts.bench.compression", *flags]))
    return {}


BENCHMARKS = {
    "dispatch": Benchmark(dispatch.measure, needs_peers=True),
    "stepper": Benchmark(_stepper),
    "engine": Benchmark(engine.measure),
    "a1": Benchmark(robots.measure),
    "ppo": Benchmark(ppo.measure, needs_peers=True),
    "es": Benchmark(evolution.measure_one_core, needs_peers=True),
    "es-runtimes": Benchmark(evolution.measure_runtimes, needs_peers=True),
    "stream": Benchmark(stream.measure),
    "scaling": Benchmark(scaling.measure_real),
    "sleepers": Benchmark(scaling.measure_sleeping, runs_in=("full", "smoke")),
    "slow": Benchmark(clusters.measure_slow, needs_peers=True, runs_in=("full",)),
    "large": Benchmark(clusters.measure_large, runs_in=("full",)),
    "scores": Benchmark(clusters.measure_scores, runs_in=()),
    "learners": Benchmark(learners.measure, needs_peers=True, runs_in=("full", "smoke")),
    "update": Benchmark(update.measure, runs_in=("full", "smoke")),
    "tables": Benchmark(tables.measure_cloning, runs_in=("full", "smoke")),
    "parquet": Benchmark(tables.measure_parquet, runs_in=("smoke",)),
    "scheduler": Benchmark(scheduler.measure),
    "startup": Benchmark(startup.measure),
    "costs": Benchmark(costs.measure),
    "learning": Benchmark(learning.measure_time_to_return, needs_peers=True, runs_in=("full", "smoke")),
    "robots": Benchmark(learning.measure_robots, runs_in=()),
    "go1": Benchmark(go1.measure, runs_in=()),
    "g1": Benchmark(g1.measure, runs_in=()),
    "panda": Benchmark(panda.measure, runs_in=()),
    "compression": Benchmark(_compression, runs_in=()),
}
