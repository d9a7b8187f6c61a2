"""What a runtime adds to a task: a round of empty tasks, a flood of them, and a round that needs a fresh megabyte."""

import numpy as np

from scripts.bench import WORKERS, Results, Samples
from scripts.bench.runtimes import PEERS, open_runtime
from scripts.bench.timing import repeat_for, scaled, typical_seconds
from scripts.bench.trials import Size, Trial, interleave

# The slower runtimes get fewer tasks at once, so that a flood ends within the trial.
_FLOODS = {"rlspark": 2000, "rlspark on Kafka": 2000, "Ray": 1000, "Ray actors": 1000, "Dask": 200, "PySpark": 16}
_SECONDS = 0.8


def measure(size: Size) -> Results:
    return interleave({name: Trial(trial, {"runtime": name}, name in PEERS) for name in _FLOODS}, size)


def echo(value: int) -> int:
    return value


def last_of(values: np.ndarray) -> float:
    return float(values[-1])


def trial(scale: float, runtime: str) -> Samples:
    flood, budget = _FLOODS[runtime], _SECONDS * scale
    megabyte = np.random.default_rng(0).random(2**20 // 8)
    with open_runtime(runtime) as rl:

        def empty(count: int) -> None:
            assert rl.sync(rl.map(echo, range(count))) == list(range(count))

        def broadcast() -> None:
            megabyte[-1] += 1
            shared = rl.put(megabyte)
            assert rl.sync([rl.submit(last_of, shared) for _ in range(WORKERS)]) == [megabyte[-1]] * WORKERS

        # A new Kafka broker is several times slower for its first hundred rounds.
        repeat_for(0, lambda: empty(WORKERS), least=scaled(flood // 4, scale))
        return {
            "flood": [flood / typical_seconds(lambda: empty(flood), budget)],
            "round": [typical_seconds(lambda: empty(WORKERS), budget)],
            "broadcast": [typical_seconds(broadcast, budget)],
        }
