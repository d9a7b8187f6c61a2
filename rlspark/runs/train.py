"""`rlspark.train`."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import ParamSpec, Protocol, cast

from rlspark.runs.experiments.evaluation import as_simulator
from rlspark.runs.options import Options, checked_options
from rlspark.runs.run import Run
from rlspark.runs.spec import RunRequest
from rlspark.runs.training import Training
from rlspark.runtime.current import Tasks, require_context

P = ParamSpec("P")


class Train(Protocol[P]):
    def __call__(self, rl: Tasks, env: object, algorithm: object = None, *args: P.args, **kwargs: P.kwargs) -> Run: ...


def _with_keywords_of(options: Callable[P, Options]) -> Callable[[Callable[..., Run]], Train[P]]:
    """Shows each option as a keyword in place of `**options`: to type checkers, `inspect.signature` and `help`."""

    def declare(function: Callable[..., Run]) -> Train[P]:
        signature = inspect.signature(function)
        *leading, _ = signature.parameters.values()
        keywords = inspect.signature(options).parameters.values()
        vars(function)["__signature__"] = signature.replace(parameters=[*leading, *keywords])
        lines = "".join(f"\n    {field.name}: {field.metadata['help']}" for field in fields(Options))
        function.__doc__ = inspect.cleandoc(function.__doc__ or "") + lines
        return cast(Train[P], function)

    return declare


@_with_keywords_of(Options)
def train(rl: Tasks, env: object, algorithm: object = None, **options: object) -> Run:
    """Trains a policy. An error, Ctrl-C or SIGTERM checkpoints the last whole iteration and then propagates.

    Args:
        env: A `Simulator`, or anything that `Simulator` takes.
        algorithm: Such as `rlspark.PPO()`, its name, or any object with `init`, `step` and `policy`.
            The default is PPO.
    """
    require_context(rl)
    with Training(RunRequest(as_simulator(env), algorithm), checked_options(options)) as training:
        return training.run(rl)
