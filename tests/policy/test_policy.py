import io
import json
import subprocess
import sys

import fsspec
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rlspark import Policy, load_policy
from rlspark.envs.spaces import actions_of, observations_of
from rlspark.errors import InputError
from rlspark.policy.archive import FORMAT, pack, unpack
from rlspark.policy.files import policy_from_bytes
from rlspark.policy.network import MLP, orthogonal
from rlspark.policy.normaliser import Normaliser

VECTOR = spaces.Box(-1, 1, (3,))
NESTED = spaces.Dict(
    arm=spaces.Box(-1, 1, (2, 2)), mode=spaces.Discrete(3, start=-1), pair=spaces.Tuple([spaces.MultiDiscrete([2, 4])])
)
OBSERVATION_SPACES = [VECTOR, NESTED, spaces.Discrete(5), spaces.MultiBinary(4), spaces.Box(0, 255, (4, 4), np.uint8)]
ACTION_SPACES = [
    spaces.Box(np.float32([0.1, -np.inf, 5, -np.inf]), np.float32([0.7, np.inf, np.inf, -3])),
    spaces.Box(-2, 300, (2, 2), np.float64),
    spaces.Box(-1, 1, ()),
    spaces.Box(-3, 4, (2,), np.int32),
    spaces.Discrete(4, start=2),
    spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, 1], [-1, 0]]),
    spaces.MultiBinary(3),
]


def random_policy(observation_space=VECTOR, action_space=VECTOR):
    rng = np.random.default_rng(0)
    observations, actions = observations_of(observation_space), actions_of(action_space)
    network = MLP((16,), "tanh")
    parameters = network.init(rng, observations.example(), actions.size, 5)
    return Policy.of(network, parameters, Normaliser.of(rng.normal(size=(9, observations.size))), observations, actions)


def stacked(values):
    if isinstance(values[0], dict):
        return {key: stacked([value[key] for value in values]) for key in values[0]}
    return tuple(map(stacked, zip(*values, strict=True))) if isinstance(values[0], tuple) else np.stack(values)


@pytest.mark.parametrize("observation_space", OBSERVATION_SPACES)
@pytest.mark.parametrize("action_space", ACTION_SPACES)
def test_actions_are_in_the_space_and_the_same_alone_in_a_batch_and_after_loading(observation_space, action_space):
    policy = random_policy(observation_space, action_space)
    observation_space.seed(0)
    observations = [observation_space.sample() for _ in range(7)]
    actions = [policy(observation) for observation in observations]
    assert all(action_space.contains(np.asarray(action)) for action in actions)
    loaded = policy_from_bytes(policy.to_bytes())
    np.testing.assert_array_equal(loaded(stacked(observations)), actions)
    assert (loaded.observations, loaded.actions) == (policy.observations, policy.actions)
    assert loaded.to_bytes() == policy.to_bytes()


def test_flattening_agrees_with_gymnasium():
    NESTED.seed(1)
    observation = NESTED.sample()
    np.testing.assert_array_equal(observations_of(NESTED).flatten(observation), spaces.flatten(NESTED, observation))


def test_outputs_from_minus_one_to_one_span_the_bounds():
    actions = actions_of(spaces.Box(10, 30, (3,)))
    assert actions.decode(np.float32([-1, 0.5, 7])).tolist() == [10, 25, 30]


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (VECTOR, np.zeros(4), r"shape \(3,\), or a batch of them, not \(4,\)"),
        (VECTOR, (np.zeros(3), {}), r"reset\(\) returns \(observation, info\)"),
        (VECTOR, [0, np.nan, 0], r"observation\[1\] is nan"),
        (spaces.Discrete(5), 5, "whole numbers from"),
        (NESTED, {"arm": np.zeros((2, 2))}, r"observation\['mode'\]"),
        (NESTED, {"arm": np.zeros((5, 2, 2)), "mode": 0, "pair": ([0, 0],)}, "different batch sizes"),
    ],
)
def test_a_wrong_observation_is_named(space, observation, message):
    with pytest.raises(InputError, match=message):
        random_policy(space)(observation)


def test_a_policy_refuses_another_environment():
    policy = random_policy()
    policy.check(policy.observations, policy.actions)
    with pytest.raises(InputError, match=r"reads observation \(3,\), but Arm gives observation \(4,\)"):
        policy.check(observations_of(spaces.Box(0, 1, (4,))), policy.actions, "Arm")
    with pytest.raises(InputError, match="Arm takes"):
        policy.check(policy.observations, actions_of(spaces.Discrete(3)), "Arm")


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.integers(0, 20), min_size=2, max_size=5), st.sampled_from([0.0, 1e6]))
def test_merged_statistics_are_those_of_the_union(sizes, offset):
    rng = np.random.default_rng(sizes)
    shards = [rng.normal(offset, 1, (size, 2)) for size in sizes]
    first = merged = Normaliser.of(shards[0])
    for shard in shards[1:]:
        merged = merged.merge(Normaliser.of(shard))
    for actual, rows in ((merged, shards), (merged.without(first), shards[1:])):
        expected = Normaliser.of(np.concatenate(rows))
        assert actual.count == expected.count
        np.testing.assert_allclose(actual.mean, expected.mean, rtol=1e-12, atol=1e-12)
        np.testing.assert_allclose(actual.squares, expected.squares, atol=1e-6)


@pytest.mark.parametrize("sizes", [(5, 9), (9, 5)])
def test_initial_weights_are_orthogonal(sizes):
    weights = orthogonal(np.random.default_rng(0), *sizes, gain=2)
    np.testing.assert_allclose(np.linalg.svd(weights, compute_uv=False), 2, rtol=1e-5)


def test_a_policy_loads_from_a_folder_a_file_and_a_url(tmp_path):
    policy = random_policy()
    policy.save(tmp_path / "policy.npz")
    fsspec.filesystem("memory").pipe("/loading/policy.npz", policy.to_bytes())
    for source in (tmp_path, str(tmp_path / "policy.npz"), "memory://loading/", "memory://loading/policy.npz"):
        assert load_policy(source).to_bytes() == policy.to_bytes()
    for source in (tmp_path / "absent", "memory://absent"):
        with pytest.raises(InputError, match="No policy at"):
            load_policy(source)


@pytest.mark.parametrize("scheme", ["memory", "no-such-scheme"])
def test_errors_show_no_credentials(scheme):
    with pytest.raises(InputError, match=r"\*\*\*@host/policy.npz\?\*\*\*") as caught:
        load_policy(f"{scheme}://me:hunter2@host/policy.npz?token=hunter3")
    assert "hunter" not in str(caught.value)
    assert caught.value.__context__ is None


def test_loading_and_acting_import_numpy_alone(tmp_path):
    random_policy().save(tmp_path / "policy.npz")
    program = f"""
import sys, numpy
before = set(sys.modules)
import rlspark
rlspark.load_policy({str(tmp_path)!r})([0, 0, 0])
print(*{{name.split('.')[0] for name in set(sys.modules) - before}} - sys.stdlib_module_names - {{'numpy'}})
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["rlspark"]


def test_damage_anywhere_in_the_file_is_refused_or_harmless():
    data = random_policy().to_bytes()
    for position in range(0, len(data), 23):
        with pytest.raises(InputError, match="damaged"):
            policy_from_bytes(data[:position])
        try:
            loaded = policy_from_bytes(data[:position] + bytes([data[position] ^ 0x55]) + data[position + 1 :])
        except InputError:
            continue
        assert loaded.to_bytes() == data


@pytest.mark.parametrize(
    ("header", "message"),
    [(np.array(json.dumps({"format": FORMAT + 1})), "newer rlspark"), (np.array({}, object), "not an rlspark policy")],
)
def test_newer_and_pickled_files_are_refused(header, message):
    buffer = io.BytesIO()
    np.savez(buffer, header=header)
    with pytest.raises(InputError, match=message):
        policy_from_bytes(buffer.getvalue())


def test_observations_keep_their_shapes_and_types_and_a_network_gets_their_structure():
    space = spaces.Dict(camera=spaces.Box(0, 255, (4, 4, 3), np.uint8), rest=NESTED, seed=0)
    layout, observation = observations_of(space), space.sample()
    records = np.array([layout.read(observation)], layout.dtype)
    assert records["observation['camera']"].dtype == np.uint8
    np.testing.assert_array_equal(layout.encode(records)[0], spaces.flatten(space, observation))
    inputs = layout.unflatten(layout.encode(records))
    np.testing.assert_array_equal(inputs["rest"]["arm"][0], observation["rest"]["arm"])


def test_a_policy_with_memory_keeps_it_until_it_is_reset():
    class Summing(MLP):
        def apply(self, parameters, observation, memory):
            return memory + observation, memory + observation

        def initial_memory(self):
            return np.zeros(3, np.float32)

    policy = Policy.of(Summing((), "tanh"), {}, Normaliser.empty(3), observations_of(VECTOR), actions_of(VECTOR))
    assert [policy([0.25, 0, 0])[0] for _ in range(2)] == pytest.approx([0.25, 0.5])
    with pytest.raises(InputError, match="remembers 1 episodes, and got 2"):
        policy(np.zeros((2, 3)))
    policy.reset()
    assert policy([0.25, 0, 0])[0] == pytest.approx(0.25)


def test_a_file_of_format_1_loads_and_is_saved_in_the_current_format():
    data = random_policy().to_bytes()
    header, arrays = unpack(data)
    assert header["format"] == FORMAT
    assert policy_from_bytes(pack({**header, "format": 1}, arrays)).to_bytes() == data
