"""How long after a fault the work that it hit is running again."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from rlspark.runtime.context import RLContext
from scripts.chaos.cluster import Machine


def await_health(rl: RLContext, nodes: int) -> None:
    deadline = time.monotonic() + 180
    while [node.state for node in rl.status().nodes] != ["idle"] * nodes:
        if time.monotonic() > deadline:
            raise TimeoutError(f"The cluster did not recover:\n{rl.status()}")
        time.sleep(0.1)


def measure_recovery(rl: RLContext, machines: list[Machine]) -> dict[str, float]:
    def executor_of(compute: psutil.Process) -> psutil.Process:
        return next(parent for parent in compute.parents() if parent.name() == "java")

    faults: dict[str, Callable[[psutil.Process], object]] = {
        "compute process killed": lambda compute: compute.kill(),
        "local controller killed": lambda compute: compute.parents()[0].kill(),
        "executor JVM killed": lambda compute: executor_of(compute).kill(),
        "node cut off": lambda compute: next(host for host in machines if host.hosts(compute.pid)).plug(False),
    }
    seconds = {}
    for name, fault in faults.items():
        await_health(rl, len(machines))
        seconds[name] = _time_until_rerun(rl, fault)
    for machine in machines:
        machine.plug(True)
    return seconds


def _time_until_rerun(rl: RLContext, fault: Callable[[psutil.Process], object]) -> float:
    def probe(marker: Path) -> float:
        if not marker.exists():
            marker.write_text(str(os.getpid()))
            time.sleep(600)
        return time.time()

    with TemporaryDirectory() as folder:
        marker = Path(folder, "pid")
        rerun_at = rl.submit(probe, marker)
        while not (marker.exists() and marker.read_text()):
            time.sleep(0.01)
        struck_at = time.time()
        fault(psutil.Process(int(marker.read_text())))
        return float(rl.sync(rerun_at) - struck_at)
