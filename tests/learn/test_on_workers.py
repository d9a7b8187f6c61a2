"""PPO whose workers both collect and learn."""

import os
import signal
from dataclasses import dataclass, replace

import numpy as np
import pytest

import rlspark
from rlspark import PPO, Simulator
from rlspark.envs.engines import with_engine
from rlspark.policy.parameters import flatten
from rlspark.rollout import together
from rlspark.rollout.placement import Shard, fewest_workers
from rlspark.runtime.cache import WarmCache
from rlspark.runtime.group import relay
from tests.simulated_cluster import SimulatedCluster

REPLAYED = PPO(num_envs=6, horizon=128, minibatch=384, epochs=2, hidden=(8,), learner="workers")
COMPILED = PPO(num_envs=96, horizon=8, minibatch=384, epochs=2, hidden=(8,), target_kl=0.01, learner="workers")
HOPPER = "HopperBulletEnv-v0"


def trained(rl, algorithm, env="Pendulum-v1", **options):
    return rlspark.train(rl, env, algorithm, **{"iterations": 2, "progress": False, **options})


@pytest.fixture(scope="module")
def alone():
    return trained(SimulatedCluster(1), REPLAYED).policy.to_bytes()


def test_the_workers_iteration_is_the_drivers():
    def model(learner):
        algorithm = PPO(num_envs=1, horizon=64, minibatch=64, epochs=3, hidden=(8,), learner=learner)
        state, metrics = algorithm.step(SimulatedCluster(1), algorithm.init(Simulator("Pendulum-v1"), 0))
        return [flatten(state.actor.parameters), flatten(state.critic.parameters), metrics["kl"], metrics["value_loss"]]

    for ours, theirs in zip(model("workers"), model("driver"), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


def test_statistics_that_are_pooled_among_workers_are_the_drivers():
    def statistics(learner):
        algorithm = replace(REPLAYED, learner=learner)
        state, _ = algorithm.step(SimulatedCluster(2), algorithm.init(Simulator("Pendulum-v1"), 0))
        observed, (discounted, running, largest) = state.normalisers.critic, state.returns
        return observed.count, observed.mean, observed.squares, discounted.mean, discounted.squares, running, largest

    for ours, theirs in zip(statistics("workers"), statistics("driver"), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)


@pytest.mark.parametrize("workers", [2, 3])
def test_the_weights_depend_neither_on_the_workers_nor_on_a_loss_in_mid_update(alone, workers, monkeypatch):
    rl, resume, calls = SimulatedCluster(workers), relay._resume, iter(range(999))

    def forgetful(*args):
        if next(calls) in (3 * workers, 15 * workers):
            rl.caches["1"] = WarmCache()
        return resume(*args)

    monkeypatch.setattr(relay, "_resume", forgetful)
    assert trained(rl, REPLAYED).policy.to_bytes() == alone
    assert next(calls) > 16 * workers


def test_worlds_come_back_from_an_old_snapshot_and_the_iterations_since(tmp_path, monkeypatch):
    monkeypatch.setattr(together, "STEPS_BETWEEN_SNAPSHOTS", 24)
    algorithm = replace(COMPILED, drill_steps=2, anneal_steps=6000)
    whole = trained(SimulatedCluster(1), algorithm, HOPPER, iterations=7)
    trails = []
    for iterations, workers in ((2, 3), (3, 1), (5, 2), (7, 3)):
        run = trained(SimulatedCluster(workers), algorithm, HOPPER, iterations=iterations, out=tmp_path, resume=True)
        trails.append(len(run._state.collector.trail))
    assert trails == [1, 2, 1, 0]
    assert run.policy.to_bytes() == whole.policy.to_bytes()
    assert run.metrics[-1]["mean_return"] == whole.metrics[-1]["mean_return"]


@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 3)])
def test_a_worker_that_joins_takes_some_worlds_and_changes_no_weight(alone, before, after):
    rl = SimulatedCluster(before)
    run = trained(rl, REPLAYED, callback=lambda _: rl.caches.setdefault(str(after - 1), WarmCache()) and None)
    assert len({shard.worker for shard in run._state.collector.shards}) == after
    assert run.policy.to_bytes() == alone


def test_a_large_policy_brings_snapshots_sooner_so_that_the_trail_stays_small():
    run = trained(SimulatedCluster(1), replace(COMPILED, hidden=(256, 256), epochs=1), HOPPER, iterations=4)
    assert len(run._state.collector.trail) == 1


def test_a_reducer_of_ones_own_is_not_passed_over():
    class Reducing(PPO):
        def reducer(self, rl, collection, experience): ...

    with pytest.raises(rlspark.InputError, match='Set learner="driver"'):
        trained(SimulatedCluster(1), Reducing(learner="workers"))


def test_workers_take_up_a_state_that_the_caller_has_changed():
    rl, env = SimulatedCluster(2), with_engine(Simulator(HOPPER).checked(), "compiled")
    state, _ = COMPILED.step(rl, COMPILED.init(env, 0))
    changed = state._replace(steering=0.1)
    warm, cold = (COMPILED.step(each, changed)[0].actor.parameters for each in (rl, SimulatedCluster(1)))
    np.testing.assert_array_equal(flatten(warm), flatten(cold))
    assert (flatten(warm) != flatten(COMPILED.step(rl, state)[0].actor.parameters)).any()


def test_workers_that_would_not_shorten_the_longest_share_are_left_out():
    workers = list("abcdefg")
    assert len(fewest_workers([], workers, blocks=8)) == 4
    assert len(fewest_workers([], workers, blocks=3)) == 3
    assert fewest_workers([Shard(0, 1, "g"), Shard(1, 2, "c")], workers, blocks=2) == ["c", "g"]


@pytest.mark.parametrize("pipeline", ["direct", pytest.param("kafka", marks=pytest.mark.slow)])
@pytest.mark.parametrize("path", ["peers", pytest.param("pipeline", marks=pytest.mark.slow)])
def test_on_spark_a_node_killed_in_mid_update_changes_nothing(
    alone, rl_with, request, pipeline, path, tmp_path, monkeypatch
):
    mark = tmp_path / "killed"

    @dataclass(frozen=True, kw_only=True)
    class Deadly(PPO):
        def critic_terms(self, state, critic):
            if state.iteration == 1 and not mark.exists():
                mark.touch()
                os.kill(os.getppid(), signal.SIGKILL)
            return super().critic_terms(state, critic)

    monkeypatch.setenv("RLSPARK_SUMS", path)
    address = "direct" if pipeline == "direct" else f"kafka://{request.getfixturevalue('broker').servers}"
    with rl_with(workers=2, pipeline=address) as rl:
        run = trained(rl, Deadly(num_envs=6, horizon=128, minibatch=384, epochs=2, hidden=(8,), learner="workers"))
    assert mark.exists() and run.policy.to_bytes() == alone
    assert all(0 < record["worker_busy"] <= 1 for record in run.metrics)
    assert ("peer_bytes" in run.metrics[0]) == (path == "peers")
