"""Against a real MLflow server on loopback, with its telemetry off."""

import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request

import numpy as np
import pytest

import rlspark
from rlspark import ARS
from rlspark.runs.reports import tracking
from rlspark.runtime.inline import InlineContext
from tests.envs.toys import Goal

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "no_proxy": "127.0.0.1"}
KILLED = """
import os, sys, time, mlflow, rlspark
from rlspark.runtime.inline import InlineContext

def die_once_logged(record):
    while record["iteration"] == 3:
        if mlflow.search_runs(search_all_experiments=True, filter_string="metrics.iteration = 3", output_format="list"):
            os.kill(os.getpid(), 9)
        time.sleep(0.2)

options = dict(out=sys.argv[1], mlflow=True, callback=die_once_logged, checkpoint_seconds=600)
rlspark.train(InlineContext(), "CartPole-v1", rlspark.ARS(pairs=2), **options)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    variables = os.environ | QUIET | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen(command, cwd=folder, env=variables, start_new_session=True)
    opener, url = urllib.request.build_opener(urllib.request.ProxyHandler({})), f"http://127.0.0.1:{port}"
    try:
        while server.poll() is None:
            try:
                opener.open(f"{url}/health").close()
                break
            except OSError:
                time.sleep(0.3)
        yield url
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.fixture
def mlflow(server_url, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", server_url)
    return mlflow


@pytest.mark.slow
def test_a_killed_run_goes_on_in_the_same_mlflow_run_and_its_model_loads(mlflow, tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path]).returncode == -9
    run = rlspark.train(InlineContext(), "CartPole-v1", iterations=5, out=tmp_path, resume=True, mlflow=True)
    (logged,) = mlflow.search_runs(experiment_names=["rlspark"], output_format="list")
    assert (logged.info.status, logged.data.params["pairs"]) == ("FINISHED", "2")
    history = mlflow.MlflowClient().get_metric_history(logged.info.run_id, "mean_return")
    assert sorted((each.step, each.value) for each in history) == [(r["steps"], r["mean_return"]) for r in run.metrics]
    assert {each.path for each in mlflow.artifacts.list_artifacts(run_id=logged.info.run_id)} == {"curve.png", "policy"}
    seen = np.random.default_rng(0).normal(size=(20, 4))
    assert (mlflow.pyfunc.load_model(f"runs:/{logged.info.run_id}/policy").predict(seen) == run.policy(seen)).all()


@pytest.mark.slow
def test_the_runs_of_a_resumed_sweep_nest_under_one(mlflow, tmp_path):
    for seeds in (2, 3):
        options = {"iterations": 1, "out": tmp_path, "resume": True, "mlflow": "sweeps"}
        rlspark.sweep(InlineContext(), Goal, ARS(pairs=1), seeds=seeds, concurrency=1, **options)
    runs = {run.info.run_name: run for run in mlflow.search_runs(experiment_names=["sweeps"], output_format="list")}
    parent = runs.pop(tmp_path.name).info.run_id
    assert {name: run.data.tags["mlflow.parentRunId"] for name, run in runs.items()} == {
        f"seed-{n}": parent for n in range(3)
    }


@pytest.mark.slow
def test_a_server_that_is_down_stops_nothing_and_gets_the_run_later(mlflow, server_url, tmp_path, monkeypatch, caplog):
    options = {"iterations": 2, "out": tmp_path, "resume": True, "mlflow": "late"}
    with monkeypatch.context() as patch:
        patch.setattr(logging.getLogger("rlspark"), "propagate", True)
        patch.setattr(tracking, "PATIENCE_SECONDS", 1)
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
        assert rlspark.train(InlineContext(), Goal, ARS(pairs=1), **options).stop_reason == "iterations"
    assert "MLflow lacks some" in caplog.text
    rlspark.train(InlineContext(), Goal, **options | {"mlflow": True})
    (logged,) = mlflow.search_runs(experiment_names=["late"], output_format="list")
    assert logged.data.metrics["iteration"] == 2


@pytest.mark.slow
def test_a_copied_folder_leaves_the_first_runs_model_alone(mlflow, tmp_path):
    def train(out, iterations, experiment="copies"):
        options = {"iterations": iterations, "out": tmp_path / out, "resume": True, "mlflow": experiment}
        return rlspark.train(InlineContext(), "Pendulum-v1", ARS(pairs=1, horizon=5), **options).policy.to_bytes()

    def models(experiment):
        runs = mlflow.search_runs(experiment_names=[experiment], output_format="list")
        loaded = (mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/policy") for run in runs)
        return sorted(model.get_raw_model().to_bytes() for model in loaded)

    train("first", 1)
    for name in ("copy", "backup"):
        shutil.copytree(tmp_path / "first", tmp_path / name)
    expected = [train("copy", 2), train("first", 4)]
    shutil.rmtree(tmp_path / "first")
    shutil.copytree(tmp_path / "backup", tmp_path / "first")
    assert models("copies") == sorted(expected)
    expected.append(train("first", 3))
    elsewhere = train("copy", 5, "other")
    assert (models("copies"), models("other")) == (sorted(expected), [elsewhere])


@pytest.mark.slow
def test_no_text_of_a_sweep_reaches_the_server(mlflow, tmp_path):
    options = {"iterations": 1, "out": tmp_path / "CANARY" / "notes", "mlflow": "text", "seeds": 1}
    rlspark.sweep(InlineContext(), lambda note: Goal(), ARS(pairs=1), env_args={"note": ["CANARY"]}, **options)
    runs = mlflow.search_runs(experiment_names=["text"], output_format="list")
    assert {run.info.run_name for run in runs} == {"notes", "env.note=<text>/seed-0"}
    assert "CANARY" not in str([run.to_dictionary() for run in runs])


@pytest.mark.slow
def test_a_store_on_the_disk_is_waited_for_while_it_is_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///runs.db")
    monkeypatch.setattr(tracking, "PATIENCE_SECONDS", 0)
    rlspark.train(InlineContext(), Goal, ARS(pairs=1), iterations=1, mlflow="disk")
    assert list(tmp_path.rglob("policy/data/policy.npz"))


def test_a_pruned_trial_is_no_error(tmp_path):
    import optuna

    def prune(record):
        raise optuna.TrialPruned

    with pytest.raises(optuna.TrialPruned):
        rlspark.train(InlineContext(), Goal, ARS(pairs=1), out=tmp_path, callback=prune)
    assert rlspark.load_run(tmp_path).stop_reason == "pruned"


@pytest.mark.slow
def test_a_run_stays_with_the_server_that_it_started_on(mlflow, server_url, tmp_path, monkeypatch):
    def move_once_logged(record):
        while not mlflow.MlflowClient(server_url).get_experiment_by_name("stays"):
            time.sleep(0.2)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/other.db")

    rlspark.train(InlineContext(), Goal, ARS(pairs=1), iterations=2, mlflow="stays", callback=move_once_logged)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server_url)
    (logged,) = mlflow.search_runs(experiment_names=["stays"], output_format="list")
    assert logged.info.status == "FINISHED" and not (tmp_path / "other.db").exists()
