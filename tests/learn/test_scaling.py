"""Settings that follow the workers, and overlapped collection."""

import logging

import pytest

import rlspark.deeprm
from rlspark import ES, PPO, InputError, Simulator
from rlspark.envs.engines import with_engine
from rlspark.learn.evolution import noise
from rlspark.rollout import worker
from tests.envs.toys import Sight
from tests.simulated_cluster import SimulatedCluster


def trained(rl, algorithm, env="Pendulum-v1", **options):
    return rlspark.train(rl, env, algorithm, **{"iterations": 2, "progress": False, **options})


@pytest.mark.parametrize(
    ("algorithm", "name", "value"),
    [(PPO(num_envs="auto", epochs=1, hidden=(8,)), "num_envs", 20), (ES(pairs="auto", horizon=5), "pairs", 40)],
    ids=["ppo", "es"],
)
def test_auto_is_taken_from_the_workers_and_recorded_for_a_resume(algorithm, name, value, tmp_path):
    trained(SimulatedCluster(20), algorithm, iterations=1, out=tmp_path)
    resumed = trained(SimulatedCluster(3), algorithm, out=tmp_path, resume=True)
    assert resumed.manifest["algorithm"]["settings"][name] == value
    assert resumed.policy.to_bytes() == trained(SimulatedCluster(20), algorithm).policy.to_bytes()


def test_deeprm_takes_a_task_of_job_sets_for_each_worker():
    algorithm = rlspark.deeprm.DeepRM(jobsets="auto", jobsets_per_task=4, episodes=2)
    run = trained(SimulatedCluster(9), algorithm, rlspark.deeprm.ENV_ID, iterations=1)
    assert run.manifest["algorithm"]["settings"]["jobsets"] == 72


@pytest.mark.parametrize(
    ("settings", "horizon", "minibatch", "overlap"),
    [
        ({"num_envs": 4}, 256, 256, False),
        ({"num_envs": 16}, 128, 256, True),
        ({"num_envs": 1024}, 64, 2048, True),
        ({"num_envs": 1024, "horizon": 8, "overlap": False}, 8, 256, False),
    ],
)
def test_more_worlds_bring_their_own_horizon_minibatch_and_overlap(settings, horizon, minibatch, overlap):
    resolved = PPO(**settings).resolve(Simulator("Pendulum-v1"))
    assert (resolved.horizon, resolved.minibatch, resolved.overlap) == (horizon, minibatch, overlap)


def test_settings_alone_decide_who_learns():
    ant = with_engine(Simulator("AntBulletEnv-v0"), "compiled")
    large = PPO(num_envs=4096, horizon=24, minibatch=24_576, hidden=(256, 128)).resolve(ant)
    assert (large.learner, large.parallelism(ant)[0]) == ("workers", 128)
    assert PPO().resolve(ant).learner == PPO.preset("fast").resolve(ant).learner == "driver"
    assert PPO().resolve(Simulator(Sight, size=64)).learner == "driver"
    assert PPO(num_envs=4096, horizon=24, minibatch=24_576, overlap=True).resolve(ant).learner == "driver"
    with pytest.raises(InputError, match="no wait to overlap"):
        PPO(learner="workers", overlap=True)


@pytest.mark.parametrize(("workers", "warnings"), [(4, 0), (5, 1)])
def test_a_run_that_leaves_most_workers_idle_says_so_once(workers, warnings, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rlspark"), "propagate", True)
    trained(SimulatedCluster(workers), ES(pairs=1, horizon=5))
    assert caplog.text.count("at most 2 of the 5 workers busy. Raise pairs") == warnings == len(caplog.records)


def test_an_overlapped_batch_is_exactly_one_iteration_stale_and_survives_a_resume(tmp_path):
    algorithm, rl = PPO(num_envs=2, horizon=16, epochs=1, hidden=(8,), overlap=True), SimulatedCluster(2)
    states = [algorithm.init(Simulator("Pendulum-v1"), 0)]
    for _ in range(3):
        states.append(algorithm.step(rl, states[-1])[0])
    collecting = [rl.sync(args[0]).policy.to_bytes() for task, args in rl.submitted if task is worker.roll_out][::2]
    assert collecting == [algorithm.policy(states[index]).to_bytes() for index in (0, 0, 1, 2)]

    trained(SimulatedCluster(1), algorithm, out=tmp_path)
    resumed = trained(SimulatedCluster(1), algorithm, iterations=3, out=tmp_path, resume=True)
    assert resumed.policy.to_bytes() == algorithm.policy(states[3]).to_bytes()
    assert [record["steps"] for record in resumed.metrics] == [64, 96, 128]


def test_workers_add_up_the_directions_to_the_same_bits(monkeypatch):
    algorithm = ES(pairs=9, horizon=5)
    on_the_driver = trained(SimulatedCluster(2), algorithm).policy.to_bytes()
    monkeypatch.setattr(noise, "_DRIVER_NUMBERS", 0)
    assert {trained(SimulatedCluster(count), algorithm).policy.to_bytes() for count in (1, 4)} == {on_the_driver}
