"""How long a run is, and the schedules that follow from that."""

from typing import Any

from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError
from rlspark.learn.protocol import has_method
from rlspark.runs.options import Options
from rlspark.runs.store.manifest import Manifest
from rlspark.runs.store.metrics import Record
from rlspark.settings import replace

DEFAULT_STEPS = 1_000_000


def usual_steps(algorithm: Any, env: Simulator) -> int:
    """The budget of a run that is given none."""
    own = resolved(algorithm, env).budget(env) if has_method(algorithm, "budget") else None
    return own or DEFAULT_STEPS


def scheduled(algorithm: Any, env: Simulator, options: Options) -> Any:
    """The algorithm with every setting filled in, and the schedules that are open as long as the run."""
    if has_method(algorithm, "for_budget"):
        algorithm = algorithm.for_budget(env, options.steps or _steps_in(options.iterations or 0, algorithm, env))
    return resolved(algorithm, env)


def resolved(algorithm: Any, env: Simulator) -> Any:
    return algorithm.resolve(env) if has_method(algorithm, "resolve") else algorithm


def _steps_in(iterations: int, algorithm: Any, env: Simulator) -> int:
    """A few iterations are a trial or a slice of a run, so they never shorten its schedules."""
    each = algorithm.steps_per_iteration(env) if has_method(algorithm, "steps_per_iteration") else 0
    return max(iterations * each, usual_steps(algorithm, env))


def without_stored_budget(usual: Options, stored: Manifest, records: list[Record], folder: str) -> Options:
    """The options of a resume that names no budget, for a run of format 1 or 2, which did not store its own."""
    if stored.get("stop_reason") == "iterations":
        return replace(usual, steps=None, iterations=len(records))
    if stored.get("stop_reason") in ("steps", "target_return"):
        return replace(usual, steps=int(records[-1]["steps"]), iterations=None)
    if len(records) > 1 and usual.goal_reached(records[-2]) in ("steps", "iterations"):
        raise InputError(
            f"{folder} stopped at {records[-1]['steps']:,} steps, short of a budget that an earlier version of "
            "rlspark did not record. Give it once with --steps (steps=)."
        )
    return usual
