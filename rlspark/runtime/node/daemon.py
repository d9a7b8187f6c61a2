"""PySpark's worker daemon, started from the installed package: Spark's zipped copy is compiled on every start."""

import os
import runpy
import sys

if __name__ == "__main__":
    if os.environ.get("PYTHONSAFEPATH") == "rlspark":  # set for this process, and not for programs that tasks start
        del os.environ["PYTHONSAFEPATH"]
    sys.path.sort(key=lambda entry: entry.endswith(("/pyspark.zip", "-src.zip", ".jar")))
    runpy.run_module("pyspark.daemon", run_name="__main__", alter_sys=True)
