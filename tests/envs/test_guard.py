"""Simulators that misbehave."""

import logging
import time

import gymnasium
import numpy as np
import pytest

import rlspark
from rlspark import ARS, PPO, Collector, LocalAveraging, Simulator
from rlspark.runs import selection, stalls
from rlspark.runtime.cache import WarmCache
from rlspark.runtime.inline import InlineContext
from tests.envs.toys import Goal
from tests.simulated_cluster import SimulatedCluster

SMALL = PPO(num_envs=2, horizon=32, minibatch=32, epochs=1, hidden=(4,))


@pytest.fixture(autouse=True)
def _logs_reach_caplog(monkeypatch):
    monkeypatch.setattr(logging.getLogger("rlspark"), "propagate", True)


def train(rl, fault, chance, algorithm=SMALL, **options):
    env = Simulator(Goal, fault=fault, chance=chance)
    return rlspark.train(rl, env, algorithm, **{"iterations": 3, "progress": False} | options)


@pytest.mark.parametrize(("fault", "kind"), [("nan", ArithmeticError), ("raise", OSError)])
def test_by_default_an_error_names_its_seed_and_the_way_to_go_on(fault, kind):
    with pytest.raises(kind, match=r'reset\(seed=\d+\)\. To drop .* on_env_error="reset"'):
        train(InlineContext(), fault, 0.1)


@pytest.mark.parametrize("fault", ["nan", "raise", "reset"])
@pytest.mark.parametrize(
    "algorithm", [SMALL, ARS(pairs=4), LocalAveraging(SMALL, replicas=2, iterations=1, prune=0)], ids=type
)
def test_errors_are_counted_and_the_first_is_logged(fault, algorithm, caplog):
    run = train(
        InlineContext(), fault, 0.2, algorithm, on_env_error="reset", isolate=False, iterations=6, max_env_errors=999
    )
    counts = [record["env_errors"] for record in run.metrics]
    assert counts == sorted(counts) and counts[-1] > counts[0]
    assert caplog.text.count("A step was dropped") == caplog.text.count("reset(seed=") == 1


def test_a_dropped_step_teaches_nothing_and_its_episode_is_not_reported():
    env = Simulator(Goal, fault="nan", chance=0.2).with_stepping(on_env_error="reset")
    collector, policy = Collector(env), SMALL.policy(SMALL.init(env, 0))
    state, experience = collector.collect(InlineContext(), before := collector.init(3, 0), policy, 40)
    dropped, metrics = experience.dropped, collector.metrics(state, since=before)
    assert experience.ended[dropped].all() and not experience.rewards[dropped].any()
    assert np.isfinite(env.observations.encode(experience.final_observations)).all()
    assert (metrics["env_errors"], metrics["steps"], metrics["mean_length"]) == (dropped.sum(), 120 - dropped.sum(), 5)


def test_lost_workers_change_no_weight_where_steps_and_resets_fail():
    for fault in ("nan raise", "reset"):
        rl, options = SimulatedCluster(2), {"on_env_error": "reset", "isolate": False}
        forgetful = train(rl, fault, 0.1, callback=lambda _, rl=rl: rl.caches.update({"0": WarmCache()}), **options)
        assert forgetful.policy.to_bytes() == train(InlineContext(), fault, 0.1, **options).policy.to_bytes()


def test_it_can_be_switched_on_at_a_resume_and_stops_at_its_limit(tmp_path):
    options = {"out": tmp_path, "resume": True, "iterations": 9, "isolate": False}
    with pytest.raises(ArithmeticError):
        train(InlineContext(), "nan", 0.008, **options)
    with pytest.raises(rlspark.RLSparkError, match=r"more than max_env_errors \(1\) times, as with NotFiniteError"):
        train(InlineContext(), "nan", 0.008, on_env_error="reset", max_env_errors=1, **options)
    run = train(InlineContext(), "nan", 0.008, max_env_errors=50, **options)
    assert len(run.metrics) == 9 and run.metrics[-1]["env_errors"] > 1


def test_resets_that_always_fail_end_the_run():
    with pytest.raises(rlspark.RLSparkError, match="max_env_errors"):
        train(InlineContext(), "reset", 1, on_env_error="reset", isolate=False)


def test_an_evaluation_survives_too():
    run = train(InlineContext(), "nan raise", 0.1, on_env_error="reset", isolate=False, eval_every=1)
    assert np.isfinite(run.metrics[-1]["eval_return"])


@pytest.mark.slow
def test_all_four_ways_give_the_same_weights_on_one_and_two_workers(rl):
    options = {"on_env_error": "reset", "step_timeout": 2}
    one, two = (train(each, "nan raise crash hang", 0.04, **options) for each in (InlineContext(), rl))
    assert one.policy.to_bytes() == two.policy.to_bytes() and one.metrics[-1]["env_errors"] > 4


@pytest.mark.parametrize(("fault", "message"), [("crash", "ended with status 7"), ("hang", "longer than step_timeout")])
def test_a_crash_or_a_hang_costs_the_world_only_its_process(fault, message):
    world = Simulator(Goal, fault=fault, chance=1).with_stepping(isolate=True, step_timeout=1).make_world()
    first = world.reset(5)
    with pytest.raises(rlspark.RLSparkError, match=message):
        world.step([0])
    np.testing.assert_equal(world.reset(5), first)
    world.close()


def test_a_stalled_iteration_is_reported_and_given_up_after_max_seconds(rl, monkeypatch, caplog):
    monkeypatch.setattr(stalls, "SHORTEST_STALL_SECONDS", 0.2)
    monkeypatch.setattr(stalls, "CHECK_SECONDS", 0.1)
    with pytest.raises(rlspark.RLSparkError, match=r"given up.*step_timeout"):
        train(rl, "hang", 1, ARS(pairs=1), max_seconds=0.05)
    assert "has not ended after" in caplog.text
    assert rl.sync(rl.map(time.sleep, [0, 0]), timeout=60) == [None, None]


class Fragile(gymnasium.Env):
    """Each step costs 1 or more, and a large action breaks the simulator."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        self.time += 1
        if abs(action[0]) > 0.7 and self.time > 4:
            raise FloatingPointError("the solver diverged")
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), -1 - abs(action[0]), False, self.time == 30, {}


def test_a_search_does_not_learn_to_fail_and_reports_only_whole_episodes():
    options = {"on_env_error": "reset", "isolate": False, "eval_every": 1, "eval_episodes": 2, "progress": False}
    run = rlspark.train(InlineContext(), Fragile, ARS(pairs=6, sigma=0.4, hidden=()), iterations=10, **options)
    assert run.metrics[-1]["env_errors"] > 10
    assert {(record["eval_env_errors"], record["mean_length"]) for record in run.metrics} == {(0, 30)}


@pytest.mark.parametrize(("best_by", "errors"), [(None, "eval_env_errors"), ("mean_return", "new_env_errors")])
def test_a_policy_that_fails_more_is_not_the_best_whatever_it_scores(best_by, errors):
    failing, sound = ({"eval_return": score, "mean_return": score, errors: n} for score, n in [(-5, 3), (-130, 0)])
    assert selection.UNRATED < selection.rating(failing, best_by) < selection.rating(sound, best_by)
