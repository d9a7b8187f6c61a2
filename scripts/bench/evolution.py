"""Evolution strategies on Walker2D: steps a second on one core, and one program's generations on each runtime."""

import importlib
import time
import zlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import gymnasium

from rlspark.envs.simulator import Simulator
from rlspark.learn.evolution.es import ES
from rlspark.runtime.current import Tasks
from rlspark.runtime.inline import InlineContext
from scripts.bench import WALKER, Results, Samples
from scripts.bench.runtimes import PEERS, Adapter, open_runtime
from scripts.bench.timing import scaled, seconds_of
from scripts.bench.trials import Size, Trial, TrialError, fastest, interleave

_CPU_SECONDS = 3.0
_GENERATIONS = 6
_SHORT_GENERATIONS = 20
_SHORT_HORIZON = 5
_ONE_CORE = ES(fitness="return", sigma=0.03, learning_rate=0.015)


def measure_one_core(size: Size) -> Results:
    candidates = {kind: Trial(on_evotorch, {"kind": kind}, is_peer=True) for kind in ("GymNE", "VecGymNE")}
    peer, tried = fastest(candidates, size.scale / 2)
    return interleave({"rlspark": Trial(on_one_core), "EvoTorch": peer}, size) | tried


def measure_runtimes(size: Size) -> Results:
    names = ("rlspark", "Ray", "Dask", "tuned PySpark")
    results = interleave({name: Trial(on_runtime, {"runtime": name}, name in PEERS) for name in names}, size)
    checksums = {name: samples["checksum"] for name, samples in results.items()}
    if len({checksum for values in checksums.values() for checksum in values}) > 1:
        raise TrialError(f"The runtimes did not do the same work. The checksums of their weights are {checksums}.")
    return results


class Evolution:
    """A run of ES that has had its first generation, in which the workers build their worlds."""

    def __init__(self, rl: Tasks, algorithm: ES, env: Any = WALKER) -> None:
        self._rl, self._algorithm = rl, algorithm
        self.state = algorithm.init(Simulator(env), seed=0)
        self.advance()

    def advance(self) -> float:
        """Returns the generation's steps."""
        before = self.state.steps
        self.state, _ = self._algorithm.step(self._rl, self.state)
        return self.state.steps - before

    def mean_seconds(self, generations: int) -> float:
        return sum(seconds_of(self.advance) for _ in range(generations)) / generations


def on_runtime(scale: float, runtime: str) -> Samples:
    with open_runtime(runtime) as opened:
        rl = _Hosted(opened) if isinstance(opened, Adapter) else opened
        short = Evolution(rl, ES(horizon=_SHORT_HORIZON))
        short.mean_seconds(scaled(_SHORT_GENERATIONS, scale / 2))
        short_seconds = short.mean_seconds(scaled(_SHORT_GENERATIONS, scale))
        whole = Evolution(rl, ES())
        seconds = whole.mean_seconds(scaled(_GENERATIONS, scale))
    weights = b"".join(array.tobytes() for array in whole.state.learner.parameters.values())
    return {"generation": [seconds], "short generation": [short_seconds], "checksum": [zlib.crc32(weights)]}


class _Hosted(Adapter):
    """Gives a peer's workers `rlspark.current()`, so that they keep their worlds warm as ours do."""

    def __init__(self, runtime: Tasks) -> None:
        self._runtime = runtime

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self._runtime.submit(run_hosted, fn, *args, **kwargs)

    def put(self, value: Any) -> Any:
        return self._runtime.put(value)

    def sync(self, futures: Any, timeout: float | None = None) -> Any:
        return self._runtime.sync(futures, timeout)


@cache
def _host() -> InlineContext:
    return InlineContext()


def run_hosted(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return _host().sync(_host().submit(fn, *args, **kwargs))


def on_one_core(scale: float) -> Samples:
    return _steps_per_cpu_second(Evolution(InlineContext(), _ONE_CORE).advance, scale)


def on_evotorch(scale: float, kind: str) -> Samples:
    """PGPE, which is EvoTorch's mirrored ES, with our population, noise, network and optimiser."""
    importlib.import_module("torch").set_num_threads(1)
    (width,) = _ONE_CORE.hidden
    problem = getattr(importlib.import_module("evotorch.neuroevolution"), kind)(
        partial(gymnasium.make, f"pybullet_envs_gymnasium:{WALKER}", disable_env_checker=True)
        if kind == "GymNE"
        else f"gym::pybullet_envs_gymnasium:{WALKER}",
        network=f"Linear(obs_length, {width}) >> Tanh() >> Linear({width}, act_length)",
        observation_normalization=True,
    )
    searcher = importlib.import_module("evotorch.algorithms").PGPE(
        problem,
        popsize=2 * _ONE_CORE.pairs,
        stdev_init=_ONE_CORE.sigma,
        stdev_learning_rate=0.1,
        center_learning_rate=_ONE_CORE.learning_rate,
        optimizer="adam",
    )

    def advance() -> float:
        before = problem.interaction_count
        searcher.step()
        return float(problem.interaction_count - before)

    advance()
    return _steps_per_cpu_second(advance, scale)


def _steps_per_cpu_second(advance: Callable[[], float], scale: float) -> Samples:
    started = time.process_time()
    steps = advance()
    while time.process_time() - started < _CPU_SECONDS * scale:
        steps += advance()
    return {"rate": [steps / (time.process_time() - started)]}
