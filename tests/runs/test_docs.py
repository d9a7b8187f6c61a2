import json
import os
import re
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest
from PIL import Image

import rlspark

PAGES = ["training", "own-environment", "resuming", "sweeps", "analysis", "deployment", "notebooks"]
PAGES += ["sac", "tables", "tracking"]
# How much more than doing nothing a policy has to earn, by a part of its environment's name. Each is far past chance.
MARGINS = {"CartPole": 100, "Pendulum-v1": 600, "InvertedPendulum": 400, "Sled": 10, "robot.py": 10, "Balance": 10}
MARGINS |= {"Reach": 30, "a1:Walk": 500, "Hopper": 50, "Nudge": 30, "legged:Walk": 500, "Crouch": 30}
MARGINS |= {"Walker2D": 1500}  # it earns 1,000 by standing still


def follow(names, folder, pytestconfig, variables=()):
    pages = [pytestconfig.rootpath / "docs" / f"{name}.md" for name in names]  # an absolute name stays as it is
    command = [sys.executable, Path(__file__).with_name("follow_docs.py"), *pages]
    done = subprocess.run(command, cwd=folder, env=os.environ | dict(variables), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    check_learning(json.loads((folder / "scores.json").read_text()))
    return done


def check_learning(scores):
    """A sweep or a search tries poor settings too, so the best of an example's runs of one kind counts."""
    gains = {}
    for each in scores:
        gains.setdefault((each["example"], each["method"], each["env"]), []).append(each["trained"] - each["idle"])
    print(*(f"{kind}: {max(found):+.1f}" for kind, found in gains.items()), sep="\n")
    assert gains
    for (example, method, env), found in gains.items():
        margin = max(margin for name, margin in MARGINS.items() if name in env)
        assert max(found) > margin, f"In {example}, {method} on {env} earns {max(found):+.1f} over doing nothing."


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_tutorial_leads_from_a_file_to_two_controllers(tmp_path, pytestconfig):
    text = (pytestconfig.rootpath / "docs/tutorial.md").read_text()
    # The page's robot is a download, so the test takes the one that the page offers in its place.
    changes = {
        "unitree_go2/scene.xml": "a1/a1.urdf",
        "--out runs/go2": "--out runs/go2 --steps 2M",
        "stress-test runs/go2": "stress-test runs/go2 --episodes 1 --seconds 2",
    }
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "tutorial.md").write_text(text)
    done = follow([tmp_path / "tutorial"], tmp_path, pytestconfig)
    assert "The engines agree." in done.stdout and "at rest" in done.stdout
    assert all((tmp_path / name).exists() for name in ("speed.png", "runs/go2/stress.png", "walk.c"))
    assert rlspark.load_run(tmp_path / "runs/crouch").metrics[-1]["success_rate"] > 0.8
    for name in ("walk.onnx", "crouch.onnx"):
        assert onnxruntime.InferenceSession(tmp_path / name).get_outputs()[0].name == "joint_targets"


@pytest.mark.slow
def test_a_robot_of_ones_own_trains_and_the_arm_reaches_onnx(tmp_path, pytestconfig):
    follow(["robots", "robot-tasks", "sim-to-real", "arms"], tmp_path, pytestconfig)
    assert rlspark.load_run(tmp_path / "runs/balance").metrics[-1]["mean_length"] > 150
    assert rlspark.load_run(tmp_path / "runs/arm").metrics[-1]["curriculum_level"] == 1
    inputs = onnxruntime.InferenceSession(tmp_path / "arm.onnx").get_inputs()
    assert [each.name for each in inputs] == ["observation.sensors"]


@pytest.mark.slow
def test_the_examples_run_on_separate_executors(tmp_path, s3_environment, pytestconfig):
    done = follow(PAGES, tmp_path, pytestconfig, s3_environment)
    scores = json.loads(done.stdout.splitlines()[1])
    assert scores["episodes"] == 5 and scores["mean_return"] > 50
    assert rlspark.load_run(tmp_path / "runs/tuned").stop_reason == "target_return"
    configured = rlspark.load_run(tmp_path / "runs/pendulum")
    assert configured.metrics[-1]["steps"] < 20_000 and configured.env.kwargs == {"reset_noise_scale": 0.05}
    assert rlspark.load_run(tmp_path / "runs/sled").env.kwargs == {"mass": 2}
    assert len(list(tmp_path.glob("runs/rates/learning_rate=*/seed-*/policy.npz"))) == 4
    assert (tmp_path / "robustness.parquet/_SUCCESS").exists()
    assert Image.open(tmp_path / "cartpole.gif").n_frames > 10


@pytest.mark.scores
@pytest.mark.parametrize("name", ["robots", "ppo", "evolution", "tracking", "containers", "clusters"])
def test_the_commands_that_train_at_full_length_learn(name, tmp_path, pytestconfig):
    text = (pytestconfig.rootpath / "docs" / f"{name}.md").read_text()
    commands = re.findall(r"^(?:scripts/launch .*)?(rlspark train .*)", text, re.MULTILINE)
    here = (re.sub(r" --(master|mlflow) \S+", "", command) for command in commands)
    (tmp_path / f"{name}.md").write_text("\n".join(["```sh", *here, "```"]))
    follow([tmp_path / name], tmp_path, pytestconfig)
