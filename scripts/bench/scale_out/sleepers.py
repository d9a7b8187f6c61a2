"""A real group whose computing is replaced by sleeps of its measured length."""

import time
from dataclasses import dataclass
from statistics import mean

import numpy as np

from rlspark.runtime.group.driver import groups_of
from rlspark.runtime.group.job import Program
from scripts.bench import WORKERS
from scripts.bench.scale_out import local_context
from scripts.bench.scale_out.model import Trace
from scripts.bench.timing import seconds_of

_ITERATIONS = 12


@dataclass(frozen=True)
class Sleeping:
    trace: Trace
    stretch: float
    seed: int
    padding: bytes = b""

    def program(self, rank: int, parcel: None) -> Program[bytes]:
        rng = np.random.default_rng([self.seed, rank])
        seconds = np.array(self.trace.seconds)
        drawn = rng.integers(len(seconds), size=(seconds.shape[1],))
        *before_sums, last = self.stretch * seconds[drawn, np.arange(len(drawn))]
        for pause, size in zip(before_sums, self.trace.sizes, strict=True):
            if pause:
                time.sleep(pause)
            yield np.zeros(size, np.int32)
        time.sleep(last)
        return bytes(self.trace.result_bytes)

    def merge(self, results: list[bytes]) -> None:
        time.sleep(self.stretch * len(results) * self.trace.result_seconds)


def iteration_seconds(trace: Trace, members: int) -> float:
    """A core carries several members' messages. Sleeps are as many times longer, and the time is divided by that."""
    stretch = members / WORKERS
    with local_context(members) as rl:

        def iterate(seed: int) -> float:
            job = Sleeping(trace, stretch, seed, bytes(trace.order_bytes))
            return seconds_of(lambda: groups_of(rl).run(rl, rl.worker_ids(), job))

        _, *seconds = map(iterate, range(1 + _ITERATIONS))
    return mean(seconds) / stretch
