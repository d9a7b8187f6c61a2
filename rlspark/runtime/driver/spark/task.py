"""The function that a node's Spark task calls."""

import pickle
import sys
from collections.abc import Callable

from rlspark.runtime.package import build_name

BUILD = build_name()
"""As it was when this process loaded rlspark. The files may have changed since."""


def node_task(
    config: bytes, read_bundle: Callable[[], bytes], launch: int, workers: int, all_workers: int
) -> Callable[[], str]:
    """It returns why the node could not go on, or nothing if it was dismissed."""
    build = BUILD

    # Pickled by value and free of rlspark's names, so that it can say what an executor lacks.
    def run() -> str:
        import socket

        from pyspark import TaskContext

        executor = f"The executor on {socket.gethostname()} ({sys.executable})"
        advice = "Install the driver's packages there, or point PYSPARK_PYTHON at an environment that has them."
        try:
            from rlspark.runtime.package import build_name

            if (theirs := build_name()) != build:
                restart = "If rlspark was changed after the driver started, restart the driver."
                return f"{executor} has rlspark {theirs}, and the driver has {build}. {advice} {restart}"
            from rlspark.runtime.node.entry import node_name, run_node

            node_config = pickle.loads(config)
        except (ImportError, AttributeError) as error:
            if isinstance(error, ModuleNotFoundError) and not str(error.name).startswith("rlspark."):
                return f"{executor} lacks the package {error.name!r}. {advice}"
            return f"{executor} has another build of rlspark or of a package that it needs: {error}. {advice}"
        task = TaskContext.get()
        assert task is not None
        name = node_name(launch, task.attemptNumber())
        gpus = tuple(gpu.addresses) if (gpu := task.resources().get("gpu")) else ()
        problem = run_node(node_config, read_bundle(), name, workers, all_workers, gpus)
        return problem and f"{executor} could not serve as a node: {problem}"

    return run
