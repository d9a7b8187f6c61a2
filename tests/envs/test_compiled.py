"""The compiled engine behind the collector and `train`. tests/sim compares its steps with PyBullet's."""

import json
import logging
import os
import signal
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest

import rlspark
from rlspark import ES, PPO, Collector, InputError, Simulator
from rlspark.envs.engines import engine_for, with_engine
from rlspark.errors import NotFiniteError
from rlspark.learn.evolution.noise import Generation
from rlspark.policy.parameters import flatten
from rlspark.rollout.population import play_in
from rlspark.runtime.cache import WarmCache
from rlspark.runtime.inline import InlineContext
from tests.simulated_cluster import SimulatedCluster

WALKER = "Walker2DBulletEnv-v0"
ALGORITHMS = [PPO(num_envs=64, horizon=16, minibatch=512, epochs=1, hidden=(8,)), ES(pairs=40, hidden=(8,), horizon=30)]


@pytest.fixture(scope="module")
def compiled():
    return with_engine(Simulator(WALKER, max_episode_steps=12), "compiled")


def trained(rl, algorithm, **options):
    return rlspark.train(rl, WALKER, algorithm, **{"iterations": 4, "progress": False, **options})


def test_worlds_move_between_workers_by_snapshot_with_no_effect(compiled):
    collector, policy = Collector(compiled), PPO().policy(PPO().init(compiled, 0))

    def history(rl, changes):
        state, steps = collector.init(96, 0), []
        for caches in changes:
            rl.caches |= caches
            state, experience = collector.collect(rl, state, policy, 5)
            steps.append(experience)
        assert state.repeatable and not state.lineages and state.recent.lengths.max() == 12
        return steps

    moving = [{}, {"1": WarmCache()}, {"0": WarmCache(), "2": WarmCache()}, {}]
    np.testing.assert_equal(history(SimulatedCluster(1), moving), history(SimulatedCluster(1), [{}] * 4))


def test_the_policy_inside_the_kernel_plays_as_it_does_outside(compiled):
    policy = ES().policy(ES().init(compiled, 0))
    vectors, seeds = Generation(flatten(policy.parameters), 5, 0.1, 0, 0).players(1, range(10))
    with closing(engine_for(compiled).open(compiled)) as worlds:
        match = policy, vectors, np.arange(10), seeds.ravel(), 100
        inside, outside = (
            [each.returns, each.lengths, each.figure("distance"), each.figure("_trailing"), each.sums, each.squares]
            for each in (worlds.play(*match), play_in(worlds, *match))
        )
    np.testing.assert_allclose(np.column_stack(inside), np.column_stack(outside), rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=["ppo", "es"])
def test_a_state_that_is_not_finite_is_reported_with_its_seed(compiled, algorithm):
    state = algorithm.init(compiled, 0)
    for array in algorithm.policy(state).parameters.values():
        array[:] = np.nan
    with pytest.raises(NotFiniteError, match=r"Walker2DBulletEnv-v0 returned nan.*reset\(seed=\d+\)"):
        algorithm.step(InlineContext(), state)


@pytest.mark.parametrize("pipeline", ["direct", pytest.param("kafka", marks=pytest.mark.slow)])
def test_workers_a_killed_node_and_a_resume_change_no_weight(rl_with, request, pipeline, tmp_path):
    def kill_a_node(record):
        if record["iteration"] == 2:
            os.kill(rl.status().nodes[0].pid, signal.SIGKILL)

    address = "direct" if pipeline == "direct" else f"kafka://{request.getfixturevalue('broker').servers}"
    with rl_with(workers=2, pipeline=address) as rl:
        for index, algorithm in enumerate(ALGORITHMS):
            trained(rl, algorithm, iterations=3, out=tmp_path / str(index), callback=kill_a_node)
            resumed = trained(rl, None, out=tmp_path / str(index), resume=True)
            assert resumed.manifest["engine"] == "compiled"
            assert resumed.policy.to_bytes() == trained(InlineContext(), algorithm).policy.to_bytes()


@pytest.mark.slow
def test_workers_a_killed_node_and_a_resume_change_no_weight_of_a_robot_in_mujoco(rl_with, tmp_path):
    def kill_a_node(record):
        if record["iteration"] == 2:
            os.kill(rl.status().nodes[0].pid, signal.SIGKILL)

    task, algorithm = "rlspark.tasks.a1:Walk", ALGORITHMS[0]
    with rl_with(workers=2) as rl:
        rlspark.train(rl, task, algorithm, steps=5 * 1024, iterations=3, out=tmp_path, callback=kill_a_node)
        resumed = rlspark.train(rl, task, iterations=5, out=tmp_path, resume=True)
    unbroken = rlspark.train(InlineContext(), task, algorithm, steps=5 * 1024)
    assert resumed.manifest["engine"] == "compiled"
    assert resumed.policy.to_bytes() == unbroken.policy.to_bytes()


def test_a_resume_keeps_its_engine_and_evaluation_is_stock(tmp_path):
    rl, algorithm = InlineContext(), ES(pairs=1, horizon=5)
    trained(rl, algorithm, iterations=1, out=tmp_path, engine="stock")
    trained(rl, algorithm, iterations=2, out=tmp_path, resume=True)
    assert json.loads((tmp_path / "run.json").read_text())["engine"] == "stock"
    with pytest.raises(InputError, match='engine was "stock" and is now "compiled"'):
        trained(rl, algorithm, out=tmp_path, resume=True, engine="compiled")
    run = trained(rl, algorithm, iterations=1, eval_every=1, eval_episodes=1)
    assert run.metrics[0]["eval_return"] == rlspark.evaluate(rl, WALKER, run, episodes=1, seed=10**6).mean_return


def test_only_an_unmodified_robot_compiles():
    wrapped = Simulator(lambda: gymnasium.wrappers.ClipAction(gymnasium.make("Walker2DBulletEnv-v0")))
    for env in (wrapped, Simulator(WALKER, render_mode="rgb_array"), Simulator("CartPole-v1")):
        assert with_engine(env, "auto").stepping.engine == "stock"
        with pytest.raises(InputError, match=r'with no wrapper.*Use engine="stock"'):
            with_engine(env, "compiled")


def test_without_llvmlite_auto_says_so_and_uses_pybullet(monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("rlspark"), "propagate", True)
    for name in [name for name in sys.modules if name.startswith(("rlspark.sim", "llvmlite"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    assert with_engine(Simulator(WALKER), "auto").stepping.engine == "stock"
    assert "runs in PyBullet itself, which is far slower, because llvmlite cannot be loaded" in caplog.text


@pytest.mark.parametrize("algorithm", [PPO, ES])
def test_the_fast_preset_has_a_budget_for_compiled_robots_and_is_the_default_elsewhere(compiled, algorithm):
    fast = algorithm.preset("fast")
    assert fast.budget(compiled) > 10**6
    for env in (Simulator(WALKER), Simulator("CartPole-v1")):
        assert fast.budget(env) is None
        assert repr(fast.resolve(env)) == repr(algorithm().resolve(env)).replace("'default'", "'fast'")
