"""The CPU time that the driver and the Kafka broker spend on a task and on a byte, which model.py builds on."""

import time
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import psutil

from rlspark.runtime.context import RLContext
from rlspark.runtime.pipeline.kafka.broker import LocalBroker
from scripts.bench import WORKERS, Results, Samples
from scripts.bench.timing import repeat_for, scaled
from scripts.bench.trials import Size, Trial, interleave

_SECONDS = 0.7
_MEGABYTES = 2


def measure(size: Size) -> Results:
    return interleave({pipeline: Trial(trial, {"pipeline": pipeline}) for pipeline in ("direct", "kafka")}, size)


def trial(scale: float, pipeline: str) -> Samples:
    """CPU seconds for a task, and for a megabyte that is put, delivered to one node or returned."""
    value = bytes(_MEGABYTES * 10**6)
    with ExitStack() as stack:
        clocks: dict[str, Callable[[], float]] = {"driver": time.process_time}
        if pipeline == "kafka":
            broker = stack.enter_context(LocalBroker())
            (java,) = psutil.Process(broker.process_group).children()
            clocks["broker"] = lambda: sum(java.cpu_times()[:2])
            pipeline = f"kafka://{broker.servers}"
        rl = stack.enter_context(RLContext(master=f"local[{WORKERS}]", min_workers=WORKERS, pipeline=pipeline))

        def cost(work: Callable[[], object]) -> np.ndarray:
            repeat_for(_SECONDS * scale / 2, work)
            before = [clock() for clock in clocks.values()]
            calls = len(repeat_for(_SECONDS * scale, work))
            return np.array([(clock() - start) / calls for clock, start in zip(clocks.values(), before, strict=True)])

        def deliver(nodes: int) -> None:
            rl.sync(rl.map(len, [rl.put(value)] * nodes))

        # A new Kafka broker is several times slower for its first hundred rounds.
        repeat_for(0, lambda: rl.sync(rl.map(abs, range(WORKERS))), least=scaled(500, scale))
        # In a round, as on a large cluster, no two tasks share a message.
        task = cost(lambda: rl.sync(rl.map(abs, range(WORKERS)))) / WORKERS
        to_one, to_all = cost(lambda: deliver(1)) - task, cost(lambda: deliver(WORKERS)) - WORKERS * task
        returned = cost(lambda: rl.sync(rl.map(bytes, [len(value)] * WORKERS))) / WORKERS - task
    delivered = np.maximum(to_all - to_one, 0) / (WORKERS - 1)
    by_size = {"put": to_one - delivered, "delivered": delivered, "returned": returned}
    costs = {"task": task} | {name: np.maximum(seconds, 0) / _MEGABYTES for name, seconds in by_size.items()}
    return {
        f"{party} {name}": [seconds[index]] for index, party in enumerate(clocks) for name, seconds in costs.items()
    }
