"""ES and ARS."""

import pickle
import subprocess
import sys
from functools import partial
from itertools import pairwise

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlspark
from rlspark import ARS, ES, Collector, Simulator
from rlspark.errors import InputError
from rlspark.learn.evolution.ars import top_weights
from rlspark.learn.evolution.es import centred_ranks
from rlspark.learn.evolution.noise import Generation, pair_seeds
from rlspark.policy.parameters import flatten, shapes_of, unflatten
from rlspark.policy.policy import Policy
from rlspark.rollout import population
from rlspark.runtime.inline import InlineContext
from rlspark.tasks.batch import Played
from rlspark.tasks.walkers.odometer import distance_fitness, summary

quick = settings(derandomize=True, max_examples=60, deadline=None)
CARTPOLE, WALKER = "CartPole-v1", "Walker2DBulletEnv-v0"


@pytest.fixture(scope="module")
def inline():
    return InlineContext()


def trained(rl, algorithm, env=CARTPOLE, **options):
    return rlspark.train(rl, env, algorithm, **{"iterations": 3, "progress": False, **options})


def test_ranks_are_centred_and_ties_share_one():
    assert centred_ranks(np.array([[1e9, -4.0], [2.0, 2.0]])).tolist() == [[0.5, -0.5], [0.0, 0.0]]
    assert not centred_ranks(np.full((3, 2), 500.0)).any()


def test_ars_weighs_only_the_top_directions():
    scores = np.array([[1.0, 2.0], [9.0, 3.0], [3.0, 9.0]])
    assert top_weights(scores, 2).tolist() == [0, 1, -1]
    assert not top_weights(np.full((4, 2), 7.0), 2).any()


def test_ars_learns_from_the_one_pair_that_misses_a_capped_score():
    assert top_weights(np.array([[500.0, 500.0], [500.0, 500.0], [100.0, 500.0]]), 1).tolist() == [0, 0, -2]


def test_noise_depends_on_each_of_seed_generation_and_pair():
    def generation(seed, number):
        return Generation(np.zeros(8, np.float32), 8, 1.0, seed, number)

    keys = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
    assert len({generation(seed, number).direction(pair).tobytes() for seed, number, pair in keys}) == len(keys)
    one = generation(3, 4)
    combined = one.weighted_directions(None, np.array([2.0, 0.0, -1.0]))
    assert combined == pytest.approx(2 * one.direction(0) - one.direction(2), abs=1e-6)


@quick
@given(st.integers(1, 6000), st.integers(1, 200))
def test_tasks_cover_the_candidates_and_shrink(count, workers):
    sizes = population.task_sizes(count, workers, 1, 64)
    assert sum(sizes) == count
    assert len(sizes) >= min(workers, count)
    assert all(64 >= first >= second > 0 for first, second in pairwise(sizes))
    assert workers == 1 or sizes[-1] == 1


@pytest.mark.parametrize("name", [CARTPOLE, WALKER])
def test_a_candidate_scores_what_its_policy_scores_on_the_stock_environment(inline, name):
    env = Simulator(name)
    centre = ES().policy(ES().init(env, 0))
    generation = Generation(flatten(centre.parameters), 6, 0.25, 7, 2)
    played = Collector(env).play(inline, centre, partial(generation.players, 2), 12, 1000, observed=8)
    for index, sign in [(10, 1), (11, -1)]:
        parameters = unflatten(generation.centre + sign * 0.25 * generation.direction(5), shapes_of(centre.parameters))
        policy = Policy.of(centre.network, parameters, centre.normaliser, env.observations, env.actions)
        (stock,) = rlspark.evaluate(inline, env, policy, episodes=1, seed=pair_seeds(7, 2, 5, 2)[1])
        expected = [stock["return"], stock["length"], stock.get("distance", 0)]
        columns = played.returns, played.lengths, played.figure("distance")
        assert [column[2 * index + 1] for column in columns] == pytest.approx(expected, abs=1e-2)
    assert played.observed.count == played.lengths[:16].sum()


@pytest.mark.parametrize("name", [CARTPOLE, WALKER])
def test_the_cut_into_tasks_changes_nothing(inline, monkeypatch, name):
    results = set()
    for sizes in ([14], [1] * 14, [3, 9, 2]):
        monkeypatch.setattr(population, "task_sizes", lambda *_, sizes=sizes: sizes)
        results.add(trained(inline, ES(pairs=7), name, iterations=2).policy.to_bytes())
    assert len(results) == 1


@pytest.mark.parametrize("algorithm", [ES(pairs=6), ARS(pairs=6)])
def test_workers_and_resuming_change_nothing(rl, inline, algorithm, tmp_path):
    trained(rl, algorithm, iterations=2, out=tmp_path)
    resumed = trained(rl, algorithm, out=tmp_path, resume=True)
    assert resumed.policy.to_bytes() == trained(inline, algorithm).policy.to_bytes()
    assert resumed.policy.to_bytes() != trained(inline, algorithm, seed=1).policy.to_bytes()


def test_bytes_up_do_not_grow_with_the_model(rl):
    def bytes_up(hidden, parameters):
        algorithm = ES(pairs=8, hidden=hidden, horizon=5)
        state = algorithm.init(Simulator(CARTPOLE), 0)
        assert sum(array.size for array in state.learner.parameters.values()) == pytest.approx(parameters, rel=0.01)
        before = rl.status().bytes_up
        algorithm.step(rl, state)
        return rl.status().bytes_up - before

    bytes_up((143,), 1_000)  # the workers fetch the function
    small, large = bytes_up((143,), 1_000), bytes_up((998, 998), 1_000_000)
    # The runtime's own messages, such as one that takes a task back, depend on timing.
    assert large == pytest.approx(small, rel=0.2)


def test_results_are_the_same_size_for_any_model(inline):
    env, sizes = Simulator(CARTPOLE), set()
    for algorithm in (ES(hidden=()), ES(hidden=(200, 200))):
        policy = algorithm.policy(algorithm.init(env, 0))
        generation = Generation(flatten(policy.parameters), 5, 0.1, 0, 0)
        sizes.add(
            len(pickle.dumps(Collector(env).play(inline, policy, partial(generation.players, 1), 10, 5, observed=8)))
        )
    assert len(sizes) == 1


def test_step_leaves_its_state_alone(inline):
    state, _ = ES(pairs=2).step(inline, ES().init(Simulator(CARTPOLE), 0))
    before = pickle.dumps(state._replace(env=None, normaliser=state.normaliser.to_arrays()))
    ES(pairs=2).step(inline, state)
    assert pickle.dumps(state._replace(env=None, normaliser=state.normaliser.to_arrays())) == before


@pytest.mark.parametrize("algorithm", [ES(), ARS()])
def test_learns_cartpole(inline, algorithm):
    run = trained(inline, algorithm, iterations=None, steps=100_000, target_return=480)
    assert rlspark.evaluate(inline, CARTPOLE, run.policy, episodes=5).mean_return >= 475


def test_fitness_is_distance_for_walkers_only(inline):
    def weights(name, fitness):
        return trained(inline, ES(pairs=4, fitness=fitness), name, iterations=1).policy.to_bytes()

    assert weights(WALKER, None) == weights(WALKER, "distance") != weights(WALKER, "return")
    assert weights(CARTPOLE, None) == weights(CARTPOLE, "return")
    with pytest.raises(InputError, match="does not measure fitness"):
        ARS(fitness="distance").check(Simulator(CARTPOLE))


def test_a_step_beats_standing_a_dive_and_an_early_fall():
    def fitness(metres, trailing, length):
        return distance_fitness(Played(None, np.array([length]), None, [summary(metres, trailing)]))

    step, standing, dive = fitness(0.4, 0.1, 80), fitness(0, 0, 500), fitness(1, 1, 80)
    assert step > standing == dive > fitness(-0.1, 0, 60) > fitness(0, 0, 5)


def test_the_horizon_ends_an_endless_episode(inline):
    def endless():
        return gymnasium.make("Pendulum-v1").unwrapped

    assert trained(inline, ARS(pairs=2, episodes=3, horizon=7), endless, iterations=1).metrics[0]["steps"] == 4 * 3 * 7


def test_starts_from_a_policy_with_other_layers(inline):
    first = trained(inline, ARS(pairs=4)).policy
    algorithm = ES(pairs=4)
    state = algorithm.init_from(algorithm.init(Simulator(CARTPOLE), 0), first)
    assert algorithm.policy(state).to_bytes() == first.to_bytes()
    assert algorithm.policy(algorithm.step(inline, state)[0]).hidden == ()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ES(pairs=0), "pairs must be a whole number, from 1"),
        (lambda: ES(pairs=True), "not True"),
        (lambda: ES(sigma=float("nan")), "sigma must be a number above 0"),
        (lambda: ES(learning_rate="0.1"), "learning_rate"),
        (lambda: ES(fitness="distanse").resolve(Simulator(WALKER)), 'Use fitness="return" or fitness="distance"'),
        (lambda: ES(hidden=(32, 0)), "hidden"),
        (lambda: ES(horizon=2.5), "horizon"),
        (lambda: ARS(pairs=4, top=5), "top must be a whole number, from 1 to 4"),
    ],
)
def test_bad_settings_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_settings_are_stored_plainly():
    assert repr(ES(pairs=1e1, hidden=[np.int64(8)])) == repr(ES(pairs=10, hidden=8)) == repr(ES(pairs=10, hidden=(8,)))


def test_es_does_not_load_jax():
    program = (
        "import sys, rlspark; from rlspark.runtime.inline import InlineContext; es = rlspark.ES(pairs=1);"
        "es.step(InlineContext(), es.init(rlspark.Simulator('CartPole-v1'), 0)); assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
