"""Trains each algorithm at ten times its usual size, under a cap on every process's memory. Names pick some jobs."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from tempfile import TemporaryDirectory
from typing import Any

import rlspark
from rlspark import ES, PPO, SAC, LocalAveraging, deeprm
from rlspark.errors import unknown_name
from rlspark.runtime.limits import MIB

CAP_MB = 3072
_WALKER = "Walker2DBulletEnv-v0"

JOBS: dict[str, tuple[Callable[[], Any], str, str]] = {
    "compiled-ppo": (lambda: PPO.preset("fast", num_envs=2560, horizon=32), _WALKER, "compiled"),
    "stock-ppo": (lambda: PPO(num_envs=80, horizon=256), _WALKER, "stock"),
    "recurrent-ppo": (lambda: PPO(num_envs=80, horizon=256, network="gru"), "CartPole-v1", "stock"),
    "sac": (lambda: SAC(num_envs=40, buffer_size=10_000_000), _WALKER, "stock"),
    "compiled-es": (lambda: ES.preset("fast", pairs=1280), _WALKER, "compiled"),
    "stock-es": (lambda: ES(pairs=200), _WALKER, "stock"),
    "averaging": (lambda: LocalAveraging(ES(), replicas=40), "CartPole-v1", "stock"),
    "deeprm": (lambda: deeprm.DeepRM(jobsets=480), deeprm.ENV_ID, "stock"),
}


def train(job: str) -> tuple[float, float]:
    """The megabytes of the driver and the largest node, over two iterations with a resume between them."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_MB * MIB, CAP_MB * MIB))  # the JVM and the workers inherit it
    algorithm, env, engine = JOBS[job]
    nodes: list[float] = []

    def sample(record: object) -> None:
        nodes.extend(node.memory_mb for node in rl.status().nodes)

    with rlspark.RLContext(min_workers=2, max_workers=2) as rl, TemporaryDirectory() as out:
        for iterations in (1, 2):
            options: Any = {"engine": engine, "iterations": iterations, "out": out, "resume": True, "progress": False}
            rlspark.train(rl, env, algorithm(), callback=sample, **options)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, max(nodes)


def main() -> None:
    for job in set(sys.argv[1:]) - set(JOBS):
        sys.exit(str(unknown_name("job", job, JOBS)))
    for job in sys.argv[1:] or JOBS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
            started, (driver, node) = time.monotonic(), fresh_process.submit(train, job).result()
        print(f"{job}: {time.monotonic() - started:.0f} s; driver {driver:.0f} MB, node {node:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
