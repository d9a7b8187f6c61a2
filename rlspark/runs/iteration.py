"""One iteration of an algorithm, and its row of metrics.csv."""

import logging
import math
from collections.abc import Mapping
from typing import NamedTuple

from rlspark.envs import guard
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError, TaskFailedError
from rlspark.runs import curriculum, selection
from rlspark.runs.options import is_due
from rlspark.runs.reports.progress import UsageMeter
from rlspark.runs.spec import RunSpec
from rlspark.runs.store.metrics import Record, numbers_in
from rlspark.runtime.current import Tasks
from rlspark.runtime.trees import replace_leaves
from rlspark.tasks.batch import Options as ResetOptions

log = logging.getLogger(__name__)

EVAL_EPISODES = 10


class Iteration(NamedTuple):
    """`env_error` is the text of an error that it survived."""

    state: object
    record: Record
    env_error: str


def iterate(rl: Tasks, spec: RunSpec, state: object, last: Record, resets: ResetOptions, label: str) -> Iteration:
    """The iteration after `last`. A run with a `label` shares its context, so its usage cannot be measured."""
    usage = None if label else UsageMeter(rl)
    if spec.options.curriculum is not None:
        state = replace_leaves(state, Simulator, lambda env: env.with_reset_options(resets))
    state, numbers, env_error = _step(rl, spec, state)

    steps = last["steps"] + int(numbers["steps"])
    position = {"iteration": last["iteration"] + 1, "steps": steps}
    first_columns = {**position, "seconds": 0.0, "mean_return": math.nan}
    record = {
        **first_columns,
        **numbers,
        **position,
        **curriculum.as_columns(resets),
    }
    # An algorithm whose tasks wait for each other knows better how busy they were.
    record |= {name: numbers.get(name, value) for name, value in (usage.read() if usage else {}).items()}
    if "env_errors" in numbers:
        if numbers["env_errors"] and not last.get("env_errors"):
            log.warning("%sA step was dropped after %s. env_errors counts them.", label, env_error)
        record["env_errors"] += last.get("env_errors", 0)
    if math.isnan(last["mean_return"]) and not math.isnan(record["mean_return"]):
        selection.warn_of_unmatched(record, spec.env.stepping.log_info)
    if is_due(spec.options.eval_every, last["steps"], steps):
        policy, episodes = spec.algorithm.policy(state), spec.options.eval_episodes or EVAL_EPISODES
        record |= selection.evaluation_columns(rl, spec.eval_env, policy, episodes)
    return Iteration(state, record, env_error)


def _step(rl: Tasks, spec: RunSpec, state: object) -> Iteration:
    """With only the algorithm's own numbers as the record."""
    try:
        result: object = spec.algorithm.step(rl, state)
    except TaskFailedError as error:
        raise TaskFailedError(f"{error}\nA step of the environment may have crashed. {guard.ADVICE}") from error
    match result:
        case (after, Mapping() as metrics) if (numbers := numbers_in(metrics)).get("steps", -1) >= 0:
            return Iteration(after, numbers, str(metrics.get("env_error")))
    raise InputError(
        f"{type(spec.algorithm).__name__}.step must return (state, metrics), "
        "with the iteration's number of environment steps in metrics['steps']."
    )
