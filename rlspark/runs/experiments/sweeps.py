"""Trains every combination of settings and seeds, several at a time on one context."""

import hashlib
import html
import itertools
import json
import logging
import re
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

from rlspark.errors import InputError
from rlspark.runs.experiments.evaluation import as_simulator
from rlspark.runs.experiments.points import Grid, Point, points_of
from rlspark.runs.options import Options, checked_options
from rlspark.runs.reports.plots import plot
from rlspark.runs.reports.tracking import new_keys
from rlspark.runs.run import Run
from rlspark.runs.signals import StopSignals
from rlspark.runs.spec import RunRequest
from rlspark.runs.store.folder import RunFolder
from rlspark.runs.store.manifest import Manifest, value_text
from rlspark.runs.store.metrics import Record
from rlspark.runs.store.migrations import current_format, require_readable
from rlspark.runs.training import Training
from rlspark.runtime.current import Tasks, require_context
from rlspark.settings import Count, Whole, checked
from rlspark.storage.files import inside
from rlspark.storage.json_values import decode_each, encode
from rlspark.storage.secrets import without_credentials

log = logging.getLogger(__name__)

MAX_RUNS = 10_000
DEFAULT_SEEDS = 3
DEFAULT_CONCURRENCY = 4
GRID_FILE = "sweep.json"


class Sweep(list[Run]):
    """The runs that ended well, in the order of the grid.

    Attributes:
        names: Each run's folder within the sweep, such as "learning_rate=0.001/seed-0".
        failures: The exception of each other run, by name.
    """

    def __init__(self, runs: dict[str, Run], failures: dict[str, BaseException]) -> None:
        super().__init__(runs.values())
        self.names, self.failures = list(runs), failures

    def __str__(self) -> str:
        lines = [f"{name}: {run}" for name, run in zip(self.names, self, strict=True)]
        return "\n".join([*lines, *(_failure_line(name, error) for name, error in self.failures.items())])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>{plot(self)._repr_html_()}"


def sweep(
    rl: Tasks,
    env: object,
    algorithm: object = None,
    settings: Grid | None = None,
    *,
    env_args: Grid | None = None,
    seeds: int | Iterable[int] | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    **options: Any,
) -> Sweep:
    """Trains each point of `settings` and `env_args` with each seed. A run that fails does not stop the others.

    Each run has the weights that `train` alone would give it. There may be 10,000 runs. Every setting and folder is
    checked before the first starts, and values that would share a folder are refused.

    The result lists the runs that ended well, and has their `names`. Its `failures` maps the other names to their
    exceptions. If every run fails, the first error is raised.

    Args:
        settings: A dict from each setting of the algorithm to its values, or a list of dicts of settings.
        env_args: The same for the environment's arguments.
        seeds: The seeds, or how many, counting from 0. The default is 3.
        concurrency: How many runs train at once.
        options: Those of `train`. Each run gets a folder within `out`, and `resume=True` continues the sweep
            with whatever this call leaves out, from sweep.json. A `callback` finds the run's name in `record["run"]`.
    """
    require_context(rl)
    return SweepPlan(RunRequest(as_simulator(env), algorithm), settings, env_args, seeds, concurrency, options).run(rl)


class _PlannedRun(NamedTuple):
    point: str
    request: RunRequest
    options: Options


class SweepPlan:
    """A sweep whose every run and folder has been checked. `run` needs no context if it is `complete`."""

    def __init__(
        self,
        base: RunRequest,
        settings: Grid | None,
        env_args: Grid | None,
        seeds: int | Iterable[int] | None,
        concurrency: int,
        options: dict[str, Any],
    ) -> None:
        if "seed" in options:
            raise InputError("A sweep takes seeds=, either a list of seeds or how many.")
        self._concurrency = checked("concurrency", concurrency, Count)
        self._shared = checked_options(options)
        self._folder = None if self._shared.out is None else RunFolder(self._shared.out)
        self._stopping = threading.Event()
        stored = self._stored_grid({"settings": settings, "env_args": env_args})
        changes = points_of(stored.get("settings", {}) if settings is None else settings, MAX_RUNS, "settings")
        arguments = points_of(stored.get("env_args", {}) if env_args is None else env_args, MAX_RUNS, "env_args")
        seeds = stored.get("seeds", DEFAULT_SEEDS) if seeds is None else seeds
        numbers = seeds if isinstance(seeds, Iterable) else range(checked("seeds", seeds, Count))
        seed_list = [checked("seed", point["seed"], Whole) for point in points_of({"seed": numbers}, MAX_RUNS, "seeds")]
        if (size := len(changes) * len(arguments) * len(seed_list)) > MAX_RUNS:
            raise InputError(f"The sweep has {size:,} runs, and the limit is {MAX_RUNS:,}. Split it up.")
        self._grid = encode({"settings": changes, "env_args": arguments, "seeds": seed_list})
        self._runs: dict[str, _PlannedRun] = {}
        for change, argument in itertools.product(changes, arguments):
            request = replace(base, settings={**base.settings, **change}, env_args={**base.env_args, **argument})
            point = _folder_name({**change, **{f"env.{name}": value for name, value in argument.items()}})
            for seed in seed_list:
                self._add(point, request, seed)
        self._started = self._started_points(changes, arguments)
        self._keys = self._started.get(None, {}).get("mlflow")
        if self._shared.mlflow and not self._keys:
            keys = new_keys(self._shared.mlflow)
            self._keys = keys | {"sweep": keys["key"], "sweep_name": self._folder.name if self._folder else "sweep"}
        finished = [self._training(name).inspect() for name in self._runs]
        self.complete = all(finished)

    def run(self, rl: Tasks | None) -> Sweep:
        if self._folder is not None:
            with self._folder.reachable():
                self._folder.write_if_changed(
                    GRID_FILE, json.dumps({"format": current_format(), **self._grid}).encode()
                )
        with StopSignals(), ThreadPoolExecutor(self._concurrency, "rlspark-sweep") as pool:
            try:
                futures = {name: pool.submit(self._train, rl, name) for name in self._runs}
                while wait(futures.values(), timeout=0.5).not_done:
                    pass  # a signal that the system hands to another thread is seen here when the wait ends
            except BaseException:
                self._stopping.set()
                log.warning("Stopping. Each run finishes its iteration and checkpoints.")
                pool.shutdown(cancel_futures=True)
                raise
        failures = {name: error for name, future in futures.items() if (error := future.exception())}
        if len(failures) == len(futures):
            raise next(iter(failures.values()))
        return Sweep({name: future.result() for name, future in futures.items() if name not in failures}, failures)

    def _stored_grid(self, asked: dict[str, Grid | None]) -> dict[str, Any]:
        """The points and seeds of the sweep that is being resumed."""
        if self._folder is None or not self._shared.resume or (content := self._folder.read(GRID_FILE)) is None:
            return {}
        source = (self._folder.path / GRID_FILE).name
        try:
            grid = decode_each(json.loads(content))
            require_readable(grid["format"], source)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{source} is damaged: {error}. Delete it, and give the grid again.") from error
        if lost := [name for name in asked if asked[name] is None and name not in grid]:
            raise InputError(
                f"{source} cannot hold the sweep's {lost[0]}, which are secrets or objects. Give them again."
            )
        return grid

    def _started_points(self, changes: list[Point], arguments: list[Point]) -> dict[str | None, Manifest]:
        """A manifest for each point that has begun, and under None what all points share.

        A run that has not begun follows these, so that a resumed sweep stays one experiment.
        """
        found: dict[str | None, Manifest] = {}
        for point, _, options in self._runs.values() if self._shared.resume else ():
            if point not in found and (manifest := RunFolder(options.out or "").started_run()):
                found[point] = manifest
        if first := next(iter(found.values()), None):
            algorithm, environment = first["algorithm"], first["environment"]
            own = {key.replace("-", "_") for change in changes for key in change} | {*algorithm["unresolved"]}
            settings = {key: value for key, value in algorithm["settings"].items() if key not in own}
            varied = {key for argument in arguments for key in argument}
            kwargs = {key: value for key, value in environment["kwargs"].items() if key not in varied}
            shared = {"algorithm": algorithm | {"settings": settings}}
            found[None] = first | shared | {"environment": environment | {"kwargs": kwargs}}
        return found

    def _training(self, name: str) -> Training:
        point, request, options = self._runs[name]
        request = replace(request, sweep_keys=self._keys)
        return Training(request, options, f"{name}: ", like=self._started.get(point, self._started.get(None)))

    def _add(self, point: str, request: RunRequest, seed: int) -> None:
        if (name := f"{point}seed-{seed}") in self._runs:
            raise InputError(
                f"The sweep has the run {name} twice. Give each value and seed once. Objects of one class share a "
                "name, so vary a number or a text, from which the environment builds them."
            )
        out, logs = self._shared.out, self._shared.log_folder
        options = replace(
            self._shared,
            seed=seed,
            out=None if out is None else inside(out, name),
            tensorboard=self._shared.tensorboard if logs is None else inside(logs, name),
            callback=partial(self._after_iteration, name),
        )
        self._runs[name] = _PlannedRun(point, request, options)

    def _after_iteration(self, name: str, record: Record) -> object:
        if self._stopping.is_set():
            raise KeyboardInterrupt
        return None if self._shared.callback is None else self._shared.callback(cast(Record, {**record, "run": name}))

    def _train(self, rl: Tasks | None, name: str) -> Run:
        try:
            with self._training(name) as training:
                return training.run(rl)
        except Exception as error:
            log.error("%s", _failure_line(name, error))
            raise


def _failure_line(name: str, error: BaseException) -> str:
    return without_credentials(f"{name}: failed with {type(error).__name__}: {error}")


def _folder_name(point: Point) -> str:
    """Readable where it can be, and different for different points. It ends in a slash unless it is empty."""
    exact = ",".join(f"{name}={value_text(name, value)}" for name, value in sorted(point.items()))
    exact = re.sub(r"\[([\d, ]+)\]", lambda sizes: sizes[1].replace(", ", "x"), exact)
    safe = re.sub(r"[^\w.,=+-]+", "_", exact, flags=re.ASCII)[:100]
    if safe != exact:
        safe += "-" + hashlib.sha256(exact.encode()).hexdigest()[:8]
    return safe and f"{safe}/"
