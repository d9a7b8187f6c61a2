"""Streams a DataFrame of steps to the driver, as records that the executors have checked and packed."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from rlspark.data import require_arrow
from rlspark.data.folders import read_parquet
from rlspark.envs.simulator import Simulator
from rlspark.errors import InputError, unknown_name
from rlspark.policy.actions import DiscreteActions
from rlspark.policy.observations import Observations, Part
from rlspark.policy.parameters import Array
from rlspark.runtime.current import Tasks
from rlspark.runtime.driver.spark.interpreter import drivers_python

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import Column, DataFrame
    from pyspark.sql.types import DataType, StructField, StructType

Columns: TypeAlias = str | Sequence[str] | Mapping[str, str | Sequence[str]] | Mapping[int, str | Sequence[str]]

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
    """A part of each record. `title` is what the user calls its column."""

    name: str
    title: str
    part: Part
    bounds: tuple[Array, Array] | None = None


class StepTable:
    """Finds an environment's observations and actions in a DataFrame, or in the Parquet files of a folder."""

    def __init__(self, rl: Tasks, steps: object, episode: str = "episode") -> None:
        require_arrow()
        self.frame = steps if _is_frame(steps) else read_parquet(rl, steps)
        if self.frame.isStreaming:
            raise InputError("Learning needs a batch DataFrame. Write the stream to a table first.")
        self._fields: list[tuple[Field, Column]] = []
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
            _, values = self._observation_field(part, columns)
            cells = self.frame.select(values.alias("values"))
            is_scaled = functions.exists("values", lambda x: (x % 1 != 0) | (x < 0) | (x > 255))
            if cells.dtypes[0][1] != "binary" and not cells.where(is_scaled).isEmpty():
                return True
        return False

    def add_observations(self, layout: Observations, columns: Columns) -> None:
        """`columns` is one column, several to lay side by side, or either for each key of a Dict."""
        self._fields += [self._observation_field(part, columns) for part in layout.parts]

    def add_actions(self, env: Simulator, columns: str | Sequence[str]) -> None:
        actions = env.actions
        if isinstance(actions, DiscreteActions):
            self._fields.append(self._field("action", columns, Part((), actions.shape, actions.counts, actions.starts)))
        else:
            bounds = np.array(actions.low), np.array(actions.high)
            field, values = self._field("action", columns, Part((), actions.shape))
            self._fields.append((field._replace(bounds=bounds), values))

    def add_number(self, name: str, dtype: str = "float32") -> None:
        self._fields.append(self._field(name, name, Part((), (), dtype=dtype)))

    def records(self, in_order: bool = False) -> Iterator[Array]:
        """All rows, a few megabytes at a time. The field `episode` is a hash of the episode's name.

        They come by episode and step if `in_order`, and otherwise shuffled in a way that only their content decides.
        """
        count = self.frame.count()
        if not count:
            raise InputError("The table has no rows. Check its filter.")
        fields = [field for field, _ in self._fields]
        dtype = np.dtype([("episode", "i8"), *((each.name, each.part.dtype, each.part.shape) for each in fields)])
        partitions = math.ceil(count * dtype.itemsize / _PARTITION_BYTES)
        rows = self._selected()
        if in_order:
            rows = rows.repartitionByRange(partitions, "key0", "key1").sortWithinPartitions("key0", "key1")
        else:
            rows = self._shuffled(rows, partitions)
        with drivers_python():
            rows = rows.mapInArrow(partial(_pack, fields, dtype), "packed binary, problem string")
        for packed, problem in rows.toLocalIterator():
            if problem:
                raise InputError(problem)
            yield np.frombuffer(packed, dtype)

    def _selected(self) -> "DataFrame":
        """The fields as c0, c1 and so on, beside what orders a row and what names it in an error."""
        from pyspark.sql import functions

        values = [column for _, column in self._fields]
        keys = [functions.col(f"`{key}`") for key in self.keys]
        texts = [key.cast("string") for key in keys]
        named = (functions.concat(functions.lit(f"{name} "), text) for name, text in zip(self.keys, texts, strict=True))
        columns = {
            **{f"c{index}": column for index, column in enumerate(values)},
            "episode": functions.xxhash64(texts[0]) if self.has_episodes else functions.lit(0),
            "place": functions.concat_ws(", ", *named),
            "position": functions.monotonically_increasing_id(),
            "content": functions.xxhash64(*values),
            **{f"key{index}": key for index, key in enumerate(keys)},
        }
        return self.frame.select(*(column.alias(name) for name, column in columns.items()))

    def _shuffled(self, rows: "DataFrame", partitions: int) -> "DataFrame":
        from pyspark.sql import Window, functions

        # Equal rows are numbered, or they would all lie together.
        copy = functions.row_number().over(Window.partitionBy("content", "episode").orderBy("content"))
        rows = rows.withColumn("order", functions.xxhash64("content", "episode", copy))
        if not self.has_episodes:
            rows = rows.withColumn("episode", functions.col("order"))
        return rows.repartition(partitions, "order").sortWithinPartitions("order")

    def _observation_field(self, part: Part, columns: Columns) -> tuple[Field, "Column"]:
        path = part.path
        if isinstance(columns, Mapping):
            by_key: dict[object, str | Sequence[str]] = dict(columns.items())
            if not path or path[0] not in by_key:
                raise InputError(f"observation= has no column for {part.name}.")
            columns, path = by_key[path[0]], path[1:]
        if path and not isinstance(columns, str):
            raise InputError(f"The observation has the key {path[0]!r}. Give a struct, or a dict of columns by key.")
        return self._field(part.name, columns, part, path)

    def _field(
        self, name: str, columns: str | Sequence[str], part: Part, path: Sequence[object] = ()
    ) -> tuple[Field, "Column"]:
        """The field, and its values as a column of flat lists or of bytes."""
        from pyspark.sql import functions

        names = [self.column_for(columns)] if isinstance(columns, str) else list(columns)
        is_counter = part.dtype == "int64" and part.counts is None
        lists = [self._flat_list(each, path, is_counter) for each in names]
        title = " + ".join(".".join(map(str, (each, *path))) for each in names)
        values = lists[0] if len(lists) == 1 else functions.concat(*lists)
        return Field(name, title, part), values

    def _find(self, name: str, path: Sequence[object]) -> tuple["Column", "DataType"]:
        """The column `name`, which may be dotted, or the field at `path` within it."""
        from pyspark.sql import functions, types

        top, *inner = [name] if self.has(name) else name.split(".")
        field = _field_named(self.frame.schema, top, "column")
        column = functions.col(f"`{field.name}`")
        for key in map(str, (*inner, *path)):
            struct = field.dataType if isinstance(field.dataType, types.StructType) else types.StructType()
            field = _field_named(struct, key, f"field of {name}")
            column = column[field.name]
        return column, field.dataType

    def _flat_list(self, name: str, path: Sequence[object], is_counter: bool) -> "Column":
        from pyspark.sql import functions, types

        column, kind = self._find(name, path)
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


def _field_named(struct: "StructType", name: str, what: str) -> "StructField":
    """As Spark finds it, without regard to case."""
    known = {field.name.lower(): field for field in struct}
    if name.lower() not in known:
        raise unknown_name(what, name, [field.name for field in known.values()])
    return known[name.lower()]


def _is_frame(steps: object) -> TypeGuard["DataFrame"]:
    """Before Spark 4, the DataFrames of Spark Connect share no class with the others."""
    return hasattr(steps, "mapInArrow")


def _pack(
    fields: list[Field], dtype: np.dtype[np.void], batches: Iterable["pa.RecordBatch"]
) -> Iterator["pa.RecordBatch"]:
    import pyarrow as pa

    from rlspark.data.arrow import Fault, numbers_of

    for batch in batches:
        records, problem = np.empty(len(batch), dtype), None
        records["episode"] = batch["episode"].to_numpy()
        for index, field in enumerate(fields):
            values = numbers_of(batch[f"c{index}"], field.part, field.bounds)
            if isinstance(values, Fault):
                fault = values
                partition, row = divmod(batch["position"][fault.row].as_py(), 2**33)
                place = batch["place"][fault.row].as_py() or f"row {row} of partition {partition}"
                problem = f"Column {field.title} {fault.what}, at {place}. {fault.advice}"
                break
            records[field.name] = values
        yield pa.record_batch({"packed": [records.tobytes()], "problem": pa.array([problem], pa.string())})
