"""What users stored with each release opens and resumes: their run folders, policies and tables."""

import json
import shutil
from contextlib import closing, nullcontext
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import rlspark
from rlspark.cli import shared
from rlspark.cli.main import main
from rlspark.data.folders import read_parquet
from rlspark.runtime.inline import InlineContext

HERE = Path(__file__).parent
FORMATS = ("format1", "format2")
ACTIONS = {each: json.loads((HERE / each / "actions.json").read_text()) for each in FORMATS}
CALLS = {each: import_module(f"tests.release.{each}.calls").RUNS for each in FORMATS}
# These spend seconds on compiling.
SLOW = {"format2": ("a1", "kuka", "ppo-walker", "ppo-gru", "averaging-ppo", "deeprm", "mimic-task")}
RUNS = [
    pytest.param(each, name, marks=[pytest.mark.slow] if name in SLOW.get(each, ()) else [])
    for each in FORMATS
    for name in CALLS[each]
]


@pytest.fixture
def runs(release, tmp_path, monkeypatch):
    """A copy of the release's runs, with the user's files in the working directory."""
    monkeypatch.setattr("rlspark.runs.training.draw_curves", lambda *args, **kwargs: b"")
    monkeypatch.chdir(shutil.copytree(HERE / release, tmp_path / release))
    return Path("runs").resolve()


def assert_continues(before, after):
    assert len(after.metrics) == 3
    for was, now in zip(before.metrics, after.metrics, strict=False):
        np.testing.assert_equal({name: now[name] for name in was}, was)
    assert after.metrics[2]["steps"] > before.metrics[1]["steps"]
    assert after.policy.to_bytes() != before.policy.to_bytes()
    assert after.manifest["seed"] == before.manifest["seed"]
    assert after.manifest["environment"]["kwargs"] == before.manifest["environment"]["kwargs"]
    assert after.manifest["simulator"] == ("pybullet" if after.manifest["task"] else None)
    was, now = before.manifest["algorithm"], after.manifest["algorithm"]
    assert now["name"] == was["name"]
    # A setting that the migrations leave out would take today's default, which may change.
    assert now["settings"].keys() == was["settings"].keys()
    changed = {key for key, value in was["settings"].items() if now["settings"][key] != value}
    for key in changed:
        assert was["format"] == 1
        if key.endswith("drill_steps"):  # it was stored for every environment, and only walkers drilled
            assert now["settings"][key] == 0 and "distance" not in after.env.scoring.fitnesses
        else:
            assert was["settings"][key] in (None, "auto")


@pytest.mark.parametrize(("release", "name"), [(each, name) for each in FORMATS for name in ACTIONS[each]])
def test_a_policy_acts_as_it_did(release, name):
    folder = HERE / release / "runs" / name
    for policy in (rlspark.load_policy(folder), rlspark.load_run(folder).policy):
        for observation, action in ACTIONS[release][name]:
            np.testing.assert_allclose(policy(np.array(observation, np.float32)), action, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(("release", "name"), RUNS)
def test_a_run_plays_and_resumes_with_nothing_but_its_environment(runs, release, name):
    before, (given_env, given_algorithm, _) = rlspark.load_run(runs / name), CALLS[release][name]
    env = given_env if name == "partial" else before.manifest["environment"]["name"]
    played = rlspark.evaluate(
        InlineContext(), env if name == "partial" else before.env, before, episodes=1, max_steps=20
    )
    assert np.isfinite(played.mean_return)
    own = dict.fromkeys(["ppo-own-network", "own-algorithm"], given_algorithm)
    algorithm = {"deeprm": rlspark.deeprm.DeepRM(), **own}.get(name)
    rlspark.train(InlineContext(), env, algorithm, iterations=3, out=runs / name, resume=True, progress=False)
    assert_continues(before, rlspark.load_run(runs / name))


@pytest.mark.parametrize(("release", "name"), RUNS)
def test_the_program_that_wrote_a_run_finds_it_complete(runs, release, name):
    env, algorithm, options = CALLS[release][name]
    run = rlspark.train(InlineContext(), env, algorithm, iterations=2, out=runs / name, resume=True, **options)
    stored = rlspark.load_policy(HERE / release / "runs" / name)
    observation = rlspark.Simulator(env).make().reset(seed=0)[0]
    assert len(run.metrics) == 2
    np.testing.assert_allclose(run.policy(observation), stored(observation), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("release", ["format2"])
def test_a_robot_outside_a_task_keeps_its_simulator_and_step_through_two_resumes(runs):
    for iterations in (3, 4):
        rlspark.train(InlineContext(), "arms.py:Swing", iterations=iterations, out=runs / "own-worlds", resume=True)
        with closing(rlspark.load_run(runs / "own-worlds").env.make()) as env:
            robot = env.worlds.robot
        assert (robot.simulator, robot.timestep, robot.actuator_names) == ("pybullet", 1 / 240, ("shoulder", "elbow"))


@pytest.mark.parametrize("release", ["format2"])
def test_a_run_whose_robot_is_read_with_other_joints_is_refused_and_its_policy_loads(runs):
    arm = Path("arm.xml")
    arm.write_text(
        arm.read_text().replace('<joint name="elbow"', '<joint name="twist" pos=".1 0 0"/><joint name="elbow"')
    )
    with pytest.raises(rlspark.InputError, match=r"Cannot resume.*check-robot"):
        rlspark.train(InlineContext(), "arms.py:Fold", iterations=3, out=runs / "mjcf-task", resume=True)
    assert rlspark.load_policy(runs / "mjcf-task")([0, 0]).shape == (2,)


@pytest.mark.parametrize("folder", ["format1/runs/ppo-discrete", "format2/runs/ppo-gru"])
def test_the_best_policy_is_kept(folder):
    assert rlspark.load_run(HERE / folder).best_policy([0, 0, 0, 0]) in (0, 1)


@pytest.mark.parametrize("release", ["format2"])
def test_a_replay_buffer_comes_back_whole_from_its_pieces(runs):
    stored = np.load(runs / "sac/replay/0-000000000256.npz")["0"]
    run = rlspark.train(InlineContext(), "Pendulum-v1", iterations=2, out=runs / "sac", resume=True)
    ring = run._state.replay
    assert (ring.start, ring.stop) == (0, run.metrics[-1]["steps"])
    assert ring.take(np.arange(256)).tobytes() == stored.tobytes()


def test_a_table_of_steps_is_read_whole(rl):
    steps = read_parquet(rl, HERE / "format2/steps").collect()
    assert sorted((row.episode, row.step) for row in steps) == [(n, step) for n in range(2) for step in range(10)]
    teacher = rlspark.load_policy(HERE / "format2/runs/es")
    for row in steps:
        np.testing.assert_allclose(teacher(np.array(row.observation, np.float32)), row.action, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("release", FORMATS)
def test_the_sweep_plots_and_resumes(runs, release):
    before = [rlspark.load_run(runs / name) for name in ACTIONS[release] if name.startswith("sweep")]
    assert rlspark.plot(runs / "sweep").kind == "png"
    grid = {"settings": {"sigma": [0.1, 0.2]}, "env_args": {"g": [9.0]}, "seeds": [1], "concurrency": 1}
    swept = rlspark.sweep(InlineContext(), "Pendulum-v1", **grid, iterations=3, out=runs / "sweep", resume=True)
    for pair in zip(before, swept, strict=True):
        assert_continues(*pair)


@pytest.mark.parametrize("release", ["format1"])
def test_the_deeprm_command_resumes_with_no_flags(runs, monkeypatch, capfd):
    monkeypatch.setattr(shared, "open_context", lambda *args, **kwargs: nullcontext(InlineContext()))
    before, command = rlspark.load_run(runs / "deeprm"), ["deeprm", "train", "--out", str(runs / "deeprm"), "--resume"]
    for change in (["--rate", "0.7"], ["--seed", "0"], ["--set", "hidden=16"], ["--preset", "paper"]):
        assert main([*command, *change]) == 2
        assert "Cannot resume" in capfd.readouterr().err
    assert main([*command, "--iterations", "3"]) == 0
    assert_continues(before, rlspark.load_run(runs / "deeprm"))
