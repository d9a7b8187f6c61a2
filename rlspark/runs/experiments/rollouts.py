"""Plays a policy, and has the workers write every step to Parquet."""

import atexit
import math
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rlspark.data import require_arrow
from rlspark.data.folders import read_parquet
from rlspark.errors import InputError
from rlspark.rollout.jobs import run_jobs
from rlspark.rollout.placement import workers_of
from rlspark.runs.experiments.evaluator import (
    MAX_STEPS,
    Evaluator,
    as_played,
    episode_seeds,
    jobs_of,
    playable,
    with_robots_of,
)
from rlspark.runs.experiments.points import Grid, columns_of, points_of
from rlspark.runs.experiments.step_folder import StepFolder
from rlspark.runs.run import as_policy
from rlspark.runtime.current import Tasks, require_context
from rlspark.settings import Count, checked
from rlspark.storage.files import Location

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

MAX_POINTS = 100_000
_TASKS_FOR_EACH_WORKER = 8


def rollouts(
    rl: Tasks,
    env: object,
    policy: object,
    *,
    episodes: int = 100,
    seed: int = 0,
    out: Location | None = None,
    overwrite: bool = False,
    grid: Grid | None = None,
    max_steps: int = MAX_STEPS,
    log_info: Sequence[str] | None = None,
    options: Mapping[str, object] | None = None,
    simulator: str | None = None,
) -> "DataFrame":
    """Plays the episodes that `evaluate` would, and returns a DataFrame with a row for each step.

    Its columns are `episode`, `step`, `observation`, the `action` taken on it, `reward`, `terminated` and `truncated`.

    Args:
        out: A folder that all executors and Spark reach. Without it, a temporary one serves Spark on this machine.
        overwrite: Replaces the table that `rollouts` wrote to `out`, once the new one is whole.
        grid: Environment arguments as in `evaluate_grid`. Each becomes a column, and each point plays every episode.
        log_info: Keys of `info`, as in `train`. Each becomes a column.
        simulator: As in `evaluate`.
    """
    require_context(rl)
    require_arrow()
    from rlspark.runs.experiments.step_writer import StepWriter  # which imports PyArrow

    seeds = episode_seeds(episodes, seed)
    points = points_of({} if grid is None else grid, MAX_POINTS, "grid")
    played = with_robots_of(as_played(env, policy, simulator, log_info, options), points)
    first = played.with_kwargs(**points[0])
    _ = first.observations, first.actions  # so that a wrong argument is found before any task starts
    evaluator = Evaluator(playable(played), as_policy(policy, first), checked("max_steps", max_steps, Count))
    folder = StepFolder(_shared_location(rl.spark_session, out), overwrite)
    writer = StepWriter(evaluator, columns_of(points), folder.location, folder.draft_file, seeds.start)
    tasks = _TASKS_FOR_EACH_WORKER * len(workers_of(rl))
    jobs = jobs_of(points, seeds, size=math.ceil(len(seeds) * len(points) / tasks))
    with folder.writing() as drafts:
        for files in run_jobs(rl, StepWriter.write, writer, jobs):
            drafts.extend(files)
    return read_parquet(rl, folder.location)


def _shared_location(spark: "SparkSession", out: Location | None) -> Location:
    if out is None:
        if not str(spark.conf.get("spark.master", "")).startswith("local"):
            raise InputError("On a cluster, rollouts needs out=, a folder that all executors share.")
        out = tempfile.mkdtemp(prefix="rlspark-steps-")
        atexit.register(shutil.rmtree, out, ignore_errors=True)
    if str(out).startswith(("hdfs:", "viewfs:")):
        raise InputError('Workers have no JVM to reach hdfs:// with. Give out="webhdfs://NAMENODE:9870/PATH".')
    return out
