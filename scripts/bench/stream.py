"""A stream of records that each cost the same CPU time, through `rl.stream` and through a Spark job."""

from collections.abc import Callable
from contextlib import closing

from scripts.bench import WORKERS, Results, Samples
from scripts.bench.runtimes import SparkJobs
from scripts.bench.timing import scaled, seconds_of
from scripts.bench.trials import Size, Trial, interleave

_RECORDS = 8000
_ROUNDS_PER_RECORD = 10_000


def measure(size: Size) -> Results:
    return interleave({"rlspark": Trial(on_rlspark), "tuned PySpark": Trial(on_spark)}, size)


def digest(record: int) -> int:
    for _ in range(_ROUNDS_PER_RECORD):
        record = (record * 75 + 74) % 65537
    return record


def on_rlspark(scale: float) -> Samples:
    from rlspark.runtime.context import RLContext

    with RLContext(master=f"local[{WORKERS}]", min_workers=WORKERS) as rl:
        return _rate(lambda records: list(rl.stream(digest, records)), scale)


def on_spark(scale: float) -> Samples:
    """Records of equal cost are best cut into one partition for each core."""
    with closing(SparkJobs(unix_sockets=True)) as spark:
        return _rate(lambda records: spark.spark_context.parallelize(records, WORKERS).map(digest).collect(), scale)


def _rate(process: Callable[[range], list[int]], scale: float) -> Samples:
    for _ in range(5):
        assert process(range(20)) == [digest(record) for record in range(20)]
    count = scaled(_RECORDS, scale)
    return {"rate": [count / seconds_of(lambda: process(range(count)))]}
