import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("executors")
    reader = "from pathlib import Path\ndef read(path): return Path(path).read_text()\n"
    for name, text in {"shipped.py": reader, "driver_only/unshipped.py": reader, "robots/leg.urdf": "<leg/>"}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    program = Path(__file__).with_name("on_executors.py")
    return json.loads(subprocess.check_output([sys.executable, program], cwd=folder))


def test_py_files_reach_separate_executors(seen):
    assert (seen["executors"], seen["shipped"]) == (2, "<leg/>")


def test_a_module_that_an_executor_lacks_is_named(seen):
    assert "lacks the module 'unshipped'" in seen["unshipped"] and "py_files" in seen["unshipped"]


def test_a_killed_process_a_frozen_node_and_a_killed_executor_leave_the_weights_unchanged(seen):
    assert seen["disturbed"] == seen["undisturbed"]
    assert seen["reruns"] >= 3 and seen["nodes"] >= 4


def test_the_users_job_gets_a_slot(seen):
    assert seen["own job"] == 45
