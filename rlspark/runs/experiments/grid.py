"""Evaluates one policy over a grid of environment arguments, into a Spark DataFrame."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rlspark.data import spark_of
from rlspark.envs.world import World
from rlspark.errors import InputError, TaskFailedError
from rlspark.rollout.placement import cancelled_on_error
from rlspark.runs.experiments.evaluation import (
    MAX_STEPS,
    Evaluator,
    as_played,
    episode_seeds,
    is_from_info,
    playable,
    require_context,
)
from rlspark.runs.experiments.points import Grid, Point, columns_of, points_of
from rlspark.runs.run import as_policy
from rlspark.settings import Count, checked
from rlspark.storage.secrets import without_credentials

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

log = logging.getLogger(__name__)

MAX_ROWS = 2_000_000
POINTS_IN_FLIGHT = 1024
_RESULTS = {
    "episode": "long",
    "seed": "long",
    "return": "double",
    "length": "long",
    "distance": "double",
}


def evaluate_grid(
    rl: Any,
    env: Any,
    policy: Any,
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
    results are null.

    Args:
        grid: A dict from each environment argument to its values, or a list of dicts of arguments.
        log_info: Keys of `info`, as in `train`. Their columns, and `is_success` if there is one, come before `error`.
        simulator: As in `evaluate`.
    """
    require_context(rl)
    spark = spark_of(rl)
    seeds = episode_seeds(episodes, seed)
    points = points_of(grid, MAX_ROWS, "grid")
    if len(points) * len(seeds) > MAX_ROWS:
        raise InputError(f"{len(points):,} points of {len(seeds):,} episodes pass the limit of {MAX_ROWS:,} rows.")
    env = playable(as_played(env, policy, simulator, log_info)).with_stepping(on_env_error="raise")
    job = GridEvaluator(env, as_policy(policy), checked("max_steps", max_steps, Count), seeds)
    columns = columns_of(points)
    played = list(outcomes_at(rl, job, points))
    logged = {name for outcomes in played for outcome in outcomes for name in outcome if is_from_info(name)}
    results = _RESULTS | dict.fromkeys(sorted(logged), "double") | {"error": "string"}
    rows = [
        (*(values[index] for _, values in columns.values()), *(outcome.get(name) for name in results))
        for index, outcomes in enumerate(played)
        for outcome in outcomes
    ]
    if errors := [row[-1] for row in rows if row[-1] is not None]:
        log.warning("%d of %d episodes failed; see the error column. The first: %s", len(errors), len(rows), errors[0])

    from pyspark.sql.types import StructType

    types = [(f"env_{name}" if name.lower() in results else name, kind) for name, (kind, _) in columns.items()]
    types += results.items()
    fields = [{"name": title, "type": kind, "nullable": True, "metadata": {}} for title, kind in types]
    frame: DataFrame = spark.createDataFrame(rows, StructType.fromJson({"fields": fields}))
    return frame


@dataclass(frozen=True)
class GridEvaluator(Evaluator):
    """What every point shares. No point's world is kept warm."""

    seeds: range

    def play(self, point: Point) -> list[dict[str, Any]]:
        try:
            with closing(self.env.make_world(**point)) as world:
                return [self._row(world, seed) for seed in self.seeds]
        except Exception as error:
            return [self.failed(seed, error) for seed in self.seeds]

    def failed(self, seed: int, error: Exception) -> dict[str, Any]:
        reason = without_credentials(f"{type(error).__name__}: {error}"[:2000])
        return {"episode": seed - self.seeds.start, "seed": seed, "error": reason}

    def _row(self, world: World, seed: int) -> dict[str, Any]:
        try:
            return {"episode": seed - self.seeds.start, **self.play_one(world, seed)}
        except Exception as error:
            return self.failed(seed, error)


def outcomes_at(rl: Any, job: GridEvaluator, points: list[Point]) -> Iterator[list[dict[str, Any]]]:
    """Each point's episodes, in order, with a bounded number of tasks outstanding."""
    shared = rl.put(job)
    with cancelled_on_error(rl, []) as futures:
        futures.extend(rl.submit(GridEvaluator.play, shared, point) for point in points[:POINTS_IN_FLIGHT])
        for index in range(len(points)):
            try:
                yield rl.sync(futures[0])
            except TaskFailedError as crash:
                yield [job.failed(seed, crash) for seed in job.seeds]
            del futures[0]
            if index + POINTS_IN_FLIGHT < len(points):
                futures.append(rl.submit(GridEvaluator.play, shared, points[index + POINTS_IN_FLIGHT]))
