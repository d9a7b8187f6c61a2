"""Steps a second on one core: a stock PyBullet environment, rlspark's batch, and the physics engine alone.

Run as `python scripts/bench/stepper.py [ROBOT]...`.
"""

import statistics
import sys
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from rlspark.envs.engines import make_batch
from rlspark.envs.simulator import Simulator
from rlspark.sim.bullet.client import import_pybullet


def compare(robot: str = "Walker2D", worlds: int = 4, rounds: int = 30) -> dict[str, list[float]]:
    """Steps per CPU second in each round, for "stock", "rlspark" and "physics".

    In a round all three play the same episodes under random actions, cut to the shortest. Resets are not timed.
    """
    simulator = Simulator(f"{robot}BulletEnv-v0")
    rng = np.random.default_rng(0)
    rates: dict[str, list[float]] = {"stock": [], "rlspark": [], "physics": []}
    with closing(simulator.make()) as env, closing(make_batch(simulator, worlds)) as batch:
        for index in range(rounds):
            seeds = range(index * worlds, (index + 1) * worlds)
            actions = rng.uniform(-0.5, 0.5, (100, worlds, simulator.actions.size)).astype(np.float32)
            batch.reset(np.arange(worlds), np.array(seeds))
            start = time.process_time()
            length = next((n for n, rows in enumerate(actions, 1) if batch.step(rows).terminated.any()), len(actions))
            rates["rlspark"].append(length * worlds / (time.process_time() - start))
            for name, play in (("stock", _play_stock), ("physics", _play_physics)):
                seconds = sum(_timed(play, env, seed, actions[:length, world]) for world, seed in enumerate(seeds))
                rates[name].append(length * worlds / seconds)
    return rates


def _timed(play: Callable[[Any, Any], float], env: Any, seed: int, actions: Any) -> float:
    env.reset(seed=seed)
    return play(env, actions)


def _play_stock(env: Any, actions: Any) -> float:
    start = time.process_time()
    for action in actions:
        env.step(action)
    return time.process_time() - start


def _play_physics(env: Any, actions: Any) -> float:
    engine, seconds = import_pybullet(), 0.0
    for action in actions:
        env.unwrapped.robot.apply_action(action)
        start = time.process_time()
        engine.stepSimulation(env.unwrapped.physicsClientId)
        seconds += time.process_time() - start
    return seconds


if __name__ == "__main__":
    for robot in sys.argv[1:] or ["Walker2D"]:
        rates = compare(robot)
        for name, values in rates.items():
            ratio = statistics.median(np.divide(values, rates["stock"]))
            print(f"{robot:12} {name:8} {statistics.median(values):7,.0f} steps/s {ratio:5.2f} x stock")
