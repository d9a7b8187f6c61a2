"""Injects a fault into every iteration of each algorithm, on both pipelines, and compares the weights."""

import argparse
import json
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from rlspark.runtime.pipeline.kafka.broker import LocalBroker
from rlspark.runtime.pipeline.kafka.jars import broker_classpath
from scripts.chaos.cluster import HUB, Machine, isolate, start_cluster
from scripts.chaos.driver import JOBS
from scripts.chaos.faults import FAULTS, Targets

NODES = 3
_LONGEST_DELAY = 0.02


@dataclass
class Campaign:
    """The seed decides each fault's kind, size and delay. Where in an iteration it lands is up to the clock."""

    iterations: int
    chance: random.Random
    machines: list[Machine]
    broker: LocalBroker
    injected: Counter[str] = field(default_factory=Counter)

    def train(self, folder: Path, pipeline: str, kinds: list[str]) -> dict[str, bytes]:
        """The policy of each job. A driver that a fault has killed is started again."""
        command = [
            sys.executable,
            "-m",
            "scripts.chaos.driver",
            str(folder),
            pipeline,
            str(self.iterations),
            str(NODES),
        ]
        while True:
            kills = self.injected["driver killed"]
            driver = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            for line in driver.stdout:
                with suppress(BrokenPipeError):
                    driver.stdin.write(b"\n")
                if kinds and (pids := json.loads(line)["pids"]):
                    self._inject(kinds, pids, driver)
            if driver.wait() == 0:
                return {job: (folder / job / "policy.npz").read_bytes() for job in JOBS}
            if self.injected["driver killed"] == kills:
                sys.exit(f"A run was lost, after {dict(self.injected)}.")

    def _inject(self, kinds: list[str], pids: list[int], driver: psutil.Process) -> None:
        (kind,) = self.chance.choices(kinds, [FAULTS[each][0] for each in kinds])
        size, victim = self.chance.random(), pids[int(self.chance.random() * len(pids))]
        time.sleep(self.chance.uniform(0, _LONGEST_DELAY))
        with suppress(psutil.NoSuchProcess, IndexError, FileNotFoundError):  # an earlier fault has taken the victim
            FAULTS[kind][1](Targets(psutil.Process(victim), self.machines, self.broker, driver), size)
            self.injected[kind] += 1
            if self.injected.total() % 100 == 0:
                print(f"{self.injected.total():,} faults", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=1100, help="about how many")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    broker_classpath()  # while there is still a network to fetch it from
    isolate()

    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
        machines, broker = start_cluster(NODES, folder), cleanup.enter_context(LocalBroker(host=HUB))
        iterations = max(args.faults // (2 * sum(share for *_, share in JOBS.values())), 1)
        campaign, changed = Campaign(iterations, random.Random(args.seed), machines, broker), 0
        undisturbed = campaign.train(folder / "undisturbed", "direct", [])
        for name, pipeline in {"direct": "direct", "kafka": f"kafka://{broker.servers}"}.items():
            kinds = [kind for kind in FAULTS if name == "kafka" or "broker" not in kind]
            for job, weights in campaign.train(folder / name, pipeline, kinds).items():
                changed += weights != undisturbed[job]
                print(f"{job}, {name}: {'the undisturbed' if weights == undisturbed[job] else 'DIFFERENT'} weights")
    print(*(f"{count:5} {kind}" for kind, count in campaign.injected.most_common()), sep="\n")
    print(f"{campaign.injected.total():,} faults changed the weights of {changed} of {2 * len(JOBS)} runs.")
    return 1 if changed else 0


if __name__ == "__main__":
    sys.exit(main())
