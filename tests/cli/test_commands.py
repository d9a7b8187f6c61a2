import argparse
import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

import rlspark
from rlspark.cli import shared
from rlspark.cli.main import main
from rlspark.runtime.inline import InlineContext

NOISY = """
import gymnasium

class Noisy(gymnasium.Wrapper):
    def reset(self, **options):
        print("chatter")
        return super().reset(**options)

def make(password=None):
    return Noisy(gymnasium.make("CartPole-v1"))
"""
ARS = ["--algo", "ars", "--set", "pairs=2", "--steps", "100"]


@pytest.fixture
def starts(tmp_path, monkeypatch):
    """Runs the commands' tasks inline, in an empty folder, and lists each time that Spark would have started."""
    started = []

    @contextmanager
    def open_context(arguments, meanwhile=None):
        started.append(arguments)
        yield InlineContext()

    monkeypatch.setattr(shared, "open_context", open_context)
    monkeypatch.setattr("rlspark.runs.training.draw_curves", lambda *args, **kwargs: b"")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "noisy.py").write_text(NOISY)
    return started


def test_stdout_holds_only_results(starts, capfd):
    command = ["train", "noisy.py:make", *ARS, "--env-arg", "password=hunter2", "--resume"]
    assert main(command) == main(command) == 0
    assert len(starts) == 1
    printed = capfd.readouterr()
    first, second = printed.out.splitlines()
    assert first == second and first.endswith("Saved in runs/noisy-make-ars-seed0")
    assert "chatter" in printed.err and "hunter2" not in printed.err

    assert main(["eval", "runs/noisy-make-ars-seed0"]) == 2
    assert main(["eval", "runs/noisy-make-ars-seed0/policy.npz", "--json", "--env-arg", "password=x"]) == 0
    assert json.loads(capfd.readouterr().out).keys() >= {"mean_return", "std_return", "mean_distance"}
    assert main(["export", "runs/noisy-make-ars-seed0", "--best"]) == 2
    assert "--eval-every" in capfd.readouterr().err
    assert len(starts) == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "usage"),
        ("trian", "Did you mean 'train'"),
        ("train", "Name an environment"),
        ("train Walker2dBulletEnv-v0", "Did you mean 'Walker2DBulletEnv-v0'"),
        ("train CartPole-v1 --algo pp0", "Did you mean 'ppo'"),
        ("train CartPole-v1 --sed 1", "Did you mean '--se"),
        ("train CartPole-v1 --steps 1.5", "not a whole number"),
        ("train CartPole-v1 --workers 0", "1 or more"),
        ("train CartPole-v1 --set gama=0.9", "Did you mean 'gamma'"),
        ("train CartPole-v1 --set gamma=2", "gamma"),
        ("train CartPole-v1 --set gamma=0,9", "gamma must be a number"),
        pytest.param(f"train CartPole-v1 --set clip={'9' * 400}", "clip must be", id="400 digits"),
        pytest.param(f"train CartPole-v1 --set epochs={'9' * 400}", "epochs must be", id="400 whole digits"),
        ("train CartPole-v1 --out s3:/bucket/run", "has lost a slash"),
        ("train --out nothing --resume", "Name an environment"),
        ("train CartPole-v1 --set gamma", "KEY=VALUE"),
        ("train CartPole-v1 --algo averaging --set gamma=0.9", "Did you mean 'algorithm.gamma'"),
        ("train CartPole-v1 --env-arg mass=1", "Unknown argument"),
        ("train Pendulum-v1 --env-arg g=9,81", "Check its arguments: g"),
        ("sweep Pendulum-v1 --vary-env g=1,moon", "Check its arguments: g"),
        ("train CartPole-v1 --config none.toml", "Cannot read the config file"),
        ("train CartPole-v1 --py-files nothing", "does not exist"),
        ("train CartPole-v1 --tensorboard noisy.py", "folder for TensorBoard logs"),
        ("train CartPole-v1 --init-from nothing", "No policy at nothing"),
        ("sweep CartPole-v1 --vary hidden=[8,8],wide", "hidden must be"),
        ("sweep CartPole-v1 --seed 1", "Did you mean '--seeds'"),
        ("eval nothing", "No policy at nothing"),
        ("video nothing", "No policy at nothing"),
        ("plot nothing", "not a run folder"),
    ],
)
def test_bad_input_is_refused_before_spark(starts, capfd, command, message):
    assert main(command.split()) == 2
    printed = capfd.readouterr()
    assert message in printed.err and "Traceback" not in printed.err
    assert not printed.out and not starts


def test_a_resume_takes_from_the_run_what_the_command_leaves_out(starts, tmp_path, capfd):
    first = "Pendulum-v1 --algo averaging --seed 4 --env-arg g=2 --set algorithm=ars --set algorithm.pairs=20"
    small = "--set algorithm.top=18 --set algorithm.horizon=1 --set replicas=1 --set iterations=1 --set prune=0"
    assert main(f"train {first} {small} --steps 1 --out run".split()) == 0
    before = rlspark.load_run("run")
    (tmp_path / "same.toml").write_text("[settings.algorithm]\ntop = 18")
    (tmp_path / "other.toml").write_text("[settings]\nreplicas = 4")
    for steps, flags in enumerate(["", "Pendulum-v1 --set algorithm=ars", "--config same.toml"], 2):
        assert main(f"train {flags} --steps {40 * steps} --out run --resume".split()) == 0
        after = rlspark.load_run("run")
        assert len(after.metrics) == steps and after.manifest == before.manifest | {
            "options": after.manifest["options"]
        }
    for flags in ("--seed 0", "--algo ppo", "--env-arg g=10", "--set algorithm=es", "--config other.toml"):
        assert main(f"train {flags} --out run --resume".split()) == 2
        assert "Cannot resume" in capfd.readouterr().err


def test_commands_that_read_a_run(starts, tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    train = ["train", "Pendulum-v1", *ARS, "--env-arg", "g=2", "--eval-every", "1", "--eval-episodes", "1"]
    assert main([*train, "--out", "run"]) == 0
    assert main(["export", "run/best_policy.npz"]) == 0
    assert [path.name for path in tmp_path.glob("run/*.onnx")] == ["best_policy.onnx"]
    assert main(["eval", "run", "--env-arg", "g=moon"]) == 2
    assert main(["eval", "run", "--env", "Pendulum-v1", "--episodes", "1"]) == 0
    assert "leaves out the run's arguments g" in capfd.readouterr().err

    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/filmed.py").write_text("from gymnasium.envs.classic_control import PendulumEnv as make")
    assert main(["video", "run", "--env", "filmed:make", "--py-files", "lib", "--seconds", "0.1"]) == 0


def test_an_environment_that_fails_does_not_show_its_credentials(starts, tmp_path, capfd):
    (tmp_path / "feed.py").write_text("def make(url='ftp://me:' + 'hunter2@host'): raise ValueError(url)")
    assert main(["train", "feed.py:make"]) == 1
    assert main(["train", "feed.py:make", "--env-arg", "url=ftp://me:hunter2@host"]) == 2
    printed = capfd.readouterr().err
    assert printed.count("ValueError: ftp://***@host") == 2 and "me:hunter2" not in printed


def test_an_environment_that_exits_is_no_success(starts, tmp_path, capfd):
    (tmp_path / "quits.py").write_text("raise SystemExit(0)")
    assert main(["train", "quits.py:make"]) == 1
    assert "sys.exit(0)" in capfd.readouterr().err


def test_a_config_as_windows_saves_it_drives_a_sweep(starts, tmp_path):
    text = """
        Env = "CartPole-v1"
        algo = "averaging"
        steps = 1e9
        seeds = [5]
        out = "swept"
        [settings]
        replicas = 1
        iterations = 1
        [settings.algorithm]
        name = "ars"
        pairs = 9
        [vary]
        algorithm.hidden = [[4, 4]]
    """
    (tmp_path / "job.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert main(["sweep", "--config", "job.toml", "--steps", "1", "--set", "algorithm.pairs=2"]) == 0
    settings = rlspark.load_run("swept/algorithm.hidden=4x4/seed-5").manifest["algorithm"]["settings"]
    assert settings.items() >= {"algorithm": "ARS", "algorithm.pairs": 2, "replicas": 1}.items()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"stpes = 5", "Did you mean 'steps'"),
        (b"gamma = 0.9", "under [settings]"),
        (b"steps = -5", "steps: '-5' is not a whole number"),
        (b"resume = 'no'", "must be true or false"),
        (b"settings = 1", "must be a table"),
        (b"env = CartPole-v1", "line 1"),
        (b"steps = 5\nSteps = 6", "twice"),
        ("steps = 5".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_config_names_the_cause(starts, tmp_path, capfd, content, message):
    (tmp_path / "job.toml").write_bytes(content)
    assert main(["train", "CartPole-v1", "--config", "job.toml"]) == 2
    assert message in capfd.readouterr().err


def test_numbers_as_people_type_them():
    assert {shared.whole(text) for text in ("1500000", "1_500_000", "1,500,000", "1.5e6", "1.5M", "1500k")} == {1500000}
    for text in ("1,5", "1.000", "", "inf", "nan", "-1", "k"):
        with pytest.raises(argparse.ArgumentTypeError):
            shared.whole(text)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.parametrize(("master", "processes"), [([], 2), (["--master", "local[1]"], 3)], ids=["local", "spark"])
def test_a_signal_checkpoints_and_leaves_no_process(tmp_path, number, status, master, processes):
    command = [sys.executable, "-m", "rlspark", "train", "CartPole-v1", "--algo", "ars", "--steps", "1e9"]
    command += ["--workers", "1", "--out", str(tmp_path), *master]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A test run that was started in the background ignores SIGINT, and so would its children.
    with subprocess.Popen(command, **pipes, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as program:
        try:
            assert "steps/s" in program.stderr.readline()
            family = psutil.Process(program.pid).children(recursive=True)
            program.send_signal(number)
            out, err = program.communicate(timeout=120)
        finally:
            program.kill()
    assert (program.returncode, out) == (status, "")
    assert "--resume" in err and "Traceback" not in err
    assert rlspark.load_run(tmp_path).stop_reason == "interrupted"
    assert len(family) >= processes
    assert [child for child in psutil.wait_procs(family, timeout=5)[1] if child.status() != psutil.STATUS_ZOMBIE] == []
