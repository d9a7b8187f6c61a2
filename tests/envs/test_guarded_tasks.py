"""`on_env_error` and `step_timeout` on the compiled engine."""

import os
import time

import numpy as np
import pytest

import rlspark
from rlspark import ARS, PPO, Simulator
from rlspark.envs.engines import make_batch, with_engine
from rlspark.envs.guard import Guard
from rlspark.envs.tasks import TaskBatch
from rlspark.runtime.inline import InlineContext
from tests.robots.balance import Balance
from tests.simulated_cluster import SimulatedCluster

SMALL = PPO(num_envs=64, horizon=8, epochs=1, hidden=(4,))


class Faulty(Balance):
    """Fails at a step in the worlds whose goal is past `beyond`. The goal of seed 0, the trial's, is below 0.8."""

    def __init__(self, fault, step=6, beyond=0.8):
        self.fault, self.when, self.beyond = fault, step, beyond

    def observe(self, state):
        if ((self.steps == self.when) & (self.goal > self.beyond)).any():
            {"raise": lambda: 1 / 0, "crash": lambda: os._exit(7), "hang": lambda: time.sleep(600)}[self.fault]()
        return super().observe(state)


def worlds_of(task, size, **stepping):
    return make_batch(with_engine(task.with_stepping(**stepping).checked(), "compiled"), size)


@pytest.mark.parametrize(
    ("fault", "guards", "message"),
    [
        ("raise", {"isolate": False}, "division by zero"),
        pytest.param("crash", {}, "ended with status 7", marks=pytest.mark.slow),
        pytest.param("hang", {"step_timeout": 2}, "longer than step_timeout", marks=pytest.mark.slow),
    ],
)
def test_only_the_worlds_at_fault_lose_their_step(fault, guards, message):
    sound, rows, actions = worlds_of(Simulator(Balance), 6), np.arange(6), np.full((6, 1), 0.1, np.float32)
    goals = sound.reset(rows, rows)["observation"][:, 4]
    env = Simulator(Faulty, fault=fault, beyond=float(np.sort(goals)[-2]))
    guarded = worlds_of(env, 6, on_env_error="reset", **guards)
    guarded.reset(rows, rows)
    for _ in range(6):
        expected, step = sound.step(actions), guarded.step(actions)
    others = rows[rows != goals.argmax()]
    assert list(step.dropped) == [goals.argmax()] and message in str(step.dropped[goals.argmax()])
    assert step.observations[others].tobytes() == expected.observations[others].tobytes()
    assert guarded.summaries(others) == sound.summaries(others)
    guarded.close()


@pytest.mark.slow
def test_a_step_that_hangs_stops_the_run_and_an_evaluation():
    env = Simulator(Faulty, fault="hang", beyond=-2).with_stepping(step_timeout=0.5)
    with pytest.raises(rlspark.RLSparkError, match="longer than step_timeout"):
        rlspark.train(InlineContext(), env, ARS(pairs=2), iterations=1, step_timeout=0.5, progress=False)
    with pytest.raises(rlspark.RLSparkError, match="longer than step_timeout"):
        rlspark.evaluate(InlineContext(), env.with_stepping(engine="compiled"), lambda _: [0.0], episodes=1)


def test_a_reset_that_fails_takes_the_next_seed():
    env = Simulator(Faulty, fault="raise", step=0).with_stepping(on_env_error="reset", isolate=False)
    guard = Guard(worlds_of(env, 32), env)
    observations, seeds = guard.reset(np.arange(32), 10 * np.arange(32), None)
    assert observations["observation"][:, 4].max() <= 0.8 and (seeds % 10).sum() == len(guard.take_errors()) > 0


@pytest.mark.parametrize(
    "algorithm", [pytest.param(SMALL, marks=pytest.mark.slow), ARS(pairs=2, episodes=12)], ids=type
)
def test_a_run_survives_with_the_same_weights_on_any_workers(algorithm):
    env, options = Simulator(Faulty, fault="raise", max_episode_steps=9), {"iterations": 1, "progress": False}
    with pytest.raises(ZeroDivisionError):
        rlspark.train(InlineContext(), env, algorithm, **options)
    options |= {"on_env_error": "reset", "isolate": False}
    one, two = (rlspark.train(SimulatedCluster(workers), env, algorithm, **options) for workers in (1, 2))
    assert one.policy.to_bytes() == two.policy.to_bytes() and one.manifest["engine"] == "compiled"
    assert 0 < one.metrics[-1]["env_errors"] == two.metrics[-1]["env_errors"] < 30


def test_a_search_takes_a_snapshot_only_when_an_episode_has_ended(monkeypatch):
    snapshots, snapshot = [], TaskBatch.snapshot
    monkeypatch.setattr(TaskBatch, "snapshot", lambda batch: snapshots.append(1) or snapshot(batch))
    env = Simulator(Balance, max_episode_steps=20)
    run = rlspark.train(InlineContext(), env, ARS(pairs=18), iterations=1, progress=False)
    assert run.metrics[0]["mean_length"] > 15 and 0 < len(snapshots) <= 4
