"""Runs on a separate executor under the settings that a site might have, and prints what it saw as JSON."""

import json
import os
import sys
import time

import rlspark
from rlspark.runtime.driver.spark.session import open_session

SETTINGS = {
    "spark.task.cpus": 2,
    "spark.executor.cores": 2,
    "spark.executor.pyspark.memory": "3g",
    "spark.python.worker.idleTimeoutSeconds": "3s",
    "spark.python.worker.killOnIdleTimeout": "true",
    "spark.scheduler.mode": "FAIR",
}
os.environ["JAVA_TOOL_OPTIONS"] = "-XX:+UseParallelGC"
os.environ["PYSPARK_SUBMIT_ARGS"] = (
    "".join(f"--conf {key}={value} " for key, value in SETTINGS.items()) + "pyspark-shell"
)
sys.path[:0] = [".", "driver_only"]


def main():
    import shipped
    import unshipped

    spark = open_session(None, "local-cluster[1,2,1024]", None, 1).spark_context
    spark.setLocalProperty("spark.scheduler.pool", "robots")
    with rlspark.RLContext(spark, min_workers=2, py_files=["robots", "shipped.py"]) as rl:
        workers = rl.worker_ids()
        outlasting_the_idle_timeout = rl.submit(time.sleep, 4)
        (node,) = rl._controller._scheduler.table.nodes.values()
        seen = {
            "shipped": rl.sync(rl.submit(shipped.read, "robots/leg.urdf")),
            "unshipped": str(rl.submit(unshipped.read, "robots/leg.urdf").exception()),
            "threads": rl.sync(rl.map(os.getenv, ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"])),
            "memory error": repr(rl.submit(bytes, 8 * 2**30).exception()),
            "memory": node.hello.memory_mb,
            "in the pool": spark._jsc.sc().getPoolForName("robots").get().runningTasks(),
        }
        rl.sync(outlasting_the_idle_timeout)
        seen["workers"] = [workers, rl.worker_ids()]
    spark.stop()
    print(json.dumps(seen))


main()
