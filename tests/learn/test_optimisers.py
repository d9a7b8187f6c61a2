import numpy as np
import optax
import pytest

from rlspark.learn.optimisers import (
    Adam,
    Learner,
    Muon,
    Optimiser,
    RMSprop,
    hidden_matrices,
    orthogonalised,
    steered,
)
from rlspark.policy.network import GRU, MLP

SHAPES = {"tall": (7, 3), "wide": (3, 7), "biases": (7,)}
RATE = 0.1


def drawn(rng):
    return {name: rng.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Optimiser(Adam()), optax.adam(RATE)),
        (Optimiser(RMSprop()), optax.rmsprop(RATE, eps=1e-9)),
        (
            Optimiser(Adam(), max_norm=6.5, weight_decay=0.3, undecayed=("biases",)),
            optax.chain(
                optax.clip_by_global_norm(6.5),
                optax.adamw(RATE, weight_decay=0.3, mask={"tall": True, "wide": True, "biases": False}),
            ),
        ),
    ],
    ids=["adam", "rmsprop", "clipping and decay"],
)
def test_an_optimiser_agrees_with_optax(ours, theirs):
    rng = np.random.default_rng(0)
    learner = Learner.new(expected := drawn(rng))
    state = theirs.init(expected)
    for _ in range(4):
        gradients = drawn(rng)
        changes, state = theirs.update(gradients, state, expected)
        expected, learner = optax.apply_updates(expected, changes), ours(learner, gradients, RATE)
    for name, array in learner.parameters.items():
        assert array.dtype == np.float32
        np.testing.assert_allclose(array, expected[name], atol=1e-5)


@pytest.mark.parametrize("shape", [(7, 3), (3, 7), (1, 5)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_the_values(shape):
    matrix = 1e-4 * np.random.default_rng(0).standard_normal(shape, np.float32)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalised(matrix) @ right.T
    np.testing.assert_allclose(values, np.eye(min(shape)), atol=0.35)
    np.testing.assert_allclose(values, np.diag(np.diag(values)), atol=1e-4)
    assert not orthogonalised(0 * matrix).any()


def test_muon_steps_along_nesterov_momentum_and_leaves_the_rest_to_adam():
    rng = np.random.default_rng(0)
    first, second, start = drawn(rng), drawn(rng), Learner.new(drawn(rng))
    muon, adam = Optimiser(Muon(("tall",), gain=3.0)), Optimiser(Adam())
    before = muon(start, first, RATE)
    after = muon(before, second, RATE)
    momentum = 0.9 * first["tall"] + second["tall"]
    expected = RATE * 3.0 * 0.2 * 7**0.5 * orthogonalised(0.9 * momentum + second["tall"])
    np.testing.assert_allclose(before.parameters["tall"] - after.parameters["tall"], expected, atol=1e-5)
    by_adam = adam(adam(start, first, RATE), second, RATE)
    assert (after.parameters["wide"] == by_adam.parameters["wide"]).all()


def test_hidden_layers_are_all_but_the_output_layer_even_at_the_same_width():
    rng, observation = np.random.default_rng(0), np.zeros((1, 5), np.float32)
    assert hidden_matrices(MLP((4, 4), "relu").init(rng, observation, 4, 1.0), 4) == ("weights_0", "weights_1")
    assert hidden_matrices(MLP((), "relu").init(rng, observation, 4, 1.0), 4) == ()
    assert hidden_matrices(GRU((4,), "relu").init(rng, observation, 12, 1.0), 12) == ("weights_0", "weights_memory")
    assert hidden_matrices({"own/in": np.zeros((5, 8)), "own/out": np.zeros((8, 4))}, 4) == ("own/in",)


def test_steering_follows_the_kl_within_bounds():
    assert [steered(3.0, kl, 0.01) for kl in (0.03, 0.01, 0.004)] == [2.0, 3.0, 4.5]
    assert (steered(30.0, 0.0, 0.01), steered(1 / 30, 1.0, 0.01)) == (30.0, 1 / 30)
