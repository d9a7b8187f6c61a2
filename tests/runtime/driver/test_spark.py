"""What rlspark makes of Spark's settings and state, with no JVM."""

import multiprocessing
from unittest.mock import MagicMock

import pytest
from pyspark import SparkContext

from rlspark.errors import RLSparkError
from rlspark.runtime.driver.spark.session import open_session
from rlspark.runtime.driver.spark.settings import worker_memory_mb


@pytest.mark.parametrize(
    ("master", "settings", "expected"),
    [
        ("spark://host:7077", {"memory": "16g", "memoryOverhead": "2g"}, None),
        ("yarn", {"memory": "16g", "memoryOverhead": "2g"}, 4096),
        ("k8s://host", {"memoryOverhead": "8192"}, 2048),
        ("yarn", {}, 256),
        ("yarn", {"memory": "16g", "pyspark.memory": "2g"}, 512),
    ],
)
def test_a_workers_share_of_four_cores_memory(master, settings, expected):
    executor = {f"spark.executor.{key}": value for key, value in {**settings, "cores": "4"}.items()}
    assert worker_memory_mb(executor | {"spark.master": master}) == expected


@pytest.mark.parametrize(("gateway", "message"), [(MagicMock(), "was forked"), (None, "takes a SparkContext")])
def test_a_forked_child_is_refused_if_its_parent_had_a_jvm(monkeypatch, gateway, message):
    def child():
        with pytest.raises(RLSparkError, match=message):
            open_session(7, None, None, 1)

    monkeypatch.setattr(SparkContext, "_gateway", gateway)
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_a_local_spark_of_ours_asks_its_clients_to_authenticate(spark_context):
    assert spark_context.getConf().get("spark.authenticate") == "true"
