"""Plays a policy, and has the workers write every step to Parquet."""

import atexit
import io
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from operator import getitem
from typing import TYPE_CHECKING, Any

import numpy as np

from rlspark.data import require_arrow, spark_of
from rlspark.data.folders import read_parquet
from rlspark.envs.pool import world_pool
from rlspark.envs.simulator import Simulator
from rlspark.envs.world import World, play
from rlspark.errors import InputError
from rlspark.policy.observations import Observations, Part
from rlspark.rollout.placement import cancelled_on_error, workers_of
from rlspark.runs.experiments.evaluation import (
    MAX_STEPS,
    Evaluator,
    as_played,
    episode_seeds,
    playable,
    require_context,
)
from rlspark.runs.experiments.points import Grid, Point, columns_of, points_of
from rlspark.runs.experiments.step_folder import StepFolder
from rlspark.runs.run import as_policy
from rlspark.runtime.current import current
from rlspark.settings import Count, checked
from rlspark.storage.files import Location, open_path

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

MAX_POINTS = 100_000
FORMAT = 2
_FILE_BYTES = 2**25
_TASKS_FOR_EACH_WORKER = 8
_COLUMNS = ("episode", "step", "observation", "action", "reward", "terminated", "truncated")


def rollouts(
    rl: Any,
    env: Any,
    policy: Any,
    *,
    episodes: int = 100,
    seed: int = 0,
    out: Location | None = None,
    overwrite: bool = False,
    grid: Grid | None = None,
    max_steps: int = MAX_STEPS,
    log_info: Sequence[str] | None = None,
    options: Mapping[str, Any] | None = None,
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
    seeds, points = episode_seeds(episodes, seed), points_of({} if grid is None else grid, MAX_POINTS, "grid")
    env = as_played(env, policy, simulator, log_info, options)
    first = env.with_kwargs(**points[0])
    _ = first.observations, first.actions  # so that a wrong argument is found before any task starts
    policy, max_steps = as_policy(policy, first), checked("max_steps", max_steps, Count)
    columns = {_title(name, "env"): column for name, column in columns_of(points).items()}
    folder = StepFolder(_shared_location(spark_of(rl), out), overwrite)
    recorder = _Recorder(playable(env), policy, max_steps, folder.location, folder.draft_file, seeds.start)
    size = math.ceil(len(seeds) * len(points) / (_TASKS_FOR_EACH_WORKER * len(workers_of(rl))))
    with folder.writing() as drafts, cancelled_on_error(rl, []) as futures:
        shared = rl.put(recorder)
        for index, point in enumerate(points):
            labels = {title: (kind, values[index]) for title, (kind, values) in columns.items()}
            for start in range(0, len(seeds), size):
                task = len(futures), point, labels, seeds[start : start + size]
                futures.append(rl.submit(_Recorder.write, shared, *task))
        drafts.extend(file for files in rl.sync(futures) for file in files)
    return read_parquet(rl, folder.location)  # type: ignore[no-any-return]


def _shared_location(spark: Any, out: Location | None) -> Location:
    if out is None:
        if not spark.conf.get("spark.master", "").startswith("local"):
            raise InputError("On a cluster, rollouts needs out=, a folder that all executors share.")
        out = tempfile.mkdtemp(prefix="rlspark-steps-")
        atexit.register(shutil.rmtree, out, ignore_errors=True)
    if str(out).startswith(("hdfs:", "viewfs:")):
        raise InputError('Workers have no JVM to reach hdfs:// with. Give out="webhdfs://NAMENODE:9870/PATH".')
    return out


def _title(name: str, kind: str, taken: Sequence[str] = ()) -> str:
    return f"{kind}_{name}" if name.lower() in map(str.lower, (*_COLUMNS, *taken)) else name


def _is_scaled(part: Part, observation: Any) -> bool:
    """A wrapper that divides pixels by 255 often leaves the space as it was."""
    return part.dtype == "uint8" != np.asarray(reduce(getitem, part.path, observation)).dtype


@dataclass(frozen=True)
class _Recorder(Evaluator):
    folder: str
    draft_file: Callable[[int, int], str]
    first_seed: int

    def write(self, task: int, point: Point, labels: dict[str, tuple[str, Any]], seeds: range) -> list[str]:
        """Writes these episodes under names that a second attempt uses too, and returns the names."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        files: list[str] = []
        for tables in self._batches(point, list(labels), seeds):
            table, stream = pa.concat_tables(tables, promote_options="permissive"), io.BytesIO()
            for title, (kind, value) in labels.items():
                arrow_type = {"long": "int64", "boolean": "bool"}.get(kind, kind)
                table = table.append_column(title, pa.repeat(pa.scalar(value, arrow_type), len(table)))
            # Floats seldom repeat, so a dictionary of them would only cost time.
            pq.write_table(table.replace_schema_metadata({"rlspark": str(FORMAT)}), stream, use_dictionary=list(labels))
            files.append(self.draft_file(task, len(files)))
            (open_path(self.folder) / files[-1]).write(stream.getvalue())
        return files

    def _batches(self, point: Point, grid_columns: list[str], seeds: range) -> Iterator[list[Any]]:
        """Enough episodes for a file at a time."""
        with ExitStack() as stack:
            if point:
                world = stack.enter_context(closing(self.env.make_world(**point)))
            else:
                kind = self.env.key, self.env.stepping
                world = stack.enter_context(world_pool(current().cache).borrow(kind, self.env.make_world)).value
            env, tables, size = self.env.with_kwargs(**point), [], 0
            for seed in seeds:
                with self.randomness.seeded(seed):
                    tables.append(self._episode(env, world, grid_columns, seed))
                if (size := size + tables[-1].nbytes) >= _FILE_BYTES or seed == seeds[-1]:
                    yield tables
                    tables, size = [], 0

    def _episode(self, env: Simulator, world: World, grid_columns: list[str], seed: int) -> Any:
        import pyarrow as pa

        from rlspark.data.arrow import nested_lists, observation_column

        layout, observations, actions = env.observations, [], []
        scaled: set[Part] = set()

        def act(observation: Any) -> Any:
            # Copies, because environments and policies reuse their arrays.
            observations.append(tuple(map(np.array, layout.read(observation))))
            scaled.update(part for part in layout.parts if _is_scaled(part, observation))
            actions.append(np.array(action := self.policy(observation)))
            return action

        act.reset = getattr(self.policy, "reset", None)  # type: ignore[attr-defined]
        steps = [step[1:] for step in islice(play(world, act, seed, self.env.reset_options), 1, self.max_steps + 1)]
        rewards, terminated, truncated, infos = map(list, zip(*steps, strict=True))
        truncated[-1] |= not terminated[-1]
        taken = np.array(actions, env.actions.dtype).reshape(len(steps), *env.actions.shape)
        numbers = np.full(len(steps), seed - self.first_seed), np.arange(len(steps))
        layout = Observations(tuple(replace(p, dtype="float32") if p in scaled else p for p in layout.parts))
        seen = observation_column(layout.parts, np.array(observations, layout.dtype))
        columns = dict(
            zip(_COLUMNS, (*numbers, seen, nested_lists(taken), rewards, terminated, truncated), strict=True)
        )
        for key in sorted({key for info in infos for key in info}):
            columns[_title(key, "info", grid_columns)] = pa.array([info.get(key) for info in infos], pa.float64())
        return pa.table(columns)
