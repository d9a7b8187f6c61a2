"""The training loop: steps an algorithm until a stop, and keeps the run folder up to date."""

import logging
import math
import time
from contextlib import ExitStack, suppress
from typing import Self

import numpy as np

from rlspark.envs import guard
from rlspark.errors import InputError, RLSparkError
from rlspark.learn.protocol import AnyAlgorithm, FitsWorkers, HasParallelism, Releases, WarmsUp
from rlspark.rollout.placement import workers_of
from rlspark.runs import curriculum, selection
from rlspark.runs.cpus import CpuWatch
from rlspark.runs.history import History, policy_bytes
from rlspark.runs.iteration import iterate
from rlspark.runs.options import Options, is_due
from rlspark.runs.reports.curves import draw_curves
from rlspark.runs.reports.progress import Progress
from rlspark.runs.reports.tensorboard import TensorBoardLog
from rlspark.runs.reports.tracking import MlflowLog
from rlspark.runs.run import Run
from rlspark.runs.signals import StopSignals
from rlspark.runs.spec import RunRequest, RunSpec, resolve_run
from rlspark.runs.stalls import StalledError, Watchdog
from rlspark.runs.start import Start, first_state, read_start, with_logged_steps
from rlspark.runs.store.environment import require_same_spaces
from rlspark.runs.store.folder import CURVE, KEPT_POLICY, RunFolder
from rlspark.runs.store.manifest import Manifest
from rlspark.runs.store.metrics import Record
from rlspark.runs.store.migrations.format3 import without_stored_budget
from rlspark.runtime.current import Tasks
from rlspark.tasks.batch import Options as ResetOptions

log = logging.getLogger(__name__)

MAX_IDLE_ITERATIONS = 1000
_START: Record = {"iteration": 0, "steps": 0, "seconds": 0.0, "mean_return": math.nan}


class Training:
    """`train` in stages, for a caller that starts Spark only once the input is known to be good.

    Making one checks the input. Entering it locks the folder and reads the checkpoint. `warm_up` may run in a thread
    while Spark starts. `run` needs no context if the run is `complete`.
    """

    def __init__(self, request: RunRequest, options: Options, label: str = "", like: Manifest | None = None) -> None:
        """`label` is for a run that shares the context and the screen. A new run takes what is open from `like`."""
        self._request, self._given, self._label, self._like = request, options, label, like
        self._folder = None if options.out is None else RunFolder(options.out)
        self._stored = self._folder.started_run() if self._folder is not None and options.resume else None
        self._spec = self._resolved()
        logs = self._spec.options.log_folder
        self._board = None if logs is None else TensorBoardLog(logs)
        self._history, self._start = History(), Start()
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as resources:
            if self._folder is not None:
                with self._folder.reachable():
                    resources.enter_context(self._folder.lock())
            self.inspect()
            if self._folder is not None and self._history.records:
                news = "%s is complete at %s steps." if self.complete else "Resuming %s from %s steps."
                log.info(news, self._folder.name, f"{self._last['steps']:,}")
            if self._board is not None and not self.complete:
                self._board.make_folder()
                resources.callback(self._board.close)
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def algorithm(self) -> AnyAlgorithm:
        """The algorithm with every setting filled in."""
        return self._spec.algorithm

    @property
    def complete(self) -> bool:
        return self._goal_reached() is not None

    def inspect(self) -> bool:
        """Reads and checks what the run goes on from, without the lock. Returns whether the run is complete."""
        if self._folder is not None and (stored := self._folder.started_run()) is not None:
            self._restore(self._folder, stored)
        else:
            self._start = read_start(self._spec)
        return self.complete

    def warm_up(self) -> None:
        """Builds the first state, and lets the algorithm compile."""
        self._prepare()
        if isinstance(self.algorithm, WarmsUp):
            self.algorithm.warm_up(self._history.state)

    def run(self, rl: Tasks | None) -> Run:
        reason, history, tracker = self._goal_reached(), self._history, None
        if reason and self._folder is not None:
            # The stored one names the packages that did the work.
            self._spec.manifest.update(self._folder.read_manifest() or {})
        with StopSignals() as signals:
            try:
                if reason is None and rl is not None:
                    self._begin(rl)
                tracker = self._track()
                if reason is None and rl is not None:
                    reason = self._train(rl, signals)
            except StalledError as error:
                if not history.records:
                    raise
                log.warning("%s", error)
                reason = "max_seconds"
            except BaseException as error:
                is_pruned = any(kind.__name__ == "TrialPruned" for kind in type(error).__mro__)  # by Optuna
                reason = "pruned" if is_pruned else "error" if isinstance(error, Exception) else "interrupted"
                raise
            finally:
                with signals.held():
                    self._finish(reason)
                if tracker is not None and history.records:
                    tracker.finish(reason, policy_bytes(self._spec, history.state), self._curve())
                elif tracker is not None:
                    tracker.finish(reason, None, b"")
        return Run(
            metrics=history.records,
            policy=self.algorithm.policy(history.state),
            best_policy=history.best_policy,
            stop_reason=reason,
            out=None if self._folder is None else self._folder.name,
            manifest=self._spec.manifest,
            _env=self._spec.env,
            _state=history.state,
        )

    def _resolved(self) -> RunSpec:
        resumed = self._folder.name if self._folder is not None and self._stored is not None else None
        return resolve_run(self._request, self._given, self._stored or self._like, resumed)

    def _restore(self, folder: RunFolder, stored: Manifest) -> None:
        if not self._given.resume:
            raise InputError(
                f"{folder.name} already holds a run. Continue it with --resume (resume=True), or choose another folder."
            )
        if stored != self._stored:  # another run wrote before this one had the lock
            self._stored = stored
            self._spec = self._resolved()
        require_same_spaces(folder, stored, self._spec.env)
        self._history = History.read(folder, stored, self._spec)
        if not self._given.continuing(stored["options"], stored["stop_reason"]).has_budget:
            options = without_stored_budget(self._spec.options, stored, self._history.records, folder.name)
            self._spec = self._spec._replace(options=options)
        level = self._history.reset_options
        if (stored["options"].get("curriculum") or level) and self._given.curriculum is None and not self.complete:
            raise InputError(
                f"{folder.name} was trained with a curriculum, which a folder cannot hold. Resume it from Python with "
                f"curriculum= again. To stay where it was, give curriculum=lambda record: {level}."
            )

    def _prepare(self) -> None:
        if self._history.state is None and not self._history.records:
            self._history.state = first_state(self._spec, self._start)

    def _begin(self, rl: Tasks) -> None:
        workers = len(workers_of(rl))
        if not self._history.records:
            if (fitted := self._spec.for_workers(workers)) is not self._spec:
                self._spec, self._history.state = fitted, None
            self._prepare()
            self._history.state = with_logged_steps(rl, self._spec, self._history.state)
        if not self._label:
            _warn_of_idle_workers(self._spec, workers)
        if self._folder is not None:
            self._folder.write_manifest(self._spec.manifest)

    def _train(self, rl: Tasks, signals: StopSignals) -> str:
        """Returns why it stopped."""
        spec, options, history = self._spec, self._spec.options, self._history
        if history.reset_options is None:
            history.reset_options = self._next_resets(self._last)
        progress = Progress(*options.budget, self._last, self._label) if options.progress else None
        started, earlier_seconds = time.monotonic(), self._last["seconds"]
        next_save, idle = started, 0
        watchdog = self._resources.enter_context(Watchdog(rl, options.max_seconds))
        cpus = CpuWatch(rl, spec, history.state, self._label)
        try:
            while True:
                cpus.ask()
                with watchdog.iteration():
                    done = iterate(rl, spec, history.state, self._last, history.reset_options, self._label)
                if cpus.read() and self._folder is not None:
                    self._folder.write_manifest(spec.manifest)
                record = done.record
                record["seconds"] = round(earlier_seconds + time.monotonic() - started, 3)
                idle = idle + 1 if record["steps"] == self._last["steps"] else 0
                if idle > MAX_IDLE_ITERATIONS and options.iterations is None:
                    raise InputError(f"The algorithm reported 0 steps {MAX_IDLE_ITERATIONS} times in a row.")
                resets = self._next_resets(record)
                with signals.held():
                    self._accept(done.state, record, resets)
                    if self._folder is not None and time.monotonic() >= next_save:
                        next_save = self._save(self._folder)
                if progress is not None:
                    progress.update(record)
                guard.check_count(spec.env, record.get("env_errors", 0), done.env_error)
                selection.check_best_by(record, options.best_by)
                if reason := _reason_to_stop(options, record, started):
                    return reason
        finally:
            if progress is not None:
                progress.close()
            if isinstance(self.algorithm, Releases):
                with suppress(RLSparkError):  # the context may be what failed
                    self.algorithm.release(rl, history.state)

    def _next_resets(self, record: Record) -> ResetOptions:
        ask = self._spec.options.curriculum
        return None if ask is None else curriculum.next_options(ask, record, self._spec.env)

    def _accept(self, state: object, record: Record, resets: ResetOptions) -> None:
        is_kept = is_due(self._spec.options.keep_every, self._last["steps"], record["steps"])
        if self._folder is not None and is_kept and (policy := policy_bytes(self._spec, state)):
            self._folder.write(KEPT_POLICY.format(steps=record["steps"]), policy)
        self._history.add(self._spec, state, record)
        self._history.reset_options = resets
        if self._board is not None:
            self._board.write(record)

    def _save(self, folder: RunFolder) -> float:
        """Writes the checkpoint, and returns the time at which the next is due."""
        began = time.monotonic()
        self._history.save(folder, self._spec)
        now, interval = time.monotonic(), self._spec.options.checkpoint_seconds
        return now + (min(max(100 * (now - began), 2), 60) if interval is None else interval)

    def _track(self) -> MlflowLog | None:
        manifest, experiment = self._spec.manifest, self._spec.options.mlflow
        if not experiment:
            return None
        if isinstance(experiment, str):  # a resume may name another
            manifest["mlflow"] = manifest["mlflow"] | {"experiment": experiment}
        folder = None if self._folder is None else self._folder.path
        return MlflowLog(manifest, self.algorithm, self._history.records, folder, self._label.removesuffix(": "))

    def _finish(self, reason: str | None) -> None:
        manifest = self._spec.manifest
        finished_before, manifest["stop_reason"] = manifest["stop_reason"] is not None, reason
        if self._folder is None or not self._history.records:
            return
        self._history.save(self._folder, self._spec)
        if reason == "interrupted":
            steps = f"{self._last['steps']:,}"
            log.warning("Saved %s at %s steps. Continue with --resume (resume=True).", self._folder.name, steps)
        if not finished_before or self._folder.read(CURVE) is None:
            self._folder.write(CURVE, self._curve())
        self._folder.write_manifest(manifest)

    def _curve(self) -> bytes:
        title = f"{self._spec.manifest['algorithm']['name']} on {self._spec.env.name.rpartition('/')[2]}"
        return draw_curves({"": [self._history.records]}, title=title)

    @property
    def _last(self) -> Record:
        return self._history.records[-1] if self._history.records else _START

    def _goal_reached(self) -> str | None:
        return self._spec.options.goal_reached(self._last) if self._history.records else None


def _reason_to_stop(options: Options, record: Record, started: float) -> str | None:
    answer = None if options.callback is None else options.callback(dict(record))
    if reason := options.goal_reached(record):
        return reason
    if answer is False or answer is np.False_:
        return "callback"
    is_late = options.max_seconds is not None and time.monotonic() - started >= options.max_seconds
    return "max_seconds" if is_late else None


def _warn_of_idle_workers(spec: RunSpec, workers: int) -> None:
    if isinstance(spec.algorithm, HasParallelism):
        busy, setting = spec.algorithm.parallelism(spec.env)
        if 2 * busy < workers and getattr(spec.asked, setting, None) != "auto":
            or_auto = ", or set it to auto" if isinstance(spec.algorithm, FitsWorkers) else ""
            message = "This run keeps at most %d of the %d workers busy. Raise %s in a new run%s."
            log.warning(message, busy, workers, setting, or_auto)
