"""What goes to MLflow, and how its model answers. None of this needs a server."""

import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlspark
from rlspark.envs.spaces import actions_of, observations_of
from rlspark.policy.network import NETWORKS
from rlspark.policy.normaliser import Normaliser
from rlspark.runs.reports.mlflow_content import TEXT_VARIABLE, Names, parameters_of, save_model
from rlspark.runs.reports.mlflow_model import Model
from rlspark.runs.store.manifest import describe_algorithm
from rlspark.storage.json_values import encode

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


def policy_for(space, network="mlp"):
    observations, actions = observations_of(space), actions_of(spaces.Box(-9, 9, (2,)))
    network = NETWORKS[network](hidden=(4, 4), activation="tanh")
    parameters = network.init(RANDOM, observations.example(), actions.size, 1.0)
    return rlspark.Policy.of(network, parameters, Normaliser.empty(observations.size), observations, actions)


@dataclass
class Site:
    owner: str
    slope: float


def test_only_numbers_and_the_codes_own_words_are_sent_unless_text_is_asked_for(monkeypatch):
    arguments = {"note": "CANARY", "rows": [1.5, ("CANARY",)], "by_name": {"CANARY": 1}, "site": Site("CANARY", 2)}
    arguments |= {"reader": lambda path="CANARY": path, "url": "https://a:b@CANARY/x", "password": "CANARY"}
    environment = {"name": "/CANARY/robot.py:make", "kwargs": {name: encode(x, name) for name, x in arguments.items()}}
    algorithm = rlspark.PPO(activation="elu", network="gru", hidden=(8, 8), actor_obs=["CANARY"])
    manifest = {"environment": environment, "algorithm": describe_algorithm(algorithm, algorithm)}
    manifest |= {"seed": 3, "engine": "stock"}
    sent = parameters_of(manifest, algorithm)
    assert "CANARY" not in str(sent)
    assert [sent[name] for name in ("activation", "network", "hidden", "seed")] == ['"elu"', '"gru"', "[8, 8]", "3"]
    assert (sent["env.rows"], sent["env.site"]) == ("[1.5, [<text>]]", "Site(owner=<text>, slope=2)")
    monkeypatch.setenv(TEXT_VARIABLE, "env.note, env.password")
    assert parameters_of(manifest, algorithm) == sent | {"env.note": '"CANARY"'}


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.text("aA/. <>é\0", max_size=5) | st.text("ab", min_size=251, max_size=253), unique=True))
def test_any_names_become_names_that_mlflow_accepts_and_keeps_apart(columns):
    from mlflow.utils.validation import _validate_metric

    names = Names()
    assert names["reward/alive"] == "reward/alive"
    sent = [names[column].casefold() for column in ["reward/alive", "reward", "Reward/alive", *columns]]
    for name in sent:
        _validate_metric(name, 0.0, 0, 0)
    assert len(set(sent)) == len(sent) and not any(one.startswith(f"{other}/") for one in sent for other in sent)


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 3)])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_frame_holds_observations_as_arrays_or_as_numbers(shape, rows):
    policy, seen = policy_for(spaces.Box(-1, 1, shape)), RANDOM.normal(size=(rows, *shape))
    flat = seen.reshape(rows, -1)
    as_spark_nests = [pd.Series(list(row)).to_numpy() if row.ndim else row for row in seen]
    for columns in ({"observation": list(seen)}, {0: flat.tolist()}, {"x": as_spark_nests}, flat):
        np.testing.assert_array_equal(Model(policy).predict(pd.DataFrame(columns)), policy(seen), strict=True)


def test_a_frame_holds_the_parts_of_a_dict_as_columns_or_as_a_struct():
    policy = policy_for(spaces.Dict(arm=spaces.Dict(angles=spaces.Box(-1, 1, (2,))), gear=spaces.Discrete(3)))
    angles, gears = RANDOM.normal(size=(3, 2)), [0, 2, 1]
    seen = {"arm": {"angles": angles}, "gear": gears}
    structs = [{"arm": {"angles": row}, "gear": gear} for row, gear in zip(angles, gears, strict=True)]
    tables = [structs, {"observation": structs}, {"observation.arm.angles": list(angles), "gear": gears}]
    for request in (seen, *map(pd.DataFrame, tables)):
        np.testing.assert_array_equal(Model(policy).predict(request), policy(seen))
    with pytest.raises(rlspark.InputError, match="angles"):
        Model(policy).predict(pd.DataFrame({"gear": gears}))


@pytest.mark.parametrize("as_request", [dict, pd.DataFrame])
def test_a_gru_remembers_only_what_a_request_brings(as_request):
    policy, episode = policy_for(spaces.Box(-1, 1, (3,)), "gru"), RANDOM.normal(size=(3, 2, 3))
    expected, model, memory = [policy(seen) for seen in episode], Model(policy), np.zeros((2, 4))
    for seen, action in zip(episode, expected, strict=True):
        np.testing.assert_array_equal(model.predict(episode[0]), expected[0])
        answer = model.predict(as_request({"observation": list(seen), "memory": list(memory)}))
        np.testing.assert_array_equal(list(answer["action"]), action)
        memory = answer["next_memory"]


WITHOUT_RLSPARK = """
import sys, mlflow.pyfunc
from importlib.machinery import PathFinder
sys.meta_path[:] = [each for each in sys.meta_path if "editable" not in repr(each).lower()]
sys.path[:] = [entry for entry in sys.path if not PathFinder.find_spec("rlspark", [entry])]
print(mlflow.pyfunc.load_model("model").predict([[0.1, 0.2, 0.3]]).tolist(), sys.modules["rlspark"].__file__)
"""


@pytest.mark.slow
def test_a_model_loads_where_rlspark_is_not_installed_and_holds_no_file_of_the_users(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("uv.lock", "pyproject.toml"):
        (tmp_path / name).write_text("# CANARY")
    policy = policy_for(spaces.Box(-1, 1, (3,)))
    save_model(tmp_path / "model", policy.to_bytes())
    assert "rlspark" not in (tmp_path / "model/requirements.txt").read_text()
    assert not [path for path in (tmp_path / "model").rglob("*.*") if b"CANARY" in path.read_bytes()]
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_RLSPARK], text=True)
    assert printed.startswith(str(policy([[0.1, 0.2, 0.3]]).tolist())) and f"rlspark.zip{os.sep}" in printed
