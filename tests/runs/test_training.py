import csv
import json
import os
import signal
import struct
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

import rlspark
from rlspark.errors import InputError
from rlspark.runs.reports.plots import group_by_setting
from rlspark.runs.selection import EVALUATION_SEED
from tests.runs.toys import Reach, Wander, contents, timeless


@pytest.fixture
def train(inline, tmp_path):
    def train(algorithm=None, env=Reach, **options):
        return rlspark.train(inline, env, algorithm or Wander(), **{"steps": 100, "out": tmp_path, **options})

    return train


def test_a_run_fills_its_folder(train, tmp_path, real_curves, capsys):
    run = train(steps=25)
    rows = list(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))
    assert list(rows[0]) == ["iteration", "steps", "seconds", "mean_return", "norm"]
    assert [(row["iteration"], row["steps"]) for row in rows] == [("1", "10"), ("2", "20"), ("3", "30")]
    assert rlspark.load_policy(tmp_path).to_bytes() == run.policy.to_bytes()
    assert Image.open(tmp_path / "curve.png").format == "PNG"
    loaded = rlspark.load_run(tmp_path)
    assert (loaded.metrics, loaded.stop_reason, loaded.env.name) == (run.metrics, "steps", "Reach")
    printed = capsys.readouterr()
    assert not printed.out and "30/25 steps" in printed.err and "steps/s" in printed.err


def test_resume_starts_continues_and_then_does_nothing(train, tmp_path):
    unbroken = train(out=None)
    train(steps=40, resume=True)
    resumed = train(resume=True)
    assert resumed.policy.to_bytes() == unbroken.policy.to_bytes()
    assert timeless(resumed.metrics) == timeless(unbroken.metrics)
    stamps = {name: (tmp_path / name).stat().st_mtime_ns for name in contents(tmp_path)}
    assert train(resume=True).metrics == resumed.metrics
    assert stamps == {name: (tmp_path / name).stat().st_mtime_ns for name in contents(tmp_path)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resume": False}, "already holds a run"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"algorithm": Wander(scale=0.2)}, "scale was 0.1 and is now 0.2"),
        ({"env": rlspark.Simulator(Reach, target=1)}, "env.target was not set and is now 1"),
        ({"env": "CartPole-v1"}, "environment was Reach and is now CartPole-v1"),
    ],
)
def test_a_changed_run_is_refused_by_name(train, tmp_path, options, message):
    train()
    before = contents(tmp_path)
    with pytest.raises(InputError, match=message):
        train(**{"steps": 200, "resume": True, **options})
    assert contents(tmp_path) == before


def flip_a_weight(content):
    at = content.rindex(b"\x93NUMPY") + 130
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize("resume", [True, False])
@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("run.json", lambda content: content[:40], "run.json is damaged"),
        ("run.json", lambda content: b"[]", "run.json is damaged"),
        ("run.json", lambda content: content.replace(b'"format": ', b'"format": 9'), "Upgrade rlspark"),
        ("run.json", None, "no run.json"),
        ("checkpoint.npz", None, "no checkpoint.npz"),
        ("checkpoint.npz", lambda content: content[:-50], "checkpoint.npz is damaged"),
        ("checkpoint.npz", lambda content: b"", "checkpoint.npz is damaged"),
        ("checkpoint.npz", flip_a_weight, "checkpoint.npz is damaged"),
    ],
)
def test_a_damaged_folder_is_refused_and_left_alone(train, tmp_path, file, damage, message, resume):
    train()
    path = tmp_path / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    before = contents(tmp_path)
    with pytest.raises(InputError, match=message if resume else None):
        train(steps=200, resume=resume)
    assert contents(tmp_path) == before


def test_resume_restores_the_copies_of_the_checkpoint(train, tmp_path):
    train()
    before = contents(tmp_path)
    (tmp_path / "policy.npz").unlink()
    (tmp_path / "curve.png").unlink()
    (tmp_path / "metrics.csv").write_text("iteration\n")
    train(resume=True)
    assert contents(tmp_path) == before


def test_two_runs_cannot_write_one_folder(train):
    def intrude(record):
        with pytest.raises(InputError, match="Another run is writing"):
            train(resume=True)
        return False

    assert train(callback=intrude).stop_reason == "callback"


def test_an_error_keeps_the_last_good_iteration(train, tmp_path):
    with pytest.raises(ArithmeticError):
        train(Wander(fail_at=4))
    run = rlspark.load_run(tmp_path)
    assert (len(run.metrics), run.stop_reason) == (3, "error")
    assert run.policy.to_bytes() == train(steps=30, out=None).policy.to_bytes()


def test_a_run_that_never_stepped_leaves_its_folder_free(train):
    with pytest.raises(ArithmeticError):
        train(Wander(fail_at=1))
    assert train().stop_reason == "steps"


@pytest.mark.parametrize(("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_checkpoints_first(train, tmp_path, number, raised):
    previous = signal.signal(number, signal.SIG_DFL)
    try:
        with pytest.raises(raised):
            train(callback=lambda record: os.kill(os.getpid(), number) if record["iteration"] == 7 else None)
        assert signal.getsignal(number) == signal.SIG_DFL
    finally:
        signal.signal(number, previous)
    run = rlspark.load_run(tmp_path)
    assert (len(run.metrics), run.stop_reason) == (7, "interrupted")


@pytest.mark.parametrize(
    ("options", "reason", "iterations"),
    [
        ({"target_return": 3}, "target_return", 3),
        ({"max_seconds": 0}, "max_seconds", 1),
        ({"callback": lambda record: np.float64(record["steps"]) < 40}, "callback", 4),
        ({"callback": lambda record: 0}, "steps", 10),
        ({"steps": None, "iterations": 6}, "iterations", 6),
        ({"steps": 1e2}, "steps", 10),
    ],
)
def test_stops(train, options, reason, iterations):
    run = train(**options)
    assert (run.stop_reason, len(run.metrics)) == (reason, iterations)


def test_a_reached_target_is_not_resumed(train):
    train(target_return=3)
    assert len(train(target_return=3, resume=True).metrics) == 3


def test_the_best_policy_survives_a_resume(train, inline, tmp_path):
    train(steps=200, eval_every=20, eval_episodes=3)
    run = train(steps=400, eval_every=20, eval_episodes=3, resume=True)
    scores = [record["eval_return"] for record in run.metrics if "eval_return" in record]
    assert len(scores) == 20 and max(scores) > scores[-1]
    best = rlspark.evaluate(inline, Reach, tmp_path / "best_policy.npz", episodes=3, seed=EVALUATION_SEED)
    assert best.mean_return == max(scores)


def test_init_from_starts_at_the_given_weights(train, tmp_path):
    first = train()
    second = train(Wander(scale=0), out=None, init_from=tmp_path)
    assert second.policy.to_bytes() == first.policy.to_bytes()
    with pytest.raises(InputError, match="CartPole-v1 gives"):
        train(env="CartPole-v1", out=None, init_from=first)
    with pytest.raises(InputError, match="a policy with weights"):
        train(out=None, init_from=abs)


def test_tensorboard_gets_every_iteration(train, tmp_path):
    from tensorboardX.proto.event_pb2 import Event

    train(steps=20, tensorboard=True)
    train(steps=40, tensorboard=True, resume=True)
    points = []
    for path in (tmp_path / "tensorboard").iterdir():
        content = path.read_bytes()
        while content:
            (size,) = struct.unpack_from("Q", content)
            event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
            points += [(event.step, value.simple_value) for value in event.summary.value if value.tag == "mean_return"]
    assert sorted(points) == [(10, 1), (20, 2), (30, 3), (40, 4)]


def test_arguments_are_recorded_and_secrets_are_not(train, tmp_path):
    train(env=rlspark.Simulator(Reach, api_token="hunter2", extra={"feed": "ftp://me:hunter2@host"}))
    assert not any(b"hunter2" in content for content in contents(tmp_path).values())
    with pytest.raises(InputError, match="--env-arg api_token"):
        _ = rlspark.load_run(tmp_path).env

    extra = {"range": (0, float("inf")), "gains": np.arange(3, dtype=np.float32)}
    train(env=rlspark.Simulator(Reach, target=0.25, extra=extra), out=tmp_path / "plain")
    np.testing.assert_equal(rlspark.load_run(tmp_path / "plain").env.kwargs, {"target": 0.25, "extra": extra})
    json.loads((tmp_path / "plain/run.json").read_text(), parse_constant=pytest.fail)


def test_a_notebook_shows_names_as_text(train):
    def factory():
        return Reach()

    factory.__name__ = "<script>"
    shown = train(env=factory)._repr_html_()
    assert "&lt;script&gt;" in shown and "data:image/png" in shown


def test_a_policy_may_be_any_function(train, tmp_path):
    class Plain(Wander):
        def policy(self, state):
            return lambda observation: [state["count"]]

    with pytest.warns(UserWarning, match="no policy file"):
        train(Plain(), steps=30)
        assert train(Plain(), resume=True).policy(None) == [10]
    assert not (tmp_path / "policy.npz").exists()
    loaded = rlspark.load_run(tmp_path)
    assert (len(loaded.metrics), loaded.policy, rlspark.plot(tmp_path).kind) == (10, None, "png")
    with pytest.raises(InputError, match=r"has no policy\.npz"):
        train(out=None, init_from=loaded)


@dataclass(frozen=True)
class Forgetful(Wander):
    def step(self, rl, state):
        return state, {"mean_return": 1.0}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps must be a whole number"),
        ({"steps": float("inf")}, "steps must be a whole number"),
        ({"seed": -1}, "seed must be"),
        ({"max_seconds": "long"}, "max_seconds must be a number"),
        ({"target_return": float("nan")}, "target_return must be a number"),
        ({"callback": 3}, "callback must be a function"),
        ({"out": None, "resume": True}, "needs a run folder"),
        ({"out": __file__}, "Cannot use"),
        ({"out": "nowhere://bucket/run"}, "Cannot open"),
        ({"algorithm": Wander}, r"Write Wander\(\)"),
        ({"algorithm": "pop"}, "Unknown algorithm"),
        ({"algorithm": Forgetful()}, r"metrics\['steps'\]"),
    ],
)
def test_bad_input(train, options, message):
    with pytest.raises(InputError, match=message):
        train(**options)


def test_traffic_is_counted_for_each_iteration(rl):
    run = rlspark.train(rl, "CartPole-v1", rlspark.ARS(pairs=2), iterations=3)
    assert all(record["bytes_up"] > 0 and record["bytes_down"] > 0 for record in run.metrics)
    assert sum(record["bytes_up"] for record in run.metrics) <= rl.status().bytes_up


def test_a_setting_does_not_hide_what_has_its_name(train):
    @dataclass(frozen=True)
    class Seeded(Wander):
        seed: int = 0
        algorithm: str = "inner"

    run = train(Seeded())
    assert list(group_by_setting([run])) == ["Seeded"]
    with pytest.raises(InputError, match="the setting seed was 0 and is now 1"):
        train(Seeded(seed=1), resume=True)


def test_a_dict_with_any_keys_is_recorded(train, tmp_path):
    gains = {0: 1.5, (1, 2): "knee", "$": None}
    train(env=rlspark.Simulator(Reach, extra=gains))
    assert rlspark.load_run(tmp_path).env.kwargs == {"extra": gains}
    with pytest.raises(InputError, match=r"env\.extra was"):
        train(env=rlspark.Simulator(Reach, extra=gains | {0: 2.5}), resume=True)


def test_a_connection_string_is_not_recorded(train, tmp_path):
    train(env=rlspark.Simulator(Reach, extra="host=db user=me password=hunter2"))
    assert not any(b"hunter2" in content for content in contents(tmp_path).values())
