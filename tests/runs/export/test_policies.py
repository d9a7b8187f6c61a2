from functools import reduce
from itertools import pairwise

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

import rlspark
from rlspark.envs.spaces import actions_of, observations_of
from rlspark.errors import InputError
from rlspark.policy.normaliser import Normaliser

OBSERVATIONS = [
    spaces.Box(-50, 50, (22,)),
    spaces.Box(-50, 50, (), np.float64),
    spaces.Discrete(5, start=-2),
    spaces.Dict(
        grid=spaces.Box(0, 255, (2, 3), np.uint8),
        pair=spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[1, 0]), spaces.MultiBinary(2)]),
    ),
]
ACTIONS = [
    spaces.Box(-1, 1, (6,)),
    spaces.Box(np.array([[0, -np.inf], [-3, 2]]), np.array([[0.5, np.inf], [7, np.inf]]), dtype=np.float64),
    spaces.Discrete(4, start=10),
    spaces.MultiDiscrete([3, 2]),
]


@pytest.mark.parametrize(("hidden", "activation"), [((), "tanh"), ((64, 64), "tanh"), ((256, 256), "relu")])
@pytest.mark.parametrize("action_space", ACTIONS, ids=range(len(ACTIONS)))
@pytest.mark.parametrize("observation_space", OBSERVATIONS, ids=range(len(OBSERVATIONS)))
def test_onnxruntime_gives_the_policys_actions(tmp_path, observation_space, action_space, hidden, activation):
    random = np.random.default_rng(0)
    observations, actions = observations_of(observation_space), actions_of(action_space)
    sizes = [observations.size, *hidden, actions.size]
    layers = [
        (np.float32(random.normal(size=shape) / np.sqrt(shape[0]) / 2), np.float32(random.normal(size=shape[1]) / 4))
        for shape in pairwise(sizes)
    ]
    normaliser = Normaliser.of(random.normal(1, 3, (50, observations.size)))
    rlspark.Policy(layers, activation, normaliser, observations, actions).save(tmp_path / "policy.npz")
    rlspark.export_onnx(tmp_path, tmp_path / "policy.onnx")

    batches = batch_space(observation_space, 200)
    batches.seed(0)
    batch = batches.sample()
    inputs = {
        ".".join(map(str, ["observation", *part.path])): np.asarray(
            reduce(lambda parent, key: parent[key], part.path, batch), np.int64 if part.counts else np.float32
        )
        for part in observations.parts
    }
    [actual] = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action"], inputs)
    np.testing.assert_allclose(actual, rlspark.load_policy(tmp_path)(batch), atol=1e-5, rtol=0, strict=True)


@pytest.mark.parametrize("action_space", [*ACTIONS, spaces.Box(0, 5, (2,), np.int32)], ids=range(len(ACTIONS) + 1))
@pytest.mark.parametrize(("speed", "gear"), [(np.nan, 1), (np.inf, 1), (-np.inf, 1), (0, 0), (0, 4)])
def test_what_the_policy_refuses_gives_no_action_in_onnx(tmp_path, action_space, speed, gear):
    observations = observations_of(spaces.Dict(speed=spaces.Box(-1, 1, (1,)), gear=spaces.Discrete(3, start=1)))
    actions, rows = actions_of(action_space), np.random.default_rng(0).normal(size=(50, 4))
    layers = [(np.ones(shape, np.float32), np.ones(shape[1], np.float32)) for shape in ((4, 3), (3, actions.size))]
    policy = rlspark.Policy(layers, "relu", Normaliser.of(rows), observations, actions)
    rlspark.export_onnx(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    inputs = {"observation.speed": np.float32([[0], [speed]]), "observation.gear": np.int64([3, gear])}
    with pytest.raises(InputError):
        policy({"speed": [speed], "gear": gear})
    if action_space.dtype.kind == "f":
        [(sound, spoiled)] = session.run(["action"], inputs)
        assert np.isfinite(sound).all() and np.isnan(spoiled).all()
    else:
        with pytest.raises(Exception, match="refuse_a_NaN"):
            session.run(["action"], inputs)


def test_what_cannot_be_exported(tmp_path):
    with pytest.raises(InputError, match="not a function"):
        rlspark.export_onnx(lambda observation: 0, tmp_path / "policy.onnx")
    with pytest.raises(InputError, match=r"must end in \.onnx"):
        rlspark.export_onnx(tmp_path, tmp_path / "policy.npz")
