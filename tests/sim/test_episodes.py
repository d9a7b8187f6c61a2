from itertools import pairwise

import numpy as np
import pytest

from rlspark.policy.network import MLP, from_layers
from rlspark.tasks.walkers.episodes import play
from rlspark.tasks.walkers.kernels import WalkerBatch
from scripts.bench.one_step import walker

COUNT = 27
SEEDS = np.arange(COUNT) + 40
NORMALISER = {"shift": np.linspace(-0.2, 0.2, 15), "scale": np.linspace(1, 3, 15), "clip": 1.5}


def networks(*hidden):
    rng = np.random.default_rng(0)
    return [
        (rng.normal(0, 0.5 / inputs**0.5, (COUNT, inputs, outputs)), rng.normal(0, 0.1, (COUNT, outputs)))
        for inputs, outputs in pairwise((15, *hidden, 3))
    ]


def hop(layers, activation="tanh", chosen=slice(None), horizon=20, **options):
    layers = [(weights[chosen], biases[chosen]) for weights, biases in layers]
    return play(walker("Hopper"), SEEDS[chosen], layers, activation, **NORMALISER, horizon=horizon, **options)


def table(episodes):
    metres = episodes.figure("distance"), episodes.figure("_trailing")
    return np.column_stack([episodes.returns, episodes.lengths, *metres, episodes.sums, episodes.squares])


@pytest.mark.parametrize(("hidden", "activation"), [((), "tanh"), ((11, 8), "tanh"), ((20,), "relu")])
def test_episodes_are_those_of_a_batch_with_the_networks_outside(hidden, activation):
    layers, batch, rows = networks(*hidden), WalkerBatch(walker("Hopper"), COUNT), np.arange(COUNT)
    parameters = from_layers(layers)
    seen, playing, expected = batch.reset(rows, SEEDS), np.ones(COUNT, bool), np.zeros((COUNT, 34))
    for _ in range(12):
        inputs = np.clip((seen - NORMALISER["shift"]) * NORMALISER["scale"], -1.5, 1.5)
        outputs, _ = MLP.of(parameters, activation).apply(parameters, inputs[:, None], np.zeros((len(inputs), 1, 0)))
        observations, rewards, fallen = batch.step(np.clip(outputs[:, 0], -1, 1))
        expected[playing] += np.column_stack([rewards, playing, np.zeros((COUNT, 2)), seen, seen**2])[playing]
        expected[playing, 2:4] = batch.metres(rows)[playing]
        seen, playing = observations, playing & ~fallen
    assert 0 < playing.sum() < COUNT
    assert table(hop(layers, activation, horizon=12)) == pytest.approx(expected, abs=2e-3)


def test_an_episode_depends_on_nothing_but_its_own_inputs():
    layers, order = networks(11, 8), np.random.default_rng(1).permutation(COUNT)
    together = table(hop(layers, horizon=200))
    for chosen, width in ((order, None), (order[:1], None), (order[:0], None), (order[:9], 2)):
        assert table(hop(layers, chosen=chosen, horizon=200, width=width)).tobytes() == together[chosen].tobytes()


def test_a_network_that_is_not_finite_ends_its_own_episode_only():
    layers = networks(20)
    clean = hop(layers, "relu")
    layers[0][0][0, 0, 0] = np.nan
    spoiled = hop(layers, "relu")
    assert spoiled.failed.nonzero()[0].tolist() == [0] and not table(spoiled)[0].any()
    assert np.array_equal(table(spoiled)[1:], table(clean)[1:])


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match=r"\(27, 15, 3\)"):
        hop(networks(4)[:1])
    with pytest.raises(ValueError, match="sigmoid"):
        hop(networks(), "sigmoid")
    with pytest.raises(ValueError, match="27 of 0"):
        hop(networks(), horizon=0)
