import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rlspark
from rlspark.deeprm import ENV_ID, DeepRM
from rlspark.deeprm.learning.evolution import BackfillState
from rlspark.deeprm.migrations.states import type_state
from rlspark.deeprm.policies.backfill import BackfillPolicy
from rlspark.storage.states import typed

RELEASES = Path(__file__).parents[1] / "release"
# Some weights after a third iteration, as 8605cd1 computes it from each stored run.
THIRD_ITERATION = {
    "format1": ([0.06607, -0.11010, 0.32814, -0.24446], [-0.21693, -0.45244, -0.04840]),
    "format2": ([0.06429, -0.12628, 0.33485, -0.24680], [-0.21513, -0.46121, -0.06111]),
}


@pytest.mark.parametrize("release", ["format1", pytest.param("format2", marks=pytest.mark.slow)])
def test_a_stored_run_takes_the_step_that_its_release_would(release, tmp_path, monkeypatch):
    monkeypatch.setattr("rlspark.runs.training.draw_curves", lambda *args, **kwargs: b"")
    out = shutil.copytree(RELEASES / release / "runs/deeprm", tmp_path / "run")
    run = rlspark.train(rlspark.InlineContext(), ENV_ID, DeepRM(), iterations=3, out=out, resume=True, progress=False)
    shift, job = THIRD_ITERATION[release]
    assert run.policy.weights["weights_shift"][:4, 1] == pytest.approx(shift, abs=2e-5)
    assert run.policy.weights["weights_job"][:3, 0] == pytest.approx(job, abs=2e-5)


def test_a_stored_search_keeps_its_moments_in_the_order_of_its_weights():
    model = {"out": np.zeros((2, 1)), "hidden": np.zeros(1)}
    moments = {"count": 7, "mu": np.array([1.0, 2, 3]), "nu": np.array([4.0, 5, 6])}
    old = {"env": None, "seed": 1, "iteration": 7, "model": model, "moments": moments, "scaling": {}, "log": 99}
    state = typed(type_state(old, {}))
    assert isinstance(state, BackfillState)
    steps, mu, nu = state.learner.moments
    assert (steps, state.checksum, mu["out"].tolist(), nu["hidden"].tolist()) == (7, 99, [[-1], [-2]], [6])


def test_schedulers_load_and_act_where_only_numpy_is_installed(tmp_path):
    stored = [RELEASES / release / "runs/deeprm/policy.npz" for release in THIRD_ITERATION]
    (tmp_path / "new.npz").write_bytes(rlspark.load_policy(stored[0]).to_bytes())
    weights = {"hidden": np.ones((4, 2)), "hidden_out": np.ones((2, 3)), "out": np.ones((4, 3)), "overdue": np.ones(2)}
    scaling = {"mean": np.zeros(3), "spread": np.ones(3), "long": np.array(9.0)}
    (tmp_path / "backfill.npz").write_bytes(BackfillPolicy(weights, scaling, max_wait=60).to_bytes())
    program = """
import sys

class OnlyNumPy:
    def find_spec(self, name, *_):
        if name.partition(".")[0] not in {"numpy", "rlspark", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, OnlyNumPy())
import numpy, rlspark
print(rlspark.load_policy("backfill.npz")(numpy.ones((1, 2))).max_wait)
for path in sys.argv[1:]:
    print(rlspark.load_policy(path)(numpy.zeros((20, 84))))
"""
    printed = subprocess.check_output([sys.executable, "-c", program, "new.npz", *stored], cwd=tmp_path, text=True)
    assert printed.split() == ["60", "3", "3", "3"]  # an empty cluster can only wait
