"""What differs between a task's episodes, and the simulator that they run in."""

import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from rlspark import InputError, Randomisation, Robot, RobotTask, Simulator
from rlspark.tasks.episodes import TaskEpisodes
from rlspark.tasks.randomness import Random
from tests.robots.balance import Balance, variant

# A body that floats with no gravity, and carries an arm with a servo and another with a motor.
SATELLITE = """<mujoco><option gravity="0 0 0" timestep="0.005"/>
<default><joint axis="0 0 1" armature=".02" damping=".05" frictionloss=".05"/><geom size=".1" contype="0"/></default>
<worldbody><body pos="0 0 5"><freejoint/><geom/>
<body pos=".3 0 0"><joint name="left"/><geom pos=".1 0 0"/></body>
<body pos="-.3 0 0"><joint name="right"/><geom pos=".1 0 0"/></body></body></worldbody>
<actuator><position joint="left" kp="5" kv=".2"/><motor joint="right" ctrlrange="-1 3"/></actuator></mujoco>"""


class Drift(RobotTask):
    def __init__(self, robot, max_episode_steps=1000, **ranges):
        self.robot, self.max_episode_steps, self.randomisation = robot, max_episode_steps, Randomisation(**ranges)

    def control(self, actions):
        return actions

    def reward(self, state, actions):
        return {"alive": 1.0}

    def observe(self, state):
        return np.hstack([state.base_velocity, state.joint_velocities])


@pytest.fixture(scope="module")
def satellite(tmp_path_factory):
    path = tmp_path_factory.mktemp("robot") / "satellite.xml"
    path.write_text(SATELLITE)
    return Robot(path, substeps=4)


def play(task, worlds, steps, action=0.0):
    with task.robot.worlds(worlds, "stock") as simulated:
        episodes = TaskEpisodes(task, simulated)
        first = episodes.reset(np.arange(worlds), np.arange(worlds), None)
        return np.array([first, *(episodes.step(np.full((worlds, 2), action)).observations for _ in range(steps))])


@pytest.mark.parametrize(("limit", "seconds", "pushes"), [(20, 5.0, 1), (1000, 0.2, 2)])
def test_every_episode_is_pushed_first_at_a_time_of_its_own(satellite, limit, seconds, pushes):
    velocities = play(Drift(satellite, limit, push=1.0, push_seconds=seconds), 24, 20)[..., :2]
    is_pushed = np.abs(np.diff(velocities, axis=0)).max(axis=2) > 0.01
    times = np.array([np.flatnonzero(world) for world in is_pushed.T])
    assert times.shape == (24, pushes) and (np.diff(times) == 10).all() and len(set(times[:, 0])) > 6


@pytest.mark.parametrize("name", ["centre_of_mass", "kp", "kd", "armature", "damping", "joint_friction"])
def test_each_range_reaches_the_physics_and_leaves_the_other_draws_alone(satellite, name):
    ranged = Drift(satellite, **{name: (-0.05, 0.05) if name == "centre_of_mass" else (0.2, 3.0)})
    assert np.ptp(play(Drift(satellite), 3, 3, 0.5), axis=1).max() == 0
    assert np.ptp(play(ranged, 3, 3, 0.5)[-1, :, 3]) > 1e-3
    before, after = (
        Randomisation(mass=(1, 2), **more).draw(satellite, Random(np.arange(50), np.zeros(50, int)))
        for more in ({}, {name: (0.25, 0.5)})
    )
    (new,) = after.keys() - before.keys()
    assert 0.25 <= after[new].min() < 0.27 and 0.48 < after[new].max() <= 0.5
    np.testing.assert_equal(before, {key: after[key] for key in before})


def test_a_seed_draws_what_stored_runs_drew():
    random = Random(np.array([7]), np.array([0]))
    start = Balance.randomisation.draw(Balance.robot, random)
    np.testing.assert_allclose(
        [*start["mass_scale"][0], *random.uniform()], [1.0367625, 0.9601218, 1.0236511, 0.4877969], rtol=1e-6
    )


def test_a_range_of_what_the_robot_lacks_is_refused():
    with pytest.raises(InputError, match="has no kp to multiply"):
        variant(randomisation=Randomisation(kp=(0.5, 2)))().as_env()


def test_by_default_a_servo_moves_about_its_start_and_a_motor_spans_its_range(satellite):
    task = Drift(satellite)
    task.action_scale = 0.25
    np.testing.assert_allclose(RobotTask.control(task, np.float32([[1, 1], [-1, -1]])), [[0.25, 3], [-0.25, -1]])


@pytest.mark.parametrize(
    "env",
    [Balance, variant(robot=property(lambda _: Balance.robot)), lambda: gymnasium.Wrapper(Balance().as_env())],
    ids=["task", "property", "wrapped"],
)
def test_a_task_moves_to_the_other_simulator_with_all_its_copies(env):
    own = Simulator(env)
    other = pickle.loads(pickle.dumps(own.in_simulator("pybullet").with_stepping(log_info=("*",))))
    assert (own.task.simulator, other.task.simulator, Balance.robot.simulator) == ("mujoco", "pybullet", "mujoco")
    assert other != own and other.task.record == own.task.record


def test_another_environment_has_no_simulator_to_choose():
    with pytest.raises(InputError, match="Only a RobotTask can change its simulator"):
        Simulator("CartPole-v1").in_simulator("mujoco").check()
    assert Simulator("CartPole-v1").in_simulator("pybullet", if_task=True).task is None


PROGRAM = """
import sys
sys.modules.update(pybullet=None, pybullet_data=None, pybullet_envs_gymnasium=None)
import rlspark
from rlspark.runtime.inline import InlineContext

class Spin(rlspark.RobotTask):
    robot, max_episode_steps = rlspark.Robot(sys.argv[1]), 5
    def observe(self, state):
        return state.joint_velocities
    def reward(self, state, actions):
        return {"speed": state.joint_velocities[:, 1]}

print(rlspark.train(InlineContext(), Spin, rlspark.ARS(pairs=2), iterations=1, eval_every=1).metrics[0]["steps"])
"""


@pytest.mark.slow
def test_a_task_in_mujoco_needs_no_pybullet(satellite):
    assert subprocess.check_output([sys.executable, "-c", PROGRAM, satellite.path], text=True) == "20\n"
