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

    @property
    def host(self) -> Machine:
        return next(machine for machine in self.machines if machine.hosts(self.controller.pid))


def _freeze(processes: list[psutil.Process], seconds: float) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.suspend()
    time.sleep(seconds)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.resume()


def _kill_host(targets: Targets) -> None:
    """Spark's own worker stays, as if the host had started again."""
    for process in [*reversed(targets.executor.children(recursive=True)), targets.executor]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _cut(machine: Machine, seconds: float) -> None:
    machine.plug(False)
    time.sleep(seconds)
    machine.plug(True)


def _cut_between(targets: Targets, seconds: float) -> None:
    """Both still reach the driver."""
    one = targets.host
    other = targets.machines[targets.machines.index(one) - 1]
    for connected in (False, True):
        one.route(other, connected)
        other.route(one, connected)
        time.sleep(0 if connected else seconds)


# With how often each is drawn. The second argument is from 0 to 1. Some outages end before the node is parked at 2 s,
# some before it is given up at 6 s, and some after.
FAULTS: dict[str, tuple[float, Callable[[Targets, float], object]]] = {
    "compute process killed": (50, lambda targets, _: targets.compute.kill()),
    "compute process frozen": (22, lambda targets, size: _freeze([targets.compute], size / 2)),
    "controller killed": (12, lambda targets, _: targets.controller.kill()),
    "controller frozen": (6, lambda targets, size: _freeze([targets.controller], 8 * size**3)),
    "executor killed": (1.2, lambda targets, _: targets.executor.kill()),
    "executor frozen": (4, lambda targets, size: _freeze([targets.executor], 8 * size**3)),
    "network cut": (3.5, lambda targets, size: _cut(targets.host, 8 * size**2)),
    "host killed": (1.2, lambda targets, _: _kill_host(targets)),
    "host frozen": (3, lambda targets, size: _freeze(targets.host.processes(), 8 * size**3)),
    "link between nodes cut": (3, lambda targets, size: _cut_between(targets, 16 * size**3)),
    "broker restarted": (0.8, lambda targets, _: targets.broker.restart()),
    "driver killed": (0.5, lambda targets, _: targets.driver.kill()),
}
