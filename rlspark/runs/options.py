"""The options of a run. Each declaration gives `train`'s keyword, the flag, the config file's key and their help."""

import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal, Self, TypeVar

from msgspec import Meta

from rlspark.errors import InputError, unknown_name
from rlspark.runs.store.metrics import Record
from rlspark.settings import Count, Layer, Positive, Settings, Whole
from rlspark.storage.files import Location, inside
from rlspark.storage.json_values import decode_each

T = TypeVar("T")
Seed = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Seconds = Annotated[float, Meta(ge=0)]
_BUDGET = ("steps", "iterations")


def option(default: T, help: str, flag: str | None = None, kept: bool = False) -> T:
    """`flag` names the flag's value. It is "" for a switch, and None for an option of Python alone.

    run.json holds an option that is `kept`, for a resume that leaves it out.
    """
    return field(default=default, metadata={"help": help, "default": default, "flag": flag, "kept": kept})


@dataclass(frozen=True, kw_only=True)
class Options(Settings):
    """The keywords of `train`, checked. None leaves one open, for the run that is resumed or the default to fill."""

    steps: Count | None = option(
        None,
        "Environment steps in total, counting those before a resume. The last iteration is not cut short. The default "
        "is the task's budget, or else 1,000,000. Schedules last for the budget that the run starts with.",
        flag="N",
        kept=True,
    )
    iterations: Count | None = option(None, "Iterations in total, in place of `steps` or beside it.", kept=True)
    seed: Seed | None = option(None, "One seed gives one result. It is from 0, the default, to 2**32 - 1.", flag="S")
    out: Location | None = option(
        None,
        "The run folder, as a path or a URL such as s3://bucket/run. Without it, Python writes nothing and the command "
        "writes under runs/.",
        flag="DIR",
    )
    resume: bool = option(
        False,
        "Continues the run in `out`, or starts it if there is none. The run supplies the budget, options, algorithm, "
        "seed, settings and environment arguments that are left out. Without this, a used folder is refused.",
        flag="",
    )
    init_from: object = option(
        None,
        "A policy or a run whose weights, layers and normaliser a new run starts from. A resume ignores it.",
        flag="RUN",
    )
    target_return: Annotated[float, Meta(ge=-sys.float_info.max)] | None = option(
        None, "Stops once `mean_return` reaches this, or `eval_return` where `eval_every` is set.", flag="R", kept=True
    )
    max_seconds: Seconds | None = option(None, "Stops after this call has trained for so long.", flag="T")
    callback: Callable[[Record], object] | None = option(
        None, "Gets each iteration's record, and stops the run by returning False."
    )
    eval_every: Count | None = option(None, "Steps between evaluations. The best policy is kept.", flag="N", kept=True)
    eval_episodes: Count | None = option(None, "Episodes in each evaluation. The default is 10.", flag="N", kept=True)
    checkpoint_seconds: Seconds | None = option(
        None,
        "Time between checkpoints. By default 100 times what one takes, within 2 to 60 s. 0 saves every iteration.",
        flag="T",
        kept=True,
    )
    tensorboard: bool | Location | None = option(
        None,
        "Writes TensorBoard logs inside `out`, or in the local folder that is given. It needs rlspark[tensorboard].",
        flag="DIR",
        kept=True,
    )
    mlflow: bool | str | None = option(
        None,
        "Logs the settings, the metrics, the curve and the policy to the server of MLFLOW_TRACKING_URI, under the "
        "experiment that is given.",
        flag="EXPERIMENT",
        kept=True,
    )
    buffer_from: object = option(
        None, "For SAC, a Parquet folder or a DataFrame of steps that the replay buffer starts with.", flag="DIR"
    )
    progress: bool = option(True, "Shows progress on stderr.")
    engine: Literal["auto", "compiled", "stock"] = option(
        "auto", '"compiled" or "stock". The default, "auto", compiles what it can. Evaluation is stock.', flag="NAME"
    )
    simulator: Literal["mujoco", "pybullet"] | None = option(
        None, '"mujoco" or "pybullet", for a task\'s robot. The default is the run\'s, or the robot\'s.', flag="NAME"
    )
    isolate: bool | None = option(
        None,
        "Gives each world a process of its own. By default that is done where two copies of the environment disturb "
        "each other, and where `on_env_error` or `step_timeout` needs it.",
        flag="",
        kept=True,
    )
    log_info: Sequence[str] | None = option(
        None,
        "Keys of `info`, with `*` for any text. Each gives the columns `final_KEY` and `total_KEY`.",
        flag="KEY,...",
        kept=True,
    )
    eval_env: object = option(None, "The environment of the periodic evaluations, if it is another.", flag="ENV")
    best_by: str | None = option(
        None,
        'The column whose highest value chooses the best policy. The default is "eval_return".',
        flag="COLUMN",
        kept=True,
    )
    keep_every: Count | None = option(None, "Steps between policies that are kept in `out`.", flag="N", kept=True)
    curriculum: Callable[[Record], Mapping[str, object] | None] | None = option(
        None, "Gets the latest record, at first one of zero steps, and returns the `options` of the next resets."
    )
    init_critic: bool = option(False, "Takes the critic and the optimiser from the run `init_from` too.", flag="")
    on_env_error: Literal["raise", "reset"] | None = option(
        None,
        'What follows a NaN, an exception, a crash or a timeout in the environment: "raise", the default, or "reset", '
        "which drops the step, starts a new episode and counts it in `env_errors`.",
        flag="WHAT",
        kept=True,
    )
    max_env_errors: Whole | None = option(
        None, 'The most errors that "reset" survives in the whole run. The default is 100.', flag="N", kept=True
    )
    step_timeout: Positive | None = option(
        None, "Seconds after which a step or a reset counts as failed.", flag="T", kept=True
    )

    def __post_init__(self) -> None:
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

    def continuing(self, recorded: Layer, stop_reason: str | None) -> Self:
        """The same with what is open taken from the options that a run recorded."""
        kept = decode_each(recorded)
        is_open = {name for name in _KEPT if getattr(self, name) is None}
        if self.has_budget:
            # A new budget replaces the whole of the old one, and carries a run on past a target that it has reached.
            is_open -= {*_BUDGET, "target_return"} if stop_reason == "target_return" else {*_BUDGET}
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
    def recorded(self) -> dict[str, object]:
        """Those that are set and that run.json keeps. Of a curriculum, it keeps only that there is one."""
        kept = {name: value for name in _KEPT if (value := getattr(self, name)) is not None}
        return kept if self.curriculum is None else kept | {"curriculum": True}


_KEPT = [each.name for each in fields(Options) if each.metadata["kept"]]


def is_due(every: int | None, steps_before: float, steps_after: float) -> bool:
    return every is not None and steps_after // every > steps_before // every


def checked_options(given: Mapping[str, Any]) -> Options:
    known = [each.name for each in fields(Options)]
    for name in given:
        if name not in known:
            raise unknown_name("training option", name, known)
    return Options(**given)
