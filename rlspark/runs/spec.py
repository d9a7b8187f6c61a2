"""Decides what a run trains: what the caller set, then what the stored run has, then presets and defaults."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rlspark.envs.engines import with_engine, with_guards
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.protocol import has_method
from rlspark.runs import budget
from rlspark.runs.captured import captured_changes
from rlspark.runs.experiments.evaluation import as_simulator
from rlspark.runs.options import Options
from rlspark.runs.reports.tracking import new_keys
from rlspark.runs.settings import as_algorithm, built_in, settings_of, with_settings
from rlspark.runs.store import environment as stored_env
from rlspark.runs.store.manifest import Manifest, describe_algorithm, encode_settings, new_manifest, setting_label
from rlspark.settings import replace
from rlspark.storage.json_values import NOT_SET, changes, decode_each


@dataclass(frozen=True)
class RunRequest:
    """What the caller set. None, and whatever is left out, is open.

    Attributes:
        settings: Changes to the algorithm, by the keys of `with_settings`.
        env_args: Arguments on top of the environment's own.
        sweep_keys: What the runs of a sweep find their parent in MLflow by.
        counts_iterations: Without a budget, the run lasts for the algorithm's own setting `iterations`.
    """

    env: Any = None
    algorithm: Any = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    env_args: Mapping[str, Any] = field(default_factory=dict)
    sweep_keys: dict[str, Any] | None = None
    counts_iterations: bool = False


class RunSpec(NamedTuple):
    """`options` have a budget. `unresolved` is the algorithm with its open settings still open."""

    env: Simulator
    algorithm: Any
    options: Options
    manifest: Manifest
    unresolved: Any

    def for_workers(self, workers: int) -> "RunSpec":
        """The same with whatever is "auto" fitted to so many workers."""
        if not has_method(self.unresolved, "for_workers"):
            return self
        algorithm = _checked(self.unresolved.for_workers(self.env, workers), self.env, self.options)
        manifest = self.manifest | {"algorithm": describe_algorithm(algorithm, self.unresolved)}
        return self if algorithm == self.algorithm else self._replace(algorithm=algorithm, manifest=manifest)


def resolve_run(request: RunRequest, given: Options, stored: Manifest | None, resuming: str | None = None) -> RunSpec:
    """The checked run, with what is open taken from `stored`. With `resuming`, a folder's name, it must be that run."""
    options = given if stored is None else given.continuing(stored)
    if given.needs_evaluations and options.eval_every is None:
        raise InputError(
            'eval_env and best_by="eval_..." need eval_every (--eval-every), the steps between evaluations.'
        )
    env = _environment(request, stored).in_simulator(options.simulator)
    environment = env.describe()  # before any of its code has run and changed what it holds
    seed = options.seed if options.seed is not None else stored["seed"] if stored else 0
    algorithm = _algorithm(request, stored)
    engine = stored["engine"] if stored and resuming and options.engine == "auto" else options.engine
    if stored and resuming:
        chosen = env.robot_simulator
        found = [
            *changes("seed", stored["seed"], seed),
            *_environment_changes(stored["environment"], env, environment),
            *(changes("simulator", stored["simulator"], chosen) if stored["simulator"] and chosen else ()),
            *changes("engine", stored["engine"], engine),
            *_algorithm_changes(stored["algorithm"], algorithm),
        ]
        _refuse(resuming, found)
        # A setting that is newer than the run now counts as set too, so that no preset changes it in mid-run.
        algorithm = with_settings(algorithm, {}, settings_of(algorithm))
    env = env.with_stepping(**vars(stored_env.stepping_of(options.recorded))).checked()
    if stored and resuming:
        _refuse(resuming, stored_env.edits(stored, env))
    env = with_engine(env, engine)
    env = env if options.isolate is False else with_guards(env)

    if not options.has_budget and request.counts_iterations:
        options = replace(options, iterations=budget.resolved(algorithm, env).iterations)
    elif not options.has_budget:
        options = replace(options, steps=budget.usual_steps(algorithm, env))
    resolved = _checked(algorithm, env, options)
    described = describe_algorithm(resolved, algorithm)
    if stored and resuming and "unresolved" in stored["algorithm"]:
        described["unresolved"] = described.get("unresolved", {}) | stored["algorithm"]["unresolved"]
    manifest = new_manifest(
        environment=environment,
        algorithm=described,
        seed=seed,
        engine=env.stepping.engine,
        **stored_env.describe_task(env),
        options=encode_settings(options.recorded),
    )
    if evaluation := _evaluation(options, stored.get("eval_environment", {}) if stored else {}):
        manifest["eval_environment"] = evaluation
    if stored and resuming and "mlflow" in stored:
        manifest["mlflow"] = stored["mlflow"]
    elif options.mlflow:
        manifest["mlflow"] = new_keys(options.mlflow, request.sweep_keys)
    if options.buffer_from is not None and not has_method(resolved, "init_buffer"):
        raise InputError(f"{type(resolved).__name__} has no replay buffer for buffer_from. Use SAC, or rlspark.clone.")
    return RunSpec(env, resolved, options, manifest, algorithm)


def evaluation_env(spec: RunSpec) -> Simulator:
    """Where the periodic evaluation plays."""
    given, recorded = spec.options.eval_env, spec.manifest.get("eval_environment")
    if recorded is None or spec.options.eval_every is None:
        return spec.env
    env = stored_env.from_description(recorded, {}) if given is None else as_simulator(given)
    env = env.with_robot_defaults(spec.manifest.get("robot_defaults"))
    env = env.in_simulator(recorded["simulator"], if_task=True)
    if (env.observations, env.actions) != (spec.env.observations, spec.env.actions):
        raise InputError(f"eval_env must have the observations and actions of {spec.env.name}, and {env!r} does not.")
    return env.with_stepping(**vars(spec.env.stepping))


def _evaluation(options: Options, recorded: dict[str, Any]) -> dict[str, Any]:
    """The description of `eval_env`. A task that has not chosen a simulator follows the run's option."""
    if options.eval_env is None:
        return recorded
    env = as_simulator(options.eval_env)
    return env.describe() | {"simulator": env.robot_simulator or options.simulator or recorded.get("simulator")}


def _checked(algorithm: Any, env: Simulator, options: Options) -> Any:
    resolved = budget.scheduled(algorithm, env, options)
    if has_method(resolved, "check"):
        resolved.check(env)
    return resolved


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


def _algorithm(request: RunRequest, stored: Manifest | None) -> Any:
    recorded: dict[str, Any] = stored["algorithm"] if stored else {"name": "PPO", "settings": {}}
    if request.algorithm is None and not built_in(recorded["name"]):
        raise InputError(f"The run was trained by {recorded['name']}. Resume it the way it was started, with that.")
    algorithm = as_algorithm(recorded["name"] if request.algorithm is None else request.algorithm)
    settings = decode_each(recorded["settings"]) if type(algorithm).__name__ == recorded["name"] else {}
    algorithm = with_settings(algorithm, request.settings, settings)
    # A word such as "auto", given again, stands for what it was resolved to.
    now = encode_settings(settings_of(algorithm))
    again = [name for name, data in recorded.get("unresolved", {}).items() if now.get(name, NOT_SET) == data]
    return with_settings(algorithm, {name: settings[name] for name in again if name in settings})


def _environment_changes(before: dict[str, Any], env: Simulator, now: dict[str, Any]) -> Iterator[str]:
    is_same = all(before.get(key) == now.get(key) for key in ("factory", "kwargs"))
    used = now if is_same else _described_after_use(env)
    if not stored_env.is_named(env, before):
        yield f"environment was {before['name']} and is now {now['name']}"
    elif "factory" in before and "factory" in now:
        yield from captured_changes("environment", before["factory"], now["factory"], used.get("factory"))
    for name in before["kwargs"] | now["kwargs"]:
        old, new = (each["kwargs"].get(name, NOT_SET) for each in (before, now))
        if new is NOT_SET:
            yield f"the run does not record env.{name}, so give it again"
        else:
            yield from captured_changes(f"env.{name}", old, new, used["kwargs"][name])


def _described_after_use(env: Simulator) -> dict[str, Any]:
    with suppress(Exception), closing(env.make_world()) as world:  # the refusal or the trial says what is wrong
        world.reset(0)
        world.step(world.env.action_space.sample())
    return env.describe()


def _algorithm_changes(before: dict[str, Any], algorithm: Any) -> Iterator[str]:
    if before["name"] != type(algorithm).__name__:
        yield f"algorithm was {before['name']} and is now {type(algorithm).__name__}"
        return
    old = encode_settings(settings_of(algorithm, defaults=True)) | before["settings"]
    for name, new in encode_settings(settings_of(algorithm)).items():
        yield from captured_changes(setting_label(name), old[name], new, new)


def _refuse(folder: str, found: list[str]) -> None:
    if found:
        raise InputError(
            f"Cannot resume {folder} with other settings: {'; '.join(dict.fromkeys(found))}. "
            "Change them back, or start a new folder from these weights with --init-from (init_from=)."
        )
