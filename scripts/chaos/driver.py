"""Trains each job, and after every iteration reports its nodes and waits for a line."""

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import rlspark
from rlspark import ES, PPO, SAC, LocalAveraging, Simulator, deeprm
from scripts.chaos.cluster import MASTER

_SMALL: Any = {"horizon": 32, "minibatch": 64, "epochs": 2, "hidden": (16,)}
_WALK = "rlspark.tasks.legged:Walk"

# Each with its environment, and its share of the faults. A fault costs most where a worker has to compile again.
JOBS: dict[str, tuple[Callable[[], Any], Any, int]] = {
    "compiled PPO": (lambda: PPO(num_envs=96, **_SMALL | {"minibatch": 1024}), "HopperBulletEnv-v0", 2),
    "overlapped PPO": (lambda: PPO(num_envs=6, overlap=True, **_SMALL), "Pendulum-v1", 4),
    "scaled-out PPO": (lambda: PPO(num_envs=48, learner="workers", **_SMALL | {"minibatch": 1536}), "CartPole-v1", 1),
    "Walk on the workers": (lambda: PPO(num_envs=96, horizon=8, minibatch=384, learner="workers"), _WALK, 1),
    "Lift": (lambda: PPO(num_envs=96, horizon=8, minibatch=384), "rlspark.tasks.arm:Lift", 1),
    "recurrent PPO": (lambda: PPO(num_envs=6, network="gru", **_SMALL), "CartPole-v1", 4),
    "SAC": (lambda: SAC(num_envs=3, rounds=2, hidden=(16,), minibatch=16, buffer_size=5000), "Pendulum-v1", 4),
    "ES": (lambda: ES(pairs=6, horizon=50), "Pendulum-v1", 4),
    "averaging": (lambda: LocalAveraging(ES(pairs=2, horizon=30), replicas=3, iterations=1, prune=0), "Pendulum-v1", 3),
    "DeepRM": (lambda: deeprm.DeepRM(jobsets=3, jobsets_per_task=1, episodes=2), deeprm.ENV_ID, 3),
}


def main(folder: str, pipeline: str, iterations_for_each_share: str, nodes: str) -> None:
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def report(job: str, record: dict[str, float]) -> None:
        print(json.dumps({"job": job, "pids": [node.pid for node in rl.status().nodes]}), file=reports)
        sys.stdin.readline()

    with rlspark.RLContext(master=MASTER, min_workers=int(nodes), pipeline=pipeline, startup_timeout=600) as rl:
        for job, (algorithm, env, share) in JOBS.items():
            # No fault follows the last iteration.
            options: Any = {"iterations": share * int(iterations_for_each_share) + 1, "callback": partial(report, job)}
            rlspark.train(
                rl, Simulator(env), algorithm(), out=f"{folder}/{job}", resume=True, progress=False, **options
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
