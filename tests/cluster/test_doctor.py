import socket

import pytest

from rlspark.cli.doctor import checks
from rlspark.cli.doctor.findings import Level, check_driver, check_executors, check_failed_job
from rlspark.cli.main import main


def report(host="driver", errors=None, **versions):
    versions = {"rlspark": "1.0", "numpy": "2.1"} | versions
    return {"host": host, "executable": "/bin/py", "python": "3.11.7", "versions": versions, "errors": errors or {}}


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(autouse=True)
def quick_survey(monkeypatch):
    monkeypatch.setattr(checks, "_MODULES", ("rlspark",))


def test_executors_like_the_driver_pass():
    [finding] = check_executors(report(), [report("a"), report("a"), report("b")])
    assert (finding.level, finding.seen) == (Level.OK, "3 slot(s) on a, b have the driver's packages")


def test_another_rlspark_fails_and_another_numpy_warns():
    failure, warning = check_executors(report(), [report("a", rlspark="0.9"), report("b"), report("c", numpy="2.0")])
    assert (failure.level, failure.seen) == (Level.FAIL, "On a: rlspark is 0.9, and the driver's is 1.0.")
    assert warning.level is Level.WARN
    assert warning.seen.startswith("On c: numpy is 2.0")


def test_trouble_on_many_machines_is_told_once():
    errors = {"zmq": "ModuleNotFoundError: No module named 'zmq'", "jax": "ImportError: libx.so is missing"}
    [finding] = check_executors(report(), [report(f"host{number:02}", errors) for number in range(50)])
    assert "host04 and 45 more: /bin/py cannot import zmq, jax.\nImportError: libx.so is missing" in finding.seen


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("Job aborted\nRuntimeError: Python in worker has different version: 3.9 than that in driver", "minor version"),
        ('java.io.IOException: Cannot run program "py"', "that every executor has"),
        ("java.io.InvalidClassException: local class incompatible", "pyspark==VERSION"),
        ("Something new\n\tat some.Frame", "executor's stderr"),
    ],
)
def test_a_failed_job_gets_fitting_advice(error, advice):
    assert advice in check_failed_job(error, "py").fix


def test_an_import_that_crashes_hides_no_other(tmp_path, monkeypatch):
    (tmp_path / "crashing.py").write_text("import os\nprint('a banner')\nos._exit(3)\n")
    monkeypatch.syspath_prepend(tmp_path)
    seen = checks._reporter(["crashing", "absent", "rlspark"])()
    assert list(seen["versions"]) == ["rlspark"]
    assert [finding.seen for finding in check_driver(seen) if finding.level is Level.FAIL] == [
        "crashing cannot be imported: importing it ended Python",
        "absent cannot be imported: ModuleNotFoundError: No module named 'absent'",
    ]


def test_every_local_problem_is_told_before_spark_starts(closed_port, tmp_path, monkeypatch, capsys):
    (tmp_path / "jars").mkdir()
    (tmp_path / "jars/spark-core_2.12-2.4.8.jar").touch()
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    assert main(["doctor", "--master", f"spark://127.0.0.1:{closed_port}"]) == 1
    told = capsys.readouterr().out
    for expected in ("There is no java", "SPARK_HOME holds Spark 2.4.8", "does not answer", "3 check(s) failed"):
        assert expected in told
    assert told.count("Fix: ") == 3


@pytest.mark.parametrize(("path", "level", "seen"), [("", "ok", "among themselves"), ("pipeline", "warn", "driver")])
def test_it_says_which_way_gradients_go(shared_rl, monkeypatch, path, level, seen):
    monkeypatch.setenv("RLSPARK_SUMS", path)
    finding = checks._sums(shared_rl, shared_rl.worker_ids())
    assert finding.level.value == level and seen in finding.seen


def test_a_missing_broker_fails_the_pipeline_check(spark_context, closed_port, monkeypatch):
    from rlspark.runtime.pipeline.kafka import settings

    monkeypatch.setitem(settings._DEFAULTS, "bootstrap_timeout_ms", 300)
    [finding] = checks._pipeline(spark_context, f"kafka://127.0.0.1:{closed_port}", 1, 30)
    assert finding.level is Level.FAIL
    assert str(closed_port) in finding.seen
    assert "advertised" in finding.fix


@pytest.mark.parametrize(
    "flags",
    [
        ("--master", "sprak://127.0.0.1:7077"),
        ("--master", "spark://127.0.0.1"),
        ("--pipeline", "kafak"),
        ("--conf", "executor.memory=1g"),
        ("--import", "my robot.py"),
    ],
)
def test_a_wrong_call_is_refused(flags, capsys):
    assert main(["doctor", *flags]) == 2
    assert flags[1].partition("=")[0] in capsys.readouterr().err
