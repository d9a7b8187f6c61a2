"""What the model builds on: one member's computing, a message, and the driver's turn."""

import pickle
import time
from dataclasses import replace
from typing import Any, cast
from unittest.mock import patch

import numpy as np

import rlspark
from rlspark.rollout.together import STEPS_BETWEEN_SNAPSHOTS
from rlspark.runtime.group import relay
from rlspark.runtime.group.driver import groups_of
from rlspark.runtime.group.job import Ended, Job, Running, Vector
from rlspark.runtime.group.member import MOST_IDLE_SECONDS
from rlspark.runtime.serialization import dump
from scripts.bench.scale_out import local_context
from scripts.bench.scale_out.model import Network, Trace
from scripts.bench.scale_out.sleepers import Sleeping
from scripts.bench.timing import seconds_of, typical_seconds

_SETTLING_STEPS, _RESTING_SECONDS = 200, 4.0
_SUMS, _LARGE = 200, 50_000


def period_of(recipe: rlspark.PPO) -> int:
    """The iterations from one snapshot to the next."""
    return -(-STEPS_BETWEEN_SNAPSHOTS // recipe.horizon)


def trace_of(env: rlspark.Simulator, recipe: rlspark.PPO, members: int, policy: rlspark.Policy) -> Trace:
    """One member's share of the worlds and of each minibatch, along the episodes of a trained policy."""
    worlds, rows = int(recipe.num_envs) // members, recipe.minibatch // members
    share = replace(recipe, num_envs=worlds, minibatch=rows, learning_rate=1e-6, target_kl=0, log_std=-2.0)
    seconds: list[list[float]] = []
    sizes: list[int] = []
    orders: list[object] = []
    reports: list[object] = []

    class Recorded(Running):
        def __init__(self, job: Job[object], rank: int, parcel: object) -> None:
            super().__init__(job, rank, parcel)
            orders[:] = [job]
            seconds.append([])
            sizes.clear()

        def advance(self, total: Vector | None = None) -> Vector | Ended:
            began = time.process_time()
            step = super().advance(total)
            seconds[-1].append(time.process_time() - began)
            if isinstance(step, Ended):
                reports.append(cast(tuple[object, object], step.result)[1])
            else:
                sizes.append(len(step))
            return step

    with rlspark.InlineContext() as rl, patch.object(relay, "Running", Recorded):
        state = share.init_from(share.init(env, 0), policy)
        for _ in range(_SETTLING_STEPS // share.horizon + period_of(share)):
            state, _ = share.step(rl, state)
    for table in (1, -1):  # the statistics and the metrics have rows for all members
        sizes[table] *= members
    period = period_of(share)
    recent = reports[-period:]  # one of which has snapshots
    return Trace(
        seconds=seconds[-period:],
        sizes=sizes,
        order_bytes=len(dump(orders[0], "an order")),
        result_bytes=sum(len(dump(each, "a result")) for each in recent) // period,
        result_seconds=typical_seconds(lambda: [pickle.loads(dump(each, "a result")) for each in recent], 0.2) / period,
    )


def network() -> Network:
    """From sums between two workers, in which each sends two messages and, in all, as many bytes as the vector has."""
    with local_context(2) as rl:

        def seconds_of_a_sum(size: int) -> float:
            job = Sleeping(Trace([[0.0] * (_SUMS + 1)], [size] * _SUMS, 0, 0, 0.0), 0, 0)
            return typical_seconds(lambda: groups_of(rl).run(rl, rl.worker_ids(), job), 2.0) / _SUMS

        small, large = seconds_of_a_sum(2), seconds_of_a_sum(_LARGE)
    return Network(message=small / 2, byte=(large - small) / (4 * _LARGE))


def driver_seconds(env: rlspark.Simulator, recipe: rlspark.PPO, policy: rlspark.Policy, folder: str) -> float:
    """The time of an iteration in which a lone worker has no task. It includes snapshots and checkpoints."""
    with local_context(1) as rl:
        records = timed_records(rl, env, recipe, policy, folder)
    idle = [1 - record["worker_busy"] for record in records[1:]]
    return float(np.mean(np.diff([record["seconds"] for record in records]) * idle))


def timed_records(
    rl: rlspark.RLContext,
    env: rlspark.Simulator,
    recipe: rlspark.PPO,
    policy: rlspark.Policy,
    folder: str,
    **options: Any,
) -> list[dict[str, Any]]:
    """Those of the second iteration, after which all is compiled, and of one period."""
    options |= {"iterations": 2 + period_of(recipe), "init_from": policy, "out": folder, "progress": False}
    gentle = replace(recipe, learning_rate=1e-6, target_kl=0, log_std=-2.0)
    return rlspark.train(rl, env, gentle, **options).metrics[1:]


def iteration_seconds(
    env: rlspark.Simulator, recipe: rlspark.PPO, workers: int, policy: rlspark.Policy, folder: str
) -> float:
    """Of a real run, on a machine that has the cores."""
    with local_context(workers) as rl:
        records = timed_records(rl, env, recipe, policy, folder)
    return float(np.mean(np.diff([record["seconds"] for record in records])))


def driver_load(
    env: rlspark.Simulator, recipe: rlspark.PPO, workers: int, policy: rlspark.Policy, folder: str
) -> dict[str, float]:
    """The driver's bytes and CPU time for an iteration, and a member's bytes for a gradient step, in models."""
    clocks: list[float] = []
    with local_context(workers) as rl:
        records = timed_records(rl, env, recipe, policy, folder, callback=lambda _: clocks.append(time.process_time()))
        time.sleep(MOST_IDLE_SECONDS)
        at_rest = seconds_of(lambda: time.sleep(_RESTING_SECONDS), time.process_time) / _RESTING_SECONDS
        state = recipe.init(env, 0)
        model_bytes = sum(array.nbytes for each in (state.actor, state.critic) for array in each.parameters.values())
        sums = Sleeping(Trace([[0.0] * 21], [model_bytes // 4 + 1] * 20, 0, 0, 0.0), 0, 0)
        traffic = groups_of(rl).run(rl, rl.worker_ids(), sums).traffic / 20
    seconds = float(np.mean(np.diff([record["seconds"] for record in records])))
    return {
        "bytes": float(np.mean([record["bytes_up"] + record["bytes_down"] for record in records[1:]])),
        "seconds": seconds,
        "CPU seconds": float(np.mean(np.diff(clocks[1:]))),
        "CPU seconds of an idle context meanwhile": at_rest * seconds,
        "models in a gradient step": traffic / model_bytes,
    }
