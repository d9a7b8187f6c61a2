"""Evaluates one policy over a grid of environment arguments, into a Spark DataFrame."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from rlspark.errors import InputError
from rlspark.rollout.jobs import run_jobs
from rlspark.runs.experiments.evaluation import is_figure, is_from_info
from rlspark.runs.experiments.evaluator import (
    MAX_STEPS,
    Evaluator,
    Job,
    as_played,
    episode_seeds,
    jobs_of,
    playable,
    with_robots_of,
)
from rlspark.runs.experiments.points import Grid, Point, columns_of, points_of
from rlspark.runs.run import as_policy
from rlspark.runtime.current import Tasks, require_context
from rlspark.settings import Count, checked
from rlspark.storage.secrets import without_credentials

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

log = logging.getLogger(__name__)

MAX_ROWS = 2_000_000
_RESULTS = {
    "episode": "long",
    "seed": "long",
    "return": "double",
    "length": "long",
    "distance": "double",
}

# An episode's figures, or else its `seed` and the text of its `error`.
Outcome: TypeAlias = Mapping[str, float | str]


def evaluate_grid(
    rl: Tasks,
    env: object,
    policy: object,
    grid: Grid,
    *,
    episodes: int = 10,
    seed: int = 0,
    max_steps: int = MAX_STEPS,
    log_info: Sequence[str] | None = None,
    simulator: str | None = None,
) -> "DataFrame":
    """Plays the same seeds at every point of `grid`, and returns one row for each episode.

    The columns are the grid's arguments, then `episode`, `seed`, `return`, `length`, `distance` and `error`. An
    argument with one of those names gets the prefix `env_`. Where a point raises or crashes, `error` says why and the
    results are null. `distance` is null too, except for a walking robot. There may be 2,000,000 rows.

    An argument's column is boolean, long, double or else string. Different values with the same text are numbered, as
    in `<Floor> #1`. An argument that a point leaves out is null. So is `None`, unless the grid has both, and `None` is
    then the text `null`.

    Args:
        grid: A dict from each environment argument to its values, or a list of dicts of arguments.
        log_info: Keys of `info`, as in `train`. Their columns, and `is_success` if there is one, come before `error`.
        simulator: As in `evaluate`.
    """
    require_context(rl)
    seeds = episode_seeds(episodes, seed)
    points = points_of(grid, MAX_ROWS, "grid")
    if len(points) * len(seeds) > MAX_ROWS:
        raise InputError(f"{len(points):,} points of {len(seeds):,} episodes pass the limit of {MAX_ROWS:,} rows.")
    played = with_robots_of(as_played(env, policy, simulator, log_info), points)
    played = playable(played).with_stepping(on_env_error="raise")
    evaluator = Evaluator(played, as_policy(policy), checked("max_steps", max_steps, Count))
    spark = rl.spark_session  # before the episodes, which would be lost if it failed to start
    outcomes = outcomes_at(rl, evaluator, points, seeds)
    errors = [outcome["error"] for at_point in outcomes for outcome in at_point if "error" in outcome]
    if errors:
        total = len(points) * len(seeds)
        log.warning("%d of %d episodes failed; see the error column. The first: %s", len(errors), total, errors[0])
    return _table(spark, points, outcomes)


def outcomes_at(rl: Tasks, evaluator: Evaluator, points: Sequence[Point], seeds: range) -> list[list[Outcome]]:
    """Each point's episodes. An episode that raises spoils no other, and a point that crashes spoils no other point."""
    return run_jobs(rl, _play_point, evaluator, jobs_of(points, seeds, size=len(seeds)), on_crash=_failed_point)


def _play_point(evaluator: Evaluator, job: Job) -> list[Outcome]:
    outcomes: list[Outcome] = []
    try:
        with evaluator.world_at(job.point) as world:
            for seed in job.seeds:
                try:
                    outcomes.append(evaluator.score(world, seed))
                except Exception as error:
                    outcomes.append(_failed_episode(seed, error))
    except Exception as error:
        return _failed_point(job, error)
    return outcomes


def _failed_point(job: Job, error: Exception) -> list[Outcome]:
    return [_failed_episode(seed, error) for seed in job.seeds]


def _failed_episode(seed: int, error: Exception) -> Outcome:
    return {"seed": seed, "error": without_credentials(f"{type(error).__name__}: {error}"[:2000])}


def _table(spark: "SparkSession", points: list[Point], outcomes: list[list[Outcome]]) -> "DataFrame":
    from pyspark.sql.types import StructType

    arguments = columns_of(points)
    names = {name for at_point in outcomes for outcome in at_point for name in outcome}
    logged = sorted(filter(is_figure, names)) + sorted(filter(is_from_info, names))
    results = _RESULTS | dict.fromkeys(logged, "double") | {"error": "string"}
    rows = []
    for index, at_point in enumerate(outcomes):
        labels = [values[index] for _, values in arguments.values()]
        for number, outcome in enumerate(at_point):
            figures = {"episode": number, **outcome}
            rows.append((*labels, *map(figures.get, results)))

    types = [(f"env_{name}" if name.lower() in results else name, kind) for name, (kind, _) in arguments.items()]
    types += results.items()
    fields = [{"name": title, "type": kind, "nullable": True, "metadata": {}} for title, kind in types]
    return spark.createDataFrame(rows, StructType.fromJson({"fields": fields}))
