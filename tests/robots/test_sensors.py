"""Sensors and the controller, judged against MuJoCo's own sensors and a plain loop over `mj_step`."""

import mujoco
import numpy as np
import pytest

from rlspark import InputError, Randomisation, Robot, RobotTask
from rlspark.tasks.controller import Controller, find_symmetry
from rlspark.tasks.episodes import TaskEpisodes
from rlspark.tasks.sensors import (
    Accelerometer,
    Clock,
    Command,
    Gravity,
    Gyro,
    JointPositions,
    JointVelocities,
    LastAction,
    Sensors,
)

# A falling body with two wings, whose axes and gears point different ways, and a tail with no motor.
BIRD = """<mujoco><option timestep="0.005"/><default><joint armature=".02"/><geom size=".1" contype="0"/></default>
<worldbody><body pos="0 0 50"><freejoint/><geom/><site name="imu"/>
<body pos="0 .2 0"><joint name="left" axis="1 1 0"/><geom pos="0 .1 0"/></body>
<body pos="-.2 0 0"><joint name="tail" axis="0 0 1"/><geom pos="-.1 0 0"/></body>
<body pos="0 -.2 0"><joint name="right" axis="1 -1 0"/><geom pos="0 -.1 0"/></body></body></worldbody>
<actuator><position joint="right" kp="5" kv=".1" gear="-2" ctrlrange="-.3 .3"/>
<position joint="left" kp="5" kv=".1" gear="2" ctrlrange="-.3 .3"/></actuator>
<sensor><gyro site="imu"/><framezaxis objtype="body" objname="world" reftype="site" refname="imu"/></sensor></mujoco>"""
ALL = Sensors(
    Gyro(history=2),
    Gravity(),
    JointPositions(),
    JointVelocities(),
    LastAction(history=3),
    Command(least=0.1),
    Clock(seconds=0.08),
)


class Flap(RobotTask):
    action_scale = 0.5

    def __init__(self, robot, sensors, **ranges):
        self.robot, self.sensors, self.randomisation = robot, sensors, Randomisation(**ranges)

    def start(self, state, options):
        self.command = np.tile(options.get("command", (0.5, 0.2, -0.3)), (len(state), 1))

    def reward(self, state, actions):
        return {"alive": 1.0}


@pytest.fixture(scope="module")
def bird(tmp_path_factory):
    path = tmp_path_factory.mktemp("robot") / "bird.xml"
    path.write_text(BIRD)
    return Robot(path)


def play(task, actor, steps, worlds=1, options=None):
    """The actor's observations, and the states."""
    with task.robot.worlds(worlds, "stock") as simulated:
        episodes = TaskEpisodes(task, simulated)
        seen, states = [episodes.reset(np.arange(worlds), np.arange(worlds), options)["sensors"]], [episodes.state]
        for _ in range(steps):
            seen.append(episodes.step(actor(seen[-1])).observations["sensors"])
            states.append(episodes.state)
    return np.array(seen), states


def flap(observation):
    return np.tile([1.0, 0.4], (len(observation), 1))


def test_the_controller_alone_drives_plain_mujoco_as_the_task_does(bird):
    task = Flap(bird, ALL)
    controller = Controller(task)
    weights = np.random.default_rng(0).normal(0, 0.5, (controller.observer.size, 2)).astype(np.float32)
    _, states = play(task, lambda x: x @ weights, 12)

    model = mujoco.MjModel.from_xml_string(BIRD)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION
    data, memory = mujoco.MjData(model), np.zeros((1, controller.observer.memory_size), np.float32)
    for state in states[1:]:
        mujoco.mj_forward(model, data)
        raw = data.sensordata[:3], -data.sensordata[3:], data.qpos[7:], data.qvel[6:], (0.5, 0.2, -0.3)
        readings = {name: np.float32([x]) for name, x in zip(controller.observer.inputs, raw, strict=True)}
        targets, memory = controller.step(readings, memory, lambda x: x @ weights)
        for _ in range(round(controller.control_period / model.opt.timestep)):
            spring = controller.joint_stiffness * (targets[0] - data.qpos[7:])
            data.qfrc_applied[6:] = spring - controller.joint_damping * data.qvel[6:]
            mujoco.mj_step(model, data)
        np.testing.assert_allclose(state.joint_positions[0], data.qpos[7:], atol=1e-4)
    assert np.abs(data.qpos[7:]).max() > 0.05 and controller.joint_stiffness.tolist() == [20, 0, 20]


def test_mirrored_actions_give_the_mirrored_observations(bird):
    task = Flap(bird, Sensors(Accelerometer(), *ALL.signals[:-1]))
    symmetry = find_symmetry(task)
    seen, _ = play(task, flap, 8)
    image, _ = play(task, lambda x: symmetry.actions(flap(x)), 8, options={"command": (0.5, -0.2, 0.3)})
    np.testing.assert_allclose(symmetry.observation(seen), image, atol=1e-4)
    assert np.abs(seen - image).max() > 0.5
    named = Sensors(*task.sensors.signals, mirror=["-right", "-tail", "-left"])
    assert find_symmetry(Flap(bird, named)) == symmetry


def test_the_clock_turns_in_whole_steps_and_a_flag_tells_a_command_from_none(bird):
    task = Flap(bird, ALL)
    hands = play(task, flap, 9)[0][:, 0, -2:]
    phases = np.arange(10) * np.pi / 2
    np.testing.assert_allclose(hands, np.column_stack([np.sin(phases), np.cos(phases)]), atol=1e-6)
    flags = [play(task, flap, 0, options={"command": (x, 0, x)})[0][0, 0, -3] for x in (0, 0.07, 0.072, -5)]
    assert flags == [0, 0, 1, 1]


def test_an_accelerometer_reads_gravity_at_rest_and_nothing_in_a_fall(bird):
    seen, _ = play(Flap(bird, Sensors(Accelerometer())), lambda x: np.zeros((1, 2)), 2)
    np.testing.assert_allclose(seen[:, 0, 2], [0, -9.81, -9.81], atol=1e-3)


def test_noise_changes_at_each_step_and_bias_and_delay_with_each_episode(bird):
    def errors(**settings):
        seen, states = play(Flap(bird, Sensors(JointPositions(**settings))), flap, 6, worlds=16)
        return seen, np.array([state.joint_positions for state in states])

    noise, bias = np.subtract(*errors(noise=0.1)), np.subtract(*errors(bias=0.1))
    assert 0.09 < np.abs(noise).max() <= 0.1 and abs(noise.mean()) < 0.01 and noise.std(axis=0).mean() > 0.04
    assert 0.08 < np.abs(bias).max() <= 0.1 and bias.std(axis=0).max() < 1e-6
    late, true = errors(delay=(0.03, 0.03))
    np.testing.assert_allclose(late[2:], (true[1:-1] + true[:-2]) / 2, atol=1e-6)
    assert len(set(errors(delay=(0, 0.04))[0][3, :, 0])) == 16


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda bird: Sensors(Gyro), "such as Gyro"),
        (lambda bird: Sensors(Gyro(), Gyro()), "gyro twice"),
        (lambda bird: Flap(bird, [Gyro()]).as_env(), r"must be a Sensors"),
        (lambda bird: Flap(bird, Sensors(Command(signs=[1]))).as_env(), "self.command to 1 numbers"),
        (lambda bird: Controller(Flap(bird, None)), "declares no sensors"),
        (lambda bird: Controller(type("Own", (Flap,), {"control": lambda *_: 0})(bird, ALL)), "control.. of its own"),
        (lambda bird: Controller(Flap(bird.with_settings(motor_on_each_joint=True), ALL)), "kp and kd"),
        (lambda bird: find_symmetry(Flap(bird.with_settings(joint_positions=(0, 1.5, 0)), ALL)), "no mirror.*tail"),
        (lambda bird: find_symmetry(Flap(bird, Sensors(Gyro(), mirror=["right", "tail", "-left"]))), "same sign"),
    ],
)
def test_a_slip_is_refused_with_its_fix(bird, make, message):
    with pytest.raises(InputError, match=message):
        make(bird)


@pytest.mark.parametrize("substeps", [1, 4, 6, 20])
def test_a_delayed_command_moves_the_joints_so_many_substeps_later(bird, substeps):
    held = {"randomisation": {"delay": substeps * 0.005}}
    _, late = play(Flap(bird, ALL), flap, 7, options=held)
    _, fine = play(Flap(bird.with_settings(substeps=1), ALL), flap, 28 - substeps)
    np.testing.assert_allclose(late[-1].joint_positions, fine[-1].joint_positions, atol=1e-6)


def test_options_hold_the_payload_and_the_pushes_and_refuse_what_they_cannot(bird):
    task = Flap(bird, ALL, payload=(0, 1), delay=(0, 0.01))
    placed = task.randomisation.overridden({"randomisation": {"payload": 3}})
    with bird.worlds(1, "stock") as worlds:
        episodes = TaskEpisodes(task, worlds)
        episodes.reset(np.arange(1), np.arange(1), {"randomisation": {"payload": 3, "push": 1, "push_seconds": 0.02}})
        episodes.step(np.zeros((1, 2)))
        assert worlds.simulation.model.body_mass.sum() == pytest.approx(bird.mass + 3) and placed.payload == (3, 3)
        assert np.abs(episodes.state.base_velocity[0, :2]).min() > 1e-3
        for changes, message in [({"delay": 0.5}, "room for 0.1 s"), ({"dely": 0}, "delay"), (3, "must be a dict")]:
            with pytest.raises(InputError, match=message):
                episodes.reset(np.arange(1), np.arange(1), {"randomisation": changes})
