"""Opens a folder of Parquet files. It is reached only through Spark, which may have credentials that we lack."""

import os
import posixpath
import re
from collections import defaultdict
from typing import TYPE_CHECKING
from urllib.parse import unquote

from rlspark.errors import InputError
from rlspark.jvm.gateway import reason_for
from rlspark.runtime.current import Tasks
from rlspark.storage.files import as_location
from rlspark.storage.secrets import without_credentials

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, DataFrameReader, SparkSession

FINISHED = "_SUCCESS"
# It lies there while the files are part of a table or of two. It is no Parquet, so every reader fails and names it.
UNFINISHED = "steps-unfinished.parquet"
# The names say how many files a table has, so even a copy of the files alone shows whether it is whole.
# Format 1 named a file by its grid point, first episode and place, and is whole if `FINISHED` lies beside it.
STEP_FILE = re.compile(r"steps-(?:(?P<table>[0-9a-f]{12})-\d{5,}-of-(?P<count>\d{5,})|\d{6}-\d{9}-\d{5})\.parquet")


def step_file(table: str, index: int, count: int) -> str:
    return f"steps-{table}-{index:05}-of-{count:05}.parquet"


def read_parquet(rl: Tasks, location: object) -> "DataFrame":
    """The rows of all files below a folder, as they are now. Of a LeRobot dataset, those of its `data`."""
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"Expected a Spark DataFrame or a folder of Parquet files, not a {type(location).__name__}.")
    spark = rl.spark_session
    url = as_location(location)
    url = url if "://" in url else f"file:{os.path.abspath(os.path.expanduser(url))}"
    # Only some platforms have s3://. Hadoop's own name for it is s3a://.
    for each in dict.fromkeys([url, re.sub(r"^s3://", "s3a://", url)]):
        try:
            return _read(spark, each)
        except InputError as error:
            raise InputError(without_credentials(str(error), url)) from None
        except Exception as error:
            reason = reason_for(error)
    raise InputError(without_credentials(f"Spark cannot read the Parquet files in {url}: {reason}", url))


def _read(spark: "SparkSession", url: str) -> "DataFrame":
    spark.catalog.refreshByPath(url)  # or a cached frame of the folder would stand in for its files
    files = _list(spark, url)
    if any(file.endswith("/meta/info.json") for file in files):
        url = posixpath.join(url, "data")
        files = _list(spark, url)
    if not files:
        raise InputError(f"{url} holds no Parquet files. If rollouts was writing there, it has not finished.")
    folders = defaultdict(list)
    for file in files:
        folders[posixpath.dirname(file)].append(file)
    for folder, found in folders.items():
        _require_whole(spark, folder, found)
    # Spark makes columns of folders named key=value only if it is not told to read every folder.
    is_partitioned = len({each.count("/") for each in folders}) == 1
    is_partitioned &= all("=" in posixpath.basename(each) for each in folders)
    frame = _reader(spark).options(mergeSchema=True, recursiveFileLookup=not is_partitioned).parquet(url)
    _ = frame.schema  # Spark Connect looks only now
    return frame


def _require_whole(spark: "SparkSession", folder: str, files: list[str]) -> None:
    """Raises `InputError` if the files that rollouts wrote here are not exactly one table."""
    ours = [match for file in files if (match := STEP_FILE.fullmatch(posixpath.basename(file)))]
    if f"{folder}/{UNFINISHED}" in files:
        raise InputError(
            f"{folder} is unfinished: rollouts is naming its files, or was killed as it did. Write it again with "
            f"overwrite=True, or keep the files of one whole table and delete {UNFINISHED}."
        )
    if not ours:
        return
    advice = "Write it again with overwrite=True, or to use it as it is, pass the DataFrame of spark.read.parquet."
    if len(tables := {match["table"]: match[0] for match in ours}) > 1:
        examples = " and ".join(sorted(tables.values()))
        raise InputError(f"{folder} mixes the files of several tables, such as {examples}. {advice}")
    if (count := ours[0]["count"]) and int(count) != len(ours):
        raise InputError(f"{folder} is unfinished: it has {len(ours)} of its table's {int(count)} files. {advice}")
    if not count and not _is_marked(spark, folder, files[0]):
        raise InputError(f"{folder} is unfinished, or was copied without its {FINISHED}. {advice}")


def _is_marked(spark: "SparkSession", folder: str, any_file: str) -> bool:
    """Spark never lists such a name, but fails if it is absent. Given no other path, it would log a warning."""
    # Escaped, because `_reader` does not check that a path with a glob's characters exists.
    paths = [re.sub(r"[][{}*?\\]", r"\\\g<0>", path) for path in (f"{folder}/{FINISHED}", any_file)]
    try:
        spark.read.format("binaryFile").load(paths).inputFiles()
    except Exception as error:
        if "PATH_NOT_FOUND" in str(error):
            return False
        raise
    return True


def _list(spark: "SparkSession", url: str) -> list[str]:
    frame = _reader(spark).format("binaryFile").option("recursiveFileLookup", True).load(url)
    return [unquote(file) for file in frame.inputFiles()]


def _reader(spark: "SparkSession") -> "DataFrameReader":
    """One that takes a path as it is. Escaping a glob's characters instead fails for a name that also has a colon."""
    return spark.read.option("__globPaths__", False)
