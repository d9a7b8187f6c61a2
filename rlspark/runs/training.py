"""The training loop: steps an algorithm until a stop, and keeps the run folder up to date."""

import logging
import math
import time
import warnings
from contextlib import ExitStack, suppress
from typing import Any, Self

import numpy as np

from rlspark.data.demonstrations import read_steps
from rlspark.envs import guard
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError, RLSparkError, TaskFailedError
from rlspark.learn.protocol import has_method
from rlspark.policy.files import policy_from_bytes
from rlspark.rollout.placement import workers_of
from rlspark.runs import budget, curriculum, selection
from rlspark.runs.options import Options, is_due
from rlspark.runs.reports.curves import draw_curves
from rlspark.runs.reports.progress import Progress, UsageMeter
from rlspark.runs.reports.tensorboard import TensorBoardLog
from rlspark.runs.reports.tracking import MlflowLog
from rlspark.runs.run import Run, as_policy, learned_state
from rlspark.runs.signals import StopSignals
from rlspark.runs.spec import RunRequest, evaluation_env, resolve_run
from rlspark.runs.stalls import StalledError, Watchdog
from rlspark.runs.store.environment import require_same_spaces
from rlspark.runs.store.folder import BEST_POLICY, CURVE, KEPT_POLICY, METRICS, Checkpoint, RunFolder
from rlspark.runs.store.manifest import Manifest
from rlspark.runs.store.metrics import MetricsTable, Record, numbers_in, parse_metrics
from rlspark.runtime.current import Tasks
from rlspark.runtime.trees import replace_leaves
from rlspark.storage.files import inside

log = logging.getLogger(__name__)

MAX_IDLE_ITERATIONS = 1000
EVAL_EPISODES = 10
_START: Record = {"iteration": 0, "steps": 0, "seconds": 0.0, "mean_return": math.nan}


class Training:
    """`train` in stages, for a caller that starts Spark only once the input is known to be good.

    Making one checks the input. Entering it locks the folder and reads the checkpoint. `prepare` may run in a thread
    while Spark starts. `run` needs no context if the run is `complete`.
    """

    _env: Simulator
    _algorithm: Any
    _options: Options
    _manifest: Manifest

    def __init__(self, request: RunRequest, options: Options, label: str = "", like: Manifest | None = None) -> None:
        """`label` is for a run that shares the context and the screen. A new run takes what is open from `like`."""
        self._request, self._given, self._label, self._like = request, options, label, like
        self._tracker: MlflowLog | None = None
        self._folder = None if options.out is None else RunFolder(options.out)
        self._resolve(self._folder.started_run() if self._folder is not None and options.resume else None)
        self._board = None if (logs := self._options.log_folder) is None else TensorBoardLog(logs)
        self._state: Any = None
        self._table = MetricsTable()
        self._best_policy: bytes | None = None
        self._best_rating = selection.UNRATED
        self._made_best = False  # one from the checkpoint is not trusted
        self._reset_options: dict[str, Any] | None = None
        self._first_policy: Any = None
        self._first_state: Any = None
        self._saved_iterations = 0
        self._prepared = False
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as resources:
            if self._folder is not None:
                with self._folder.reachable():
                    resources.enter_context(self._folder.lock())
            self._read_folder()
            if self._folder is not None and self._table.records:
                news = "%s is complete at %s steps." if self.complete else "Resuming %s from %s steps."
                log.info(news, self._folder.name, f"{self._table.records[-1]['steps']:,}")
            if self._board is not None and not self.complete:
                self._board.make_folder()
                resources.callback(self._board.close)
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def algorithm(self) -> Any:
        """The algorithm with every setting filled in."""
        return self._algorithm

    @property
    def complete(self) -> bool:
        return self._goal_reached() is not None

    def inspect(self) -> bool:
        """Makes the checks of entering, without the lock. Returns whether the run is complete."""
        self._read_folder()
        return self.complete

    def prepare(self) -> None:
        """Builds the first state, and lets the algorithm compile."""
        if self._prepared:
            return
        if not self._table.records:
            self._state = self._algorithm.init(self._env, self._manifest["seed"])
            if self._first_policy is not None:
                self._state = self._algorithm.init_from(self._state, self._first_policy)
            if self._first_state is not None:
                self._state = self._algorithm.init_critic(self._state, self._first_state)
        self._prepared = True

    def warm_up(self) -> None:
        self.prepare()
        if has_method(self._algorithm, "warm_up"):
            self._algorithm.warm_up(self._state)

    def run(self, rl: Any) -> Run:
        reason = self._goal_reached()
        if reason and self._folder is not None:
            # The stored one names the packages that did the work.
            self._manifest |= self._folder.read_manifest() or {}
        with StopSignals() as signals:
            try:
                if reason is None:
                    self._begin(rl)
                if self._options.mlflow:
                    self._tracker = self._track()
                reason = reason or self._iterate(rl, signals)
            except StalledError as error:
                if not self._table.records:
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
                if self._tracker is not None:
                    policy = self._policy_bytes(self._state) if self._table.records else None
                    self._tracker.finish(reason, policy, self._curve() if self._table.records else b"")
        best = None if self._best_policy is None else policy_from_bytes(self._best_policy, BEST_POLICY, self._made_best)
        out = None if self._folder is None else self._folder.name
        policy = self._algorithm.policy(self._state)
        return Run(self._table.records, policy, best, reason, out, self._manifest, self._env, self._state)

    def _begin(self, rl: Tasks) -> None:
        self._fit_to(len(workers_of(rl)))
        self.prepare()
        if self._options.buffer_from is not None and not self._table.records:
            steps = read_steps(rl, self._options.buffer_from, self._env, self._algorithm.buffer_size)
            self._state = self._algorithm.init_buffer(self._state, steps)
        if self._folder is not None:
            self._folder.write_manifest(self._manifest)

    def _iterate(self, rl: Tasks, signals: StopSignals) -> str:
        options = self._options
        last = self._table.records[-1] if self._table.records else _START
        if last is _START or self._reset_options is None:
            self._reset_options = self._next_options(last)
        progress = Progress(*options.budget, last, self._label) if options.progress else None
        started, earlier_seconds = time.monotonic(), last["seconds"]
        next_save, idle = started, 0
        watchdog = self._resources.enter_context(Watchdog(rl, options.max_seconds))
        try:
            while True:
                with watchdog.iteration():
                    state, record, env_error = self._step(rl, last)
                record["seconds"] = round(earlier_seconds + time.monotonic() - started, 3)
                idle = idle + 1 if record["steps"] == last["steps"] else 0
                if idle > MAX_IDLE_ITERATIONS and options.iterations is None:
                    raise InputError(f"The algorithm reported 0 steps {MAX_IDLE_ITERATIONS} times in a row.")
                reset_options = self._next_options(record)
                with signals.held():
                    self._accept(state, record, last)
                    last, self._reset_options = record, reset_options
                    if self._folder is not None and time.monotonic() >= next_save:
                        next_save = self._save(self._folder)
                if progress is not None:
                    progress.update(record)
                guard.check_count(self._env, record.get("env_errors", 0), env_error)
                selection.check_best_by(record, self._options.best_by)
                answer = None if options.callback is None else options.callback(dict(record))
                if reason := options.goal_reached(record):
                    return reason
                if answer is False or answer is np.False_:
                    return "callback"
                if options.max_seconds is not None and time.monotonic() - started >= options.max_seconds:
                    return "max_seconds"
        finally:
            if progress is not None:
                progress.close()
            if has_method(self._algorithm, "release"):
                with suppress(RLSparkError):  # the context may be what failed
                    self._algorithm.release(rl, self._state)

    def _track(self) -> MlflowLog:
        if isinstance(self._options.mlflow, str):  # a resume may name another experiment
            self._manifest["mlflow"] = self._manifest["mlflow"] | {"experiment": self._options.mlflow}
        folder = None if self._folder is None else self._folder.path
        return MlflowLog(self._manifest, self._algorithm, self._table.records, folder, self._label.removesuffix(": "))

    def _fit_to(self, workers: int) -> None:
        if not self._table.records and (spec := self._spec.for_workers(workers)) is not self._spec:
            self._algorithm, self._manifest, self._prepared = spec.algorithm, spec.manifest, False
        if not self._label and has_method(self._algorithm, "parallelism"):
            busy, name = self._algorithm.parallelism(self._env)
            if 2 * busy < workers:
                fix = f"Raise {name} in a new run" + (
                    ", or set it to auto" if has_method(self._algorithm, "for_workers") else ""
                )
                log.warning("This run keeps at most %d of the %d workers busy. %s.", busy, workers, fix)

    def _next_options(self, record: Record) -> dict[str, Any] | None:
        if self._options.curriculum is None:
            return None
        return curriculum.next_options(self._options.curriculum, record, self._env)

    def _step(self, rl: Tasks, last: Record) -> tuple[Any, Record, str]:
        """The next state, its record and the text of an error that it survived, with nothing of this object changed."""
        usage = None if self._label else UsageMeter(rl)
        state = self._state
        if self._options.curriculum is not None:
            state = replace_leaves(state, Simulator, lambda env: env.with_reset_options(self._reset_options))
        try:
            result = self._algorithm.step(rl, state)
        except TaskFailedError as error:
            raise TaskFailedError(f"{error}\nA step of the environment may have crashed. {guard.ADVICE}") from error
        match result:
            case (state, {"steps": _} as metrics) if (own := numbers_in(metrics)).get("steps", -1) >= 0:
                pass
            case _:
                raise InputError(
                    f"{type(self._algorithm).__name__}.step must return (state, metrics), "
                    "with the iteration's number of environment steps in metrics['steps']."
                )
        steps = last["steps"] + int(own["steps"])
        position = {"iteration": last["iteration"] + 1, "steps": steps}
        record = {
            **position,
            "seconds": 0.0,
            "mean_return": math.nan,
            **own,
            **position,
            **curriculum.as_columns(self._reset_options),
            **(usage.read() if usage else {}),
        }
        if "env_errors" in own:
            if own["env_errors"] and not last.get("env_errors"):
                log.warning(
                    "%sA step was dropped after %s. env_errors counts them.", self._label, metrics.get("env_error")
                )
            record["env_errors"] += last.get("env_errors", 0)
        if math.isnan(last["mean_return"]) and not math.isnan(record["mean_return"]):
            selection.warn_of_unmatched(record, self._env.stepping.log_info)
        if is_due(self._options.eval_every, last["steps"], steps):
            policy, episodes = self._algorithm.policy(state), self._options.eval_episodes or EVAL_EPISODES
            record |= selection.evaluation_columns(rl, self._eval_env, policy, episodes)
        return state, record, str(metrics.get("env_error"))

    def _accept(self, state: Any, record: Record, last: Record) -> None:
        if (rating := selection.rating(record, self._options.best_by)) > self._best_rating:
            self._best_policy, self._best_rating, self._made_best = self._policy_bytes(state), rating, True
        is_kept = is_due(self._options.keep_every, last["steps"], record["steps"])
        if self._folder is not None and is_kept and (policy := self._policy_bytes(state)):
            self._folder.write(KEPT_POLICY.format(steps=record["steps"]), policy)
        self._state = state
        self._table.append(record)
        if self._board is not None:
            self._board.write(record)

    def _policy_bytes(self, state: Any) -> bytes | None:
        policy = self._algorithm.policy(state)
        if hasattr(policy, "to_bytes"):
            return bytes(policy.to_bytes())
        warnings.warn("The algorithm's policy is not an rlspark.Policy, so no policy file is kept.", stacklevel=1)
        return None

    def _save(self, folder: RunFolder) -> float:
        """Writes the checkpoint, and returns the time at which the next is due."""
        began = time.monotonic()
        checkpoint = Checkpoint(self._state, self._table.to_csv(), self._best_policy, self._reset_options)
        policy = self._policy_bytes(self._state)
        if self._saved_iterations == len(self._table.records):
            folder.write_copies(checkpoint, policy)
        else:
            folder.save(checkpoint, policy, self._env)
            self._saved_iterations = len(self._table.records)
        now, interval = time.monotonic(), self._options.checkpoint_seconds
        return now + (min(max(100 * (now - began), 2), 60) if interval is None else interval)

    def _finish(self, reason: str | None) -> None:
        finished_before = self._manifest.get("stop_reason") is not None
        self._manifest["stop_reason"] = reason
        if self._folder is None or not self._table.records:
            return
        self._save(self._folder)
        if reason == "interrupted":
            steps = self._table.records[-1]["steps"]
            log.warning("Saved %s at %s steps. Continue with --resume (resume=True).", self._folder.name, f"{steps:,}")
        if not finished_before or self._folder.read(CURVE) is None:
            self._folder.write(CURVE, self._curve())
        self._folder.write_manifest(self._manifest)

    @property
    def _title(self) -> str:
        return f"{self._manifest['algorithm']['name']} on {self._env.name.rpartition('/')[2]}"

    def _curve(self) -> bytes:
        return draw_curves({"": [self._table.records]}, title=self._title)

    def _resolve(self, stored: Manifest | None) -> None:
        self._stored = stored
        resuming = self._folder.name if self._folder is not None and stored is not None else None
        self._spec = resolve_run(self._request, self._given, stored or self._like, resuming)
        self._env, self._algorithm, self._options, self._manifest, _ = self._spec
        self._eval_env = evaluation_env(self._spec)

    def _read_folder(self) -> None:
        if self._folder is not None and (stored := self._folder.started_run()) is not None:
            if not self._options.resume:
                raise InputError(
                    f"{self._folder.name} already holds a run. "
                    "Continue it with --resume (resume=True), or choose another folder."
                )
            if stored != self._stored:  # another run wrote before this one had the lock
                self._resolve(stored)
            require_same_spaces(self._folder, stored, self._env)
            self._restore(self._folder.read_checkpoint(stored, self._env), stored, self._folder.name)
        if self._options.init_from is not None and not self._table.records:
            self._first_policy = self._checked_first_policy()
            if self._options.init_critic:
                self._first_state = learned_state(self._options.init_from, self._env)

    def _restore(self, checkpoint: Checkpoint, stored: Manifest, folder: str) -> None:
        self._state, _, self._best_policy, self._reset_options = checkpoint
        self._algorithm.policy(self._state)  # lets it refuse the state before Spark starts or a file is written
        self._table = MetricsTable(parse_metrics(checkpoint.metrics, inside(folder, METRICS)))
        if stored["options"].get("best_by") == self._options.best_by:
            self._best_rating = max(selection.rating(record, self._options.best_by) for record in self._table.records)
        self._saved_iterations = len(self._table.records)
        if not self._given.continuing(stored).has_budget:
            self._options = budget.without_stored_budget(self._options, stored, self._table.records, folder)
        had_curriculum = stored["options"].get("curriculum") or self._reset_options  # formats 1 and 2 show only these
        if had_curriculum and self._options.curriculum is None and not self.complete:
            raise InputError(
                f"{folder} was trained with a curriculum, which a folder cannot hold. Resume it from Python with "
                f"curriculum= again. To stay where it was, give curriculum=lambda record: {self._reset_options}."
            )

    def _checked_first_policy(self) -> Any:
        if not has_method(self._algorithm, "init_from"):
            raise InputError(f"{type(self._algorithm).__name__} has no init_from(state, policy) method.")
        if self._options.init_critic and not has_method(self._algorithm, "init_critic"):
            raise InputError(f"{type(self._algorithm).__name__} has no critic to keep. Leave out init_critic.")
        policy = as_policy(self._options.init_from, self._env)
        if not hasattr(policy, "to_bytes"):
            raise InputError(f"init_from needs a policy with weights, a run or a run folder, not {policy!r}.")
        return policy

    def _goal_reached(self) -> str | None:
        return self._options.goal_reached(self._table.records[-1]) if self._table.records else None
