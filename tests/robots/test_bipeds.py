"""`Walk` and `Track` on a small biped whose names say nothing."""

import numpy as np
import onnxruntime
import pytest

import rlspark
from rlspark import InputError, Robot
from rlspark.policy.network import MLP
from rlspark.tasks.batch import TRAINING_EPISODE
from rlspark.tasks.controller import Controller, find_symmetry
from rlspark.tasks.episodes import TaskEpisodes
from rlspark.tasks.legged import Track, Walk
from tests.robots.files import mjcf
from tests.runs.export.test_controllers import call, flapper, library


def limb(name, place, joints, end):
    bodies, drop = "", place
    for at, (axis, length) in enumerate(joints):
        shape = f'<geom type="capsule" size=".03" fromto="0 0 0 0 0 {-length}"/>' if length else ""
        bodies += f"""<body name="{name}{at}" pos="{drop}"><joint name="{name}{at}" axis="{axis}" range="-2 2"/>{shape}
        <geom size=".02" contype="0" conaffinity="0"/>"""
        drop = f"0 0 {-length}"
    return bodies + end + "</body>" * len(joints)


@pytest.fixture(scope="module")
def biped(tmp_path_factory):
    leg = [("0 0 1", 0), ("1 0 0", 0), ("0 1 0", 0.3), ("0 1 0", 0.3), ("0 1 0", 0)]
    arm = [("0 1 0", 0), ("1 0 0", 0.25), ("0 1 0", 0.25)]
    sole = "".join(f'<geom size=".01" pos="{x} {y} -.05"/>' for x in (-0.06, 0.1) for y in (-0.03, 0.03))
    legs = limb("l", "0 .1 -.1", leg, sole) + limb("r", "0 -.1 -.1", leg, sole)
    arms = limb("a", "0 .22 .3", arm, "") + limb("b", "0 -.22 .3", arm, "")
    return mjcf(
        tmp_path_factory.mktemp("biped"),
        f"""<compiler angle="radian"/><default><joint armature=".02"/></default><worldbody><body pos="0 0 1">
        <freejoint/><geom size=".06"/>{legs}<body pos="0 0 .1"><joint name="w" axis="0 0 1"/>
        <geom type="box" size=".06 .12 .12" pos="0 0 .18"/>{arms}</body></body></worldbody>""",
    )


@pytest.fixture(scope="module")
def walk(biped):
    return Walk(biped)


def test_a_biped_stands_tall_on_flat_feet_and_drives_its_legs_waist_and_shoulders(walk):
    names, pose = walk.robot.joint_names, walk.robot.start_pose
    assert [names[joint] for joint in walk.body.driven] == [*names[:10], "w", "a0", "b0"] and walk.action_size == 13
    assert (
        0.5 < pose[3] < 0.9 and pose[2:5].sum() == pytest.approx(0, abs=2e-3) and walk.gait.halves.tolist() == [1, -1]
    )
    assert Controller(walk).inputs["joint_positions"] == 17 and Walk(walk.robot.path, all_joints=True).action_size == 17
    symmetry = find_symmetry(walk)
    assert symmetry.observation.undoes_itself and len(symmetry.observation.order) == Controller(walk).observer.size
    assert symmetry.actions(np.arange(1, 14)).tolist() == [-6, -7, 8, 9, 10, -1, -2, 3, 4, 5, -11, 13, 12]


def test_shins_strike_each_other_in_training_as_they_do_in_mujoco(walk):
    assert {("l3", "r3"), ("l4", "r3"), ("a2", "l2"), ("b2", "r2")} <= set(walk.body.striking)
    crossing, ends = walk.robot.start_controls.copy(), []
    crossing[[1, 6]] = -0.4, 0.4
    for engine in ("stock", "compiled"):
        with walk.robot.worlds(1, engine) as worlds:
            worlds.reset(base_position=(0, 0, 9))
            state = [worlds.step(crossing) for _ in range(25)][-1]
        ends.append(state.joint_positions[0, [1, 6]])
        assert walk.upright.terms(state)["strike"] < -0.3
    np.testing.assert_allclose(*ends, atol=0.03)
    assert abs(ends[1]).max() < 0.2


@pytest.fixture(scope="module")
def frames(walk):
    """Two seconds at 30 a second. It leans over one foot, which stays where it is, and turns on it while it waves."""
    times = np.arange(61) / 30
    joints = np.tile(walk.robot.start_pose, (len(times), 1))
    joints[:, 0], joints[:, 11] = 0.7 * times, np.sin(3 * times)
    joints[:, 7:10] += (-0.6, 1.0, -0.6)
    joints[:, 2] -= 0.2 * times
    halves = -0.35 * times, 0.1 * times
    (cy, cp), (sy, sp) = np.cos(halves), np.sin(halves)
    quaternions = np.column_stack([sy * sp, cy * sp, sy * cp, cy * cp])
    with walk.robot.worlds(len(times), "stock") as worlds:
        state = worlds.reset(joint_positions=joints, base_orientation=quaternions)
    foot = state.link_positions[:, walk.body.feet[0]]
    return np.hstack([state.base_position - foot + foot[0], quaternions, joints])


def as_csv(path, rows, header=(), separator=",", title="", encoding="utf-8", point="."):
    lines = [separator.join(f"{x:.6f}".replace(".", point) for x in row) for row in rows]
    path.write_text(title + "\r\n".join([*[separator.join(header)] * bool(header), *lines, "", ""]), encoding)
    return path


@pytest.fixture(scope="module")
def track(biped, frames):
    return Track(biped, as_csv(biped.with_name("wave.csv"), frames), fps=30, noise=0)


def test_a_clip_is_resampled_to_the_control_rate(track, frames):
    reference = track.reference
    assert track.last_frame == 100
    np.testing.assert_allclose(reference.joint_positions[::5], frames[::3, 7:], atol=1e-4)
    np.testing.assert_allclose(reference.base_angular_velocity[:, 2], -0.7 * np.cos(np.arange(101) / 250), atol=0.01)
    np.testing.assert_allclose(reference.clearances[:, 0], 0, atol=0.01)


def test_a_clip_as_people_save_it_is_the_same_clip(track, biped, frames, tmp_path):
    names, times = track.robot.joint_names, np.arange(len(frames))[:, None] / 30
    wxyz = frames[:, [0, 1, 2, 6, 3, 4, 5, *range(7, 24)]]
    shuffled = ["Time (s)", "x", "y", "z", "qw", "qx", "qy", "qz", *(name.upper() for name in names[::-1])]
    np.savez(tmp_path / "a.npz", qpos=wxyz, fps=30)
    np.savez(tmp_path / "b.npz", root_pos=frames[:, :3], root_rot=frames[:, 3:7], dof_pos=frames[:, 7:], fps=[30])
    np.savez(
        tmp_path / "c.npz", body_pos_w=wxyz[:, None, :3], body_quat_w=wxyz[:, None, 3:7], joint_pos=wxyz[:, 7:], fps=30
    )
    base = "x", "y", "z", "qx", "qy", "qz", "qw"
    files = [
        *tmp_path.glob("*.npz"),
        as_csv(
            tmp_path / "wave_30Hz.csv", frames, separator=";", point=",", title="Wave; take 2\n\n", encoding="utf-16"
        ),
        as_csv(tmp_path / "wave 30fps.txt", frames, separator="  ", encoding="utf-8-sig"),
        as_csv(tmp_path / "named.csv", np.hstack([times, wxyz[:, :7], wxyz[:, :6:-1]]), shuffled, separator="\t"),
        as_csv(tmp_path / "ms.csv", np.hstack([(times * 1000).round(), frames]), ["# time_ms", *base, *names]),
        as_csv(tmp_path / "pandas_30.0fps.csv", np.hstack([times * 30, frames]), ["", *map(str, range(24))]),
        as_csv(tmp_path / "back_30hz.csv", frames[:, ::-1], [*base, *names][::-1], separator=",,"),
    ]
    for file in files:
        for found, expected in zip(Track(biped, file).reference, track.reference, strict=True):
            np.testing.assert_allclose(found, expected, atol=2e-3, err_msg=file.name)


@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        (lambda rows: rows[:, :-2], {"fps": 30}, "has 15 joints, and toy.xml has 17"),
        (lambda rows: np.hstack([rows[:, :7], np.degrees(rows[:, 7:])]), {"fps": 30}, "past its limit.*in radians"),
        (lambda rows: rows, {}, "Give fps"),
        (lambda rows: rows, {"fps": 3000}, "rate of 3000 frames a second"),
        (lambda rows: rows[:, [0, 1, 2, 6, 3, 4, 5, *range(7, 24)]], {"fps": 30}, "Give quaternions=wxyz"),
        (lambda rows: rows, {"fps": 30, "quaternions": "wxyz"}, "Give quaternions=xyzw"),
        (lambda rows: rows[:, [3, 4, 5, 6, 0, 1, 2, *range(7, 24)]], {"fps": 30}, "no unit quaternion"),
        (lambda rows: rows + np.eye(24)[2], {"fps": 30}, "above the floor"),
        (lambda rows: np.where(rows == rows[9, 7], np.nan, rows), {"fps": 30}, "Frame 9 "),
        (lambda rows: rows, {"fps": 30, "start": 1, "seconds": 5}, "lasts 2 s"),
    ],
)
def test_a_wrong_clip_is_refused_with_its_cause(biped, frames, tmp_path, change, keywords, message):
    with pytest.raises(InputError, match=message):
        Track(biped, as_csv(tmp_path / "clip.csv", change(frames)), **keywords)


def test_a_frame_with_a_spreadsheets_error_is_not_passed_over(biped, frames, tmp_path):
    file = as_csv(tmp_path / "wave_30hz.csv", frames)
    file.write_text(file.read_text() + ",".join(["#DIV/0!", *"0" * 23]))
    with pytest.raises(InputError, match="line 63: '#DIV/0!' is no number"):
        Track(biped, file)


def test_keywords_say_what_a_file_leaves_open(track, biped, frames, tmp_path):
    file, names = tmp_path / "from120hz_to_30hz.npz", track.robot.joint_names
    np.savez(file, root_pos=frames[:, :3], root_rot=frames[:, [6, 3, 4, 5]], dof_pos=frames[:, :6:-1])
    with pytest.raises(InputError, match="does not give one rate"):
        Track(biped, file)
    reference = Track(biped, file, fps=30, quaternions="wxyz", joints=",".join(names[::-1])).reference
    for found, expected in zip(reference, track.reference, strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-3)


def test_a_rate_that_the_file_contradicts_is_refused(biped, frames, tmp_path):
    with pytest.raises(InputError, match="its rate is 60 frames a second, not fps=30"):
        Track(biped, as_csv(tmp_path / "take_60hz.csv", frames), fps=30)


def test_episodes_start_on_the_clip_at_random_frames_and_succeed_at_its_end(track):
    with track.robot.worlds(48, "stock") as worlds:
        episodes = TaskEpisodes(track, worlds)
        assert not episodes.own["frames"].any()  # An evaluation plays the whole clip.
        episodes.reset(np.arange(48), np.arange(48), {TRAINING_EPISODE: "first"})
        first = episodes.own["frames"].copy()
        np.testing.assert_allclose(episodes.state.joint_positions, track.reference.joint_positions[first], atol=1e-6)
        episodes.own["frames"][first > 90] = 99
        step = episodes.step(np.zeros((48, track.action_size)))
    assert first.min() < 10 and first.max() > 90 and step.info["joint_error"][first <= 90].max() < 0.05
    assert (step.info["is_success"] == (first > 90)).all() and (step.terminated == (first > 90)).all()


def test_the_clip_is_inside_both_exported_files(biped, track, tmp_path):
    env = rlspark.Simulator(
        Track, robot=str(biped), clip=str(biped.with_name("wave.csv")), fps=30, noise=0, seconds=0.2
    )
    policy, live = flapper(env, MLP((16,), "elu")), env.make()
    rlspark.export_onnx(policy, tmp_path / "wave.onnx", env=env)
    rlspark.export_c(policy, tmp_path / "wave.c", env=env)
    session, step = onnxruntime.InferenceSession(tmp_path / "wave.onnx"), library(tmp_path / "wave.c").wave_step
    names = [port.name for port in session.get_inputs()]
    assert names == ["gyro", "gravity", "joint_positions", "joint_velocities", "memory"]
    memory, c_memory = np.zeros((2, 1, session.get_inputs()[-1].shape[1]), np.float32)
    (observation, _), c_targets = live.reset(seed=0), np.zeros((1, 17), np.float32)
    for _ in range(13):  # which is past the clip's end
        state = live.episodes.state
        raw = state.local_angular_velocity, state.down, state.joint_positions, state.joint_velocities
        readings = [np.array(each, np.float32) for each in raw]
        targets, memory = session.run(None, dict(zip(names, [*readings, memory], strict=True)))
        assert call(step, *readings, c_memory, c_targets, c_memory) == 0
        observation, *_ = live.step(policy(observation))
        np.testing.assert_allclose([targets, c_targets], [live.episodes.own["targets"][:, :17]] * 2, atol=1e-4, rtol=0)
    assert memory[0, -1] == 10


@pytest.mark.slow
def test_a_clip_reaches_the_workers_though_its_file_is_gone(rl, biped, frames, tmp_path):
    clip = as_csv(tmp_path / "wave_30hz.csv", frames)
    env = rlspark.Simulator("rlspark.tasks.legged:Track", robot=str(biped), clip=str(clip))
    env.check()
    clip.unlink()
    run = rlspark.train(rl, env, rlspark.PPO(num_envs=64), iterations=2, progress=False)
    assert run.metrics[-1]["steps"] == 2 * 64 * 12


def test_compiled_pairs_need_compiled_contacts(biped):
    with pytest.raises(InputError, match="adds to compiled_contacts"):
        Robot(biped, compiled_pairs=[("l3", "r3")])
