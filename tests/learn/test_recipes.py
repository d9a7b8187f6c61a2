"""What `num_envs="auto"` chooses on the compiled engine."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlspark
from rlspark import PPO
from rlspark.learn import sizing
from rlspark.learn.ppo import recipes
from rlspark.runs.options import Options
from rlspark.runs.spec import RunRequest, resolve_run
from tests.simulated_cluster import SimulatedCluster

ON_TERRAIN = recipes.Usual(1536, 8, 1024, 2, 32, (129, 128, 64), True, recipes.IN_NUMPY)
WALKER = recipes.Usual(256, 32, 1024, 2, 32, (22, 64, 64), True, recipes.IN_ONE_KERNEL)


def quickest(usual, workers, steps=None):
    return recipes.quickest(usual, workers, steps or 18_000_000, is_fixed=bool(steps))


def test_few_workers_keep_the_usual_settings_and_many_share_larger_ones():
    chosen = [quickest(ON_TERRAIN, workers) for workers in (1, 2, 16, 64)]
    assert chosen == [(1536, 1024, 0), (1536, 1024, 0), (2048, 2048, 16), (4096, 4096, 32)]
    assert quickest(ON_TERRAIN, 1000) == chosen[-1]


def test_a_cheap_task_stays_on_the_driver_where_sums_would_cost_more_than_they_save():
    assert quickest(WALKER, 4) == (256, 1024, 0)


def test_a_short_budget_keeps_enough_iterations():
    assert quickest(ON_TERRAIN, 64, steps=2_000_000).worlds == 2048
    assert quickest(ON_TERRAIN, 64, steps=100_000) == (1536, 1024, 0)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 64), st.integers(2, 64), st.integers(1, 32), st.integers(1, 5), st.integers(1, 200))
def test_ppo_divides_a_recipes_worlds_into_its_groups(blocks, horizon, rows, epochs, workers):
    minibatch = min(64 * rows, 32 * blocks * horizon)
    usual = ON_TERRAIN._replace(worlds=32 * blocks, horizon=horizon, minibatch=minibatch, epochs=epochs)
    recipe = quickest(usual, workers)
    assert recipe.worlds >= usual.worlds and recipe.minibatch <= recipe.worlds * horizon
    if recipe.groups:
        assert sizing.group_for(recipe.worlds, 32, recipe.minibatch) * recipe.groups == recipe.worlds


def fitted(workers, options, **given):
    request = RunRequest("AntBulletEnv-v0", PPO.preset("fast", num_envs="auto", **given))
    return resolve_run(request, options, None).for_workers(workers)


def test_the_usual_budget_grows_with_the_batch_and_one_that_is_given_stays():
    few, many, fixed = fitted(2, Options()), fitted(32, Options()), fitted(32, Options(steps=9_000_000), clip=0.1)
    growth = many.algorithm.num_envs / few.algorithm.num_envs
    assert growth > 1 and (few.algorithm.learner, many.algorithm.learner) == ("driver", "workers")
    assert many.options.steps == pytest.approx(few.options.steps * growth**0.4, abs=1)
    assert many.algorithm.anneal_steps == many.manifest["options"]["steps"] == many.options.steps
    assert (fixed.options.steps, fixed.algorithm.anneal_steps, fixed.algorithm.clip) == (9_000_000, 9_000_000, 0.1)


def test_a_run_that_takes_no_recipe_keeps_its_budget():
    assert fitted(32, Options(), minibatch=512).options.steps == fitted(2, Options()).options.steps
    short = fitted(64, Options(steps=500_000), anneal_steps=10**8)
    assert (short.options.steps, short.algorithm.learner) == (500_000, "driver")


@pytest.mark.slow
def test_a_run_keeps_its_recipe_and_budget_when_it_resumes_on_fewer_workers(tmp_path):
    algorithm, options = PPO.preset("fast", num_envs="auto"), {"out": tmp_path, "callback": lambda _: False}
    first = rlspark.train(SimulatedCluster(16), "AntBulletEnv-v0", algorithm, **options)
    second = rlspark.train(SimulatedCluster(1), "AntBulletEnv-v0", algorithm, resume=True, **options)
    assert first.manifest["algorithm"]["settings"]["learner"] == "workers" and len(second.metrics) == 2
    for key in ("algorithm", "options"):
        assert second.manifest[key] == first.manifest[key]
