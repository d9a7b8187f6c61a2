"""A policy file may hold arithmetic. Anything more needs the word of whoever loads it."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rlspark
from rlspark.policy.actions import ContinuousActions, DiscreteActions
from rlspark.policy.files import policy_from_bytes
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.observations import Observations


@dataclass
class Computes:
    function: Any

    def initial_memory(self):
        return np.zeros(0, np.float32)

    def apply(self, parameters, observation, memory):
        return self.function(observation), memory


def policy_of(function, actions=None):
    actions = actions or ContinuousActions((-np.inf,), (np.inf,), (1,))
    return rlspark.Policy.of(Computes(function), {}, Normaliser.empty(1, False), Observations.box(1), actions)


def test_arithmetic_loads_unasked(tmp_path):
    policy_of(lambda x: jax.lax.cond(x[0, 0] > 0, jax.lax.erf, jnp.sort, x) + jax.nn.softmax(x)).save(
        tmp_path / "p.npz"
    )
    assert rlspark.load_policy(tmp_path / "p.npz")([9.0]) == 2


@pytest.mark.parametrize(
    ("function", "holds"),
    [
        (lambda x: jax.lax.while_loop(lambda y: y[0, 0] < 4, lambda y: y + 1, x), "a loop"),
        (lambda x: jax.jit(jnp.linalg.cholesky)(16 * x), "a call into native code"),
    ],
)
def test_a_program_runs_only_on_trust(tmp_path, function, holds):
    policy_of(function).save(path := tmp_path / "policy.npz")
    in_a_run = policy_from_bytes(path.read_bytes())
    for use in (lambda: rlspark.load_policy(path), lambda: in_a_run([1.0]), in_a_run.to_bytes):
        with pytest.raises(rlspark.InputError, match=f"holds {holds}.*trust=True"):
            use()
    trusted = rlspark.load_policy(path, trust=True)
    assert trusted([1.0]) == 4 and trusted.to_bytes() == path.read_bytes()


def test_a_nan_from_the_network_is_not_action_0():
    with pytest.raises(rlspark.InputError, match="gave a NaN"):
        policy_of(lambda x: x * np.nan, DiscreteActions((1,), (0,), ()))([1.0])
