"""Decides what a run trains: what the caller set, then what the stored run has, then the task's config and defaults.

The environment is settled first, and nothing changes it afterwards. The algorithm is then fitted to it.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, runtime_checkable

from rlspark.envs.engines import with_engine, with_guards
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.protocol import (
    AnyAlgorithm,
    Checks,
    FitsWorkers,
    HasRecipes,
    StartsFromSteps,
    resolved,
)
from rlspark.learn.registry import built_in
from rlspark.runs import budget, resuming
from rlspark.runs.experiments.evaluation import as_simulator
from rlspark.runs.options import Options
from rlspark.runs.reports.tracking import new_keys
from rlspark.runs.settings import as_algorithm, defaults_of, settings_of, with_settings
from rlspark.runs.store import environment as stored_env
from rlspark.runs.store.manifest import Cpu, Manifest, describe_algorithm, encode_settings, new_manifest
from rlspark.runs.store.migrations.format2 import settings_in
from rlspark.settings import Layer, checked
from rlspark.storage.changes import changes_by_name
from rlspark.storage.json_values import decode_each


@dataclass(frozen=True)
class RunRequest:
    """What the caller set. None, and whatever is left out, is open.

    Attributes:
        settings: Changes to the algorithm, by the keys of `with_settings`.
        env_args: Arguments on top of the environment's own.
        sweep_keys: What the runs of a sweep find their parent in MLflow by.
        counts_iterations: Without a budget, the run lasts for the algorithm's own `iterations`.
    """

    env: object = None
    algorithm: object = None
    settings: Layer = field(default_factory=dict)
    env_args: Layer = field(default_factory=dict)
    sweep_keys: Manifest | None = None
    counts_iterations: bool = False


@runtime_checkable
class _HasIterations(Protocol):
    @property
    def iterations(self) -> int: ...


class RunSpec(NamedTuple):
    """A checked run. `options` have a budget, and `asked` is the algorithm with its open settings still open."""

    env: Simulator
    eval_env: Simulator
    algorithm: AnyAlgorithm
    asked: AnyAlgorithm
    options: Options
    manifest: Manifest
    has_usual_budget: bool = False

    def for_workers(self, workers: int) -> "RunSpec":
        """The same with whatever is "auto" fitted to so many workers."""
        env, options, fitted = self.env, self.options, self.asked
        if isinstance(fitted, HasRecipes):
            is_fixed = bool(options.steps) and not self.has_usual_budget
            fitted, steps = fitted.with_recipe(env, workers, options.steps or budget.usual_steps(fitted, env), is_fixed)
            options = replace(options, steps=steps) if options.steps else options
        if isinstance(fitted, FitsWorkers):
            fitted = fitted.for_workers(env, workers)
        if fitted is self.asked:
            return self
        algorithm = _checked(fitted, env, options)
        if algorithm == self.algorithm:
            return self
        changes = {"algorithm": describe_algorithm(algorithm, self.asked), "options": encode_settings(options.recorded)}
        return self._replace(algorithm=algorithm, options=options, manifest=self.manifest | changes)


def resolve_run(request: RunRequest, given: Options, stored: Manifest | None, folder: str | None = None) -> RunSpec:
    """The run, with what is open taken from `stored`. With `folder`, where that is stored, it must be the same run."""
    resumed = stored if folder else None
    options = given if stored is None else given.continuing(stored["options"], stored["stop_reason"])
    if given.needs_evaluations and options.eval_every is None:
        raise InputError('eval_env and best_by="eval_..." need eval_every (--eval-every), the steps between them.')
    seed = options.seed if options.seed is not None else stored["seed"] if stored else 0
    engine = resumed["engine"] if resumed and options.engine == "auto" else options.engine

    env = _environment(request, stored).in_simulator(options.simulator)
    description = env.describe()  # before any of its code has run and changed what it holds
    stored_settings = settings_in(stored["algorithm"], env) if stored else {}
    asked = _algorithm(request, stored["algorithm"]["name"] if stored else "PPO", stored_settings)
    if folder and resumed:
        # A setting that is newer than the run takes its declared default, so that no config changes it in mid-run.
        known = {name: value for name, value in settings_of(asked).items() if name in stored_settings}
        asked = with_settings(asked, {}, defaults_of(asked) | known)
        now = {"seed": seed, "engine": engine}
        if resumed["simulator"] and env.robot_simulator:
            now["simulator"] = env.robot_simulator
        differences = [
            *changes_by_name({name: resumed[name] for name in now}, now),
            *resuming.environment_changes(resumed["environment"], env, description),
            *resuming.algorithm_changes(resumed["algorithm"]["name"], stored_settings, asked),
        ]
        resuming.refuse(folder, differences)

    env = env.with_stepping(**vars(stored_env.stepping_of(options.recorded))).checked()
    if folder and resumed:
        resuming.refuse(folder, stored_env.edits(resumed, env))
    env = with_engine(env, engine)
    env = env if options.isolate is False else with_guards(env)

    has_usual_budget = not options.has_budget
    options = _with_usual_budget(options, request, asked, env) if has_usual_budget else options
    algorithm = _checked(asked, env, options)
    manifest = new_manifest(
        environment=description,
        algorithm=describe_algorithm(algorithm, asked),
        seed=seed,
        engine=env.stepping.engine,
        **stored_env.describe_task(env),
        options=encode_settings(options.recorded),
    )
    if evaluation := _evaluation(options, stored.get("eval_environment", {}) if stored else {}):
        manifest["eval_environment"] = evaluation
    if resumed:
        manifest["algorithm"]["unresolved"] = resumed["algorithm"]["unresolved"]
    if resumed and "cpu" in resumed:
        manifest["cpu"] = checked(f"cpu in the run.json of {folder}", resumed["cpu"], dict[str, Cpu])
    if resumed and "mlflow" in resumed:
        manifest["mlflow"] = resumed["mlflow"]
    elif options.mlflow:
        manifest["mlflow"] = new_keys(options.mlflow, request.sweep_keys)
    return RunSpec(env, _evaluation_env(env, options, manifest), algorithm, asked, options, manifest, has_usual_budget)


def _environment(request: RunRequest, stored: Manifest | None) -> Simulator:
    if request.env is None:
        if stored is None:
            raise InputError("Name an environment, as in: rlspark train Walker2DBulletEnv-v0")
        return stored_env.rebuild_environment(stored, request.env_args)
    env = as_simulator(request.env).with_kwargs(**request.env_args)
    if stored is None:
        return env
    env = stored_env.with_recorded_arguments(env, stored["environment"])
    return stored_env.with_recorded_robots(env, stored)


def _algorithm(request: RunRequest, stored_name: str, stored: Layer) -> AnyAlgorithm:
    if request.algorithm is None and not built_in(stored_name):
        raise InputError(f"The run was trained by {stored_name}. Resume it the way it was started, with that.")
    algorithm = as_algorithm(stored_name if request.algorithm is None else request.algorithm)
    is_stored = type(algorithm).__name__ == stored_name
    return with_settings(algorithm, request.settings, decode_each(stored) if is_stored else None)


def _with_usual_budget(options: Options, request: RunRequest, algorithm: AnyAlgorithm, env: Simulator) -> Options:
    if request.counts_iterations and isinstance(filled := resolved(algorithm, env), _HasIterations):
        return replace(options, iterations=filled.iterations)
    return replace(options, steps=budget.usual_steps(algorithm, env))


def _checked(asked: AnyAlgorithm, env: Simulator, options: Options) -> AnyAlgorithm:
    algorithm = budget.scheduled(asked, env, options)
    if isinstance(algorithm, Checks):
        algorithm.check(env)
    if options.buffer_from is not None and not isinstance(algorithm, StartsFromSteps):
        raise InputError(f"{type(algorithm).__name__} has no replay buffer for buffer_from. Use SAC, or rlspark.clone.")
    return algorithm


def _evaluation(options: Options, recorded: Manifest) -> Manifest:
    """The description of `eval_env`. A task that has not chosen a simulator follows the run's option."""
    if options.eval_env is None:
        return recorded
    env = as_simulator(options.eval_env)
    return env.describe() | {"simulator": env.robot_simulator or options.simulator or recorded.get("simulator")}


def _evaluation_env(trained: Simulator, options: Options, manifest: Manifest) -> Simulator:
    """Where the periodic evaluation plays."""
    recorded = manifest.get("eval_environment")
    if recorded is None or options.eval_every is None:
        return trained
    env = stored_env.from_description(recorded, {}) if options.eval_env is None else as_simulator(options.eval_env)
    env = env.with_robot_defaults(manifest.get("robot_defaults"))
    env = env.in_simulator(recorded["simulator"], if_task=True)
    if (env.observations, env.actions) != (trained.observations, trained.actions):
        raise InputError(f"eval_env must have the observations and actions of {trained.name}, and {env!r} does not.")
    return env.with_stepping(**vars(trained.stepping))
