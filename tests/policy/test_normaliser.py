import numpy as np
import pytest

from rlspark.policy.normaliser import Normaliser
from rlspark.tasks.batch import Played


@pytest.mark.parametrize("value", [0.0, 0.04, -9.81, 101_325.3])
def test_an_input_that_was_constant_changes_nothing_when_it_moves(value):
    rng = np.random.default_rng(0)
    rows = np.column_stack([np.full(10_000, value), value + rng.normal(0, 1e-9, 10_000)]).astype(np.float32)
    # A search adds up the observations of an episode one by one, which rounds the most.
    sums, squares = (np.cumsum(rows.astype(float) ** power, axis=0)[-1:] for power in (1, 2))
    searched = Played(None, np.array([len(rows)]), None, [], sums=sums, squares=squares).observed
    for normaliser in (Normaliser.of(rows[:70]).merge(Normaliser.of(rows[70:])), searched):
        assert not normaliser(rows[:1] + np.float32([0.001, 5])).any()


def test_inputs_that_varied_are_scaled_as_stored_policies_expect():
    rng = np.random.default_rng(0)
    rare = np.arange(1000) == 0
    rows = np.column_stack([rng.normal(3, 2, 1000), rng.normal(0, 1e-6, 1000), rng.normal(1e5, 1, 1000), rare])
    assert Normaliser.of(rows).scale == pytest.approx(1 / np.sqrt(rows.var(axis=0) + 1e-8))
    assert Normaliser.of(rows[:1]).scale.tolist() == Normaliser.empty(4).scale.tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("unit", [1e-20, 1e-8, 1, 1e8])
def test_returns_are_scaled_alike_in_any_units(unit):
    def scale(*returns):
        return Normaliser.of(unit * np.reshape(returns, (-1, 1))).reward_scale

    assert unit * scale(1, 5) == pytest.approx(0.5)
    assert unit * scale(0.1, 0.1, 0.1) == pytest.approx(10)
    assert scale(0, 0) == 1
