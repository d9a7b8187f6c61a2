import os
import signal
import threading

import numpy as np
import pytest
from PIL import Image

import rlspark
from rlspark.errors import InputError
from rlspark.runs.reports.curves import band_of
from rlspark.runs.reports.plots import group_by_setting
from tests.runs.toys import Reach, Wander


def test_runs_overlap_and_each_equals_a_run_alone(inline, tmp_path):
    together = threading.Barrier(4, timeout=60)
    runs = rlspark.sweep(
        inline,
        Reach,
        Wander(),
        {"scale": [0.1, 1]},
        seeds=2,
        steps=30,
        out=tmp_path,
        callback=lambda _: together.wait(),
    )
    assert runs.names == ["scale=0.1/seed-0", "scale=0.1/seed-1", "scale=1/seed-0", "scale=1/seed-1"]
    alone = rlspark.train(inline, Reach, Wander(scale=1), steps=30, seed=1)
    assert rlspark.load_policy(tmp_path / "scale=1/seed-1").to_bytes() == alone.policy.to_bytes()
    assert list(group_by_setting(runs)) == ["Wander scale=0.1 (2 runs)", "Wander scale=1 (2 runs)"]
    assert rlspark.plot(tmp_path, tmp_path / "all.png") == rlspark.plot(runs)
    assert Image.open(tmp_path / "all.png").size == (700, 400)
    with pytest.raises(InputError, match="Did you mean 'norm'"):
        rlspark.plot(runs, y="nrom")


def test_runs_that_share_workers_and_a_seed_keep_their_episodes_apart(rl):
    ppo = rlspark.PPO(num_envs=4, horizon=32, minibatch=64, epochs=2, hidden=(16,))
    runs = rlspark.sweep(rl, "Pendulum-v1", ppo, {"learning_rate": [0.01, ppo.learning_rate]}, seeds=1, iterations=6)
    alone = rlspark.train(rl, "Pendulum-v1", ppo, iterations=6)
    assert runs[0].policy.to_bytes() != runs[1].policy.to_bytes() == alone.policy.to_bytes()


def test_an_interrupted_sweep_resumes(inline, tmp_path):
    once = threading.Lock()

    def interrupt(record):
        if record["iteration"] == 3 and once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGTERM)

    options = {"env_args": {"extra": ["a/b", "a_b"]}, "seeds": [4], "out": tmp_path, "resume": True, "concurrency": 1}
    with pytest.raises(SystemExit):
        rlspark.sweep(inline, Reach, Wander(), steps=10**9, callback=interrupt, **options)
    [started] = tmp_path.glob("*/seed-4")
    stopped = rlspark.load_run(started)
    assert stopped.stop_reason == "interrupted"
    steps = stopped.metrics[-1]["steps"] + 20
    runs = rlspark.sweep(inline, Reach, Wander(), steps=steps, **options)
    unbroken = rlspark.train(inline, Reach, Wander(), steps=steps, seed=4)
    assert [run.policy.to_bytes() for run in runs] == [unbroken.policy.to_bytes()] * 2
    assert runs[0].metrics[:3] == stopped.metrics[:3]


def test_a_failed_run_does_not_sink_the_rest(inline):
    runs = rlspark.sweep(inline, Reach, Wander(), {"fail_at": [2, None]}, seeds=1, steps=30)
    assert runs.names == ["fail_at=null/seed-0"]
    assert isinstance(runs.failures["fail_at=2/seed-0"], ArithmeticError)
    with pytest.raises(ArithmeticError):
        rlspark.sweep(inline, Reach, Wander(fail_at=1), steps=30)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"scael": [1]}, {}, "Did you mean 'scale'"),
        ({"scale": [1, "big"]}, {}, "must be a number"),
        ({"scale": [1, 1.0]}, {}, "twice"),
        ({}, {"step": 5}, "Did you mean 'steps'"),
        ({}, {"seed": 5}, "seeds="),
        ({}, {"seeds": 10**9}, "limit"),
        ({}, {"env_args": {"targte": [1]}}, "Did you mean 'target'"),
    ],
)
def test_bad_input_starts_no_run(inline, tmp_path, settings, options, message):
    with pytest.raises(InputError, match=message):
        rlspark.sweep(inline, Reach, Wander(), settings, out=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_band_is_the_mean_and_spread_of_the_runs_that_reach_each_step():
    short = [{"x": 0, "y": 0}, {"x": 1, "y": np.nan}, {"x": 2, "y": 2}]
    long = [{"x": 0, "y": 2}, {"x": 1, "y": 5}, {"x": 2, "y": 2}, {"x": 3, "y": 9}]
    np.testing.assert_equal(tuple(band_of([short, long], "x", "y")), ([0, 1, 2, 3], [1, 3, 2, 9], [1, 2, 0, 0]))
