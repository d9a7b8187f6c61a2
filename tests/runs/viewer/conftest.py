import json

import pytest

import rlspark
from tests.runs.viewer import puck


@pytest.fixture
def run_folder(tmp_path, inline):
    """A run of the puck that is still training, with the policy that works. Its name is markup."""
    folder = tmp_path / puck.MARKUP
    algorithm = rlspark.ARS(pairs=1, horizon=3)
    rlspark.train(inline, puck.Puck, algorithm, iterations=1, engine="stock", out=folder, progress=False)
    puck.policy().save(folder / "policy.npz")
    manifest = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(manifest | {"stop_reason": None}))
    return folder
