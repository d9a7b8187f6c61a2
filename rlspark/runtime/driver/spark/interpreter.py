"""Which Python runs the functions that rlspark hands to Spark."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rlspark.runtime.driver.spark.settings import is_on_this_machine


@contextmanager
def drivers_python() -> Iterator[None]:
    """On local Spark, a function that is wrapped in here runs in this interpreter, unless the user has chosen one.

    Spark's default, python3 on PATH, is seldom the one with rlspark.
    """
    import pyspark

    context = getattr(getattr(pyspark, "SparkContext", None), "_active_spark_context", None)  # none with Spark Connect
    if context is None or not is_on_this_machine(context.master) or "PYSPARK_PYTHON" in os.environ:
        yield
        return
    chosen, context.pythonExec = context.pythonExec, sys.executable
    try:
        yield
    finally:
        context.pythonExec = chosen
