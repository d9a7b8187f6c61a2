"""The periodic evaluation, and the choice of the best policy."""

import logging
import math

from rlspark.envs.info import is_logged
from rlspark.envs.simulator import Simulator
from rlspark.errors import unknown_name
from rlspark.runs.experiments.evaluation import evaluate
from rlspark.runs.store.metrics import Record, numbers_in
from rlspark.runtime.current import Tasks

log = logging.getLogger(__name__)

# Apart from the seeds that `evaluate` starts with, so that the best policy is not chosen on its own test.
EVALUATION_SEED = 1_000_000
UNRATED = (-math.inf, -math.inf, -math.inf)


def evaluation_columns(rl: Tasks, env: Simulator, policy: object, episodes: int) -> Record:
    result = evaluate(rl, env, policy, episodes=episodes, seed=EVALUATION_SEED)
    figures = {"return": result.mean_return, **result.figures, **result.info}
    if env.stepping.survives_errors:
        figures["env_errors"] = sum("env_errors" in episode for episode in result)
    return numbers_in({f"eval_{name}": value for name, value in figures.items()})


def rating(record: Record, best_by: str | None) -> tuple[float, float, float]:
    """Higher is better. The return decides a tie, which success rates often are.

    Fewer errors come first, because an episode that fails escapes the costs that it would have met.
    """
    column = best_by or "eval_return"
    if math.isnan(value := record.get(column, math.nan)):
        return UNRATED
    errors = record.get("eval_env_errors" if column.startswith("eval_") else "new_env_errors", 0)
    return -errors, value, record.get("eval_return", record["mean_return"])


def check_best_by(record: Record, best_by: str | None) -> None:
    """Raises `InputError` once a record that should have the column lacks it."""
    if best_by is None or best_by in record:
        return
    if "eval_return" in record if best_by.startswith("eval_") else not math.isnan(record["mean_return"]):
        raise unknown_name("column for best_by", best_by, record)


def warn_of_unmatched(record: Record, patterns: tuple[str, ...]) -> None:
    keys = [name.removeprefix("final_") for name in record if name.startswith("final_")]
    if unmatched := [each for each in patterns if not any(is_logged(key, (each,)) for key in keys)]:
        log.warning("The first episodes had no number in info that matches %s of log_info.", " or ".join(unmatched))
