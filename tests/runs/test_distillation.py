import shutil
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest

import rlspark
from rlspark import PPO, Collector, Distill, InlineContext, InputError, LocalAveraging, Policy, Robot, Simulator
from rlspark.learn.backends import JaxBackend
from rlspark.policy.network import GRU, MLP
from rlspark.policy.normaliser import Normaliser
from rlspark.runs.distillation.teacher import Teacher, named_env
from rlspark.tasks.sensors import Clock, Gravity, Gyro, JointPositions, JointVelocities, LastAction, Sensors
from tests.robots.test_sensors import BIRD
from tests.runs.export.test_controllers import flapper, random_policy

INLINE = InlineContext()
SMALL = {"num_envs": 4, "horizon": 8, "minibatch": 16, "hidden": (16,)}
# The teacher's and the student's have the same size, so only their meaning tells them apart.
SENSORS = {
    "teacher": Sensors(JointVelocities(), Clock(seconds=0.12), Gyro(history=2), LastAction()),
    "student": Sensors(JointPositions(history=3), LastAction(), Clock(seconds=0.12)),
    "noisy": Sensors(Gravity(noise=0.1, bias=0.1, delay=(0, 0.03), history=2), JointPositions(noise=0.1)),
}


class Wings(rlspark.RobotTask):
    """Every episode starts alike, so a test can replay one from its actions."""

    max_episode_steps = 11

    def __init__(self, file, senses="student", action_scale=0.1, **robot):
        self.robot, self.sensors, self.action_scale = Robot(file, **robot), SENSORS[senses], action_scale

    def reward(self, state, actions):
        return {"alive": 1.0}


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    path = tmp_path_factory.mktemp("robot") / "bird.xml"
    path.write_text(BIRD)
    return Simulator(Wings, file=str(path))


@pytest.fixture(scope="module")
def home(env):
    return env.with_kwargs(senses="teacher")


def train(env, algorithm, iterations=1, rl=INLINE, engine="stock", **options):
    return rlspark.train(rl, env, algorithm, iterations=iterations, engine=engine, progress=False, **options)


@pytest.fixture(scope="module")
def folder(env, tmp_path_factory):
    """A run of PPO whose sensors have noise, a delay and a history."""
    noisy, out = env.with_kwargs(senses="noisy"), tmp_path_factory.mktemp("runs") / "teacher"
    train(noisy, PPO(**SMALL), init_from=flapper(noisy, MLP((16,), "relu")), out=out)
    return out


@pytest.mark.parametrize(
    ("network", "keys"), [(MLP((8,), "tanh"), ["sensors", "truth"]), (GRU((8,), "tanh"), ["sensors"])]
)
def test_labels_are_what_the_teacher_does_in_its_own_task_after_the_students_actions(env, home, network, keys):
    assert home.observations == env.observations
    policy = random_policy(network, home.observations.select(keys), home.actions)
    teacher, student = Teacher(policy, named_env(home), env, None), flapper(env, MLP((8,), "tanh"))
    collector, memory = Collector(teacher.env), np.tile(network.initial_memory(), (2, 1))
    worlds, live = collector.init(2, seed=0), home.make()
    observation, _ = live.reset(seed=0)
    for _ in range(3):
        worlds, experience = collector.collect(INLINE, worlds, student, 8, std=0.5)
        labels, memory = teacher.label(experience, memory)
        for label, action in zip(labels[1::2], env.actions.decode(experience.samples[:, 1]), strict=True):
            np.testing.assert_allclose(label, policy(observation), atol=1e-5)
            observation, _, _, is_over, _ = live.step(action)
            if is_over:
                observation, _ = live.reset(seed=0)
                policy.reset()
        assert labels.std(axis=0).min() > 1e-3  # they vary by far more than the tolerance


def test_the_teachers_sensors_have_noise_of_their_own_and_change_nothing_for_the_student(env):
    noisy = env.with_kwargs(senses="noisy")
    alone, _ = noisy.make().reset(seed=3)
    beside, _ = noisy.with_teacher_sensors(SENSORS["noisy"]).make().reset(seed=3)
    assert all(np.array_equal(alone[key], beside[key]) for key in alone)
    errors = beside["teacher_sensors"][-3:]
    assert 0 < np.abs(errors).max() <= 0.1 and (errors != beside["sensors"][-3:]).all()


def actions_along_an_episode(env, policy):
    live, actions = env.make(), []
    observation, _ = live.reset(seed=0)
    for _ in range(Wings.max_episode_steps):
        actions.append(policy(observation))
        observation, *_ = live.step(actions[-1])
    return np.array(actions)


@pytest.mark.parametrize("network", ["mlp", pytest.param("gru", marks=pytest.mark.slow)])
def test_a_student_with_other_sensors_acts_like_its_teacher_and_exports(env, home, network, tmp_path, monkeypatch):
    if network == "mlp":  # a dense student learns on the kernel
        monkeypatch.delattr(JaxBackend, "scan")
    policy = flapper(home, MLP((8,), "tanh"))
    algorithm = Distill(policy, teacher_env=home, network=network, learning_rate=0.01, anneal_steps=960, **SMALL)
    run = train(env, algorithm, iterations=30, out=tmp_path / "student")
    expected, found = actions_along_an_episode(home, policy), actions_along_an_episode(env, run.policy)
    assert np.abs(found - expected).mean() < 0.2 * np.abs(expected - expected.mean(axis=0)).mean()

    rlspark.export_onnx(tmp_path / "student", tmp_path / "student.onnx")
    rlspark.export_c(tmp_path / "student", tmp_path / "student.c")
    inputs = onnxruntime.InferenceSession(tmp_path / "student.onnx").get_inputs()
    assert [port.name for port in inputs] == ["joint_positions", "memory"]
    assert "in_joint_positions[3]" in (tmp_path / "student.c").read_text()


def test_a_student_in_a_plain_environment_learns_to_balance():
    env = Simulator("CartPole-v1", max_episode_steps=200)
    layer = np.float32([[0, 0.1], [0, 0.5], [0, 10], [0, 2]]), np.zeros(2, np.float32)
    teacher = Policy([layer], "relu", Normaliser.empty(4, False), env.observations, env.actions)
    run = train(env, Distill(teacher, hidden=(16,), horizon=32, minibatch=32), iterations=12)
    assert rlspark.evaluate(INLINE, env, run, episodes=3).mean_return == 200


def weights(run):
    return run.policy.to_bytes()


@pytest.mark.parametrize("engine", ["stock", pytest.param("compiled", marks=pytest.mark.slow)])
def test_a_resume_keeps_the_first_teacher_whatever_became_of_its_folder(env, folder, tmp_path, engine):
    teacher, out = shutil.copytree(folder, tmp_path / "teacher"), tmp_path / "student"
    whole = train(env, Distill(teacher, **SMALL), 3, engine=engine)
    train(env, Distill(teacher, **SMALL), 1, engine=engine, out=out)

    train(rlspark.load_run(teacher).env, PPO(), 2, out=teacher, resume=True)
    assert weights(train(env, Distill(teacher, **SMALL), 3, engine=engine)) != weights(whole)
    train(env, Distill(teacher), 2, InlineContext(), engine, out=out, resume=True)

    moved = teacher.rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"teacher was .*teacher.* and is now .*moved"):
        train(env, Distill(moved), 3, engine=engine, out=out, resume=True)
    assert weights(train(env, None, 3, InlineContext(), engine, out=out, resume=True)) == weights(whole)


@pytest.mark.slow
def test_a_teacher_that_is_an_object_resumes_with_its_memory_and_no_other_does(env, home, tmp_path):
    policy = flapper(home, GRU((8,), "tanh"))
    algorithm = Distill(policy, teacher_env=home, **SMALL)
    train(env, algorithm, 1, out=tmp_path)
    with pytest.raises(InputError, match='teacher was "policy'):
        train(env, Distill(flapper(home, MLP((8,), "tanh"))), 2, out=tmp_path, resume=True)
    assert weights(train(env, Distill(), 2, out=tmp_path, resume=True)) == weights(train(env, algorithm, 2))


@pytest.mark.slow
def test_a_run_its_folder_and_its_policy_file_are_the_same_teacher(env, folder):
    teachers = folder, rlspark.load_run(folder), folder / "policy.npz"
    assert len({weights(train(env, Distill(teacher, **SMALL))) for teacher in teachers}) == 1


@pytest.mark.slow
def test_a_curriculums_options_and_a_first_policy_reach_the_student(env, folder):
    first = flapper(env, MLP((5,), "tanh"))
    plain = train(env, Distill(folder, **SMALL), init_from=first)
    assert plain.policy.hidden == (5,)
    options = {"randomisation": {"joint_positions": 0.3}}
    assert weights(train(env, Distill(folder, **SMALL), init_from=first, curriculum=lambda _: options)) != weights(
        plain
    )


def test_a_teacher_whose_inputs_or_actions_would_mean_something_else_is_refused(env, home, folder, monkeypatch):
    def refused(message, student, algorithm):
        with pytest.raises(InputError, match=message):
            train(student, algorithm)

    def scaled():
        return gymnasium.wrappers.TransformAction(env.make(), lambda action: action / 2, env.action_space)

    refused("needs a teacher", env, Distill())
    refused("No policy at", env, Distill(folder / "missing"))
    refused("bare policy.*teacher_env", env, Distill(flapper(home, MLP((), "relu"))))
    refused("teacher_env is the text", env, Distill(folder, teacher_env="os:getcwd"))
    refused(r"action_scale \[0.1\].*\[0.2\]", env.with_kwargs(action_scale=0.2), Distill(folder))
    refused("start pose", env.with_kwargs(joint_positions=(0.1, 0, 0)), Distill(folder))
    refused("control period", env.with_kwargs(substeps=2), Distill(folder))
    refused("student's wrapper TransformAction", scaled, Distill(folder))
    refused("teacher does not fit", "Pendulum-v1", Distill(folder))
    refused("by itself", env, LocalAveraging(Distill(folder)))
    with pytest.raises(InputError, match="must be a run folder"):
        Distill(np.tanh)
    monkeypatch.setitem(SENSORS, "noisy", Sensors(*reversed(SENSORS["noisy"].signals)))
    refused("Since the teacher was trained.*sensors", env, Distill(folder))


@pytest.mark.slow
def test_a_plain_observation_must_be_seen_to_hold_the_same():
    def swapped():
        env = gymnasium.make("Pendulum-v1")
        return gymnasium.wrappers.TransformObservation(env, lambda seen: seen[[1, 0, 2]], env.observation_space)

    teacher = train("Pendulum-v1", PPO(**SMALL))
    with pytest.raises(InputError, match="teacher reads observation, and for the same seed"):
        train(swapped, Distill(teacher))
    train(Simulator("Pendulum-v1", max_episode_steps=50), Distill(teacher, **SMALL))
    lighter = Simulator("Pendulum-v1", g=5)
    train(lighter, Distill(teacher, teacher_env=lighter, **SMALL))


TEACHER_FILE = """
import numpy as np
from rlspark.tasks.legged import Walk
from rlspark.tasks.sensors import Sensor, Sensors

class Altitude(Sensor):
    name = "altitude"

    def at_rest(self, robot):
        return np.zeros(1)

    def measure(self, moment):
        return moment.state.base_position[:, 2:]

class Privileged(Walk):
    def __init__(self):
        super().__init__()
        self.sensors = Sensors(Altitude(noise=0.01), *self.sensors.signals)
"""


@pytest.mark.slow
def test_walk_gets_the_same_student_on_any_workers_from_a_sensor_in_the_teachers_file(rl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("privileged.py").write_text(TEACHER_FILE)
    train("privileged.py:Privileged", PPO(**SMALL, symmetry=0), engine="compiled", out="teacher")
    env = Simulator("rlspark.tasks.legged:Walk", history=3, noise=2)
    algorithm = Distill("teacher", **SMALL | {"num_envs": 64})
    alone = train(env, algorithm, 3, engine="compiled")
    train(env, algorithm, 1, engine="compiled", out="student")
    shutil.rmtree("teacher")
    assert weights(train(env, None, 3, rl, "compiled", out="student", resume=True)) == weights(alone)
