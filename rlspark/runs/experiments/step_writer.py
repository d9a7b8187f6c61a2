"""The workers' half of `rollouts`: plays episodes, and writes their steps to Parquet. It imports PyArrow."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import getitem

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlspark.data.arrow import nested_lists, observation_column
from rlspark.envs.simulator import Simulator
from rlspark.envs.world import World
from rlspark.policy.observations import Observations, Part
from rlspark.robots.state import ObjectState
from rlspark.runs.experiments.evaluator import Evaluator, Job
from rlspark.runs.experiments.points import Column
from rlspark.storage.files import open_path

FORMAT = 2
_FILE_BYTES = 2**25
_COLUMNS = ("episode", "step", "observation", "action", "reward", "terminated", "truncated", "object_states")
_ARROW_TYPES = {"long": "int64", "boolean": "bool"}


@dataclass(frozen=True)
class StepWriter:
    """What all tasks of one `rollouts` share.

    Attributes:
        arguments: The grid's columns, by the name of the argument.
        draft_file: Names a file, from the numbers of its job and of the file.
    """

    evaluator: Evaluator
    arguments: dict[str, Column]
    folder: str
    draft_file: Callable[[int, int], str]
    first_seed: int

    def write(self, job: Job) -> list[str]:
        """Writes the job's episodes under names that a second attempt uses too, and returns the names."""
        env = self.evaluator.env.with_kwargs(**job.point)
        files: list[str] = []
        with self.evaluator.world_at(job.point) as world:
            episodes = (self._episode(env, world, seed) for seed in job.seeds)
            for tables in _filling_files(episodes):
                files.append(self.draft_file(job.number, len(files)))
                (open_path(self.folder) / files[-1]).write(self._parquet(tables, job.point_index))
        return files

    @property
    def _grid_titles(self) -> list[str]:
        return [_title(name, "env") for name in self.arguments]

    def _parquet(self, tables: list[pa.Table], point_index: int) -> bytes:
        table = pa.concat_tables(tables, promote_options="permissive")
        for title, (kind, values) in zip(self._grid_titles, self.arguments.values(), strict=True):
            value = pa.scalar(values[point_index], _ARROW_TYPES.get(kind, kind))
            table = table.append_column(title, pa.repeat(value, len(table)))
        table = table.replace_schema_metadata({"rlspark": str(FORMAT)})
        stream = io.BytesIO()
        # Floats seldom repeat, so a dictionary of them would only cost time.
        pq.write_table(table, stream, use_dictionary=self._grid_titles)
        return stream.getvalue()

    def _episode(self, env: Simulator, world: World, seed: int) -> pa.Table:
        observations = _ObservationColumn(env.observations)
        actions, steps, objects = [], [], []
        with self.evaluator.episode(world, seed) as episode:
            for step in episode.steps():
                if episode.length:
                    actions.append(episode.action)
                    steps.append(step._replace(observation=None))
                if not (step.terminated or step.truncated or episode.length == self.evaluator.max_steps):
                    observations.append(step.observation)
                    objects.append(world.objects() if env.task else {})

        truncated = [step.truncated for step in steps]
        truncated[-1] |= not steps[-1].terminated
        taken = np.array(actions, env.actions.dtype).reshape(len(steps), *env.actions.shape)
        columns = {
            "episode": np.full(len(steps), seed - self.first_seed),
            "step": np.arange(len(steps)),
            "observation": observations.to_arrow(),
            "action": nested_lists(taken),
            "reward": [step.reward for step in steps],
            "terminated": [step.terminated for step in steps],
            "truncated": truncated,
        }
        if objects[0]:
            columns["object_states"] = _objects_column(objects)
        for key in sorted({key for step in steps for key in step.info}):
            values = [step.info.get(key) for step in steps]
            columns[_title(key, "info", self._grid_titles)] = pa.array(values, pa.float64())
        return pa.table(columns)


class _ObservationColumn:
    def __init__(self, layout: Observations) -> None:
        self._layout = layout
        self._rows: list[tuple[object, ...]] = []
        self._scaled: set[Part] = set()

    def append(self, observation: object) -> None:
        # A copy, because environments reuse their arrays.
        self._rows.append(tuple(map(np.array, self._layout.read(observation))))
        self._scaled.update(part for part in self._layout.parts if _is_scaled(part, observation))

    def to_arrow(self) -> pa.Array:
        parts = tuple(replace(part, dtype="float32") if part in self._scaled else part for part in self._layout.parts)
        return observation_column(parts, np.array(self._rows, Observations(parts).dtype))


def _objects_column(moments: list[Mapping[str, ObjectState]]) -> pa.Array:
    """A struct for each object, of the fields that it has."""

    def struct(name: str) -> pa.Array:
        fields = zip(ObjectState._fields, zip(*(moment[name] for moment in moments), strict=True), strict=True)
        arrays = {field: nested_lists(np.concatenate(rows)) for field, rows in fields if rows[0].size}
        return pa.StructArray.from_arrays(list(arrays.values()), list(arrays))

    return pa.StructArray.from_arrays(list(map(struct, moments[0])), list(moments[0]))


def _is_scaled(part: Part, observation: object) -> bool:
    """A wrapper that divides pixels by 255 often leaves the space as it was."""
    if part.dtype != "uint8":
        return False
    pixels = reduce(getitem, part.path, observation)  # type: ignore[arg-type]
    return np.asarray(pixels).dtype != np.uint8


def _filling_files(episodes: Iterable[pa.Table]) -> Iterator[list[pa.Table]]:
    """Enough episodes for a file at a time."""
    tables, size = [], 0
    for table in episodes:
        tables.append(table)
        size += table.nbytes
        if size >= _FILE_BYTES:
            yield tables
            tables, size = [], 0
    if tables:
        yield tables


def _title(name: str, kind: str, taken: Iterable[str] = ()) -> str:
    """A column's name, which Spark tells from another's without regard to case."""
    is_taken = name.lower() in map(str.lower, (*_COLUMNS, *taken))
    return f"{kind}_{name}" if is_taken else name
