from dataclasses import replace

import numpy as np
import pytest

import rlspark
from rlspark.deeprm import ENV_ID, DeepRM, DeepRMEnv, compare, preset
from rlspark.deeprm.learning.config import Learned, RolloutConfig
from rlspark.deeprm.learning.gradients import step_advantages, tick_advantages
from rlspark.deeprm.learning.networks import NETWORKS
from rlspark.deeprm.learning.rollouts import simulate
from rlspark.deeprm.policies.cluster import Cluster
from rlspark.deeprm.simulation import dynamics
from rlspark.deeprm.simulation.heuristics import Heuristic
from rlspark.deeprm.simulation.workload import RandomWorkload
from rlspark.errors import InputError
from rlspark.runtime.inline import InlineContext

ENV = rlspark.Simulator(ENV_ID, slots=5, ticks=20)
SMALL = DeepRM(jobsets=16, discount=0.96, anneal_iterations=40)


def train(algorithm, iterations, rl=None, **options):
    return rlspark.train(rl or InlineContext(), ENV, algorithm, iterations=iterations, progress=False, **options)


@pytest.fixture(scope="module")
def trained():
    return train(SMALL, 40)


def play(env, choose, seed):
    observation, info = env.reset(seed=seed)
    while "mean_slowdown" not in info:
        observation, _, _, _, info = env.step(choose(observation))
    return info["mean_slowdown"]


def compiled(env, scheduler, weights, seed):
    jobs = env.workload.draw(np.random.default_rng(seed), 1)
    return simulate(RolloutConfig(env.cluster, scheduler), jobs, weights, np.random.default_rng(0))[0].mean_slowdown


@pytest.mark.parametrize("name", ["tetris", "easy"])
def test_the_compiled_simulation_agrees_with_the_environment(name):
    env = DeepRMEnv(slots=3, rate=0.4)
    for seed in range(3):
        assert compiled(env, Heuristic(name), {}, seed) == play(env, lambda _: env.heuristic_action(name), seed)


@pytest.mark.parametrize("options", [{}, {"observation": "compact", "idle_counter": True}])
def test_a_scheduler_acts_on_observations_as_it_does_in_the_simulation(trained, options):
    env = DeepRMEnv(slots=5, ticks=20, **options)
    for seed in range(3):
        assert compiled(env, Learned("shared", True), trained.policy.weights, seed) == play(env, trained.policy, seed)
    with pytest.raises(InputError, match="idle_counter=True"):
        trained.policy(np.zeros(76))


def test_training_lowers_the_slowdown(trained):
    slowdowns = [record["mean_slowdown"] for record in trained.metrics]
    assert np.mean(slowdowns[-10:]) < 0.7 * np.mean(slowdowns[:3])


def test_a_resumed_run_equals_an_unbroken_one(trained, tmp_path):
    train(SMALL, 37, out=tmp_path)
    train(SMALL, 40, out=tmp_path, resume=True)
    assert rlspark.load_policy(tmp_path).to_bytes() == trained.policy.to_bytes()


@pytest.mark.slow
def test_one_seed_gives_the_same_weights_on_one_and_two_workers(rl_with):
    policies = []
    for workers in (2, 1):
        with rl_with(workers=workers) as rl:
            policies.append(train(SMALL, 3, rl).policy.to_bytes())
    assert policies[0] == policies[1]


def test_a_run_can_start_from_another_of_the_same_shape(trained):
    assert train(SMALL, 1, init_from=trained).metrics[0]["mean_slowdown"] < trained.metrics[0]["mean_slowdown"]
    with pytest.raises(InputError, match="Cannot start from"):
        train(replace(SMALL, hidden=4), 1, init_from=trained)


@pytest.mark.parametrize("algorithm", ["ppo", "es"])
def test_other_algorithms_refuse_to_start_from_a_scheduler(trained, algorithm):
    with pytest.raises(InputError, match="a policy that a robot's algorithm trained"):
        train(algorithm, 1, init_from=trained)


@pytest.mark.slow
def test_the_paper_preset_copies_its_teacher_and_then_reinforces():
    run = train(replace(preset("paper"), teacher_epochs=2, teacher_jobsets=40), 3)
    first, second, third = run.metrics
    assert sum(part.size for part in run.policy.weights.values()) == 49_746
    assert second["train_loss"] < first["train_loss"]
    assert second["test_loss"] < first["test_loss"]
    assert min(second["train_accuracy"], second["test_accuracy"]) > 0.6
    assert third["mean_return"] < third["max_return"] < 0 < third["entropy"] < np.log(6)


@pytest.mark.parametrize("cluster", [Cluster(slots=5), Cluster((7, 300, 4), slots=2, horizon=17, backlog=25)])
def test_summed_weights_score_like_the_image(cluster):
    random, network = np.random.default_rng(0), NETWORKS["image"]
    jobs = RandomWorkload(cluster, rate=0.9).draw(random, 8)
    state, weights = dynamics.reset(cluster, jobs), network.init(cluster, 20, random)
    for _ in range(70):
        state, _ = dynamics.step(cluster, jobs, state, random.integers(cluster.slots + 1, size=8))
    view = dynamics.observe(jobs, state)
    assert view.backlog.any()
    fast = network.fast_scores(cluster, network.prepare(cluster, weights), view)
    np.testing.assert_allclose(fast, network.scores(cluster, weights, view), atol=1e-6)


def test_the_baselines_on_fixed_numbers():
    # One episode books a job first, and so reaches each tick a step later than the other.
    reward = np.array([[0, -4], [-1, -2], [-1, 0]], float)[:, None]
    tick = np.array([[0, 0], [0, 1], [1, 2]])[:, None]
    assert step_advantages(reward, 1)[:, 0, 0].tolist() == [2, 0, -0.5]
    assert step_advantages(reward, 0.5)[:, 0, 0].tolist() == [2.125, 0.25, -0.5]
    assert tick_advantages(reward, tick, 1)[:, 0].T.tolist() == [[2, 2, 0.5], [-2, -0.5, 0]]


def test_a_backlog_that_could_drop_jobs_is_refused():
    with pytest.raises(InputError, match="Set backlog=199"):
        compare(DeepRMEnv(ticks=200))


@pytest.mark.parametrize("setting", [{"network": "deep"}, {"episodes": 1}, {"discount": 2}, {"load_factors": ()}])
def test_bad_settings_are_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        DeepRM(**setting)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_weights_that_overflow_stop_the_run():
    with pytest.raises(rlspark.RLSparkError, match="NaN or infinite in iteration"):
        train(replace(SMALL, learning_rate=1e39), 3)
