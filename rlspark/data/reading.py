"""Streams a DataFrame of steps to the driver, as records that the executors have checked and packed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rlspark.data import require_arrow
from rlspark.data.folders import read_parquet
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError, unknown_name
from rlspark.policy.actions import DiscreteActions
from rlspark.policy.observations import Observations, Part
from rlspark.policy.parameters import Array
from rlspark.runtime.driver.spark.interpreter import drivers_python

Columns: TypeAlias = str | Sequence[str] | Mapping[Any, str | Sequence[str]]

_PARTITION_BYTES = 2**23
# What a LeRobot dataset calls our columns.
_LEROBOT = {
    "episode": "episode_index",
    "step": "frame_index",
    "observation": "observation.state",
    "reward": "next.reward",
    "terminated": "next.done",
    "truncated": "next.truncated",
}


class Field(NamedTuple):
    """`values` is a Spark column of flat lists or of bytes, and `title` is what the user calls it."""

    name: str
    title: str
    values: Any
    part: Part
    bounds: tuple[Array, Array] | None = None


class StepTable:
    """Finds an environment's observations and actions in a DataFrame, or in the Parquet files of a folder."""

    def __init__(self, rl: Any, steps: Any, episode: str = "episode") -> None:
        require_arrow()
        self.frame = steps if hasattr(steps, "mapInArrow") else read_parquet(rl, steps)
        if self.frame.isStreaming:
            raise InputError("Learning needs a batch DataFrame. Write the stream to a table first.")
        self.fields: list[Field] = []
        self.has_episodes = self.has(self.column_for(episode))
        self.keys = [name for name in map(self.column_for, (episode, "step")) if self.has(name)]

    def has(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.frame.columns)

    def column_for(self, name: str) -> str:
        """The name itself, unless the table has only LeRobot's name for it."""
        return _LEROBOT[name] if name in _LEROBOT and not self.has(name) and self.has(_LEROBOT[name]) else name

    def has_scaled_pixels(self, layout: Observations, columns: Columns) -> bool:
        """Whether a part that holds bytes is given numbers that are none."""
        from pyspark.sql import functions

        for part in (each for each in layout.parts if each.dtype == "uint8"):
            cells = self.frame.select(self._observation_field(part, columns).values.alias("values"))
            is_scaled = functions.exists("values", lambda x: (x % 1 != 0) | (x < 0) | (x > 255))
            if cells.dtypes[0][1] != "binary" and not cells.where(is_scaled).isEmpty():
                return True
        return False

    def add_observations(self, layout: Observations, columns: Columns) -> None:
        """`columns` is one column, several to lay side by side, or either for each key of a Dict."""
        self.fields += [self._observation_field(part, columns) for part in layout.parts]

    def add_actions(self, env: Simulator, columns: str | Sequence[str]) -> None:
        actions = env.actions
        if isinstance(actions, DiscreteActions):
            self.fields.append(self._field("action", columns, Part((), actions.shape, actions.counts, actions.starts)))
        else:
            bounds = np.array(actions.low), np.array(actions.high)
            self.fields.append(self._field("action", columns, Part((), actions.shape))._replace(bounds=bounds))

    def add_number(self, name: str, dtype: str = "float32") -> None:
        self.fields.append(self._field(name, name, Part((), (), dtype=dtype)))

    def records(self, in_order: bool = False) -> Iterator[Array]:
        """All rows, a few megabytes at a time. The field `episode` is a hash of the episode's name.

        They come by episode and step if `in_order`, and otherwise shuffled in a way that only their content decides.
        """
        from pyspark.sql import Window, functions

        columns = [field.values.alias(f"c{index}") for index, field in enumerate(self.fields)]
        texts = [functions.col(f"`{key}`").cast("string") for key in self.keys]
        place = functions.concat_ws(
            ", ",
            *(functions.concat(functions.lit(f"{key} "), text) for key, text in zip(self.keys, texts, strict=True)),
        )
        content = functions.xxhash64(*(field.values for field in self.fields))
        extra = {
            "episode": functions.xxhash64(texts[0]) if self.has_episodes else functions.lit(0),
            "place": place,
            "position": functions.monotonically_increasing_id(),
            "content": content,
            **{f"key{index}": functions.col(f"`{key}`") for index, key in enumerate(self.keys)},
        }
        rows = self.frame.select(*columns, *(column.alias(name) for name, column in extra.items()))
        dtype = np.dtype([("episode", "i8"), *((each.name, each.part.dtype, each.part.shape) for each in self.fields)])
        if not (count := self.frame.count()):
            raise InputError("The table has no rows. Check its filter.")
        partitions = math.ceil(count * dtype.itemsize / _PARTITION_BYTES)
        if in_order:
            rows = rows.repartitionByRange(partitions, "key0", "key1").sortWithinPartitions("key0", "key1")
        else:
            # Equal rows are numbered, or they would all lie together.
            copy = functions.row_number().over(Window.partitionBy("content", "episode").orderBy("content"))
            rows = rows.withColumn("order", functions.xxhash64("content", "episode", copy))
            rows = rows if self.has_episodes else rows.withColumn("episode", functions.col("order"))
            rows = rows.repartition(partitions, "order").sortWithinPartitions("order")
        pack = partial(_pack, [field._replace(values=None) for field in self.fields], dtype)
        with drivers_python():
            rows = rows.mapInArrow(pack, "packed binary, problem string")
        for packed, problem in rows.toLocalIterator():
            if problem:
                raise InputError(problem)
            yield np.frombuffer(packed, dtype)

    def _observation_field(self, part: Part, columns: Columns) -> Field:
        path = part.path
        if isinstance(columns, Mapping):
            if not path or path[0] not in columns:
                raise InputError(f"observation= has no column for {part.name}.")
            columns, path = columns[path[0]], path[1:]
        if path and not isinstance(columns, str):
            raise InputError(f"The observation has the key {path[0]!r}. Give a struct, or a dict of columns by key.")
        return self._field(part.name, columns, part, path)

    def _field(self, name: str, columns: str | Sequence[str], part: Part, path: Sequence[Any] = ()) -> Field:
        from pyspark.sql import functions

        names = [self.column_for(columns)] if isinstance(columns, str) else list(columns)
        is_counter = part.dtype == "int64" and part.counts is None
        lists = [self._flat_list(each, path, is_counter) for each in names]
        title = " + ".join(".".join(map(str, (each, *path))) for each in names)
        return Field(name, title, lists[0] if len(lists) == 1 else functions.concat(*lists), part)

    def _flat_list(self, name: str, path: Sequence[Any], is_counter: bool) -> Any:
        from pyspark.sql import functions, types

        top, *inner = [name] if self.has(name) else name.split(".")
        column: Any = None
        kind = self.frame.schema
        for key in map(str, (top, *inner, *path)):
            known = {field.name.lower(): field for field in kind} if isinstance(kind, types.StructType) else {}
            if key.lower() not in known:
                raise unknown_name(
                    "column" if column is None else f"field of {name}", key, [f.name for f in known.values()]
                )
            field = known[key.lower()]
            column, kind = functions.col(f"`{field.name}`") if column is None else column[field.name], field.dataType
        if isinstance(kind, types.BinaryType):
            return column
        if type(kind).__name__ == "VectorUDT":
            from pyspark.ml.functions import vector_to_array

            return functions.when(column.isNotNull(), vector_to_array(column, "float32"))
        if not isinstance(kind, types.ArrayType):
            column, kind = functions.array(column), types.ArrayType(kind)
        while isinstance(kind.elementType, types.ArrayType):
            column, kind = functions.flatten(column), kind.elementType
        if not isinstance(kind.elementType, types.NumericType | types.BooleanType):
            raise InputError(
                f"Column {name} holds {kind.elementType.simpleString()}. Cast it to numbers, or arrays of them."
            )
        if is_counter:  # float32 would merge neighbours from 2**24 on
            return column.cast("array<long>" if isinstance(kind.elementType, types.IntegralType) else "array<double>")
        return column.cast("array<float>")


def _pack(fields: list[Field], dtype: np.dtype[Any], batches: Iterator[Any]) -> Iterator[Any]:
    import pyarrow as pa

    from rlspark.data.arrow import Fault, numbers_of

    for batch in batches:
        records, problem = np.empty(len(batch), dtype), None
        records["episode"] = batch["episode"].to_numpy()
        for index, field in enumerate(fields):
            values = numbers_of(batch[f"c{index}"], field.part, field.bounds)
            if isinstance(fault := values, Fault):
                partition, row = divmod(batch["position"][fault.row].as_py(), 2**33)
                place = batch["place"][fault.row].as_py() or f"row {row} of partition {partition}"
                problem = f"Column {field.title} {fault.what}, at {place}. {fault.advice}"
                break
            records[field.name] = values
        yield pa.record_batch({"packed": [records.tobytes()], "problem": pa.array([problem], pa.string())})
