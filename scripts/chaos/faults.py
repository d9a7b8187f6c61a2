"""The kinds of fault. Each is over, or left to the cluster to mend, when its function returns."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import psutil

from rlspark.runtime.pipeline.kafka.broker import LocalBroker
from scripts.chaos.cluster import Machine


class Targets(NamedTuple):
    controller: psutil.Process
    machines: list[Machine]
    broker: LocalBroker
    driver: psutil.Process

    @property
    def compute(self) -> psutil.Process:
        return self.controller.children()[0]

    @property
    def executor(self) -> psutil.Process:
        return [parent for parent in self.controller.parents() if parent.name() == "java"][0]  # noqa: RUF015


def _freeze(process: psutil.Process, seconds: float) -> None:
    process.suspend()
    time.sleep(seconds)
    with suppress(psutil.NoSuchProcess):
        process.resume()


def _cut(targets: Targets, seconds: float) -> None:
    machine = next(machine for machine in targets.machines if machine.hosts(targets.controller.pid))
    machine.plug(False)
    time.sleep(seconds)
    machine.plug(True)


# With how often each is drawn. The second argument is from 0 to 1. Some outages end before the node is parked at 2 s,
# some before it is given up at 6 s, and some after.
FAULTS: dict[str, tuple[float, Callable[[Targets, float], object]]] = {
    "compute process killed": (50, lambda targets, _: targets.compute.kill()),
    "compute process frozen": (22, lambda targets, size: _freeze(targets.compute, size / 2)),
    "controller killed": (12, lambda targets, _: targets.controller.kill()),
    "controller frozen": (6, lambda targets, size: _freeze(targets.controller, 8 * size**3)),
    "executor killed": (1.2, lambda targets, _: targets.executor.kill()),
    "executor frozen": (4, lambda targets, size: _freeze(targets.executor, 8 * size**3)),
    "network cut": (3.5, lambda targets, size: _cut(targets, 8 * size**2)),
    "broker restarted": (0.8, lambda targets, _: targets.broker.restart()),
    "driver killed": (0.5, lambda targets, _: targets.driver.kill()),
}
