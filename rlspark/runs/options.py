"""The options of a run, and the rule for when it stops."""

import math
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from msgspec import Meta

from rlspark.errors import InputError, unknown_name
from rlspark.runs.store.metrics import Record
from rlspark.settings import Count, Positive, Settings, Whole, replace, setting
from rlspark.storage.files import Location, inside
from rlspark.storage.json_values import decode_each

_BUDGET = ("steps", "iterations")
# What run.json keeps, for a resume that leaves it out.
_RECORDED = (
    *(*_BUDGET, "target_return", "eval_every", "eval_episodes", "best_by", "keep_every", "checkpoint_seconds"),
    *("tensorboard", "mlflow", "isolate", "log_info", "on_env_error", "max_env_errors", "step_timeout"),
)

Seed = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Seconds = Annotated[float, Meta(ge=0)]


@dataclass
class Options(Settings):
    """The keywords of `train`, checked. None leaves one open, for the run that is resumed or the default to fill."""

    steps: Count | None = setting(None, "Environment steps in total.")
    iterations: Count | None = setting(None, "Iterations in total.")
    seed: Seed | None = setting(None, "By default that of the run being resumed, or else 0.")
    out: Location | None = None
    resume: bool = setting(False, "Continue the run in `out`, if there is one.")
    init_from: Any = None
    target_return: Annotated[float, Meta(ge=-sys.float_info.max)] | None = setting(None, "Stop at this return.")
    max_seconds: Seconds | None = setting(None, "Stop after training for this long.")
    callback: Callable[[Record], object] | None = None
    eval_every: Count | None = setting(None, "Steps between evaluations.")
    eval_episodes: Count | None = setting(None, "Episodes in each evaluation.")
    checkpoint_seconds: Seconds | None = setting(None, "Time between checkpoints.")
    tensorboard: bool | Location | None = None
    mlflow: bool | str | None = setting(None, "Logs to MLflow. Text names the experiment.")
    buffer_from: Any = None
    progress: bool = setting(True, "Show progress on stderr.")
    engine: Literal["auto", "compiled", "stock"] = setting("auto", "What steps the worlds in training.")
    simulator: Literal["mujoco", "pybullet"] | None = setting(None, "What simulates a task's robot.")
    isolate: bool | None = setting(None, "A process for each world. By default, where copies disturb each other.")
    log_info: tuple[str, ...] | None = setting(None, "The keys of `info` that become columns.")
    eval_env: Any = None
    best_by: str | None = setting(None, "The column that chooses the best policy.")
    keep_every: Count | None = setting(None, "Steps between policies that are kept.")
    curriculum: Callable[[Record], Any] | None = None
    init_critic: bool = setting(False, "Takes the critic and the optimiser from `init_from` too.")
    on_env_error: Literal["raise", "reset"] | None = setting(None, "What follows a step that fails.")
    max_env_errors: Whole | None = setting(None, "The most errors that a run survives.")
    step_timeout: Positive | None = setting(None, "Seconds after which a step counts as failed.")

    def __post_init__(self) -> None:
        self.resume, self.progress = (bool(flag) if flag in (0, 1) else flag for flag in (self.resume, self.progress))
        if isinstance(self.target_return, float):
            self.target_return = max(self.target_return, -sys.float_info.max)
        super().__post_init__()
        for name, function in {"callback": self.callback, "curriculum": self.curriculum}.items():
            if function is not None and not callable(function):
                raise InputError(f"{name} must be a function of an iteration's record, not {function!r}.")
        if self.keep_every and self.out is None:
            raise InputError("keep_every needs a run folder. Give one as out=.")
        if self.init_critic and self.init_from is None:
            raise InputError("init_critic needs init_from (--init-from), the run whose critic is kept.")
        if self.step_timeout is not None and self.isolate is False:
            raise InputError("step_timeout needs a process for each world, which it can end. Leave out isolate=False.")
        if self.out is None and (self.resume or self.tensorboard is True):
            raise InputError(f"{'resume' if self.resume else 'tensorboard'}=True needs a run folder. Give one as out=.")

    def _title(self, name: str) -> str:
        return name

    def continuing(self, stored: Mapping[str, Any]) -> "Options":
        """The same with what is open taken from the run.json `stored`."""
        kept = decode_each(stored["options"])
        is_open = {name for name in _RECORDED if getattr(self, name) is None}
        if self.has_budget:
            # A new budget replaces the whole of the old one, and carries a run on past a target that it has reached.
            is_open -= {*_BUDGET, "target_return"} if stored.get("stop_reason") == "target_return" else {*_BUDGET}
        if isinstance(logs := kept.get("tensorboard"), str) and not os.path.isdir(os.path.expanduser(logs)):
            is_open -= {"tensorboard"}  # run.json alone does not make folders outside the run's
        return replace(self, **{name: kept[name] for name in is_open & kept.keys()})

    @property
    def has_budget(self) -> bool:
        return self.steps is not None or self.iterations is not None

    @property
    def needs_evaluations(self) -> bool:
        by_evaluation = (self.best_by or "").startswith("eval_") and self.best_by != "eval_return"
        return self.eval_env is not None or by_evaluation

    @property
    def budget(self) -> tuple[str, int]:
        """The column that progress is measured in, and its value at the end."""
        return ("steps", self.steps) if self.steps else ("iteration", self.iterations or 0)

    @property
    def log_folder(self) -> Location | None:
        return inside(self.out or "", "tensorboard") if self.tensorboard is True else self.tensorboard or None

    def goal_reached(self, record: Record) -> str | None:
        """Why a run whose latest iteration is `record` is complete, or None."""
        score = record.get("mean_return" if self.eval_every is None else "eval_return", math.nan)
        if self.target_return is not None and score >= self.target_return and not record.get("eval_env_errors", 0) > 0:
            return "target_return"
        if record["steps"] >= (self.steps or math.inf):
            return "steps"
        return "iterations" if record["iteration"] >= (self.iterations or math.inf) else None

    @property
    def recorded(self) -> dict[str, Any]:
        """Those that are set and that run.json keeps. Of a curriculum, it keeps only that there is one."""
        kept = {name: value for name in _RECORDED if (value := getattr(self, name)) is not None}
        return kept if self.curriculum is None else kept | {"curriculum": True}


def is_due(every: int | None, steps_before: float, steps_after: float) -> bool:
    return every is not None and steps_after // every > steps_before // every


def checked_options(given: dict[str, Any]) -> Options:
    known = [field.name for field in fields(Options)]
    for name in given:
        if name not in known:
            raise unknown_name("training option", name, known)
    return Options(**given)
