import json
import subprocess
import sys
from contextlib import nullcontext

import pytest

import rlspark
from rlspark.cli import shared
from rlspark.cli.main import main
from rlspark.deeprm import ENV_ID, DeepRM
from rlspark.deeprm.learning import reinforce
from rlspark.runtime.inline import InlineContext

# A long job, a wide one that waits for it, a short one that fits beside it, and one more after a long gap.
LOG = "arrival,duration,cpu\n0,4,3\n1,2,4\n1,1,1\n900000,2,1\n"


@pytest.mark.slow
def test_a_run_is_compared_on_a_log_and_drawn(tmp_path, capsys):
    (log := tmp_path / "jobs.csv").write_text(LOG)
    env = rlspark.Simulator(ENV_ID, resources=1, slots=1, ticks=10)
    folder = tmp_path / "run"
    rlspark.train(InlineContext(), env, DeepRM(jobsets=8), iterations=2, out=folder, progress=False)

    assert main(["deeprm", "compare", str(folder), "--trace", str(log), "--json", "--figures", str(folder)]) == 0
    out, err = capsys.readouterr()
    result = json.loads(out)
    assert list(result) == ["sjf", "packer", "tetris", "hold_back", "random", "fcfs", "easy", "learned"]
    # The run has one slot, and EASY still finds the short job behind the wide one.
    assert (result["fcfs"], result["easy"]) == ((1 + 2.5 + 6 + 1) / 4, (1 + 2.5 + 1 + 1) / 4)
    assert "0 skipped. 0 clipped" in err
    for figure in ("learning.png", "slowdown_cdf.png", "load.png"):
        assert (folder / figure).read_bytes().startswith(b"\x89PNG")

    assert main(["deeprm", "compare", str(folder), "--trace", str(log), "--replay", "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)) == ["fcfs", "easy", "sjf", "learned"]

    assert main(["deeprm", "compare", str(folder), "--resources", "2"]) == 2
    assert "trained with resources=1" in capsys.readouterr().err


@pytest.mark.slow
def test_a_replay_run_resumes_and_is_compared_with_its_own_flags(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shared, "open_context", lambda arguments: nullcontext(InlineContext()))
    monkeypatch.setattr("rlspark.runs.training.draw_curves", lambda *args, **kwargs: b"")
    (tmp_path / "jobs.csv").write_text("arrival,duration,cpu,requested_time\n" + "0,20,1,90\n0,60,1,60\n" * 4)
    words = "train --trace jobs.csv --replay --estimates --holdout 0.5 --window 2 --max-wait 600 --iterations 1"
    assert main(["deeprm", *words.split()]) == 0
    assert main(["deeprm", "train", "--resume", "--iterations", "2"]) == 0
    assert rlspark.load_policy("runs/deeprm").max_wait == 600
    capsys.readouterr()

    for flags, sjf in (([], (4 + 1) / 2), (["--no-estimates"], (1 + 80 / 60) / 2)):
        assert main(["deeprm", "compare", "runs/deeprm", "--json", *flags]) == 0
        assert json.loads(capsys.readouterr().out)["sjf"] == pytest.approx(sjf)
    assert main(["deeprm", "compare", "runs/deeprm"]) == 0
    assert "4 jobs in 2 job sets, by their requested times" in capsys.readouterr().out
    assert (tmp_path / "runs/deeprm/replay.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --rate 7", "from 0 to 1"),
        ("train --rate 0", "nothing to learn"),
        ("train --preset papr", "Did you mean 'paper'"),
        ("train --set hiden=3", "Did you mean 'hidden'"),
        ("train --trace jobs.csv --holdout 1", "left to train on"),
        ("train --trace missing.csv", "does not exist"),
        ("compare --trace jobs.csv --rate 0.5", "cannot go with --trace"),
        ("compare --trace jobs.csv --capacity 4,4", "has 2 numbers"),
        ("compare --tick 60", "Name one with --trace"),
        ("compare --replay", "needs a job log"),
        ("compare --trace jobs.csv --estimates", "needs --replay"),
        ("compare --trace jobs.csv --replay --estimates", "no requested times"),
        ("compare --trace jobs.csv --replay --tick 60", "is for ticks"),
        ("compare --trace jobs.csv --timezone Mars", "such as Europe/Berlin"),
        ("train --trace jobs.csv --max-wait 60", "needs --replay"),
        ("train --trace jobs.csv --replay --max-wait 0", "above 0"),
        ("train --trace jobs.csv --replay --holdout 1", "left to train on"),
        ("compare nowhere", "not a run folder"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs.csv").write_text(LOG)
    assert main(["deeprm", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


def test_a_changed_log_is_refused_before_spark_starts(tmp_path, monkeypatch, capsys):
    (log := tmp_path / "jobs.csv").write_text(LOG)
    command = ["deeprm", "train", "--trace", str(log), "--out", str(tmp_path / "run"), "--resume", "--iterations"]
    monkeypatch.setattr(DeepRM, "step", lambda self, rl, state: (state, {"steps": 1}))
    monkeypatch.setattr(shared, "open_context", lambda arguments: nullcontext(InlineContext()))
    assert main([*command, "1"]) == 0

    log.write_text(LOG + "900001,1,1\n")
    reinforce._scenario.cache_clear()  # as in a new process
    monkeypatch.setattr(shared, "open_context", lambda arguments: pytest.fail("Spark started"))
    assert main([*command, "2"]) == 2
    assert "has changed" in capsys.readouterr().err
    assert rlspark.load_run(tmp_path / "run").stop_reason == "iterations"


@pytest.mark.scores
@pytest.mark.timeout(1800)
def test_the_default_preset_beats_the_paper_and_every_heuristic(tmp_path):
    def command(*words):
        line = [sys.executable, "-m", "rlspark", "deeprm", *words]
        return subprocess.run(line, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout

    command("train")
    for rate, paper in (("0.3", 2.2), ("0.7", 2.4), ("1.0", 4.8)):
        result = json.loads(command("compare", "runs/deeprm", "--rate", rate, "--json"))
        assert result.pop("learned") < min(paper, *result.values())
