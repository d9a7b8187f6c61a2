import numpy as np
import pytest

from rlspark.policy.network import MLP
from rlspark.policy.normaliser import Normaliser
from rlspark.sim.networks import CompiledForward, CompiledForwardEach

RNG = np.random.default_rng(0)


def case(inputs, hidden, outputs, activation, count=37):
    rows = RNG.normal(3, 2, (count, inputs)).astype(np.float32)
    normaliser = Normaliser.of(rows)
    rows[0] *= 100  # past the clip
    network = MLP(hidden, activation)
    parameters = network.init(RNG, rows, outputs, 1.0)
    parameters = {name: x + RNG.normal(0, 0.1, x.shape).astype(np.float32) for name, x in parameters.items()}
    return network, parameters, normaliser, rows


@pytest.mark.parametrize(
    "sizes",
    [(22, (33, 16), 6, "relu"), (1, (5,), 1, "tanh"), (3, (1, 9), 2, "elu"), (7, (8,), 13, "silu"), (4, (), 3, "relu")],
)
def test_outputs_are_numpys_and_the_same_bits_with_shared_parameters_or_each_worlds_own(sizes):
    network, parameters, normaliser, rows = case(*sizes)
    expected, _ = network.apply(parameters, normaliser(rows), np.zeros((len(rows), 0)))
    found = CompiledForward(network, parameters, normaliser)(rows)
    assert found == pytest.approx(expected, abs=1e-5)
    assert np.array_equal(CompiledForward(network, parameters)(normaliser(rows)), found)
    stacked = {name: np.stack([x] * len(rows)) for name, x in parameters.items()}
    assert np.array_equal(CompiledForwardEach(network, stacked, normaliser)(rows), found)


def test_a_row_depends_on_neither_the_width_nor_its_neighbours():
    network, parameters, normaliser, rows = case(22, (33, 16), 6, "silu")
    together = CompiledForward(network, parameters, normaliser)(rows)
    rows[1] = np.nan
    for width in (4, 8, 16):
        forward = CompiledForward(network, parameters, normaliser, width)
        for chosen in ([5], [], list(range(36, 1, -1)), [7, 0]):
            assert np.array_equal(forward(rows[chosen]), together[chosen])
        assert np.isnan(forward(rows)).any(axis=1).nonzero()[0].tolist() == [1]
    with pytest.raises(ValueError, match="rows of 22 numbers"):
        forward(rows[:, :5])


def test_a_world_acts_by_the_parameters_that_it_was_last_assigned():
    network, first, normaliser, rows = case(7, (8,), 13, "silu", count=11)
    second = {name: -x for name, x in first.items()}
    forward = CompiledForwardEach(network, {name: np.stack([x] * 11) for name, x in first.items()}, normaliser)
    forward.assign(np.array([9, 2]), {name: np.stack([x, x]) for name, x in second.items()})
    expected = CompiledForward(network, first, normaliser)(rows)
    expected[[2, 9]] = CompiledForward(network, second, normaliser)(rows[[2, 9]])
    assert np.array_equal(forward(rows), expected)
