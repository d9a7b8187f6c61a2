import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest

import rlspark
from rlspark import ARS, ES, PPO, LocalAveraging, Simulator
from rlspark.errors import InputError, NotFiniteError
from rlspark.learn.averaging.sharing import model_of
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import flatten
from rlspark.runtime.inline import InlineContext

CARTPOLE = "CartPole-v1"
SMALL_PPO = PPO(num_envs=4, horizon=32, minibatch=64, epochs=2, hidden=(16,))


@dataclass(frozen=True)
class Drift:
    """Adds noise from its seed to its model, and notes what it added."""

    added: list
    scale: float = 1.0

    def init(self, env, seed):
        model = {"weights": np.zeros((20, 30), np.float32)}
        return {"seed": seed, "iteration": 0, "model": model, "normaliser": Normaliser.empty(1).to_arrays()}

    def step(self, rl, state):
        noise = np.random.default_rng([state["seed"], state["iteration"]]).standard_normal((20, 30), np.float32)
        self.added.append(self.scale * noise)
        seen = Normaliser.from_arrays(state["normaliser"]).merge(Normaliser.of(noise.reshape(-1, 1)))
        model = {"weights": state["model"]["weights"] + self.added[-1]}
        changes = {"model": model, "normaliser": seen.to_arrays(), "iteration": state["iteration"] + 1}
        return state | changes, {"steps": 10, "mean_return": np.nan}

    def policy(self, state):
        return None


def rounds(algorithm, count, rl=None):
    rl, state = rl or InlineContext(), algorithm.init(Simulator(CARTPOLE), 0)
    for _ in range(count):
        state, metrics = algorithm.step(rl, state)
    return state, metrics


def exact(state):
    return flatten(model_of(state.inner))


def trained(rl, algorithm, **options):
    return rlspark.train(rl, CARTPOLE, algorithm, **{"iterations": 3, "progress": False, **options})


def test_the_model_is_the_mean_of_the_replicas_and_the_normaliser_their_union():
    added = []
    state, metrics = rounds(LocalAveraging(Drift(added), replicas=3, iterations=2, prune=0), 2)
    assert len({noise.tobytes() for noise in added}) == 12
    assert state.inner["model"]["weights"] == pytest.approx(np.sum(added, axis=0) / 3, abs=1e-5)
    expected = Normaliser.of(np.reshape(added, (-1, 1))).to_arrays()
    assert state.inner["normaliser"] == {name: pytest.approx(value) for name, value in expected.items()}
    assert (state.inner["iteration"], metrics["steps"]) == (4, 60)
    assert np.isnan(metrics["mean_return"])


def test_rounding_error_is_carried_and_does_not_pile_up():
    algorithm = LocalAveraging(Drift([]), replicas=1, iterations=1, prune=0, bits=4)
    early, late = (rounds(algorithm, count)[0] for count in (1, 100))
    errors = [np.std(exact(state) - state.sent.vector) for state in (early, late)]
    assert 0 < errors[1] < 0.2  # a level is about 0.4, and 100 lost errors would come to about 1.2
    assert errors[0] < 0.2


@pytest.mark.parametrize(("breaks_at", "pruned"), [(1, 0), (5, 4), (99, 8)])
def test_pruning_stops_where_the_return_falls(monkeypatch, breaks_at, pruned):
    def play_or_judge(self, rl, policy, players, count, horizon, observed=0):
        played = play(self, rl, policy, players, count, horizon, observed)
        if observed:
            return played
        removed = (players(range(count))[0][:, :100] == 0).sum(axis=1)
        return played._replace(returns=np.where(removed < breaks_at, -99.0, -200.0))

    play = rlspark.Collector.play
    monkeypatch.setattr(rlspark.Collector, "play", play_or_judge)
    algorithm = LocalAveraging(ES(pairs=2, hidden=(25,)), replicas=2, iterations=1, prune=0.08)
    state, metrics = rounds(algorithm, 2)
    assert (state.sent.vector[:100] == 0).sum() == pruned  # the first layer has 100 weights
    assert (metrics["pruned"] > 0) == (pruned > 0)
    assert algorithm.policy(state).layers[0][0].all()


@pytest.mark.parametrize("bits", [32, 4])
def test_by_default_nothing_is_pruned_and_the_policy_is_the_exact_average(bits):
    algorithm = LocalAveraging(ES(pairs=2), replicas=2, iterations=1, bits=bits)
    state, metrics = rounds(algorithm, 2)
    assert metrics["pruned"] == 0
    assert flatten(algorithm.policy(state).parameters).tobytes() == exact(state).tobytes()
    assert (exact(state) == state.sent.vector).all() == (bits == 32)


@pytest.mark.parametrize(
    ("inner", "limit", "iterations"), [(PPO(), 500, 4), (PPO(horizon=24), 500, 21), (PPO(), 5000, 20), (ES(), 5000, 4)]
)
def test_by_default_a_round_reaches_the_end_of_an_episode(inner, limit, iterations):
    assert LocalAveraging(inner).resolve(Simulator(CARTPOLE, max_episode_steps=limit)).iterations == iterations


def test_a_round_takes_the_steps_that_a_schedule_is_planned_for():
    inner, env = rlspark.SAC(num_envs=2, horizon=5, rounds=3), Simulator("Pendulum-v1")
    assert inner.steps_per_iteration(env) == inner.step(InlineContext(), inner.init(env, 0))[1]["steps"] == 30
    assert LocalAveraging(SMALL_PPO, replicas=3, iterations=2).steps_per_iteration(env) == 3 * 2 * 4 * 32


class Metered(InlineContext):
    """Counts the bytes that would travel down and up."""

    down = up = 0

    def put(self, value):
        self.down += len(pickle.dumps(value))
        return super().put(value)

    def submit(self, *args):
        future = super().submit(*args)
        self.up += len(pickle.dumps(self.sync(future)))
        return future


@pytest.mark.parametrize("bits", [32, 4, *(pytest.param(bits, marks=pytest.mark.slow) for bits in (8, 2))])
def test_pruning_saves_bytes_in_both_directions(bits):
    inner, whole, pruned = ES(pairs=2, hidden=(128, 128), horizon=5), Metered(), Metered()
    for rl, prune in ((whole, 0), (pruned, 0.08)):
        settings = {"bits": bits, "prune": prune, "prune_tolerance": 1e9, "prune_episodes": 1}
        rounds(LocalAveraging(inner, replicas=1, iterations=1, **settings), 20, rl)
    assert pruned.down < 0.99 * whole.down
    assert pruned.up < 0.95 * whole.up


def test_a_pruned_weight_is_trained_again():
    algorithm = LocalAveraging(ES(pairs=2, horizon=5), replicas=1, iterations=1, prune=0.08, prune_tolerance=1e9)
    first, held, later = (rounds(algorithm, count)[0] for count in (1, 10, 11))
    pruned = ~first.sent.kept
    assert pruned.any() and (exact(held) == exact(first))[pruned].all()
    assert (exact(later) != exact(first))[pruned].all()


@pytest.mark.parametrize(
    ("inner", "bits"),
    [(SMALL_PPO, 32), (SMALL_PPO, 4), (ES(pairs=3), 8), (ARS(pairs=3), 32)],
    ids=lambda x: repr(x)[:3],
)
def test_a_resume_with_cold_workers_changes_nothing(inner, bits, tmp_path):
    algorithm = LocalAveraging(inner, replicas=2, iterations=2, bits=bits, prune=0.08, prune_episodes=1)
    first = trained(InlineContext(), algorithm, iterations=2, out=tmp_path)
    resumed = trained(InlineContext(), algorithm, out=tmp_path, resume=True)
    assert first.policy.to_bytes() != resumed.policy.to_bytes() == trained(InlineContext(), algorithm).policy.to_bytes()


def test_on_spark_four_bits_move_under_a_quarter_of_the_bytes_and_repeat(rl):
    def run(context, bits):
        inner = ES(pairs=2, hidden=(128, 128), horizon=20)
        return trained(context, LocalAveraging(inner, iterations=2, bits=bits, prune=0), iterations=6)

    full, compact = run(rl, 32), run(rl, 4)
    moved = [sum(row["bytes_up"] + row["bytes_down"] for row in each.metrics) for each in (full, compact)]
    assert moved[1] < moved[0] / 4
    assert compact.policy.to_bytes() == run(InlineContext(), 4).policy.to_bytes()


def test_starts_from_a_policy_with_other_layers():
    first = trained(InlineContext(), ARS(pairs=2), iterations=1).policy
    algorithm = LocalAveraging(SMALL_PPO, replicas=2, iterations=1, prune=0)
    assert trained(InlineContext(), algorithm, iterations=1, init_from=first).policy.hidden == ()


def test_a_replica_keeps_the_critic_of_a_run_that_began_with_other_layers():
    inner = replace(SMALL_PPO, learning_rate=1e-6)
    algorithm, env = LocalAveraging(inner, replicas=1, iterations=1), Simulator(CARTPOLE)
    first = algorithm.init_from(algorithm.init(env, 0), ARS().policy(ARS().init(env, 0)))
    after, _ = algorithm.step(InlineContext(), first)
    np.testing.assert_allclose(exact(after), exact(first), atol=1e-4)


def test_a_replica_that_diverges_is_named():
    with pytest.raises(NotFiniteError, match="replica 0"):
        rounds(LocalAveraging(Drift([], scale=np.inf), iterations=1, prune=0), 1)


def test_an_algorithm_that_cannot_be_averaged_or_judged_is_refused():
    class Shapeless(Drift):
        def init(self, env, seed):
            return {"weights": np.zeros(3)}

    with pytest.raises(InputError, match=r'state\["model"\]'):
        LocalAveraging(Shapeless([])).check(Simulator(CARTPOLE))
    with pytest.raises(InputError, match="Set prune=0"):
        LocalAveraging(Drift([]), prune=0.08).check(Simulator(CARTPOLE))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": ES}, "wraps an algorithm"),
        ({"algorithm": LocalAveraging()}, "wraps an algorithm"),
        ({"replicas": 0}, "replicas"),
        ({"prune": 8}, "prune must be a number, from 0 to 0.99"),
        ({"bits": 16}, "bits must be 32, or"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        LocalAveraging(**settings)
