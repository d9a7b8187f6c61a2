"""Trains Walk on eight hosts that add gradients among themselves, breaks them, and compares with one worker."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from rlspark.cpu import hold_numpy
from rlspark.learn.ppo.algorithm import PPO
from rlspark.runs.run import Run
from rlspark.runs.train import train
from rlspark.runtime.context import RLContext
from rlspark.runtime.current import Tasks
from rlspark.runtime.driver.spark.session import open_session
from rlspark.runtime.inline import InlineContext
from rlspark.runtime.pipeline.kafka.broker import LocalBroker
from rlspark.runtime.pipeline.kafka.jars import broker_classpath
from scripts.chaos.cluster import HUB, MASTER, isolate, start_cluster
from scripts.chaos.faults import FAULTS, Targets
from scripts.chaos.recovery import await_health

HOSTS = 8
DELAY_SECONDS = 0.0002
# Many epochs, so that the middle of an iteration is among its sums.
ALGORITHM = PPO(num_envs=32 * HOSTS, horizon=4, minibatch=128 * HOSTS, epochs=6, learner="workers")
ITERATIONS, STRUCK = 6, 3
STRIKES = ("host killed", "host frozen", "link between nodes cut")


def trained(rl: Tasks, strike: Callable[[], object] | None = None) -> Run:
    """`strike` comes in the middle of an iteration, as far as the one before tells where that is."""
    seconds: list[float] = []
    timers: list[threading.Timer] = []

    def after_iteration(record: dict[str, Any]) -> None:
        seconds.append(record["seconds"])
        if strike and record["iteration"] == STRUCK:
            timers.append(threading.Timer((seconds[-1] - seconds[-2]) / 2, strike))
            timers[0].start()

    run = train(
        rl, "rlspark.tasks.legged:Walk", ALGORITHM, iterations=ITERATIONS, callback=after_iteration, progress=False
    )
    for timer in timers:
        timer.join()
    return run


def main() -> int:
    broker_classpath()  # while there is still a network to fetch it from
    hold_numpy(os.environ)
    isolate()
    logging.basicConfig(format="    %(message)s")
    logging.getLogger("rlspark.runtime.group").setLevel(logging.INFO)
    alone, changed = trained(InlineContext()).policy.to_bytes(), 0

    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
        machines = start_cluster(HOSTS, folder, DELAY_SECONDS)
        broker = cleanup.enter_context(LocalBroker(host=HUB))
        cleanup.callback(open_session(None, MASTER, None, HOSTS).close)
        for name, pipeline in {"direct": "direct", "kafka": f"kafka://{broker.servers}"}.items():
            with RLContext(min_workers=HOSTS, pipeline=pipeline, startup_timeout=600) as rl:
                for fault in ("no fault", *STRIKES):
                    await_health(rl, HOSTS)
                    targets = Targets(psutil.Process(rl.status().nodes[-1].pid), machines, broker, psutil.Process())
                    strike = partial(FAULTS[fault][1], targets, 1.0) if fault in FAULTS else None
                    began, run = time.monotonic(), trained(rl, strike)
                    is_same = run.policy.to_bytes() == alone
                    changed += not is_same
                    relayed = sum(not record.get("peer_bytes", 0) > 0 for record in run.metrics)
                    verdict = "the weights of one worker" if is_same else "DIFFERENT WEIGHTS"
                    path = f"{relayed} of {ITERATIONS} iterations through the driver"
                    print(f"{name}, {fault}: {verdict} after {time.monotonic() - began:.0f} s, {path}", flush=True)
    return 1 if changed else 0


if __name__ == "__main__":
    sys.exit(main())
