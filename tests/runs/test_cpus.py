import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import rlspark
from rlspark import cpu
from rlspark.runs import cpus
from tests.runs.swing import Swing
from tests.runs.tiny_runs import WALKER
from tests.runs.toys import Reach

HASWELL = {"avx", "avx2", "fma", "f16c", "bmi1", "bmi2", "abm", "movbe"}
# NumPy and OpenBLAS as on a CPU with no AVX2.
OLD_NUMPY = {
    "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR AVX2 FMA3 AVX512F AVX512_SKX",
    "OPENBLAS_CORETYPE": "Nehalem",
    "XLA_FLAGS": "--xla_cpu_max_isa=SSE4_2",
}
RUNS = ("ppo", "es", "task")
PPO = rlspark.PPO(num_envs=16, horizon=16, minibatch=128, epochs=2, hidden=(20, 12), optimiser="muon")

on_haswell_or_later = pytest.mark.skipif(not cpu.cpu_flags() >= HASWELL, reason="needs an x86-64 CPU with AVX2 and FMA")


def python(*arguments, variables=None, emulator=()):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NPY_", "OPENBLAS_"))}
    done = subprocess.run(
        [*emulator, sys.executable, *arguments],
        env=inherited | {"OPENBLAS_NUM_THREADS": "1"} | (variables or {}),
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def tiny_runs(*arguments, **how):
    return python("-m", "tests.runs.tiny_runs", *arguments, **how)


@cache
def usual_weights():
    return tiny_runs("--held", *RUNS)["weights"]


@on_haswell_or_later
def test_a_walker_ignores_how_numpy_rounds_and_a_task_needs_it_held():
    weights = tiny_runs(*RUNS, variables=OLD_NUMPY)["weights"]
    assert {name for name in RUNS if weights[name] == usual_weights()[name]} == {"ppo", "es"}
    assert tiny_runs("--held", "task", variables=OLD_NUMPY)["weights"]["task"] == usual_weights()["task"]


@pytest.mark.slow
@on_haswell_or_later
@pytest.mark.parametrize("width", [4, 8, 16])
def test_every_vector_width_gives_the_same_weights(width):
    assert tiny_runs("--held", "--width", str(width), *RUNS)["weights"] == usual_weights()


@pytest.mark.slow
@on_haswell_or_later
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_an_emulated_haswell_gives_the_same_weights():
    emulated = tiny_runs("--held", *RUNS, emulator=["qemu-x86_64", "-cpu", "Haswell"])
    assert emulated == {"cpu": "haswell", "weights": usual_weights()}


@pytest.mark.slow
@on_haswell_or_later
def test_the_command_and_the_workers_hold_numpy_whatever_the_driver_loaded():
    imports = "import json; from rlspark.runs.cpus import Depends, this_cpu"
    command = python(
        "-c", f"import rlspark.cli.main; {imports}; print(json.dumps(this_cpu(Depends.ON_NUMPY)))", variables=OLD_NUMPY
    )
    program = f"""{imports}
import rlspark
from rlspark.runtime.driver.processes import LocalProcesses
with rlspark.RLContext(LocalProcesses(1), max_workers=1) as rl:
    print(json.dumps([this_cpu(Depends.ON_NUMPY), rl.sync(rl.submit(this_cpu, Depends.ON_NUMPY))]))
"""
    driver, worker = python("-c", program, variables=OLD_NUMPY)
    assert command == worker != driver


@pytest.mark.parametrize(
    ("flags", "variables"), [(set(), {}), (HASWELL - {"avx2"}, {}), (HASWELL, {"RLSPARK_NATIVE_NUMPY": "1"})]
)
def test_numpy_is_left_alone_on_a_cpu_that_lacks_a_feature_or_when_asked(flags, variables):
    environment = dict(variables)
    cpu.hold_numpy(environment, flags)
    assert environment == variables


@pytest.mark.parametrize(
    ("env", "differs", "is_reported"),
    [
        (WALKER, "cpu_name", False),
        (WALKER, "_numpy_digest", False),
        (WALKER, "cpu_flags", True),
        (Swing, "cpu_name", False),
        (Swing, "_numpy_digest", True),
        (Reach, "cpu_name", True),
    ],
)
@on_haswell_or_later
def test_a_resume_on_another_cpu_is_reported_once_where_it_matters(
    env, differs, is_reported, inline, tmp_path, monkeypatch, caplog
):
    first = rlspark.train(inline, env, PPO, iterations=1, out=tmp_path)
    monkeypatch.setattr(cpus, differs, lambda: "another")
    resumed = rlspark.train(inline, env, PPO, iterations=3, out=tmp_path, resume=True)
    assert caplog.text.count("may not repeat") == is_reported
    assert resumed.manifest["cpu"] == first.manifest["cpu"]
    assert first.manifest["cpu"]["worker"]["name"] == cpu.cpu_name()


def test_a_worker_that_joins_with_another_cpu_is_reported(inline, monkeypatch, caplog):
    def join(record):
        assert ("may not repeat" in caplog.text) == (record["iteration"] > 1)
        monkeypatch.setattr(cpus, "cpu_name", lambda: "Itanium")
        monkeypatch.setattr(inline, "worker_ids", lambda: ["inline", "late"])

    rlspark.train(inline, Reach, rlspark.ES(pairs=2), iterations=3, callback=join)
    (warning,) = [message for message in caplog.messages if "may not repeat" in message]
    assert f"first worker had {cpu.cpu_name()}" in warning and "another has Itanium" in warning


def test_a_damaged_record_of_the_cpu_is_refused(inline, tmp_path):
    manifest = rlspark.train(inline, Reach, rlspark.ES(pairs=2), iterations=1, out=tmp_path).manifest
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"cpu": {"driver": "fast"}}))
    with pytest.raises(rlspark.InputError, match=r"cpu in the run\.json"):
        rlspark.train(inline, Reach, rlspark.ES(pairs=2), iterations=2, out=tmp_path, resume=True)
