"""PPO and ES on more and more workers, and a model of the time that they take to a score."""

import importlib
import math
import time
from dataclasses import replace
from statistics import median
from typing import Any

import psutil

import rlspark
from rlspark.runtime.inline import InlineContext
from scripts.bench import Results, Samples, peers
from scripts.bench.runtimes import open_runtime
from scripts.bench.simulators import SLEEP_SECONDS, Sleeper
from scripts.bench.timing import scaled, seconds_of, training_rate
from scripts.bench.trials import Size, Trial, announced, interleave

ANT = "AntBulletEnv-v0"
SLOW_WORLDS = 64
SLOW_SCORE = 2000
_SLEEPING_WORKERS = 8, 24, 48
_JITTERY = rlspark.Simulator(Sleeper, spread=0.5)
_LARGE_PPO = rlspark.PPO.preset(
    "fast",
    num_envs=4096,
    horizon=24,
    minibatch=24_576,
    hidden=(256, 128),
    epochs=5,
    learning_rate=2e-3,
    anneal_steps=20_000_000,
)
_LARGE_ES = rlspark.ES.preset("fast", pairs=2048)


def measure_slow(size: Size) -> Results:
    trials = {f"{workers} workers": Trial(slow, {"workers": workers}) for workers in _SLEEPING_WORKERS}
    return interleave(trials | {"RLlib": Trial(on_rllib, is_peer=True)}, replace(size, repeats=1))


def measure_large(size: Size) -> Results:
    return interleave({"1 worker": Trial(large, {"workers": 1}), "2 workers": Trial(large, {"workers": 2})}, size)


def measure_scores(size: Size) -> Results:
    """Steps to a score do not depend on the workers, so one process finds them."""
    return {"rlspark": announced("rlspark", Trial(steps_to_score, {"seeds": size.repeats}), size.scale)}


def slow(scale: float, workers: int) -> Samples:
    with open_runtime("rlspark", workers) as rl:
        even = training_rate(rl, _JITTERY, rlspark.PPO(num_envs="auto"), scaled(3, scale))
        uneven = training_rate(rl, _JITTERY, rlspark.PPO(num_envs=SLOW_WORLDS), scaled(2, scale))
    fullest = SLOW_WORLDS / math.ceil(SLOW_WORLDS / workers) / SLEEP_SECONDS
    return {"even": [even], "ideal even": [workers / SLEEP_SECONDS], "uneven": [uneven], "ideal uneven": [fullest]}


def on_rllib(scale: float) -> Samples:
    """With the networks, batch and epochs of our default PPO."""
    peers.require_confinement()
    ray, ppo = importlib.import_module("ray"), importlib.import_module("ray.rllib.algorithms.ppo")
    ray.init(address="local", num_cpus=9, include_dashboard=False, log_to_driver=False)
    importlib.import_module("ray.tune").register_env("sleeper", lambda _: Sleeper(0.5))
    config = ppo.PPOConfig().environment("sleeper").env_runners(num_env_runners=8, sample_timeout_s=600)
    config.training(train_batch_size_per_learner=2048, minibatch_size=256, num_epochs=10)
    algorithm = config.rl_module(model_config={"fcnet_hiddens": [128, 128], "fcnet_activation": "relu"}).build_algo()
    try:
        algorithm.train()
        return {"even": [2048 / median(seconds_of(algorithm.train) for _ in range(scaled(3, scale)))]}
    finally:
        ray.shutdown()


def large(scale: float, workers: int) -> Samples:
    samples = {}
    with open_runtime("rlspark", workers) as rl:
        for name, algorithm in {"ppo": _LARGE_PPO, "es": _LARGE_ES}.items():
            clocks: list[tuple[float, float, float]] = []
            options: Any = {"callback": lambda _, clocks=clocks: clocks.append(_clocks())}
            samples[name] = [training_rate(rl, ANT, algorithm, scaled(3, scale), **options)]
            _, driver, others = (last - first for first, last in zip(clocks[1], clocks[-1], strict=True))
            samples[f"{name} driver"] = [driver / (driver + others)]
    return samples


def _clocks() -> tuple[float, float, float]:
    """The time, and the CPU time of this process and of all below it."""
    below = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))
    return time.perf_counter(), time.process_time(), below


def steps_to_score(scale: float, seeds: int) -> Samples:
    def steps(env: str, algorithm: Any, score: float, **options: Any) -> float:
        options |= {"target_return": score * scale, "progress": False, "steps": 30_000_000}
        return rlspark.train(InlineContext(), env, algorithm, **options).metrics[-1]["steps"]

    return {
        f"{worlds} worlds": [steps("Hopper-v5", rlspark.PPO(num_envs=worlds), SLOW_SCORE, seed=n) for n in range(seeds)]
        for worlds in (8, SLOW_WORLDS)
    }


def seconds_to_score(measured: dict[str, Results]) -> dict[int, tuple[float, float]]:
    """For each number of sleeping workers, from their measured rate and from the sleep of the fullest one."""
    steps = median(measured["scores"]["rlspark"][f"{SLOW_WORLDS} worlds"])
    rates = {workers: measured["slow"][f"{workers} workers"] for workers in _SLEEPING_WORKERS}
    return {
        workers: (steps / median(each["uneven"]), steps / median(each["ideal uneven"]))
        for workers, each in rates.items()
    }
