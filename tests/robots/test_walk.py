"""What `Walk` finds in a robot's file, judged in real MuJoCo."""

import re
from pathlib import Path

import mujoco
import numpy as np
import pybullet_data
import pytest

from rlspark import InputError, Robot
from rlspark.tasks.controller import Controller, find_symmetry
from rlspark.tasks.episodes import TaskEpisodes
from rlspark.tasks.legged import Walk

NOMINAL = {"payload": 0, "friction": 1, "delay": 0, "push": 0, "joint_positions": 0, "base_velocity": 0}


def creature(folder, size=1.0, hips=(0.2, -0.2), extra="", axis="0 1 0"):
    """It has straight legs, no keyframe, no motors, names that say nothing, and left axes against its right ones."""

    def leg(name, x, side):
        bone = f'<geom type="capsule" size="{0.02 * size}" fromto="0 0 0 0 0 {-0.2 * size}"/>'
        pitch = axis if side > 0 else " ".join(str(-int(each)) for each in axis.split())
        return f"""<body name="{name}a" pos="{x * size} {0.15 * side * size} 0"><joint name="{name}a" axis="1 0 0"/>
        <geom size="{0.03 * size}" contype="0" conaffinity="0"/>
        <body name="{name}b"><joint name="{name}b" axis="{pitch}"/>{bone}
        <body name="{name}c" pos="0 0 {-0.2 * size}"><joint name="{name}c" axis="{pitch}"/>{bone}
        </body></body></body>"""

    legs = "".join(leg(f"n{2 * row + (side < 0)}", x, side) for row, x in enumerate(hips) for side in (1, -1))
    trunk = f'<geom type="box" size="{0.25 * size} {0.08 * size} {0.04 * size}"/>'
    path = folder / f"creature{size}.xml"
    path.write_text(
        f'<mujoco><worldbody><body name="trunk" pos="0 0 {size}"><freejoint/>{trunk}{legs}{extra}</body></worldbody>'
        "</mujoco>"
    )
    return path


def stand(task, steps=40, engine="stock", worlds=1):
    with task.robot.worlds(worlds, engine) as simulated:
        episodes = TaskEpisodes(task, simulated)
        episodes.reset(np.arange(worlds), np.arange(worlds), {"command": (0, 0, 0), "randomisation": NOMINAL})
        for _ in range(steps):
            step = episodes.step(np.zeros((worlds, task.action_size)))
        return episodes.state, step


def feet_of(task):
    return [task.robot.link_names[foot] for foot in task.body.feet]


@pytest.fixture(scope="module")
def a1():
    return Walk()


def test_a_urdf_whose_zero_pose_is_outside_its_limits_stands_on_its_toes(a1):
    assert feet_of(a1) == ["FR_toe", "FL_toe", "RR_toe", "RL_toe"] and a1.gait.halves.tolist() == [-1, 1, 1, -1]
    # Unitree's own stance is 0.8 and -1.5.
    np.testing.assert_allclose(a1.robot.start_pose, (0, 0.8, -1.5) * 4, atol=0.15)
    state, step = stand(a1)
    assert state.contact_forces[0, a1.body.feet, 2].sum() == pytest.approx(a1.robot.mass * 9.81, rel=0.15)
    assert not step.terminated.any() and state.down[0, 2] < -0.98
    assert Controller(a1).observer.inputs == {
        "gyro": 3,
        "gravity": 3,
        "joint_positions": 12,
        "joint_velocities": 12,
        "command": 3,
    }


@pytest.mark.parametrize(("hips", "gait"), [((0.2, -0.2), [1, -1, -1, 1]), ((0.3, 0, -0.3), [1, -1, -1, 1, 1, -1])])
def test_straight_legs_are_bent_alike_and_an_arm_is_no_leg(tmp_path, hips, gait):
    arm = """<body name="arm" pos="0 0 .1"><joint name="arm" axis="0 0 1"/><geom size=".02"/>
    <body name="hand" pos=".1 0 0"><joint name="hand" axis="0 1 0"/><geom size=".02" pos=".05 0 0"/></body></body>"""
    task = Walk(creature(tmp_path, hips=hips, extra=arm))
    assert feet_of(task) == [f"n{leg}c" for leg in range(len(gait))] and task.gait.halves.tolist() == gait
    pose = task.robot.start_pose
    assert (np.abs(pose[2:-2:3]) > 1).all() and not pose[-2:].any()
    np.testing.assert_allclose(find_symmetry(task).actions(pose), pose, atol=2e-3)
    state, step = stand(task)
    assert task.gait.feet_down(state).all() and not step.terminated.any()


def test_a_foot_is_where_mujoco_has_the_end_of_its_shape(tmp_path):
    task = Walk(creature(tmp_path), height=0.25)
    assert task.body.height == pytest.approx(0.25, abs=0.002)
    with task.robot.worlds(1, "stock") as worlds:
        state = worlds.reset(joint_positions=np.linspace(-1, 1, 12), base_orientation=(0.2, 0.3, 0.4, 0.8))
        data = worlds.simulation.data(0)
        ends = [data.body(foot).xpos + data.body(foot).xmat.reshape(3, 3) @ (0, 0, -0.2) for foot in feet_of(task)]
    np.testing.assert_allclose(task.gait.positions(state)[0], np.subtract(ends, (0, 0, 0.02)), atol=1e-3)


def test_a_robot_four_times_the_size_sags_as_much_and_strides_more_slowly(tmp_path):
    small, large = Walk(creature(tmp_path, 0.75)), Walk(creature(tmp_path, 3.0))
    assert large.sensors.clock.seconds > 1.3 * small.sensors.clock.seconds
    sags = [stand(task, 60)[0].base_position[0, 2] / task.body.height for task in (small, large)]
    assert sags[0] == pytest.approx(sags[1], abs=0.02) and 0.8 < sags[0] < 1


def test_only_feet_touch_in_training_and_everything_does_in_mujoco(tmp_path):
    robot = Robot(creature(tmp_path, hips=(0,)), compiled_contacts=["*c"], newton_iterations=2, kp=50, kd=1)
    on_its_back = {"base_position": (0, 0, 0.05), "base_orientation": (1, 0, 0, 0)}
    heights = []
    for engine in ("stock", "compiled"):
        with robot.worlds(1, engine) as worlds:
            worlds.reset(**on_its_back)
            heights.append([worlds.step(0).base_position[0, 2] for _ in range(20)][-1])
    assert heights[0] == pytest.approx(0.04, abs=0.005) and heights[1] < -0.01


def test_arguments_take_the_place_of_what_is_found(tmp_path):
    pose = (0, 0.5, -1, 0, -0.5, 1) * 2
    task = Walk(creature(tmp_path), feet="n0c, n1c", pose=pose, kp=25, kd=0.4, speed_weight=0, friction=(0.5, 0.5))
    controller = Controller(task)
    assert feet_of(task) == ["n0c", "n1c"] and controller.default_joint_pos.tolist() == list(pose)
    assert set(controller.joint_stiffness) == {25} and set(controller.joint_damping) == {0.4}
    env = task.as_env()
    env.reset(seed=0)
    assert env.step(np.zeros(task.action_size))[-1]["reward/speed"] == 0
    solid = env.episodes.worlds.simulation.model.geom_type != mujoco.mjtGeom.mjGEOM_SPHERE
    assert set(env.episodes.worlds.simulation.model.geom_friction[solid, 0]) == {0.5}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda folder: Walk("cartpole.urdf"), "cannot move freely"),
        (lambda folder: Walk(creature(folder, hips=())), "feet found are: none"),
        (lambda folder: Walk(creature(folder), feet="n0c"), "as many feet on its left"),
        (lambda folder: Walk(creature(folder, axis="0 0 1")), "Give pose="),
        (lambda folder: Walk(creature(folder), height=0.9), "at that height"),
        (lambda folder: Walk(creature(folder), mirror=["n0a"]), "mirror must name"),
        (lambda folder: Walk(sped_weight=1), "speed_weight"),
        (lambda folder: Walk(forward=(1, 0)), "lower bound first"),
        (lambda folder: Walk(creature(folder)).as_env().reset(options={"command": (1, 0)}), "option command"),
    ],
)
def test_what_cannot_walk_is_refused_with_the_fix(tmp_path, make, message):
    with pytest.raises(InputError, match=message):
        make(tmp_path)


@pytest.mark.slow
def test_a_world_plays_the_same_bits_alone_in_a_batch_and_after_a_restore(a1):
    actions = np.random.default_rng(0).normal(0, 0.2, (170, 24, 12)).astype(np.float32)

    def started(rows):
        episodes = TaskEpisodes(a1, a1.robot.worlds(len(rows), "compiled"))
        return episodes, episodes.reset(np.arange(len(rows)), np.array(rows), None)

    def bits(observations, row):
        return [part[row].tobytes() for part in observations.values()]

    whole, first = started(range(24))
    assert all(bits(whole.reset(np.array([row]), np.array([row]), None), 0) == bits(first, row) for row in range(24))
    commands, (part, _) = whole.own["command"].copy(), started(range(8, 16))
    for number, action in enumerate(actions):
        if number == 50:
            earlier, (part, _) = part, started(range(8))
            part.worlds.simulation.restore(np.arange(8), earlier.worlds.simulation.snapshot(np.arange(8)))
            for ours, theirs in zip(part.arrays, earlier.arrays, strict=True):
                ours[:] = theirs
        expected, step = whole.step(action), part.step(action[8:16])
        assert bits(step.observations, slice(8)) == bits(expected.observations, slice(8, 16))
        assert step.rewards.tobytes() == expected.rewards[8:16].tobytes()
    assert (whole.own["command"] != commands)[8:16].any()


def test_a_height_field_is_not_taken_for_a_flat_floor(tmp_path):
    path = creature(tmp_path)
    field = '<asset><hfield name="hill" nrow="2" ncol="2" size="5 5 0.3 0.1" elevation="0 0 1 1"/></asset>'
    path.write_text(path.read_text().replace("<worldbody>", f'{field}<worldbody><geom type="hfield" hfield="hill"/>'))
    with pytest.raises(InputError, match="Give terrain=scene"):
        Walk(path)
    assert Walk(path, terrain="scene").robot.terrain.columns == ("scene",)


def test_a_robot_that_is_thrown_upright_ends_its_episode_with_a_bounded_reward(tmp_path):
    class Thrown(Walk):
        def placement(self, options):
            return super().placement(options) | {"base_velocity": (0, 0, 5000), "base_angular_velocity": (0, 0, 0)}

    env = Thrown(creature(tmp_path)).as_env()
    env.reset(seed=0)
    _, reward, terminated, _, info = env.step(np.zeros(12))
    assert terminated and env.episodes.state.down[0, 2] < -0.9
    assert info["reward/bounce"] == -1000 and reward > -5000


@pytest.mark.parametrize(("terrain", "usual"), [(None, (10_000_000, 1000)), ("stairs_up", (18_000_000, 500))])
def test_a_subclass_keeps_its_own_lengths(tmp_path, terrain, usual):
    class Brief(Walk):
        training_steps, max_episode_steps = 5000, 50

    tasks = [kind(creature(tmp_path), terrain=terrain) for kind in (Walk, Brief)]
    assert [(task.training_steps, task.max_episode_steps) for task in tasks] == [usual, (5000, 50)]


def test_limits_that_an_exporter_left_as_placeholders_are_not_taken_for_a_motors(tmp_path):
    original = Path(pybullet_data.getDataPath(), "a1")
    text = re.sub(r'(effort|velocity)="[^"]*"', r'\1="1e9"', (original / "a1.urdf").read_text())
    (tmp_path / "meshes").symlink_to(original / "meshes")
    (tmp_path / "dog.urdf").write_text(text)
    task = Walk(tmp_path / "dog.urdf")
    assert 15 < np.max(task.robot.speed_limit) < 40
    assert "12 motors have no real effort limit" in str(task)
    assert "effort limit" not in str(Walk())
