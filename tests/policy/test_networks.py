"""Each kind of policy acts alike in training, from its file and in ONNX Runtime, and learns what it is for."""

import subprocess
import sys
from dataclasses import replace

import flax.linen as nn
import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from flax import nnx
from gymnasium import spaces

import rlspark
from rlspark import PPO, Collector, InputError, Simulator
from rlspark.learn.forward import Forward, History
from rlspark.learn.reducers import Minibatches
from rlspark.policy.files import policy_from_bytes
from rlspark.runtime.inline import InlineContext
from tests.envs.toys import Goal, Recall, Sight
from tests.simulated_cluster import SimulatedCluster

SMALL = {
    "num_envs": 2,
    "horizon": 8,
    "minibatch": 8,
    "epochs": 1,
    "hidden": (8, 8),
    "sequence": 4,
    "learning_rate": 0.01,
}


class Senses(gymnasium.Env):
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (30, 9, 3), np.uint8),
        depth=spaces.Box(0, 1, (1, 8, 8)),
        joints=spaces.Box(-50, 50, (3,)),
        mode=spaces.Discrete(3, start=1),
    )
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        return self.look(), {}

    def look(self):
        camera, depth = self.rng.integers(256, size=(30, 9, 3), dtype=np.uint8), self.rng.random((1, 8, 8), np.float32)
        return {
            "camera": camera,
            "depth": depth,
            "joints": self.rng.uniform(-50, 50, 3),
            "mode": self.rng.integers(1, 4),
        }

    def step(self, action):
        self.time += 1
        return self.look(), float(action[0]), self.time == 5, False, {}


class Linen(nn.Module):
    outputs: int = 2

    @nn.compact
    def __call__(self, observation):
        return nn.Dense(self.outputs)(nn.LayerNorm()(nn.Dense(8)(observation["joints"])))


class NNX(nnx.Module):
    def __init__(self):
        self.layer = nnx.Linear(3, 2, rngs=nnx.Rngs(0))

    def __call__(self, observation):
        return self.layer(observation["joints"]) / 9


def train(env, rl=None, iterations=2, **settings):
    return rlspark.train(rl or InlineContext(), env, PPO(**SMALL | settings), iterations=iterations, progress=False)


KINDS = {
    "cnn": {"activation": "elu"},
    "gru": {"network": "gru", "activation": "silu", "learn_std": True},
    "blind mlp": {"network": "mlp", "actor_obs": ["joints", "mode"], "normalise": False},
    "camera alone": {"actor_obs": ["camera"]},
    "linen": {"network": Linen()},
    "nnx": {"network": NNX(), "actor_obs": ["joints"]},
}


@pytest.mark.parametrize("settings", KINDS.values(), ids=KINDS)
def test_training_the_file_and_onnx_give_the_same_actions(settings, tmp_path):
    run = train(Senses, **settings)
    collector, policy = Collector(run.env), policy_from_bytes(run.policy.to_bytes())
    assert policy.to_bytes() == run.policy.to_bytes()
    _, experience = collector.collect(InlineContext(), collector.init(2, 0), run.policy, 5)
    assert experience.observations["observation['camera']"].dtype == np.uint8 and experience.outputs.std() > 1e-3
    session, memory = None, {"memory": np.zeros((2, 8), np.float32)} if policy.kind == "gru" else {}
    if policy.kind != "exported":
        rlspark.export_onnx(policy, tmp_path / "policy.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for records, expected in zip(experience.observations, experience.outputs.clip(-1, 1), strict=False):
        seen = {key: records[f"observation[{key!r}]"] for key in settings.get("actor_obs", Senses.observation_space)}
        np.testing.assert_allclose(policy(seen), expected, atol=1e-5)
        if session:
            actions, *after = session.run(None, {f"observation.{key}": x for key, x in seen.items()} | memory)
            memory = dict(zip(memory, after, strict=True))
            np.testing.assert_allclose(actions, expected, atol=1e-5)


def test_the_learner_unrolls_the_memory_as_the_workers_did():
    run = train(Senses, network="gru")
    collector, policy = Collector(run.env), run.policy
    _, experience = collector.collect(InlineContext(), collector.init(2, 0), policy, 8)
    rows = (
        policy.inputs(experience.observations[:-1].ravel()),
        experience.memories[:-1].reshape(16, -1),
        experience.ended.ravel(),
        experience.outputs.reshape(16, -1),
    )
    [order] = Minibatches((0,), steps=16, size=16, epochs=1, sequence=4).order(horizon=8, worlds=2)
    inputs, memories, ended, outputs = jax.tree.map(lambda array: jax.numpy.asarray(array[order]), rows)
    unrolled = Forward(policy.network, 4)(policy.parameters, inputs, History(memories, ended))
    np.testing.assert_allclose(unrolled, outputs, atol=1e-5)


@pytest.mark.parametrize("settings", [{"overlap": True, "learn_std": True}, {"learner": "workers"}], ids=str)
@pytest.mark.slow
def test_a_gru_trains_alike_on_any_workers_and_after_a_resume(settings, tmp_path):
    algorithm, options = PPO(**SMALL | settings, network="gru", actor_obs=["x"]), {"progress": False, "resume": True}
    rlspark.train(SimulatedCluster(2), Goal, algorithm, iterations=2, out=tmp_path / "a", **options)
    resumed = rlspark.train(SimulatedCluster(1), Goal, iterations=3, out=tmp_path / "a", **options)
    whole = rlspark.train(SimulatedCluster(2), Goal, algorithm, iterations=3, out=tmp_path / "b", **options)
    assert resumed.policy.to_bytes() == whole.policy.to_bytes()


@pytest.mark.slow
def test_a_flax_module_trains_alike_on_spark_and_resumes_when_it_is_given_again(rl, tmp_path):
    options = {"out": tmp_path, "resume": True, "progress": False}
    first = rlspark.train(rl, Senses, PPO(**SMALL, network=Linen()), iterations=1, **options)
    with pytest.raises(InputError, match="network was <Linen"):
        rlspark.train(rl, Senses, iterations=2, **options)
    resumed = rlspark.train(rl, Senses, PPO(**SMALL, network=Linen()), iterations=2, **options)
    assert first.policy.to_bytes() != resumed.policy.to_bytes() == train(Senses, network=Linen()).policy.to_bytes()


def test_init_from_takes_the_network_and_the_keys():
    first = train(Goal, network="gru", actor_obs=["x"])
    algorithm = PPO(**SMALL)
    state = algorithm.init_from(algorithm.init(first.env, 0), first.policy)
    assert algorithm.policy(state).to_bytes() == first.policy.to_bytes()
    assert algorithm.policy(algorithm.step(InlineContext(), state)[0]).kind == "gru"
    with pytest.raises(InputError, match="only an MLP"):
        rlspark.train(InlineContext(), Goal, "es", init_from=first)


def test_noise_is_learned_and_normalising_can_be_off():
    run = train(Senses, learn_std=True, normalise=False)
    assert (run._state.actor.log_std != np.float32(-0.7)).all()
    assert run.policy.normaliser(np.full((1, 6), 50, np.float32)).tolist() == [[50] * 6]


def test_a_built_in_network_loads_with_numpy_alone(tmp_path):
    train(Senses, network="gru").policy.save(tmp_path / "policy.npz")
    program = f"import sys, rlspark; rlspark.load_policy({str(tmp_path)!r}); print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Goal, {"network": "lstm"}, "Unknown network 'lstm'"),
        (Goal, {"network": 3}, "a Flax module"),
        (Goal, {"network": "cnn"}, "needs an image"),
        (Goal, {"actor_obs": ["secrets"]}, "Did you mean 'secret'"),
        (Recall, {"actor_obs": ["x"]}, "needs a Dict observation"),
        (Senses, {"network": Linen(3)}, r"shape \(1, 2\), not \(1, 3\)"),
    ],
)
def test_bad_settings(env, settings, message):
    with pytest.raises(InputError, match=message):
        PPO(**settings).check(Simulator(env))


@pytest.mark.slow
@pytest.mark.parametrize(("env", "network", "best"), [(Recall, "gru", 1), (Sight, "cnn", 4)])
def test_it_solves_what_an_mlp_does_not(env, network, best):
    algorithm, rl = PPO(network=network), InlineContext()
    runs = [
        rlspark.train(rl, env, replace(algorithm, network=each), steps=20_000, progress=False)
        for each in (network, "mlp")
    ]
    own, plain = (rlspark.evaluate(rl, env, run, episodes=200).mean_return / best for run in runs)
    assert own >= 0.95 and plain < 0.75
