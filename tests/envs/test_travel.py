"""Robots' files reach a process that lacks them, are read and sent once, and are found again by a stored run."""

import os
import pickle
import shutil
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rlspark
from rlspark import Simulator
from rlspark.sim.files import reading
from tests.runs.toys import Wander

POLE = Path(__file__).parents[1] / "release/format2/pole.urdf"
TASKS = """
import rlspark

NAME = "toy"

def load(place):
    return rlspark.Robot(f"robots/{NAME}_{place}.urdf", fixed_base=True)

class Given(rlspark.RobotTask):
    max_episode_steps = 5
    def __init__(self, robot):
        self.robot = rlspark.Robot(robot, fixed_base=True)
    def control(self, actions):
        return actions
    def observe(self, state):
        return state.joint_positions
    def reward(self, state, actions):
        return {"alive": 1.0}

AT_IMPORT = load("import")

class AtImport(Given):
    def __init__(self):
        self.robot = AT_IMPORT

class InBody(Given):
    robot = load("body")
    def __init__(self):
        pass

class InInit(Given):
    def __init__(self):
        self.robot = load("init")

def factory():
    return Given(f"robots/{NAME}_factory.urdf")
"""
PLACES = {"import": "AtImport", "body": "InBody", "init": "InInit", "factory": "factory"}
WORKER = "import pickle, sys; print(*(make().task.robot.mass for make in pickle.load(sys.stdin.buffer)))"


def write_robot(path, mass):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(POLE.read_text().replace('<mass value="0.2"/>', f'<mass value="{mass}"/>'))
    return rlspark.Robot(path, fixed_base=True).mass


@pytest.fixture
def masses(tmp_path, monkeypatch):
    """Of the robots in a project, which is the working directory."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("travellers.py").write_text(TASKS)
    return {place: write_robot(f"robots/toy_{place}.urdf", mass) for mass, place in enumerate(PLACES, start=1)}


def test_a_robot_reaches_a_process_that_lacks_it_wherever_it_is_made(masses, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "travellers", raising=False)
    exec(TASKS, cell := {"__name__": "__main__"})
    forms = [(f"travellers.py:{name}", f"travellers:{name}", cell[name]) for name in PLACES.values()]
    simulators = [Simulator(form) for each in forms for form in each]
    grid = Simulator("travellers.py:Given").with_robots_among(["robots/toy_init.urdf", "rough", 3])
    sent = pickle.dumps([*(each.make for each in simulators), partial(grid.make, robot="robots/toy_init.urdf")])
    del sys.modules["travellers"]
    monkeypatch.chdir(tmp_path)
    shutil.rmtree("project")
    printed = subprocess.check_output([sys.executable, "-c", WORKER], input=sent)
    assert list(map(float, printed.split())) == [*np.repeat(list(masses.values()), 3), masses["init"]]


def test_a_robot_that_a_function_has_cached_travels_as_it_was_read(masses, monkeypatch):
    cached = """
import functools
load = functools.cache(load)

class Cached(Given):
    def __init__(self):
        self.robot = load("init")
"""
    Path("keeper.py").write_text(TASKS.partition("AT_IMPORT")[0] + cached)
    monkeypatch.syspath_prepend(".")
    task = import_module("keeper").Cached
    task()
    sent = pickle.dumps([Simulator(task).make])
    del sys.modules["keeper"]
    write_robot("robots/toy_init.urdf", 50)
    assert float(subprocess.check_output([sys.executable, "-c", WORKER], input=sent)) == masses["init"]


def test_a_run_reads_its_robot_once_and_finds_it_from_another_folder(masses, tmp_path, monkeypatch):
    def train(env, iterations):
        options = {"out": tmp_path / "run", "resume": True, "engine": "stock", "progress": False}
        return rlspark.train(rlspark.InlineContext(), env, Wander(), iterations=iterations, **options)

    monkeypatch.setattr("rlspark.runs.training.draw_curves", lambda *args, **kwargs: b"")
    Path("given.py").write_text(TASKS.partition("AT_IMPORT")[0])
    task, path = os.path.abspath("given.py:Given"), "robots/toy_init.urdf"
    read, gather = [], reading._gather
    monkeypatch.setattr(reading, "_gather", lambda file, *rest: read.append(file.name) or gather(file, *rest))
    train(Simulator(task, robot=path), 1)
    assert read.count("toy_init.urdf") == 1

    monkeypatch.chdir(tmp_path)
    other = write_robot(path, 50)
    stored = rlspark.load_run("run").env
    assert stored.make().task.robot.mass == masses["init"]
    assert Simulator.from_description(stored.describe(), {"robot": path}).make().task.robot.mass == other
    for iterations, env in enumerate([stored, task], start=2):
        assert train(env, iterations).env.make().task.robot.mass == masses["init"]


def test_robots_share_a_model_only_if_their_files_and_settings_are_the_same(masses):
    def load(**settings):
        return rlspark.Robot("robots/toy_init.urdf", fixed_base=True, **settings)

    first = load()
    assert load().description is first.description
    assert load(timestep=0.01).step_seconds != first.step_seconds
    assert write_robot("robots/toy_init.urdf", 50) == load().mass != first.mass


def test_a_large_bundle_is_sent_once(rl):
    table = np.random.default_rng(0).bytes(2_000_000)

    def make():
        env = gymnasium.make("CartPole-v1")
        env.table = table
        return env

    def inspect(request):
        return os.getpid(), id(request.env._capture.code), len(request.env.make().table)

    class Request:
        def __init__(self, env):
            self.env = env

    env, before = Simulator(make), rl.status()
    seen = {rl.sync(rl.submit(inspect, rl.put(Request(env.with_reset_options({"level": n}))))) for n in range(8)}
    after = rl.status()
    assert {size for _, _, size in seen} == {len(table)}
    assert len(seen) == len({process for process, _, _ in seen})  # each process has one copy
    assert after.bytes_down - before.bytes_down < (len(after.nodes) + 0.5) * len(table)


@pytest.mark.parametrize(
    ("body", "expected"),
    [("from pybullet import connect", True), ("import pybullet as p", True), ("return 'like pybullet'", False)],
)
def test_a_cell_uses_pybullet_only_if_it_imports_it(body, expected):
    exec(f"def make(): {body}", cell := {"__name__": "__main__"})
    assert Simulator(cell["make"]).uses_pybullet == expected
