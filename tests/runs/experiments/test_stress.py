import json
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image

import rlspark
from rlspark import InlineContext, InputError, Robot, RobotTask
from rlspark.cli import shared
from rlspark.cli.main import main
from rlspark.policy.normaliser import Normaliser
from rlspark.runs.reports.stress_report import Axis, Score, StressReport, Trial

# A slab of 10 kg, whose friction of 0.3 holds it on a slope of 0.1. Its rotor touches nothing.
SLAB = """<mujoco><option timestep="0.01" gravity="1 0 -10"/><default><geom friction="0.3"/></default>
<worldbody><geom type="plane" size="0 0 1"/><body pos="0 0 .02">{joint}<geom type="box" size=".2 .2 .02" mass="9.99"/>
<body><joint name="rotor" armature=".1"/><geom size=".01" mass=".01"/></body></body></worldbody>
<actuator><position joint="rotor" kp="5"/></actuator></mujoco>"""


class Stay(RobotTask):
    def __init__(self, robot):
        self.robot = Robot(robot, substeps=2)

    def observe(self, state):
        return np.hstack([state.joint_positions, state.base_position])

    def reward(self, state, actions):
        return {"alive": 1.0}

    def terminated(self, state):
        return np.abs(state.base_velocity[:, :2]).max(axis=1) > 0.1


class Turn(Stay):
    """It succeeds if its rotor has begun to turn within three steps."""

    max_episode_steps = 3

    def terminated(self, state):
        return state.joint_positions[:, 0] > 1e-4

    def info(self, state):
        return {"is_success": self.terminated(state)}


def slab(folder, task, joint="<freejoint/>"):
    (folder / "slab.xml").write_text(SLAB.format(joint=joint))
    return rlspark.Simulator(task, robot=str(folder / "slab.xml"))


def test_a_slab_slides_once_its_friction_is_below_the_slope(tmp_path):
    report = rlspark.stress_test(InlineContext(), slab(tmp_path, Stay), lambda _: [1.0], episodes=3, seconds=0.5)
    axes = report.to_dict()["axes"]
    assert [(each["level"], each["fall_rate"]) for each in axes["friction"]] == [(0.1, 1), (0.2, 1), (0.4, 0), (2, 0)]
    assert [each["level"] for each in axes["payload"]] == [2, 4, 7, 10]
    assert not any(each["fails"] for each in axes["delay"] + axes["payload"])
    assert report.summary.startswith("The policy first fails at friction 0.2 x (falls in 3 of 3)")


class Diverge(Stay):
    def observe(self, state):
        return np.where(np.abs(state.base_velocity) > 0.1, np.nan, state.base_velocity)

    def terminated(self, state):
        return np.zeros(len(state), bool)


def test_a_simulation_that_diverges_under_stress_is_a_fall(tmp_path):
    env = slab(tmp_path, Diverge)
    report = rlspark.stress_test(InlineContext(), env, lambda _: [0.0], episodes=1, seconds=0.5)
    assert "first fails at friction 0.2 x (falls in 1 of 1)" in report.summary


def test_the_command_leaves_out_what_cannot_matter_to_a_fixed_arm(tmp_path, monkeypatch, capsys):
    env = slab(tmp_path, Turn, joint="")
    layers = [(np.zeros((4, 1), np.float32), np.ones(1, np.float32))]
    rlspark.Policy(layers, "relu", Normaliser.empty(4), env.observations, env.actions).save(tmp_path / "policy.npz")
    monkeypatch.setattr(shared, "open_context", lambda _: nullcontext(InlineContext()))
    words = ["stress-test", str(tmp_path / "policy.npz"), "--env", f"{__file__}:Turn", "--episodes", "1", "--json"]
    assert main([*words, "--env-arg", f"robot={tmp_path / 'slab.xml'}"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert set(report["left_out"]) == {"payload", "push", "friction"}
    assert [each["success_rate"] for each in report["axes"]["delay"]] == [1, 1, 0, 0]
    assert report["nominal"]["fall_rate"] == 0
    assert report["summary"] == "The policy first fails at delay 0.06 s (succeeds in 0 of 1)."
    assert Image.open(tmp_path / "stress.png").width > 500


@pytest.mark.parametrize(
    ("at_rest", "pushed", "summary"),
    [
        ([-10, -10], [-12, -12], "fails at none"),
        ([-10, -10], [-14, -15], r"push 1 m/s (return -14.5)"),
        ([1, -1], [-3, 2], "fails at none"),
        ([None, 5], [None, 5], "fails even at rest (falls in 1 of 2)."),
        ([None, 5], [None, None], "and is worse at push 1 m/s (falls in 2 of 2)"),
    ],
)
def test_a_level_fails_by_falls_or_by_a_clear_loss_of_return(at_rest, pushed, summary):
    def trials(returns):
        return [Trial(each or 0, fell=each is None, succeeded=None, ending=0) for each in returns]

    scores = [Score(Axis("push", "m/s", 0, [1]), 1, trials(pushed))]
    assert summary in str(StressReport(Score(None, 0, trials(at_rest)), scores, {}, 1, can_fall=True))


def test_an_environment_with_no_robot_is_refused():
    with pytest.raises(InputError, match="evaluate_grid"):
        rlspark.stress_test(InlineContext(), "CartPole-v1", lambda _: 0)
