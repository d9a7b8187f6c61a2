import os
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

import rlspark
from rlspark.errors import InputError
from rlspark.runs.experiments.evaluation import Evaluation
from rlspark.runs.experiments.points import columns_of, points_of
from tests.runs.toys import Reach, Wander


def test_an_episode_is_the_stock_environments(inline):
    policy = rlspark.train(inline, "CartPole-v1", Wander(), steps=50).policy
    result = rlspark.evaluate(inline, "CartPole-v1", policy, episodes=3, seed=7)
    env = gymnasium.make("CartPole-v1")
    observation, length, ended = env.reset(seed=9)[0], 0, False
    while not ended:
        observation, _, terminated, truncated, _ = env.step(policy(observation))
        length, ended = length + 1, terminated or truncated
    assert result[2] == {"seed": 9, "return": length, "length": length}
    assert result.mean_distance is None


def test_a_robots_results_do_not_depend_on_the_workers(rl, inline):
    policy = rlspark.train(inline, "HopperBulletEnv-v0", Wander(), steps=50).policy
    result = rlspark.evaluate(rl, "HopperBulletEnv-v0", policy, episodes=6)
    assert result == rlspark.evaluate(inline, "HopperBulletEnv-v0", policy, episodes=6)
    assert result[4:] == rlspark.evaluate(inline, "HopperBulletEnv-v0", policy, episodes=2, seed=4)
    assert len({episode["distance"] for episode in result}) == 6


def test_max_steps_cuts_an_episode(inline):
    assert rlspark.evaluate(inline, Reach, lambda _: [0.0], episodes=2, max_steps=3).mean_length == 3


def test_bad_input(inline):
    with pytest.raises(InputError, match="episodes must be"):
        rlspark.evaluate(inline, Reach, lambda _: [0.0], episodes=0)
    with pytest.raises(InputError, match="RobotTask"):
        rlspark.evaluate(inline, Reach, lambda _: [0.0], simulator="mujoco")
    with pytest.raises(InputError, match="must be an RLContext"):
        rlspark.evaluate("CartPole-v1", Reach, lambda _: [0.0])
    with pytest.raises(rlspark.RLSparkError, match="reward nan at step 1"):
        rlspark.evaluate(inline, Reach, lambda _: [np.nan])


def test_a_grid_keeps_going_past_errors_and_crashes(rl):
    def make(target, length):
        if target == 50:
            os._exit(1)
        return gymnasium.wrappers.TimeLimit(Reach(target), length)

    points = [{"target": target, "length": 3} for target in (0, np.float64(0.5), 50, 1000, 1)]
    table = rlspark.evaluate_grid(rl, make, lambda _: [0.0], points, episodes=2, seed=5)
    assert table.columns == ["target", "env_length", "episode", "seed", "return", "length", "distance", "error"]
    rows = table.collect()
    assert [(row.target, row.seed) for row in rows] == [(t, seed) for t in (0, 0.5, 50, 1000, 1) for seed in (5, 6)]
    assert [row.length for row in rows] == [3] * 4 + [None] * 4 + [3] * 2
    assert rows[8]["return"] == pytest.approx(2 * rows[2]["return"]) != 0
    assert rows[4].error.startswith("TaskFailedError") and rows[6].error == "ValueError: target is out of reach"


def test_an_inline_grid_uses_the_active_spark_and_leaves_it_running(rl):
    arguments = "CartPole-v1", lambda _: 0, {"max_episode_steps": [0, 3]}
    with rlspark.InlineContext() as inline:
        table = rlspark.evaluate_grid(inline, *arguments, episodes=2)
    assert table.collect() == rlspark.evaluate_grid(rl, *arguments, episodes=2).collect()


def test_any_figure_that_a_task_measures_is_averaged_and_shown():
    episode = {"seed": 0, "return": 1.0, "length": 2, "final_x": 0.0}
    result = Evaluation([episode | {"distance": metres, "falls": 1.0} for metres in (1.0, 2.0)])
    assert result.figures == {"distance": 1.5, "falls": 1.0}
    assert str(result).endswith("length 2, distance 1.5 m, falls 1, final_x 0")


def test_episodes_that_errors_cut_short_raise_no_mean():
    whole, cut = {"return": -9.0, "length": 9, "is_success": 1.0}, {"return": -1.0, "length": 1, "env_errors": 1}
    result = Evaluation([whole, cut])
    assert (result.mean_return, result.mean_length, result.success_rate, result.env_errors) == (-9, 9, 0.5, 1)
    assert "1 were cut short" in str(result)
    assert np.isnan(Evaluation([cut]).mean_return)


@pytest.mark.parametrize(
    ("name", "values", "labels"),
    [
        ("floor", [SimpleNamespace(grip=each) for each in (1, 2, 1)], [f"<SimpleNamespace> #{n}" for n in (1, 2, 1)]),
        ("shape", [lambda: 1, abs, lambda: 2], ["<<lambda>> #1", "<abs>", "<<lambda>> #2"]),
        ("mode", ["2", 2, "fast", None], ["2 #1", "2 #2", "fast", None]),
        ("password", [123456, 654321], ["<a secret> #1", "<a secret> #2"]),
        ("size", [2**53, 2**53 + 1, 0.5], [str(2**53), str(2**53 + 1), "0.5"]),
        ("mass", [1, 0.5, None], [1.0, 0.5, None]),
    ],
)
def test_different_points_have_different_labels(name, values, labels):
    assert columns_of([{name: value} for value in values])[name][1] == labels


def test_an_argument_that_is_left_out_differs_from_none():
    assert columns_of([{}, {"limit": None}, {"limit": 3}]) == {"limit": ("string", [None, "null", "3"])}
    assert columns_of([{}, {"limit": 3}]) == {"limit": ("long", [None, 3])}


def test_points():
    assert points_of({"a": np.arange(2), "b": ["x"]}, 9, "grid") == [{"a": 0, "b": "x"}, {"a": 1, "b": "x"}]
    for grid, message in [
        ({"a": 1}, "list of values"),
        ({"a": "xy"}, "list of values"),
        ({"a": []}, "is empty"),
        ({"a": range(4), "b": range(4)}, "16 points"),
        ({"a": range(10**12)}, "limit"),
        ([1], "list of dicts"),
    ]:
        with pytest.raises(InputError, match=message):
            points_of(grid, 9, "grid")
