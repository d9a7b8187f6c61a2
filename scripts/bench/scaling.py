"""One ES job on more and more workers: real ones on Walker2D, then many whose simulator sleeps."""

from dataclasses import replace

from rlspark.learn.evolution.es import ES
from rlspark.runtime.context import RLContext
from scripts.bench import Results, Samples, es_busy
from scripts.bench.evolution import Evolution
from scripts.bench.runtimes import open_runtime
from scripts.bench.simulators import SLEEP_SECONDS, Sleeper
from scripts.bench.timing import scaled, seconds_of
from scripts.bench.trials import Size, Trial, interleave

_GENERATIONS = 6
_BUSY_SECONDS = 2.0
_SLEEPING = ES(pairs=96, horizon=10, fitness="return")


def measure_real(size: Size) -> Results:
    return interleave({"1 worker": Trial(real, {"workers": 1}), "2 workers": Trial(real, {"workers": 2})}, size)


def measure_sleeping(size: Size) -> Results:
    """The ideal does not drift, so there is nothing to interleave, and each generation is a sample."""
    trials = {f"{workers} workers": Trial(sleeping, {"workers": workers}) for workers in (24, 48)}
    return interleave(trials, replace(size, repeats=1))


def real(scale: float, workers: int) -> Samples:
    with RLContext(master=f"local[{workers}]", min_workers=workers) as rl:
        samples = {"generation": [Evolution(rl, ES()).mean_seconds(scaled(_GENERATIONS, scale))]}
        if workers > 1:
            samples["busy"] = [es_busy.measure(rl, _BUSY_SECONDS * scale)[0]]
    return samples


def sleeping(scale: float, workers: int) -> Samples:
    with open_runtime("rlspark", workers) as rl:
        evolution = Evolution(rl, _SLEEPING, Sleeper)
        # Only after a second generation has every worker had a task, and so imported NumPy.
        steps = evolution.advance()
        times = [seconds_of(evolution.advance) for _ in range(scaled(_GENERATIONS, scale))]
    return {"generation": times, "ideal generation": [steps * SLEEP_SECONDS / workers]}
