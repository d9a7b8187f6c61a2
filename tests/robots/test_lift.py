"""What `Lift` finds in an arm's file, and how its actions move the hand, judged in real MuJoCo."""

import numpy as np
import onnxruntime
import pytest

import rlspark
from rlspark import InputError, Object, Robot
from rlspark.policy.network import MLP
from rlspark.tasks.arm import Arm, HandChanges, Lift
from rlspark.tasks.arm.columns import columns_of, rows_of, solved
from rlspark.tasks.episodes import TaskEpisodes
from scripts.bench.grasps import HARD_CUBES, holds
from tests.robots.files import mjcf
from tests.runs.export.test_controllers import call, flapper, library

FINGER = '<geom type="box" size=".004 .01 .03" pos="{x} 0 .03"/>'
ON_A_TENDON = f"""<body name="a"><joint name="a" type="slide" axis="1 0 0" range="0 .04"/>
{FINGER.format(x=0.004)}</body>
<body name="b"><joint name="b" type="slide" axis="-1 0 0" range="0 .04"/>{FINGER.format(x=-0.004)}</body>"""
TENDON = """<tendon><fixed name="both"><joint joint="a" coef=".5"/><joint joint="b" coef=".5"/></fixed></tendon>
<equality><joint joint1="a" joint2="b"/></equality>"""
# It opens as its angle falls.
JAW = f"""{FINGER.format(x=0.004)}<body name="b" pos="-.004 0 0"><joint name="b" axis="0 1 0" range="-1 0"/>
{FINGER.format(x=0)}</body>"""


STOOL = Object("stool", size=(0.2, 0.3, 0.1), position=(0.42, 0), fixed=True)


def toy_arm(folder, gripper, more="", motor='<motor joint="b" ctrlrange="-20 20"/>'):
    """It points straight up in its file, and has torque motors."""
    links = [("0 0 1", 0.1), ("0 1 0", 0.3), ("0 1 0", 0.3), ("0 1 0", 0.04), ("0 0 1", 0.04)]
    chain = "".join(
        f"""<body pos="0 0 {links[at - 1][1] if at else 0.03}"><joint name="j{at}" axis="{axis}" range="-2.6 2.6"/>
        <geom type="capsule" size=".02" fromto="0 0 0 0 0 {length - 0.02}" contype="0"/>"""
        for at, (axis, length) in enumerate(links)
    )
    motors = "".join(f'<motor joint="j{at}" ctrlrange="-30 30"/>' for at in range(5))
    return mjcf(
        folder,
        f"""<compiler angle="radian"/><default><joint armature=".05"/></default><worldbody>{chain}
        <body name="palm" pos="0 0 .04">{gripper}</body>{"</body>" * 5}</worldbody>
        {more}<actuator>{motors}{motor}</actuator>""",
    )


@pytest.fixture(scope="module")
def panda():
    return Lift()


@pytest.fixture(scope="module")
def on_a_tendon(tmp_path_factory):
    return toy_arm(tmp_path_factory.mktemp("arm"), ON_A_TENDON, TENDON, '<motor tendon="both" ctrlrange="-50 50"/>')


def test_pandas_grasp_point_is_the_one_that_its_file_marks(panda):
    arm = panda.arm
    assert (arm.gripper.opening, arm.width, panda.action_size) == (0.08, 0.04, 5)
    assert panda.randomisation.object_size == pytest.approx((0.75, 1.25))
    with panda.robot.worlds(3, "stock") as worlds:
        pose = panda.robot.start_pose + np.random.default_rng(0).uniform(-0.5, 0.5, (3, 9))
        state = worlds.reset(joint_positions=pose)
    np.testing.assert_allclose(arm.hand_position(state), state.frame("panda_grasptarget").position, atol=0.004)
    found = arm.chain.pose(columns_of(pose[:, :7]))
    np.testing.assert_allclose(rows_of(found.position, pose), arm.hand_position(state), atol=1e-4)
    np.testing.assert_allclose(rows_of(found.axes[0], pose), arm.hand_axis(state, 0), atol=1e-3)


@pytest.mark.parametrize("kind", ["mimic", "linkage", "tendon", "jaw"])
def test_a_scripted_grasp_lifts_the_cube_with_each_kind_of_gripper(kind, panda, on_a_tendon, tmp_path):
    files = {"linkage": "xarm/xarm6_with_gripper.urdf", "tendon": on_a_tendon, "jaw": toy_arm(tmp_path, JAW)}
    task = panda if kind == "mimic" else Lift(files[kind])
    assert task.arm.gripper.has_fixed_finger == (kind == "jaw")
    assert holds(task, "stock", 2, {"object_size": (0.9, 0.9), "friction": (1, 1)}).all()
    assert not holds(task, "stock", 1, {"object_mass": (200, 200), "friction": (0.3, 0.3)}).any()


@pytest.mark.slow
def test_the_compiled_engine_holds_and_drops_as_mujoco_does(panda):
    real, compiled = (holds(panda, engine, 48, HARD_CUBES) for engine in ("stock", "compiled"))
    assert 10 < real.sum() < 38 and (real == compiled).sum() >= 46


def test_an_action_moves_the_hand_along_its_axis_and_never_into_the_table():
    table = Object("table", size=(0.8, 1.2, 0.1), position=(0.65, 0), fixed=True)
    task = Lift(Robot("franka_panda/panda.urdf", objects=[table]))
    arm, stride = task.arm, 0.6 * task.arm.workspace.reach * task.robot.step_seconds
    with task.robot.worlds(4, "stock") as worlds:
        episodes = TaskEpisodes(task, worlds)
        episodes.reset(np.arange(4), np.arange(4), {"cube": (0.9, 0.5)})
        assert arm.workspace.level == 0.1 and (episodes.state.objects["cube"].position[:, 2] > 0.11).all()
        actions, places = np.array([(-0.3, 0, 0, 0, 1), (0, 0.3, 0, 0, 1), (0, 0, 0, 0.5, 1), (0, 0, -1, 0, 1)]), []
        for share in (0, 1, 0):
            for _ in range(12):
                episodes.step(actions * share)
            places.append(arm.hand_position(episodes.state))
    np.testing.assert_allclose((places[2] - places[0])[:3], 12 * stride * actions[:3, :3], atol=0.012)
    assert places[2][3, 2] == pytest.approx(0.1 + arm.grasp.inset, abs=0.002)
    assert (arm.hand_axis(episodes.state, 2)[:, 2] < -0.99).all()


def test_tilts_turn_the_hand_about_a_level_axis(panda):
    mode, targets = HandChanges(panda.arm, tilts=True), panda.robot.start_controls[None].astype(np.float32)
    forwards = []
    for _ in range(5):
        forwards.append(rows_of(panda.arm.chain.pose(columns_of(targets[:, :7])).axes[2], targets)[0])
        targets = mode(np.float32([[0, 0, 0, 1, 0, 0, 0]]), targets)
    x, y, z = np.transpose(forwards)
    # The damping of the inverse kinematics takes a little off each of the four steps of 0.075 rad, and bends them.
    assert np.ptp(x) < 0.05 * 0.3 and 0.85 * 0.3 < np.arctan2(y[-1], -z[-1]) - y[0] < 0.3


def test_an_arm_keeps_the_settings_that_its_robot_was_given(on_a_tendon):
    robot = Lift(Robot(on_a_tendon, timestep=0.002, impratio=3), impratio=5).robot
    assert (robot.timestep, robot.substeps, robot.impratio) == (0.002, 10, 5)


def test_columns_are_solved_as_numpy_solves_them():
    random = np.random.default_rng(0)
    factors, right = random.normal(size=(5, 6, 6)), random.normal(size=(5, 6))
    matrices = factors @ factors.swapaxes(1, 2) + np.eye(6)
    found = solved([columns_of(matrices[:, row, : row + 1]) for row in range(6)], columns_of(right))
    np.testing.assert_allclose(np.hstack(found), np.linalg.solve(matrices, right[..., None])[..., 0])


@pytest.mark.parametrize("actions", ["hand", "changes", "targets"])
def test_both_exported_files_give_the_targets_of_training(on_a_tendon, tmp_path, actions):
    env = rlspark.Simulator(Lift, robot=str(on_a_tendon), actions=actions, noise=0)
    policy, live = flapper(env, MLP((16,), "elu")), env.make()
    rlspark.export_onnx(policy, tmp_path / "lift.onnx", env=env)
    rlspark.export_c(policy, tmp_path / "lift.c", env=env)
    session, step = onnxruntime.InferenceSession(tmp_path / "lift.onnx"), library(tmp_path / "lift.c").lift_step
    names = [port.name for port in session.get_inputs()]
    assert names == ["joint_positions", "joint_velocities", "cube_position", "cube_orientation", "goal", "memory"]
    stiffness = np.float64(session.get_modelmeta().custom_metadata_map["joint_stiffness"].split(","))
    assert stiffness[-2:] == pytest.approx([live.task.robot.kp[-2] / 2] * 2)
    memory, c_memory = np.zeros((2, 1, session.get_inputs()[-1].shape[1]), np.float32)
    (observation, _), c_targets = live.reset(seed=0), np.zeros((1, 7), np.float32)
    for _ in range(15):
        state, own = live.episodes.state, live.episodes.own
        raw = state.joint_positions, state.joint_velocities, *state.objects["cube"][:2], own["goal"]
        readings = [np.array(each, np.float32) for each in raw]
        targets, memory = session.run(None, dict(zip(names, [*readings, memory], strict=True)))
        assert call(step, *readings, c_memory, c_targets, c_memory) == 0
        observation, *_ = live.step(policy(observation))
        expected = live.episodes.own["targets"][:, [0, 1, 2, 3, 4, 5, 5]]
        np.testing.assert_allclose([targets, c_targets], [expected] * 2, atol=2e-4, rtol=0)
    assert abs(targets - live.task.robot.start_pose).max() > 0.02


def test_goals_fit_hindsight_replay():
    env = rlspark.Simulator(Lift, goals=True)
    rlspark.SAC(her=True).check(env)
    live = env.make()
    seen = [live.reset(seed=0, options={"goal": goal})[0] for goal in [(0.5, 0, 0.2), (0.4, 0.1, 0.3)]]
    np.testing.assert_array_equal(seen[0]["observation"], seen[1]["observation"])
    for goal, expected in [((0.5, 0, 0.2), -1), (tuple(seen[0]["achieved_goal"]), 0)]:
        live.reset(seed=0, options={"goal": goal})
        observation, reward, *_ = live.step(np.zeros(5))
        assert reward == expected == live.compute_reward(observation["achieved_goal"], observation["desired_goal"], {})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Lift("kuka_iiwa/model.urdf"), "has no gripper on lbr_iiwa_link_6"),
        (lambda: Lift("a1/a1.urdf"), "not one arm that ends in a gripper"),
        (lambda: Lift(size=(0.06, 0.09)), "open by 0.08 m"),
        (lambda: Lift(pose=(0, 0)), "Give one for each of: panda_joint1"),
        (lambda: Lift(pose=(9,) * 7), "is not between"),
        (lambda: Lift(reach=5), "reach=5 is too much"),
        (lambda: Lift(Robot("franka_panda/panda.urdf", objects=[STOOL])), "Give it a level one"),
        (lambda: Lift(fingers="claw"), "Unknown link"),
        (lambda: Lift(carry_wieght=1), "carry_weight"),
        (lambda: Arm(Robot("franka_panda/panda.urdf", base_position=(0, 0, 2))), "cannot point down at the surface"),
    ],
)
def test_what_cannot_lift_is_refused_with_the_fix(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.slow
def test_a_world_plays_the_same_bits_alone_and_in_a_batch(panda):
    actions = np.random.default_rng(0).uniform(-1, 1, (30, 19, 5)) - (0, 0, 0.5, 0, 0)

    def played(rows):
        episodes = TaskEpisodes(panda, panda.robot.worlds(len(rows), "compiled"))
        episodes.reset(np.arange(len(rows)), np.array(rows), {"cube": tuple(panda.arm.workspace.middle)})
        steps = [episodes.step(each[rows]) for each in actions]
        return np.array([np.column_stack([step.rewards, *step.observations.values()]) for step in steps])

    np.testing.assert_array_equal(played([17]), played(list(range(19)))[:, 17:18])
