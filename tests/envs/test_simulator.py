import json
import pickle
import subprocess
import sys
import threading
from contextlib import closing
from functools import cached_property

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rlspark import Simulator, train
from rlspark.envs.engines import make_batch
from rlspark.errors import InputError, NotFiniteError, SerializationError
from rlspark.runtime.inline import InlineContext

ROBOT = """
import gymnasium, numpy as np

class Robot(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-9, 9, (1,))

    def __init__(self, mass=1):
        self.mass = mass

    def reset(self, seed=None, options=None):
        from parts.motor import POWER
        return np.float32([POWER * self.mass]), {}

    def step(self, action):
        return np.float32([0]), 0.0, False, False, {}
"""


class Still(gymnasium.Env):
    observation_space = spaces.Dict(joints=spaces.Box(-np.inf, np.inf, (2,)))
    action_space = spaces.Discrete(2)

    def __init__(self, joint=0.0, reward=0.0):
        self.joint, self.reward = joint, reward

    def reset(self, seed=None, options=None):
        return {"joints": np.float32([0, 0])}, {}

    def step(self, action):
        return {"joints": np.float32([0, self.joint])}, self.reward, False, False, {}


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / "parts").mkdir(parents=True)
    (folder / "robot.py").write_text(ROBOT)
    (folder / "parts" / "motor.py").write_text("POWER = 2")
    return folder


def first_observation(simulator):
    with closing(simulator.make()) as env:
        return env.reset(seed=0)[0].tolist()


def python(program, *arguments, **options):
    command = [sys.executable, *([program] if program.endswith(".py") else ["-c", program]), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def test_code_in_every_form_reaches_a_process_that_lacks_the_files(project, tmp_path):
    (project / "main.py").write_text("""
import gymnasium, pickle, sys
from rlspark import Simulator
from robot import Robot

class Heavy(Robot):
    def __init__(self):
        super().__init__(mass=3)

gymnasium.register("Mine-v0", "robot:Robot", kwargs={"mass": 2})
gymnasium.register("Heavy-v0", "__main__:Heavy")
forms = ["robot.py:Robot", "robot:Robot", Robot, "Mine-v0", lambda: gymnasium.make("Mine-v0"), Heavy, "Heavy-v0"]
open(sys.argv[1], "wb").write(pickle.dumps([Simulator(form) for form in forms]))
""")
    assert python("main.py", tmp_path / "sent", cwd=project).stderr == ""
    project.rename(tmp_path / "elsewhere")
    receiver = "import pickle; print(*(int(s.make().reset()[0][0]) for s in pickle.load(open('sent', 'rb'))))"
    result = python(receiver, cwd=tmp_path)
    assert result.stdout.split() == ["2", "2", "2", "4", "4", "6", "6"], result.stderr


def test_an_edited_file_or_sibling_is_new_code(project):
    before = Simulator(f"{project}/robot.py:Robot")
    assert Simulator(f"{project}/robot.py:Robot") == before
    assert first_observation(before) == [2]
    (project / "parts" / "motor.py").write_text("POWER = 3")
    after = Simulator(f"{project}/robot.py:Robot")
    assert after.key != before.key
    assert first_observation(after) == [3]
    assert first_observation(pickle.loads(pickle.dumps(before))) == [2]


def test_a_redefined_class_does_not_get_the_warm_environment():
    def define(value):
        class Cell(Still):
            def version(self):
                return value

        return Simulator(Cell)

    rl = InlineContext()
    assert [rl.sync(rl.submit(lambda env: env.version(), define(value))) for value in (1, 2)] == [1, 2]


def test_a_task_has_its_environment_alone_and_may_close_it():
    rl, hopper = InlineContext(), Simulator("HopperBulletEnv-v0")
    assert rl.sync(rl.submit(lambda one, other: one is not other, hopper, hopper))

    def play(env, seed):
        env.reset(seed=seed)
        observations = [env.step(np.full(3, 0.1 * seed, np.float32))[0] for _ in range(40)]
        env.close()
        return np.array(observations)

    played = rl.sync([rl.submit(play, hopper, seed) for seed in (1, 2, 3, 1)])
    np.testing.assert_array_equal(played[0], played[-1])
    np.testing.assert_array_equal(played[0], play(hopper.make(), 1))


def test_pybullet_prints_nothing_and_needs_no_import():
    result = python("import rlspark; rlspark.Simulator('AntBulletEnv-v0').make().reset(); print('done')")
    assert (result.stdout, result.stderr) == ("done\n", "")


def test_mujoco_robots_work_and_report_metres():
    simulator = Simulator("Hopper-v5")
    simulator.check()
    with closing(make_batch(simulator, 1)) as batch:
        batch.reset(np.arange(1), [0])
        for _ in range(10):
            batch.step(np.ones((1, 3), np.float32))
        assert 0 < abs(batch.summaries(np.arange(1))[0]["distance"]) < 1
        for _ in range(20):
            batch.step(np.full((1, 3), -1, np.float32))
        assert 0 < batch.summaries(np.arange(1))[0]["_trailing"] < 1


def test_a_description_rebuilds_the_environment(project, monkeypatch):
    def rebuilt(simulator):
        return Simulator.from_description(json.loads(json.dumps(simulator.describe())))

    monkeypatch.chdir(project)
    from_file = Simulator("robot.py:Robot", mass=np.int64(4))
    monkeypatch.chdir("/")
    assert first_observation(rebuilt(from_file)) == [8]

    gymnasium.register("Short-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=1)
    registered = Simulator("Short-v0")
    del gymnasium.registry["Short-v0"]
    env = rebuilt(registered).make()
    env.reset(seed=0)
    assert env.step(0)[3]

    for simulator in (Simulator(lambda: Still()), Simulator(Still, joint=object())):
        with pytest.raises(InputError, match="Cannot rebuild"):
            rebuilt(simulator)


def test_other_arguments_make_another_simulator():
    base = Simulator(Still, joint=1.0)
    other = base.with_kwargs(reward=2.0)
    assert (base.kwargs, other.kwargs) == ({"joint": 1.0}, {"joint": 1.0, "reward": 2.0})
    assert base != other == Simulator(base, reward=2.0)
    assert other.make(joint=5.0).joint == 5.0


def variant(**members):
    return type("Variant", (Still,), members)


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("Walker2dBulletEnv-v0", {}, "Did you mean 'Walker2DBulletEnv-v0'"),
        ("CartPole-v9", {}, "Did you mean 'CartPole-v"),
        ("PandaReach-v3", {}, "If a package registers it, name that module too: 'module:PandaReach-v3'"),
        (Still, {"reward": np.ones(2)}, r"reward array.*one number.*TransformReward"),
        ("absent.py:make", {}, "Cannot read"),
        ("robot.py", {}, "robot.py:make"),
        ("absent_module:Env-v0", {}, "Cannot import 'absent_module'"),
        (f"{__file__}:Stil", {}, "Did you mean 'Still'"),
        (Still(), {}, "live environment"),
        (42, {}, "An environment is a Gymnasium id"),
        (lambda: None, {}, "returned None"),
        (lambda mass: Still(), {}, "needs the argument 'mass'"),
        ("Pendulum-v1", {"gg": 1}, "Did you mean 'g'"),
        ("CartPole-v1", {"max_episode_steps": 0}, "max_episode_steps must be"),
        (variant(reset=lambda self: 0), {}, "old Gym: reset.. takes no seed"),
        (variant(reset=lambda self, seed: np.zeros(2)), {}, "old Gym: reset.. does not return"),
        (variant(step=lambda self, action: (0, 0, False, {})), {}, "old Gym: step.. does not return five"),
        (type("Old", (), {"step": None}), {}, "old Gym: it is not a gymnasium.Env"),
        (variant(observation_space=spaces.Dict(word=spaces.Text(5))), {}, r"\['word'\] is Text.*TransformObservation"),
        (variant(action_space=spaces.Tuple([spaces.Discrete(2)])), {}, "TransformAction"),
        (variant(observation_space=spaces.Dict(joints=spaces.Box(0, 1, (3,)))), {}, "does not fit"),
    ],
)
def test_bad_environments_are_refused_with_the_fix(env, kwargs, message):
    with pytest.raises(InputError, match=message):
        Simulator(env, **kwargs).check()


def test_a_class_with_a_cached_property_travels():
    class Cached(Still):
        @cached_property
        def mass(self):
            return 3

    assert pickle.loads(pickle.dumps(Simulator(Cached))).make().mass == 3


def test_an_argument_that_cannot_travel_is_refused():
    with pytest.raises(SerializationError, match="An argument of Still cannot travel"):
        Simulator(Still, joint=threading.Lock())


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [({"joint": np.nan}, r"nan for observation\['joints'\]\[1\]"), ({"reward": -np.inf}, "-inf for the reward")],
)
@pytest.mark.parametrize("algorithm", ["ppo", "es"])
def test_a_value_that_is_not_finite_is_named(kwargs, message, algorithm):
    with pytest.raises(NotFiniteError, match=rf"Still returned {message}, in the episode from reset\(seed=\d+\)"):
        train(InlineContext(), Simulator(Still, **kwargs), algorithm, iterations=1, progress=False)


def test_a_simulators_text_shows_no_secret():
    shown = repr(Simulator(lambda **_: None, api_key="hunter2", url="s3://me:hunter2@bucket/x", mass=2))
    assert "hunter2" not in shown and "mass=2" in shown


def test_without_pybullet_other_environments_work_and_a_robot_says_how_to_get_it():
    result = python("""
import sys, rlspark
sys.modules.update(pybullet=None, pybullet_envs_gymnasium=None)
rlspark.Simulator("CartPole-v1").check()
rlspark.Simulator("Walker2DBulletEnv-v0")
""")
    assert "InputError: The PyBullet robots need" in result.stderr and "conda-forge pybullet" in result.stderr
