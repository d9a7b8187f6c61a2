"""spark-submit and `rlspark doctor` against a real standalone cluster."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import rlspark
from rlspark.runtime.inline import InlineContext

pytestmark = pytest.mark.slow

SCRIPTS = Path(__file__).parents[2] / "scripts"
DOCTOR = (sys.executable, "-m", "rlspark", "doctor")
START_AT_ONCE = ("--conf", "spark.scheduler.minRegisteredResourcesRatio=0")


def test_spark_submit_trains_through_kafka_to_the_weights_of_one_process(standalone, broker, tmp_path):
    flags = ("--algo", "ars", "--steps", "3000", "--out", "the run", "--pipeline", f"kafka://{broker.servers}")
    done = standalone.submit(SCRIPTS / "submit_train.py", "CartPole-v1", *flags, cwd=tmp_path)

    assert done.returncode == 0, done.stdout + done.stderr
    alone = rlspark.train(InlineContext(), "CartPole-v1", rlspark.ARS(), steps=3000)
    assert rlspark.load_policy(tmp_path / "the run").to_bytes() == alone.policy.to_bytes()
    for worker in ("worker-1", "worker-2"):
        assert any("Running task" in log.read_text() for log in (standalone.folder / worker).glob("*/*/stderr"))


def test_doctor_passes_a_sound_cluster(standalone, tmp_path):
    done = standalone.run(*DOCTOR, "--master", standalone.url, cwd=tmp_path)

    assert done.returncode == 0, done.stdout + done.stderr
    subjects = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("ok ")]
    assert " ".join(subjects) == "Java PySpark Master Python Packages Spark Executors Pipeline Gradients"
    assert "direct reaches 2 worker(s)" in done.stdout


@pytest.fixture
def bare_python(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    return str(tmp_path / "bare/bin/python")


def test_doctor_says_what_the_executors_lack(standalone, bare_python, tmp_path):
    done = standalone.run(*DOCTOR, "--master", standalone.url, cwd=tmp_path, PYSPARK_PYTHON=bare_python)

    assert done.returncode == 1
    assert f"{bare_python} cannot import rlspark, numpy" in done.stdout
    assert "make pack" in done.stdout


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (("--conf", "spark.pyspark.python=/missing/python"), "An executor cannot start /missing/python"),
        (("--conf", "spark.executor.memory=2g", *START_AT_ONCE, "--timeout", "30"), "No executor"),
    ],
)
def test_doctor_says_why_no_task_runs(standalone, tmp_path, flags, expected):
    done = standalone.run(*DOCTOR, "--master", standalone.url, *flags, cwd=tmp_path)

    assert done.returncode == 1
    assert expected in done.stdout


def test_a_packed_environment_serves_executors_whose_python_lacks_rlspark(standalone, bare_python, tmp_path):
    (tmp_path / "robots.py").write_text(
        "import sys, rlspark, jax\n"
        "def look(name):\n"
        "    observation, _ = rlspark.Simulator(name).make().reset(seed=0)\n"
        "    return len(observation), [sys.executable, sys.prefix, rlspark.__file__, jax.__file__]\n"
    )
    job = ("--py-files", "robots.py", SCRIPTS / "submit_map.py", "robots:look", "Walker2DBulletEnv-v0", "CartPole-v1")
    without = standalone.submit(*job, cwd=tmp_path, python=bare_python)
    assert without.returncode == 1
    assert "lacks the package 'rlspark'" in without.stdout

    subprocess.run([sys.executable, SCRIPTS / "pack-environment"], cwd=tmp_path, check=True)
    archive = ("--archives", "dist/environment.tar.gz#environment")
    packed = standalone.submit(*archive, *job, "--out", "seen.jsonl", cwd=tmp_path, python="./environment/bin/python")

    assert packed.returncode == 0, packed.stdout + packed.stderr
    seen = [json.loads(line) for line in (tmp_path / "seen.jsonl").read_text().splitlines()]
    assert [size for size, _ in seen] == [22, 4]
    assert all(Path(path).is_relative_to(standalone.folder) for _, paths in seen for path in paths), seen
