"""The update loop, as someone meets it who adds a loss term or a reducer from outside."""

from dataclasses import dataclass, replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlspark
from rlspark import PPO, SAC, InlineContext, Simulator
from rlspark.errors import NotFiniteError
from rlspark.learn.data_parallel import add_in_fixed_point, from_fixed_point
from rlspark.learn.forward import Forward
from rlspark.learn.reducers import Minibatches
from rlspark.sim.compiler.arrays.graph import ROWS
from tests.simulated_cluster import SimulatedCluster

SMALL = {"num_envs": 4, "horizon": 16, "minibatch": 32, "epochs": 4, "hidden": (8,), "normalise": False}


class Lopsided(gymnasium.Env):
    """Rewards an action of 0.5 whatever is seen, which no mirror-symmetric policy gives."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        return self.reset()[0], -abs(float(action[0]) - 0.5), True, False, {}


def trained(algorithm, iterations, rl=None):
    state, rl = algorithm.init(Simulator(Lopsided), 0), rl or InlineContext()
    for _ in range(iterations):
        state, metrics = algorithm.step(rl, state)
    return state, metrics


@dataclass(frozen=True)
class Symmetry:
    """A mirrored observation should give the mirrored action."""

    actor: Forward
    weight: float

    def __call__(self, parameters, batch, rates):
        seen = batch.observations.actor
        gaps = self.actor(parameters, seen) + self.actor(parameters, -seen)
        errors = gaps.__array_namespace__().sum(gaps * gaps, axis=-1)
        return self.weight * errors, {"asymmetry": errors}


@dataclass(frozen=True, kw_only=True)
class SymmetricPPO(PPO):
    def actor_terms(self, state, actor):
        return *super().actor_terms(state, actor), Symmetry(actor, weight=30.0)


def test_a_term_from_outside_shapes_the_policy_and_reports_its_metric():
    def asymmetry(algorithm):
        state, metrics = trained(algorithm, 10)
        return abs(algorithm.policy(state)([[0.5], [-0.5]]).sum()), metrics

    (plain, _), (symmetric, metrics) = (asymmetry(kind(**SMALL, learning_rate=0.01)) for kind in (PPO, SymmetricPPO))
    assert plain > 0.6
    assert symmetric < 0.1
    assert 0 < metrics["asymmetry"] < 0.01


@dataclass(frozen=True)
class Slip:
    """A critic's loss, with `result` in place of a term's last line."""

    critic: Forward
    result: object

    def __call__(self, parameters, batch, rates):
        return self.result(self.critic(parameters, batch.observations.critic), batch.targets)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda values, targets: ((values - targets) ** 2, {}), r"Slip must give one loss for each row.*\(32, 32\)"),
        (lambda values, targets: values[:, 0] - targets, r"Slip must return \(losses, metrics\)"),
        (lambda values, targets: (values[:, 0], {"mean": values.mean()}), "'mean' of Slip must have a value for each"),
    ],
)
def test_a_term_with_the_wrong_shape_is_named(result, message, caplog):
    @dataclass(frozen=True, kw_only=True)
    class SlipPPO(PPO):
        def critic_terms(self, state, critic):
            return (Slip(critic, result),)

    with pytest.raises(rlspark.InputError, match=message):
        trained(SlipPPO(**SMALL), 1)
    assert str(ROWS) not in caplog.text
    assert "InputError" not in caplog.text


@dataclass(frozen=True)
class Kink:
    """Its value is 0, and its gradient NaN."""

    actor: Forward

    def __call__(self, parameters, batch, rates):
        outputs = self.actor(parameters, batch.observations.actor)[:, 0]
        return outputs.__array_namespace__().sqrt(0 * outputs), {}


@dataclass(frozen=True, kw_only=True)
class KinkedPPO(PPO):
    def actor_terms(self, state, actor):
        return *super().actor_terms(state, actor), Kink(actor)


def test_a_nan_gradient_on_a_worker_stops_the_run_though_the_loss_is_finite():
    with pytest.raises(NotFiniteError, match=r"weights_0 became NaN"):
        trained(KinkedPPO(**SMALL | {"epochs": 1, "minibatch": 64}, learner="workers"), 1)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_sum_in_fixed_point_keeps_what_is_not_finite(bad):
    units = np.zeros(3, np.int32)
    for _ in range(2):
        add_in_fixed_point(units, np.float32([1, -2]), 0.5)
    assert from_fixed_point(units).tolist() == [1, -2]
    add_in_fixed_point(units, np.float32([0, bad]), 0.5)
    assert np.isnan(from_fixed_point(units)).all()


def test_a_pass_takes_each_row_once_in_runs_of_one_world():
    order = Minibatches((0,), steps=24, size=8, epochs=2, sequence=4).order(horizon=8, worlds=3)
    assert order.shape == (6, 8)
    assert sorted(order[:3].ravel()) == sorted(order[3:].ravel()) == list(range(24))
    assert (np.diff(order.reshape(-1, 4)) == 3).all()


def test_the_whole_recipe_gives_the_same_weights_on_any_workers_and_after_a_resume(tmp_path):
    algorithm = PPO(**SMALL, optimiser="muon", weight_decay=0.1, target_kl=1e-6, stagger=True, learner="workers")
    options = {"progress": False, "resume": True, "out": tmp_path}
    rlspark.train(SimulatedCluster(2), Lopsided, algorithm, iterations=2, **options)
    resumed = rlspark.train(SimulatedCluster(1), Lopsided, algorithm, iterations=3, **options)
    whole = rlspark.train(SimulatedCluster(3), Lopsided, algorithm, iterations=3, progress=False)
    assert resumed.policy.to_bytes() == whole.policy.to_bytes()
    assert whole._state.steering == pytest.approx(1.5**-3)
    for change in ({"optimiser": "adam"}, {"weight_decay": 0.0}, {"target_kl": 0.0}):
        other = rlspark.train(SimulatedCluster(1), Lopsided, replace(algorithm, **change), iterations=3, progress=False)
        assert other.policy.to_bytes() != whole.policy.to_bytes()


@pytest.mark.slow
def test_sac_learns_with_muon():
    algorithm = SAC(hidden=(16, 16), minibatch=32, warm_up_steps=100, optimiser="muon", muon_gain=3)
    state, _ = trained(algorithm, 2)
    np.testing.assert_allclose(algorithm.policy(state)([[-0.5], [0.5]]), 0.5, atol=0.15)
