"""Trains Walker2D ten times on four nodes, cuts two of them off in each run, and compares the weights."""

import argparse
import random
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from rlspark.learn.ppo.algorithm import PPO
from rlspark.runs.train import train
from rlspark.runtime.context import RLContext
from rlspark.runtime.driver.spark.session import open_session
from rlspark.runtime.pipeline.kafka.broker import LocalBroker
from rlspark.runtime.pipeline.kafka.jars import broker_classpath
from scripts.chaos.cluster import HUB, MASTER, Machine, isolate, start_cluster
from scripts.chaos.recovery import await_health, measure_recovery

NODES = 4
CUTS_PER_RUN = 2
# Some nodes are back before they are given up, and some come back as zombies.
CUT_SECONDS = (3.0, 9.0)
DEATH_TARGET, SILENCE_TARGET = 1.0, 10.0


class Trial(NamedTuple):
    pipeline: str
    weights: bytes
    progress: list[tuple[float, int]]
    """The seconds and the steps so far, after each iteration."""
    cuts: list[tuple[float, float]]
    reruns: int


def run_trial(rl: RLContext, pipeline: str, iterations: int, victims: dict[int, tuple[Machine, float]]) -> Trial:
    """`victims` maps an iteration to the machine that is cut off after it, and for how many seconds."""
    await_health(rl, NODES)
    started, reruns = time.monotonic(), rl.status().reruns
    progress, cuts, repairs = [], [], []

    def after_iteration(record: dict[str, Any]) -> None:
        now = time.monotonic() - started
        progress.append((now, record["steps"]))
        if record["iteration"] in victims:
            machine, seconds = victims[record["iteration"]]
            machine.plug(False)
            cuts.append((now, now + seconds))
            repairs.append(threading.Timer(seconds, machine.plug, [True]))
            repairs[-1].start()

    run = train(
        rl,
        "Walker2DBulletEnv-v0",
        PPO(num_envs=2 * NODES),
        iterations=iterations,
        callback=after_iteration,
        engine="stock",
    )
    for repair in repairs:
        repair.join()
    return Trial(pipeline, run.policy.to_bytes(), progress, cuts, rl.status().reruns - reruns)


def draw(trials: list[Trial], path: Path) -> None:
    figure = Figure(figsize=(10, 1.5 * len(trials) / 2 + 1), layout="constrained")
    panels = figure.subplots((len(trials) + 1) // 2, 2, sharex=True, sharey=True, squeeze=False).T.flat
    for number, (panel, trial) in enumerate(zip(panels, trials, strict=False), start=1):
        seconds, steps = np.array(trial.progress).T
        panel.stairs(np.diff(steps) / np.diff(seconds), seconds)
        for start, end in trial.cuts:
            panel.axvspan(start, end, color="tab:red", alpha=0.15)
        panel.set_title(f"run {number}, {trial.pipeline}", fontsize=9)
    figure.supxlabel("seconds (shaded: a node is cut off)")
    figure.supylabel("steps a second")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> int:
    parser = argparse.ArgumentParser(prog="make chaos-cuts", description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="on each pipeline")
    parser.add_argument("--iterations", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0, help="chooses the nodes and the times")
    parser.add_argument("--figure", type=Path, default=Path("runs/chaos.png"))
    args = parser.parse_args()
    broker_classpath()  # while there is still a network to fetch it from
    isolate()

    chance, trials, is_sound = random.Random(args.seed), [], True
    with ExitStack() as cleanup:
        machines = start_cluster(NODES, Path(cleanup.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))))
        broker = cleanup.enter_context(LocalBroker(host=HUB))
        session = open_session(None, MASTER, None, NODES)
        cleanup.callback(session.close)
        with RLContext(min_workers=NODES) as rl:
            undisturbed = run_trial(rl, "direct", args.iterations, {}).weights
        for name, pipeline in {"direct": "direct", "kafka": f"kafka://{broker.servers}"}.items():
            with RLContext(min_workers=NODES, pipeline=pipeline) as rl:
                for _ in range(args.runs):
                    when = chance.sample(range(3, args.iterations - 3), CUTS_PER_RUN)
                    who = [(machine, chance.uniform(*CUT_SECONDS)) for machine in chance.sample(machines, CUTS_PER_RUN)]
                    trial = run_trial(rl, name, args.iterations, dict(zip(when, who, strict=True)))
                    trials.append(trial)
                    verdict = "the undisturbed weights" if trial.weights == undisturbed else "DIFFERENT WEIGHTS"
                    print(f"Run {len(trials)}, {name}: {verdict}, {trial.reruns} re-runs", flush=True)
                for fault, seconds in measure_recovery(rl, machines).items():
                    target = SILENCE_TARGET if fault == "node cut off" else DEATH_TARGET
                    is_sound &= seconds <= target
                    print(f"{name}, {fault}: work resumed after {seconds:.2f} s (target {target:g} s)", flush=True)
    draw(trials, args.figure)
    same = sum(trial.weights == undisturbed for trial in trials)
    print(f"{same} of {len(trials)} runs ended with the undisturbed weights. Throughput: {args.figure}")
    return 0 if is_sound and same == len(trials) else 1


if __name__ == "__main__":
    sys.exit(main())
