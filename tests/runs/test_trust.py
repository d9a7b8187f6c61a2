"""A run folder alone calls no arbitrary function and runs no code that lies in it."""

import json
import os
import py_compile
import subprocess
import sys

import pytest

import rlspark
from rlspark.cli.main import main
from rlspark.envs.trust import check_arguments
from rlspark.errors import InputError
from tests.runs.toys import Wander

MARKS = "import gymnasium, pathlib\npathlib.Path('marker').touch()\nmake = Env = gymnasium.Env\n"
PARTS = "from gymnasium.envs.classic_control import *\nclass Slow(PendulumEnv): pass\nKINDS = {'swing': Slow}\n"
SCRIPT = """
import os, gymnasium, pyspark, rlspark
os.makedirs("marker")

def main():
    return rlspark.train(None, gymnasium.make)
"""
OWN = """
import functools, os
import gymnasium
from os import makedirs

def make(g=10):
    return gymnasium.make("Pendulum-v1", g=g)

def by_id(name):
    return gymnasium.make(name)

def tidy(name):
    os.makedirs(name)
    return name

def score(name):
    env, total = make(), 0
    os.makedirs(name)
    _, reward, *_ = env.step([0])
    return total + reward

def scaled(env):
    return env

def chosen(kind="swing"):
    from own_parts import KINDS
    with KINDS[kind]() as made:
        env = scaled(made)
    env = env.unwrapped
    return env

class Factory:
    def __call__(self):
        return make()

factory = Factory()

class Folder:
    def __init__(self, name):
        os.makedirs(name)

class Swing(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(make())

    @classmethod
    def create(cls):
        return cls()

    @staticmethod
    def prepare(name):
        return os.makedirs(name)

wrapped = lambda: gymnasium.wrappers.TimeLimit(make(), 5)
light = functools.partial(gymnasium.make, "Pendulum-v1", g=1)
mkdir = functools.partial(os.makedirs)
gymnasium.registry.pop("TrustedSwing-v0", None)
gymnasium.register("TrustedSwing-v0", entry_point=make)
"""


@pytest.fixture
def named(inline, tmp_path, monkeypatch):
    """Rewrites entries of the manifest of the run in `run`, which lies beside the user's own files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    rlspark.train(inline, "Pendulum-v1", Wander(), steps=20, max_seconds=0, out="run", progress=False)
    manifest = json.loads((tmp_path / "run/run.json").read_text())
    (tmp_path / "own_swing.py").write_text(OWN)
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "own_parts.py").write_text(PARTS)
    py_compile.compile("script.py", "compiled.pyc")
    (tmp_path / "run/deep").mkdir()
    for file in ("run/stowaway.py", "run/deep/stowaway.py"):
        (tmp_path / file).write_text(MARKS)
    (tmp_path / "link.py").symlink_to("run/stowaway.py")

    def named(**entries):
        (tmp_path / "run/run.json").write_text(json.dumps(manifest | entries))

    return named


def described(source, **kwargs):
    return {"name": "Pendulum-v1", "source": source, "kwargs": kwargs, "simulator": None}


@pytest.mark.parametrize(
    "source",
    [
        *(
            "os:makedirs",
            f"{os.__file__}:makedirs",
            "fsspec.utils:os.makedirs",
            "logging:FileHandler",
            "pip.__main__:x",
        ),
        *("own_swing.py:os.makedirs", "own_swing.py:makedirs", "own_swing.py:tidy", "own_swing.py:Folder"),
        *("own_swing.py:mkdir", "own_swing:tidy", "script.py:make", "script:make"),
        *("own_swing.py:score", "own_swing.py:Swing.prepare", "script.py:main", "script.py:Any-v0", "compiled:make"),
        *("pyspark.shell:make", "script.py:pyspark.shell"),
        *("run/stowaway.py:make", "run/deep/stowaway.py:Env", "run.deep.stowaway:Env", "link.py:Env"),
    ],
)
def test_what_a_run_names_is_not_called(named, source):
    evil = described(source, name="marker")
    for environment in (evil, described("Missing-v0") | {"registered": evil}):
        named(environment=environment)
        with pytest.raises(InputError, match=r"so the run alone does not.*--env"):
            _ = rlspark.load_run("run").env
        assert not os.path.exists("marker")


@pytest.mark.parametrize("id_", ["run.stowaway:Pendulum-v1", "script:Pendulum-v1"])
def test_an_argument_imports_no_module_that_the_run_could_not_name(named, tmp_path, id_):
    sys.path.append(str(tmp_path))
    named(environment=described("own_swing.py:by_id", name=id_) | {"name": "by_id"})
    assert main(["eval", "run"]) == main(["eval", "run", "--env", "own_swing.py:by_id"]) == 2
    assert not os.path.exists("marker")
    named(environment=described("own_swing.py:by_id", name="gymnasium.envs:Pendulum-v1"))
    assert rlspark.load_run("run").env.make().observation_space.shape == (3,)


def test_a_text_that_only_looks_like_code_is_an_argument():
    check_arguments(["onnx:cpu", "wave:sine", "localhost:http", {"at": "sim.example.org:main"}])


def test_no_command_runs_it(named, inline, monkeypatch):
    moved = described("/gone/stowaway.py:make") | {"name": "run/stowaway.py:make"}
    named(environment=moved)
    for command in (
        ["eval", "run"],
        ["eval", "run/policy.npz"],
        ["video", "run"],
        ["train", "--out", "run", "--resume"],
    ):
        assert main(command) == 2
    assert main(["export", "run"]) == main(["eval", "run", "--env", "Pendulum-v1", "--episodes", "1"]) == 0
    named(eval_environment=described("os:makedirs", name="marker"), options={"steps": 20, "eval_every": 10})
    with pytest.raises(InputError, match="os:makedirs"):
        rlspark.train(inline, "Pendulum-v1", Wander(), out="run", resume=True)
    assert not os.path.exists("marker")

    named(environment=described("stowaway:Env"))
    monkeypatch.chdir("run")
    assert main(["eval", "."]) == 2 and not os.path.exists("marker")


def test_code_that_the_user_names_gets_the_runs_arguments(named, capfd):
    def score(*flags):
        assert main(["eval", "run", "--episodes", "1", "--json", "--env", "run/swing.py:make", *flags]) == 0
        return json.loads(capfd.readouterr().out)["mean_return"]

    os.rename("own_swing.py", "run/swing.py")
    named(environment=described("run/swing.py:make", g=1) | {"name": "make"})
    assert score() == score("--env-arg", "g=1") != score("--env-arg", "g=10")


@pytest.mark.parametrize(
    "source",
    [
        *("Pendulum-v1", "gymnasium.envs:Pendulum-v1", "gymnasium.envs.classic_control:PendulumEnv", "own_swing:make"),
        *(f"own_swing.py:{name}" for name in ("make", "Swing", "Swing.create", "light", "TrustedSwing-v0")),
        *(f"own_swing.py:{name}" for name in ("chosen", "factory", "wrapped", "TrustedSwing")),
    ],
)
def test_ids_classes_and_the_users_own_functions_are_rebuilt(named, source):
    named(environment=described(source))
    assert rlspark.load_run("run").env.make().observation_space.shape == (3,)


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["--workers=1", "--master=local[1]"])
def test_a_resume_from_inside_the_run_folder_imports_nothing_from_it(inline, tmp_path, workers):
    rlspark.train(inline, "CartPole-v1", rlspark.ARS(), iterations=1, out=tmp_path, progress=False)
    for name in ("rlspark", "pyspark", "numpy"):
        (tmp_path / f"{name}.py").write_text("open('marker', 'w')")
    command = [sys.executable, "-P", "-m", "rlspark", "train", "--out", ".", "--resume", workers]
    subprocess.run([*command, "--steps", "2000"], cwd=tmp_path, check=True, capture_output=True)
    assert not (tmp_path / "marker").exists()
