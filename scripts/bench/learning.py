"""Real trainings through the command line: the time to RL Zoo's return, and the score of each robot."""

import csv
import itertools
import json
import math
import sys
import tempfile
import time
from pathlib import Path

from rlspark.tasks.walkers.names import WALKERS
from scripts.bench import WALKER, WORKERS, Results, Samples
from scripts.bench.ppo import fastest_sb3
from scripts.bench.timing import scaled
from scripts.bench.trials import Size, Trial, TrialError, add, announced, run_command

ZOO_RETURN = 2110
ZOO_STEPS = 2_000_000
FAST_RUNS = {robot: (f"{robot}BulletEnv-v0", "ppo") for robot in WALKERS} | {
    "Walker2D, by ES": (WALKER, "es"),
    "A1": ("rlspark.tasks.a1:Walk", "ppo"),
    "KUKA": ("rlspark.tasks.kuka:Reach", "ppo"),
}
_SHORT_STEPS = 1_000_000
_CHECK_EVERY = 50_000
_CHECK_EPISODES = 6
_EPISODES = 20
# Far from the seeds of the run's own checks, so that a lucky check does not confirm itself.
_EPISODE_SEED = 900_000
_COMMAND = (sys.executable, "-m", "rlspark")


def measure_time_to_return(size: Size) -> Results:
    zoo, results = fastest_sb3("zoo", size.scale / 4)
    ours: Samples = {}
    rates: list[float] = []
    for seed in range(size.repeats):
        samples = announced(f"seed {seed}", Trial(train_to_return, {"seed": seed}), size.scale)
        results[f"seed {seed}"] = {"seconds": samples.pop("curve seconds"), "return": samples.pop("curve return")}
        add(ours, samples)
        rates += announced("RL Zoo", zoo, size.scale)["rate"]
    return results | {"rlspark": ours, "RL Zoo": {"rate": rates, "seconds": [ZOO_STEPS / rate for rate in rates]}}


def measure_robots(size: Size) -> Results:
    results: Results = {}
    for (name, (robot, algorithm)), seed in itertools.product(FAST_RUNS.items(), range(size.repeats)):
        trial = Trial(train_robot, {"robot": robot, "algorithm": algorithm, "seed": seed})
        add(results.setdefault(name, {}), announced(f"{name}, seed {seed}", trial, size.scale))
    return results


def train_to_return(scale: float, seed: int) -> Samples:
    """Everything counts but the last confirmation. After one that fails, training resumes until the next check."""
    target, every = ZOO_RETURN * scale**2, scaled(_CHECK_EVERY, scale)
    with tempfile.TemporaryDirectory() as folder:
        run, started = Path(folder, "run"), time.perf_counter()
        checks = ("--engine", "stock", "--eval-every", every, "--eval-episodes", _CHECK_EPISODES)
        _train(WALKER, run, seed, "--steps", ZOO_STEPS, "--target-return", target, *checks)
        while True:
            seconds, score = time.perf_counter() - started, _score(run, scale)
            steps = int(score["steps"][0])
            if score["return"][0] >= target:
                break
            if steps >= ZOO_STEPS:
                raise TrialError(f"Seed {seed} did not reach a return of {target:,.0f} in {ZOO_STEPS:,} steps.")
            _train(WALKER, run, seed, "--steps", steps + every, *checks)
        checked = [record for record in _records(run) if record["eval_return"]]
    curve = {
        "curve seconds": [float(record["seconds"]) for record in checked],
        "curve return": [float(record["eval_return"]) for record in checked],
    }
    return {"seed": [seed], "seconds": [seconds], **score, **curve}


def train_robot(scale: float, robot: str, algorithm: str, seed: int) -> Samples:
    with tempfile.TemporaryDirectory() as folder:
        run, started = Path(folder, "run"), time.perf_counter()
        budget = () if scale >= 1 else ("--steps", scaled(_SHORT_STEPS, scale**2))
        _train(robot, run, seed, "--algo", algorithm, "--preset", "fast", *budget)
        return {"seed": [seed], "seconds": [time.perf_counter() - started], **_score(run, scale)}


def _train(env: str, run: Path, seed: int, *flags: object) -> None:
    arguments = (env, "--seed", seed, "--workers", WORKERS, "--out", run, "--resume", *flags)
    run_command([*_COMMAND, "train", *map(str, arguments)])


def _score(run: Path, scale: float) -> Samples:
    """The deterministic policy on the stock environment."""
    arguments = (run, "--episodes", scaled(_EPISODES, scale), "--seed", _EPISODE_SEED, "--json")
    summary = json.loads(run_command([*_COMMAND, "eval", *map(str, arguments)]).splitlines()[-1])
    return {
        "steps": [float(_records(run)[-1]["steps"])],
        "return": [summary["mean_return"]],
        "deviation": [summary["std_return"]],
        "metres": [summary.get("mean_distance") or math.nan],
    }


def _records(run: Path) -> list[dict[str, str]]:
    return list(csv.DictReader((run / "metrics.csv").read_text().splitlines()))
