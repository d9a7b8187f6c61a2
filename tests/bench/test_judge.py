from functools import partial

import numpy as np
import pytest

from rlspark.runs.export.graph import Graph, placeholder
from rlspark.runs.export.onnx_file import onnx_bytes
from scripts.bench import judge_controller as judge
from scripts.bench import judge_terrain

# A crate that can tip over, with a rotor whose servo the judge has to turn off.
CRATE = """<mujoco><option timestep="0.005"/><worldbody><geom type="plane" size="0 0 1"/>
<body><freejoint/><geom type="box" size=".1 .1 .2" mass="10"/><body><joint name="rotor" armature="1"/>
<geom size=".01" mass=".001"/></body></body></worldbody>
<actuator><position joint="rotor" kp="900" ctrlrange="-.1 .1" forcerange="-2 2"/></actuator></mujoco>"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a crate, and a controller whose target is the commanded forward speed."""
    folder = tmp_path_factory.mktemp("judge")
    inputs = {"command": placeholder("float32", 3), "memory": placeholder("float32", 1)}
    outputs = {"joint_targets": inputs["command"][:, :1], "next_memory": inputs["memory"]}
    gains = {"joint_stiffness": 1.0, "joint_damping": 0.0, "default_joint_pos": 0.0, "control_period": 0.02}
    graph = Graph(
        inputs,
        outputs,
        list(inputs.values()),
        {"joint_names": ("rotor",), "height_points": np.array([0, 0, 1, 0, 0, 4]), **gains},
    )
    (folder / "crate.onnx").write_bytes(onnx_bytes(graph))
    (folder / "crate.xml").write_text(CRATE)
    return folder


@pytest.fixture(scope="module")
def rig(folder):
    return judge.Rig(folder / "crate.onnx", folder / "crate.xml", None, with_visuals=False)


def test_torques_arrive_after_their_delay_and_within_the_files_limit(rig):
    commands = np.tile([[1.0, 0, 0], [1, 0, 0], [1, 0, 0], [50, 0, 0]], (2, 1, 1))
    *_, (batch, _) = judge.play(rig, judge.Episodes(commands, delays=np.array([0, 0.005, 0.03, 0])))
    np.testing.assert_allclose(batch.qvel[:, 6], [0.04, 0.035, 0.01, 0.08], rtol=0.01)


def test_a_crate_follows_no_command_and_falls_only_when_pushed_hard(rig):
    for row in judge.tracking(rig, judge.Trial())[:8]:
        assert row["speed_error"] == pytest.approx(np.linalg.norm(row["command"]), abs=0.02) and not row["fell"]
    assert judge.standing(rig, 0) == {"foot_steps": 0, "drift": pytest.approx(0, abs=1e-3), "fell": False}
    assert not judge.falls(rig, judge.Trial(push=0.1), 6, seconds=5, seed=0)
    assert len(judge.falls(rig, judge.Trial(push=6), 6, seconds=5, seed=0)) >= 4


@pytest.mark.parametrize(
    ("build", "least", "most"),
    [
        (partial(judge_terrain.stairs, 0.18), 3 * 0.18, 5 * 0.18),
        (partial(judge_terrain.stairs, -0.18), -5 * 0.18, -3 * 0.18),
        (partial(judge_terrain.slope, 25), 0.41, 0.43),
        (partial(judge_terrain.slope, -25), -0.43, -0.41),
        (partial(judge_terrain.roughness, 0.08), 0.001, 0.08),
    ],
)
def test_a_scan_shows_the_course_ahead_and_a_crate_never_crosses_it(folder, build, least, most):
    given = judge_terrain.Conditions(folder / "crate.onnx", folder / "crate.xml", 0.02, steers=False, randomise=False)
    trials = judge_terrain.Trials(given, build, 1, (0,))
    qpos = trials.rig.start[None].copy()
    qpos[0, 0] = -0.1
    here, ahead, off_the_course = trials.rig.scan(qpos)[0]
    assert least - 1e-6 <= here - ahead <= most + 1e-6 and off_the_course == pytest.approx(0.2)
    assert list(trials.moments()) and trials.outcomes.tolist() == ["late"]
