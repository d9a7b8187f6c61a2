"""A run of a task keeps its simulator, and knows what its robot and its layout were."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rlspark
from rlspark.cli.main import main
from rlspark.errors import InputError
from tests.runs.toys import Wander, contents

FILES = Path(__file__).parents[1] / "release/format2"
TASK = "balance.py:Balance"


@pytest.fixture
def train(inline, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in ("balance.py", "pole.urdf"):
        shutil.copy(FILES / file, file)

    def train(iterations=1, **options):
        options |= {"out": "run", "resume": True, "engine": "stock", "progress": False}
        return rlspark.train(inline, TASK, Wander(), iterations=iterations, **options)

    return train


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


@pytest.mark.parametrize(
    ("file", "old", "new", "cause", "eval_status"),
    [
        ("pole.urdf", '<mass value="0.2"/>', '<mass value="8"/>', "robot's files have been edited", 2),
        ("balance.py", "fixed_base=True", "fixed_base=True, substeps=2", "substeps", 2),
        ("balance.py", '"alive": 1.0', '"new": 0.0, "alive": 1.0', "reward/new", 0),
        ("balance.py", "self.goal = ", "self.spare = self.goal = ", "spare", 0),
    ],
)
def test_an_edit_is_noticed(train, capfd, file, old, new, cause, eval_status):
    train()
    before = contents(Path("run"))
    edit(file, old, new)
    with pytest.raises(InputError, match=f"Cannot resume.*{cause}"):
        train(2)
    assert contents(Path("run")) == before
    for flags, status in (([], eval_status), (["--env", TASK], 0)):
        assert main(["eval", "run", "--episodes", "1", *flags]) == status
        assert cause in capfd.readouterr().err


def test_a_comment_is_no_edit(train):
    train()
    edit("pole.urdf", "</robot>", "<!-- checked --></robot>")
    edit("balance.py", "import rlspark", "import rlspark  # checked")
    assert len(train(2).metrics) == 2


def test_a_run_keeps_its_simulator_and_can_be_played_in_the_other(train, inline, capfd):
    def printed(*flags):
        assert main(["eval", "run", "--episodes", "1", "--json", *flags]) == 0
        return json.loads(capfd.readouterr().out)["mean_return"]

    def played(policy, **options):
        return rlspark.evaluate(inline, TASK, policy, episodes=1, **options).mean_return

    edit("balance.py", '"alive": 1.0', '"alive": float(self.robot.simulator == "pybullet")')  # the physics agree
    train(simulator="pybullet")
    run = train(2)
    assert run.manifest["simulator"] == run.env.task.simulator == "pybullet"
    in_pybullet, in_mujoco = played(run.policy, simulator="pybullet"), played(run.policy)
    assert in_pybullet > 0 > in_mujoco
    assert printed() == printed("--env", TASK) == played(run) == played("run") == in_pybullet
    assert printed("--simulator", "mujoco") == played(run, simulator="mujoco") == in_mujoco
    with pytest.raises(InputError, match='simulator was "pybullet" and is now "mujoco"'):
        train(3, simulator="mujoco")
    with pytest.raises(InputError, match="Only a RobotTask"):
        rlspark.train(inline, "Pendulum-v1", Wander(), simulator="mujoco")


WAYS = """
import os, pathlib, rlspark
from balance import Balance

class Computed(Balance):
    robot = rlspark.Robot(os.path.abspath("".join(["he", "avy.urdf"])), fixed_base=True)

class Given(Balance):
    def __init__(self, robot):
        self.robot = rlspark.Robot(robot, fixed_base=True)

def make():
    return Given(pathlib.Path.cwd() / "heavy.urdf")
"""
ELSEWHERE = "import pickle, sys; print(*(f'{e.make().task.robot.mass:.1f}' for e in pickle.load(sys.stdin.buffer)))"


def test_a_robots_files_travel_however_the_path_was_written(train, tmp_path):
    def simulators():
        names = ("ways.py:Computed", "ways.py:make")
        return [*map(rlspark.Simulator, names), rlspark.Simulator("ways.py:Given", robot="heavy.urdf")]

    Path("ways.py").write_text(WAYS)
    shutil.copy("pole.urdf", "heavy.urdf")
    keys = [each.key for each in simulators()]
    assert keys == [each.key for each in simulators()]
    edit("heavy.urdf", '<mass value="0.2"/>', '<mass value="8"/>')
    assert not {each.key for each in simulators()} & {*keys}

    sent = pickle.dumps(simulators())
    for file in list(tmp_path.glob("*.*")):
        file.unlink()
    (worker := tmp_path / "worker").mkdir()
    shutil.copy(FILES / "pole.urdf", worker / "heavy.urdf")  # another robot of the same name
    done = subprocess.run([sys.executable, "-c", ELSEWHERE], input=sent, cwd=worker, capture_output=True, check=False)
    assert done.stdout.split() == [b"10.0"] * 3, done.stderr.decode()
