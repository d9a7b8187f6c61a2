import json
from dataclasses import replace

import mujoco
import numpy as np
import pytest

from rlspark.tasks.episodes import TaskEpisodes
from rlspark.tasks.sensors import SENSED, Sensors
from scripts.bench.playground import host
from scripts.bench.playground.go1 import benchmark
from scripts.bench.playground.go1.task import IMU, LARGEST_COMMAND, SHIN_LENGTH, Joystick

LEGS = {"FR": (1, -1), "FL": (1, 1), "RR": (-1, -1), "RL": (-1, 1)}


@pytest.fixture(scope="module")
def stick_figure(tmp_path_factory):
    """A quadruped with Go1's names, and sites where the task takes its feet and its IMU to be."""
    mass = '<geom size="0.02" mass="0.5" contype="0" conaffinity="0"/>'
    legs = "".join(
        f"""<body pos="{0.2 * x} {0.1 * y} 0"><joint name="{leg}0" axis="1 0 0"/>{mass}
        <body><joint name="{leg}1" axis="0 1 0"/>{mass}
        <body name="{leg}_calf" pos="0 0 -0.2"><joint name="{leg}2" axis="0 1 0"/>{mass}
        <site name="{leg}" pos="0 0 -{SHIN_LENGTH}"/></body></body></body>"""
        for leg, (x, y) in LEGS.items()
    )
    motors = "".join(f'<position joint="{leg}{joint}"/>' for leg in LEGS for joint in range(3))
    file = tmp_path_factory.mktemp("go1") / "figure.xml"
    file.write_text(
        f"""<mujoco><option timestep="0.004"/><default><joint armature="0.01"/></default>
        <worldbody><body pos="0 0 1"><freejoint/><geom size="0.1"/>
        <site name="imu" pos="{" ".join(map(str, IMU.position))}"/>{legs}</body></worldbody>
        <actuator>{motors}</actuator><sensor><velocimeter site="imu"/></sensor></mujoco>"""
    )
    return str(file)


def test_the_feet_and_the_velocimeter_are_mujocos(stick_figure):
    model = mujoco.MjModel.from_xml_path(stick_figure)
    data, rng, task = mujoco.MjData(model), np.random.default_rng(0), Joystick(stick_figure)
    data.qpos[3:], data.qvel[:6] = rng.normal(size=16), rng.normal(size=6)
    mujoco.mj_forward(model, data)
    with task.robot.worlds(1, "stock") as worlds:
        state = worlds.reset(
            joint_positions=data.qpos[7:],
            base_position=data.qpos[:3],
            base_orientation=np.roll(data.qpos[3:7], -1),
            base_velocity=data.qvel[:3],
            base_angular_velocity=data.xmat[1].reshape(3, 3) @ data.qvel[3:6],
        )
    np.testing.assert_allclose(task.find_feet(state)[0].T, [data.site(leg).xpos for leg in LEGS], atol=1e-5)
    np.testing.assert_allclose(IMU.velocity(state)[0], data.sensordata, atol=1e-5)


def test_the_actor_sees_48_numbers_that_end_with_the_action_before_the_last_and_the_command(stick_figure):
    task, actions = Joystick(stick_figure), np.random.default_rng(0).uniform(-1, 1, (3, 2, 12))
    with task.robot.worlds(2, "stock") as worlds:
        episodes = TaskEpisodes(task, worlds)
        seen = [episodes.step(action).observations[SENSED] for action in actions][-1]
    np.testing.assert_allclose(seen[:, 33:], np.hstack([actions[-2], episodes.own["command"]]), atol=1e-6)
    assert (np.abs(seen[:, 45:]) <= LARGEST_COMMAND).all()


class Replay(Joystick):
    """Starts as EnvPool's worlds did, whose privileged observations these are, and reads its sensors without noise."""

    sensors = Sensors(*(replace(each, noise=0) for each in Joystick.sensors.measured))

    def __init__(self, first):
        super().__init__(str(host.scene(benchmark.SCENE)))
        self.first = first

    def placement(self, options):
        gyro, spin = self.first[:, 3:6], self.first[:, 60:63]
        yaw = np.arctan2(spin[:, 1], spin[:, 0]) - np.arctan2(gyro[:, 1], gyro[:, 0])
        x, y, z = (self.first[:, :3] - np.cross(gyro, IMU.position)).T
        return {
            "base_orientation": np.c_[0 * yaw, 0 * yaw, np.sin(yaw / 2), np.cos(yaw / 2)],
            "base_velocity": np.c_[np.cos(yaw) * x - np.sin(yaw) * y, np.sin(yaw) * x + np.cos(yaw) * y, z],
            "base_angular_velocity": spin,
        }


@pytest.mark.slow
@pytest.mark.skipif(not host.FOLDER.exists(), reason="`python -m scripts.bench --only go1` installs EnvPool")
def test_the_task_follows_envpool_along_a_sequence_of_actions():
    """With one Newton iteration, two versions of MuJoCo soon part too once feet strike, so the feet stay down."""
    steps, count = 60, 8
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (count, 12))
    times = np.arange(steps)[:, None, None]
    actions = 0.15 * np.sin(phases + 0.2 * times) * np.clip((times - 20) / 10, 0, 1)
    recorded = json.loads(host.ask_judge(benchmark.JUDGE, "record", actions=actions.tolist(), seed=3))
    theirs = np.array(recorded["observations"])
    task, played = Replay(theirs[0]), []
    with task.robot.worlds(count, "compiled") as worlds:
        episodes = TaskEpisodes(task, worlds)
        for action, observation in zip(actions, theirs, strict=False):
            episodes.own["command"][:] = observation[:, 45:48]
            played.append(episodes.step(action))
    ours = np.array([step.observations[SENSED] for step in played])
    ours[..., 8] -= 1  # The actor sees gravity's difference from level.
    errors = np.split(ours - theirs[1:, :, :48], [3, 6, 9, 21, 33, 45], axis=2)
    for sensor, error in zip(Joystick.sensors.measured[:-1], errors, strict=False):
        assert np.sqrt(np.mean(error**2)) < sensor.noise / 2 + 1e-6, sensor.name
    terms = {name: np.array(values) for name, values in recorded["terms"].items() if name != "termination"}
    for name, expected in terms.items():
        found = np.array([step.info[f"reward/{name}"] for step in played])
        if name in ("feet_height", "feet_air_time"):
            # Whether a grazing foot has landed depends on the substep, so these are compared where both saw it land.
            both = (found != 0) & (expected != 0)
            assert both.any(), name
            assert np.median(np.abs(found - expected)[both]) <= 0.05 * np.abs(expected[both]).mean(), name
        else:
            assert found.mean() == pytest.approx(expected.mean(), rel=0.05), name
