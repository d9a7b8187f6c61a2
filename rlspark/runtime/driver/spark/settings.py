"""What Spark's own settings mean for a node."""

import re
from collections.abc import Mapping

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def is_on_this_machine(master: str) -> bool:
    """Whether tasks run inside the driver's own JVM, and so share its files."""
    return bool(re.fullmatch(r"local(\[.*\])?", master))


def workers_per_node(settings: Mapping[str, str]) -> int:
    return max(1, int(float(settings.get("spark.task.cpus", "1"))))


def thread_variables(settings: Mapping[str, str]) -> dict[str, str]:
    """One BLAS thread for each worker, unless `spark.executorEnv` asks for more.

    Spark would give each as many as `spark.task.cpus`, and the number of threads changes the last bits of a sum.
    """
    threads = settings.get("spark.executorEnv.OMP_NUM_THREADS", "1")
    return {name: settings.get(f"spark.executorEnv.{name}", threads) for name in _THREAD_VARIABLES}


def worker_memory_mb(settings: Mapping[str, str]) -> float | None:
    """Each core's share of what an executor was given for Python, or None if only its machine limits that."""
    if python_memory := settings.get("spark.executor.pyspark.memory"):
        sizes = [python_memory]
    elif settings.get("spark.master", "").startswith(("yarn", "k8s")):
        # The container holds the overhead and the heap, which nodes leave almost empty.
        sizes = [settings.get("spark.executor.memory", "1g"), settings.get("spark.executor.memoryOverhead", "0")]
    else:
        return None
    return max(map(_megabytes, sizes)) / int(settings.get("spark.executor.cores", "1")) or None


def _megabytes(size: str) -> float:
    """Spark has already checked the size. Without a unit it is in MiB."""
    number, unit = re.findall(r"(\d+)([a-z]?)", size.lower())[0]
    return int(number) * float(1024 ** ("bkmgtp".index(unit or "m") - 2))
