"""The compiled learner, held to JAX on the same loss terms and optimisers."""

import logging
import subprocess
import sys
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rlspark.data import losses as cloning
from rlspark.learn.arrays import one_hot, stop_gradient
from rlspark.learn.backends import JaxBackend, backend_for
from rlspark.learn.forward import Forward
from rlspark.learn.kernels.backend import KernelBackend
from rlspark.learn.kernels.scan import scan
from rlspark.learn.networks import Groups
from rlspark.learn.optimisers import Adam, Learner, Muon, Optimiser
from rlspark.learn.ppo.batch import Batch, Rates
from rlspark.learn.ppo.losses import PolicyLoss, ValueLoss
from rlspark.learn.ppo.state import LOG_STD
from rlspark.learn.sac import update as sac
from rlspark.learn.update import Turn, Update
from rlspark.policy.actions import ContinuousActions, DiscreteActions
from rlspark.policy.network import CNN, GRU, MLP
from rlspark.policy.observations import Observations
from rlspark.policy.parameters import flatten, sorted_shapes, unflatten

ROWS, INPUTS = 150, 7
CONTINUOUS = ContinuousActions((-1.0,) * 5, (1.0,) * 5, (5,))
DISCRETE = DiscreteActions((2, 3), (0, 0), (2,))
RATES = Rates(1e-2, -0.5, -0.45, 0.2, 0.01)
# With no fallback, a step that does not compile fails its test.
KERNEL, JAX = KernelBackend(fallback=None), JaxBackend()


@pytest.fixture(autouse=True, scope="module")
def quick_compiles():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def assert_close(found, expected, tolerance=2e-5):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert abs(ours - theirs).max() <= tolerance * max(abs(theirs).max(), 1e-2)


def to_bytes(tree):
    return [leaf.tobytes() for leaf in jax.tree.leaves(tree)]


def ppo_case(activation, actions, learns_noise=False, hidden=(19,)):
    rng, network = np.random.default_rng(0), MLP(hidden, activation)
    seen = normal(rng, ROWS, INPUTS)
    parameters = {name: x + 0.1 * normal(rng, *x.shape) for name, x in network.init(rng, seen, 5, 1.0).items()}
    # Far enough from the present outputs for some ratios to be clipped.
    outputs = Forward(network)(parameters, seen) + 0.1 * normal(rng, ROWS, 5)
    taken = outputs + 0.6 * normal(rng, ROWS, 5)
    if actions is DISCRETE:
        taken = one_hot(rng.integers(actions.counts, size=(ROWS, 2)), actions)
    if learns_noise:
        parameters[LOG_STD] = -0.5 + 0.1 * normal(rng, 5)
    batch = Batch(Groups(seen, seen), None, outputs, taken, normal(rng, ROWS), normal(rng, ROWS), {})
    return PolicyLoss(Forward(network), actions), parameters, batch, rng.permutation(ROWS).astype(np.int32)


def gradient_by(halves, parameters, rows):
    flat = np.empty_like(flatten(parameters))
    metrics = halves.gradient(0, rows, flat)
    return unflatten(flat, sorted_shapes(parameters)), metrics


def assert_same_gradient(terms, parameters, batch, rows, rates):
    arguments = Update(terms, Optimiser()), Learner.new(parameters), [batch], rates
    expected = gradient_by(JAX.halves(*arguments), parameters, rows)
    assert_close(gradient_by(KERNEL.halves(*arguments), parameters, rows), expected)


@pytest.mark.parametrize(
    "case", [("relu", CONTINUOUS, False, (19, 9)), ("tanh", DISCRETE), ("elu", CONTINUOUS, True), ("silu", CONTINUOUS)]
)
def test_ppos_gradients_are_jaxs(case):
    term, parameters, batch, rows = ppo_case(*case)
    assert_same_gradient((term, ValueLoss(term.actor)), parameters, batch, rows[:77], RATES)


def test_clonings_gradient_is_jaxs_for_an_observation_of_several_parts():
    term, parameters, batch, rows = ppo_case("relu", CONTINUOUS, hidden=())
    seen = batch.observations.actor
    parts = {"a": seen[:, 0], "b": seen[:, 1:].reshape(-1, 2, 3)}
    terms = (cloning.CloningLoss(term.actor, CONTINUOUS),)
    assert_same_gradient(terms, parameters, cloning.Batch(parts, batch.actions.clip(-1, 1)), rows, cloning.Rates(0.0))


def every_operation(parameters, batch, rates):
    """Like a term for symmetry, it runs one layer twice."""
    xp, w, b = batch.__array_namespace__(), parameters["w"], parameters["b"]
    y, mirrored = batch @ w + b, (batch @ np.eye(INPUTS, dtype=np.float32)[::-1]) @ w
    parts = [
        xp.abs(y - mirrored * np.float32([1, -1, 1]))[:, 1:],
        xp.stack([xp.max(y, axis=-1), xp.min(y @ w.T, axis=-1), xp.expm1(0.1 * y[:, 0])], axis=-1),
        xp.log(1 + y**2) / (1 + b**2) ** 0.5 + 0.9**y * stop_gradient(y),
        xp.where((y > 0) | ~(mirrored <= 1), xp.maximum(y, mirrored), 2 / (3 + xp.clip(y, -1, b))),
    ]
    joined = xp.concat(parts, axis=-1)
    return xp.mean(joined, axis=-1) + rates.clip * xp.sum(w * w) + xp.sum(xp.mean(w, axis=0) * b), {"parts": joined}


def test_each_operations_value_and_gradient_are_jaxs():
    rng = np.random.default_rng(0)
    parameters = {"w": normal(rng, INPUTS, 3), "b": abs(normal(rng, 3)), "unused": normal(rng, 2, 2)}
    assert_same_gradient((every_operation,), parameters, normal(rng, ROWS, INPUTS), np.arange(ROWS), RATES)


def muon_turn():
    term, parameters, batch, rows = ppo_case("silu", CONTINUOUS, learns_noise=True, hidden=(40, 19))
    optimiser = Optimiser(Muon(("weights_1",), adam=Adam(epsilon=1e-5)), 0.5, 0.1, (LOG_STD,))
    return Turn(Update((term,), optimiser), batch, rows[:140].reshape(1, 2, 70)), Learner.new(parameters)


def test_whole_steps_give_the_same_bits_at_every_width():
    turn, learner = muon_turn()
    narrow, *others = (to_bytes(scan([turn], learner, RATES, width)) for width in (4, 8, 16))
    assert others == [narrow, narrow]


def test_muon_with_clipping_and_decay_is_numpys_and_whole_steps_are_their_two_halves():
    turn, learner = muon_turn()
    whole, _ = KERNEL.scan([turn], learner, RATES)
    halves = KERNEL.halves(turn.step, learner, [turn.data], RATES)
    for rows in turn.order[0]:
        gradients, _ = gradient_by(halves, learner.parameters, rows)
        expected = turn.step.optimiser(learner, gradients, RATES.learning_rate)
        halves.apply(flatten(gradients))
        learner = halves.learner()
        assert_close(learner, expected)
    assert to_bytes(learner) == to_bytes(whole)


def test_only_a_minibatchs_own_rows_count_and_none_may_lie_outside_the_batch():
    turn, learner = muon_turn()
    clean = KERNEL.scan([turn], learner, RATES)
    turn.data.advantages[np.setdiff1d(np.arange(ROWS), turn.order)] = np.nan
    assert to_bytes(KERNEL.scan([turn], learner, RATES)) == to_bytes(clean)
    turn.data.advantages[turn.order[0, 0, 0]] = np.nan
    assert np.isnan(KERNEL.scan([turn], learner, RATES)[1]["policy_loss"])
    with pytest.raises(IndexError, match="outside the batch"):
        KERNEL.scan([turn._replace(order=turn.order + ROWS)], learner, RATES)


def sac_case():
    rng, network, count = np.random.default_rng(0), MLP((12,), "relu"), 2 * 3 * 20
    layout = Observations.box(INPUTS)
    learned = sac.Learned.new(network.init(rng, layout.example(), 2, 1.0), layout, 2, (20,), rng)
    now, following = (sac.Seen(x[:, 1:], x[:, 1:], x) for x in normal(rng, 2, count, INPUTS + 1))
    actions, *noises = normal(rng, 3, count, 2)
    rewards, discounts, weights = rng.random((3, count), np.float32)
    batch = sac.Batch(now, actions, rewards, discounts, following, weights, *noises)
    return sac.Networks(Forward(network), 1, "relu", squashed=True), learned, batch, np.arange(count).reshape(2, 3, 20)


def test_sacs_gradients_are_jaxs():
    networks, learned, batch, order = sac_case()
    given = sac.Given(0.0, np.float32(0.3), learned.actor.parameters, learned.target)
    assert_same_gradient((sac.CriticLoss(networks),), learned.critic.parameters, batch, order.ravel(), given)
    assert_same_gradient((sac.ActorLoss(networks),), learned.actor.parameters, batch, order.ravel(), given)


@pytest.mark.slow
def test_sacs_rounds_are_jaxs():
    networks, learned, batch, order = sac_case()
    optimiser = Optimiser(Adam(epsilon=1e-5))
    turns = [
        Turn(sac.CriticStep(Update((sac.CriticLoss(networks),), optimiser)), batch, order),
        Turn(sac.ActorStep(Update((sac.ActorLoss(networks),), optimiser)), batch, order[:, :1]),
    ]
    rates = sac.Rates(1e-2, 1e-2, 0.1, -2.0)
    assert_close(KERNEL.scan(turns, learned, rates), JAX.scan(turns, learned, rates), 2e-4)


class Asked(NamedTuple):
    """A fallback that returns the turns that it is given."""

    def scan(self, turns, learned, rates, name):
        return turns


@dataclass(frozen=True)
class Beyond:
    function: object

    def __call__(self, parameters, batch, rates):
        y = batch @ parameters["w"]
        return self.function(y.__array_namespace__(), y), {}


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, y: xp.sin(y[:, 0]),
        lambda xp, y: jnp.exp(y[:, 0]),
        lambda xp, y: y[:, 0] - xp.mean(y[:, 0]),
        lambda xp, y: y[:, 0] / y.shape[0],
        lambda xp, y: y[::-1, 0],
        lambda xp, y: y[:, np.array([1, 0])][:, 0],
        lambda xp, y: y[:, ::2][:, 0],
        lambda xp, y: (y[:, 0] * y[:, :1])[:, 0],
        lambda xp, y: (y @ y.T)[:, 0],
        lambda xp, y: y.astype(np.int32)[:, 0],
        lambda xp, y: y.cumsum(axis=-1)[:, 0],
    ],
)
def test_a_term_beyond_the_compiler_goes_to_the_fallback_with_one_warning(function, caplog):
    learner = Learner.new({"w": np.ones((INPUTS, 3), np.float32)})
    turns = [Turn(Update((Beyond(function),), Optimiser()), np.ones((4, INPUTS)), np.zeros((1, 1, 4), int))]
    with caplog.at_level(logging.WARNING):
        assert all(KernelBackend(Asked()).scan(turns, learner, RATES) is turns for _ in range(2))
    assert caplog.text.count("runs on JAX") == 1


def test_only_dense_networks_take_the_kernel():
    dense = MLP((4,), "relu")
    assert backend_for(dense, dense) == KernelBackend(JAX)
    assert backend_for(GRU((4,), "relu"), dense) == backend_for(CNN((4,), "relu")) == JAX


@pytest.mark.slow
def test_dense_networks_learn_without_loading_jax():
    program = """if True:
        import sys, rlspark
        for algorithm in rlspark.PPO(horizon=8, hidden=(4,)), rlspark.SAC(rounds=2, horizon=2, warm_up_steps=2):
            _, metrics = algorithm.step(rlspark.InlineContext(), algorithm.init(rlspark.Simulator("Pendulum-v1"), 0))
            assert metrics["value_loss"] > 0
        assert "jax" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True)
