"""Dict states of earlier formats become typed with nothing lost."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rlspark
from rlspark.policy.parameters import flatten
from rlspark.runs.store.checkpoint import unpack
from rlspark.runs.store.folder import RunFolder
from rlspark.runs.store.migrations.format4.learners import type_learners

RUNS = Path(__file__).parents[2] / "release/format2/runs"


def before_and_after(name):
    folder, env = RunFolder(RUNS / name), rlspark.Simulator("CartPole-v1")
    stored = unpack((RUNS / name / "checkpoint.npz").read_bytes(), env)["state"]
    return stored, folder.read_checkpoint(folder.read_manifest(), env, with_rings=False).state


@pytest.mark.parametrize("network", ["actor", "critic"])
def test_each_of_ppo_s_moments_stays_with_its_weight(network):
    old, new = before_and_after("ppo-gru")
    parameters, moments = getattr(new, network)
    np.testing.assert_equal(parameters, {name: old["model"][f"{network}_{name}"] for name in parameters})
    assert moments.steps == old["adam"][network]["count"] > 0
    for name, arrays in (("mu", moments.mu), ("nu", moments.nu)):
        assert {key: array.shape for key, array in arrays.items()} == {key: a.shape for key, a in parameters.items()}
        np.testing.assert_equal(flatten(dict(sorted(arrays.items()))), old["adam"][network][name])


def test_the_momentum_of_es_turns_from_ascent_to_descent():
    old, new = before_and_after("es")
    assert old["adam"]["mu"].any()
    np.testing.assert_equal(flatten(new.learner.moments.mu), -old["adam"]["mu"])
    np.testing.assert_equal(flatten(new.learner.moments.nu), old["adam"]["nu"])


def test_the_state_of_a_user_s_own_algorithm_stays_a_dict():
    state = {"env": None, "seed": 0, "iteration": 3, "model": {"weights": 1}, "normaliser": {}, "parts": [(1, 2)]}
    assert type_learners(state) == state


def test_a_built_in_state_opens_in_a_program_that_has_not_imported_its_algorithm():
    program = """
import sys, rlspark
from rlspark.runs.run import learned_state
print(type(learned_state(sys.argv[1], rlspark.Simulator("Pendulum-v1"))).__name__)
"""
    assert subprocess.check_output([sys.executable, "-c", program, RUNS / "es"]).strip() == b"SearchState"


def test_the_experience_in_the_state_of_a_user_s_own_algorithm_keeps_its_arrays():
    old, new = before_and_after("own-algorithm")
    np.testing.assert_equal(new["last"]._asdict(), {name: old["last"][name] for name in new["last"]._fields})
