"""A resume takes from the run what the caller left out, and refuses only what the caller changed."""

import argparse
import json
import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

import rlspark
from rlspark.errors import InputError
from rlspark.runs.store import migrations
from rlspark.runs.store.migrations.format3 import is_only_masked_otherwise
from rlspark.settings import Overrides, setting
from rlspark.storage.changes import changes
from rlspark.storage.json_values import encode
from tests.runs.toys import Reach, Wander, contents


@pytest.fixture
def train(inline, tmp_path):
    def train(algorithm, env=Reach, iterations=1, **options):
        return rlspark.train(inline, env, algorithm, iterations=iterations, out=tmp_path, resume=True, **options)

    return train


@pytest.fixture
def warned(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rlspark"), "propagate", True)
    return lambda: [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


def version(**defaults):
    """Wander as a version of its author's code has it, with settings that are None until they are given."""
    defaults = {"scale": 0.1, "hidden": (4,)} | defaults
    members = {name: setting(default, "") for name, default in defaults.items()}
    members |= {"__annotations__": dict.fromkeys(defaults, object), "resolve": lambda self, env: self.filled()}
    return dataclass(frozen=True)(type("Wander", (Wander, Overrides), members))


def test_what_is_left_out_comes_from_the_run(train, inline):
    train(version()(scale=0.3, hidden=(2,)), rlspark.Simulator(Reach, target=0.25, extra=(1, 2)), seed=7)
    resumed = train(version()(), iterations=3)
    unbroken = rlspark.train(inline, Reach, Wander(scale=0.3), iterations=3, seed=7)
    assert resumed.policy.to_bytes() == unbroken.policy.to_bytes()
    assert resumed.env.kwargs == {"target": 0.25, "extra": (1, 2)}
    assert resumed.manifest["algorithm"]["settings"]["hidden"] == [2]


def test_a_stored_setting_keeps_its_type(train):
    seen, kind = [], version(table=Path("a.csv"))
    kind.check = lambda self, env: seen.append((self.table, self.hidden))
    train(kind(table=Path("b.csv"), hidden=(3,)))
    train(kind())
    assert set(seen) == {(Path("b.csv"), (3,))}


@dataclass(frozen=True)
class OwnInit(Wander):
    inner: object = rlspark.ARS()

    def __init__(self, rate=0.1):
        object.__setattr__(self, "scale", rate)


@dataclass(frozen=True)
class Doubling(Wander):
    def __post_init__(self):
        object.__setattr__(self, "scale", 2 * self.scale)


@pytest.mark.parametrize("kind", [OwnInit, Doubling])
def test_a_plain_dataclass_that_builds_its_own_fields_resumes(train, warned, kind):
    train(kind())
    assert len(train(kind(), iterations=2).metrics) == 2 and not warned()


def test_a_plain_dataclass_means_each_of_its_values_even_at_its_default(train):
    train(Wander(scale=0.5))
    with pytest.raises(InputError, match=r"scale was 0\.5 and is now 0\.1"):
        train(Wander(scale=0.1), iterations=2)


def test_a_changed_default_and_an_added_setting_do_not_stop_a_resume(train):
    train(Wander())
    later = version(scale=0.5, momentum=0.9)
    later.resolve = lambda self, env: self.filled({"scale": 0.7, "momentum": 0.7})
    with pytest.raises(InputError, match=r"momentum was 0\.9 and is now 0\.5"):
        train(later(momentum=0.5), iterations=2)
    with pytest.raises(InputError, match=r"scale was 0\.1 and is now 0\.5"):
        train(later(scale=0.5), iterations=2)
    settings = train(later(), iterations=2).manifest["algorithm"]["settings"]
    assert (settings["scale"], settings["momentum"]) == (0.1, 0.9)


def test_the_algorithm_and_its_inner_one_come_from_the_run(train):
    first = train(rlspark.LocalAveraging(rlspark.ARS(pairs=2, horizon=3), replicas=1, iterations=1, prune=0))
    for iterations, algorithm in enumerate([None, "averaging", rlspark.LocalAveraging(rlspark.ARS(pairs=2))], 2):
        assert train(algorithm, iterations=iterations).manifest["algorithm"] == first.manifest["algorithm"]
    for algorithm, message in [
        ("ppo", "algorithm was LocalAveraging and is now PPO"),
        (rlspark.LocalAveraging(rlspark.ES()), "algorithm was .ARS. and is now .ES."),
        (rlspark.LocalAveraging(rlspark.ARS(pairs=16)), "algorithm.pairs was 2 and is now 16"),
    ]:
        with pytest.raises(InputError, match=message):
            train(algorithm)


def test_a_users_algorithm_has_to_be_given_again(train):
    train(Wander())
    with pytest.raises(InputError, match="trained by Wander"):
        train(None)


def test_what_was_resolved_is_recorded_and_wins_over_a_later_preset(train):
    def resolving(preset):
        kind = version(scale="auto")
        kind.resolve = lambda self, env: (
            replace(self, scale=preset) if self.scale in (None, "auto") else self
        ).filled()
        return kind

    assert train(resolving(0.25)()).manifest["algorithm"]["settings"]["scale"] == 0.25
    for iterations, settings in enumerate([{}, {"scale": "auto"}, {"scale": 0.25}, {"scale": "auto"}], 2):
        run = train(resolving(0.75)(**settings), iterations=iterations)
        assert (len(run.metrics), run.manifest["algorithm"]["settings"]["scale"]) == (iterations, 0.25)
    with pytest.raises(InputError, match=r"scale was 0\.25 and is now 0\.75"):
        train(resolving(0.75)(scale=0.75))


def test_each_file_is_migrated_once_from_its_own_format(train, tmp_path, monkeypatch):
    train(Wander())
    old_checkpoint = (tmp_path / "checkpoint.npz").read_bytes()

    def add_momentum(manifest):
        manifest["algorithm"]["settings"]["momentum"] = manifest["algorithm"]["settings"].get("momentum", 0) + 100
        return manifest

    def skip_ahead(state, manifest, env):
        return state | {"count": state["count"] + manifest["algorithm"]["settings"]["momentum"]}

    steps = [*migrations.MIGRATIONS, migrations.Migration(add_momentum, skip_ahead)]
    monkeypatch.setattr(migrations, "MIGRATIONS", steps)
    later = version(momentum=0.9)
    assert train(later(), iterations=2).metrics[-1]["mean_return"] == 102
    assert json.loads((tmp_path / "run.json").read_text())["format"] == len(steps) + 1
    assert train(later(), iterations=3).metrics[-1]["mean_return"] == 103
    (tmp_path / "checkpoint.npz").write_bytes(old_checkpoint)  # as after a kill between the two writes
    assert train(later(), iterations=2).metrics[-1]["mean_return"] == 102


def closure(g):
    return lambda: gymnasium.make("Pendulum-v1", g=g)


def configured(g):
    config = argparse.Namespace(g=g, steps=np.random.default_rng().random())
    return lambda: gymnasium.make("Pendulum-v1", g=config.g)


@pytest.mark.parametrize(
    "make",
    [
        lambda g: partial(gymnasium.make, "Pendulum-v1", g=g),
        lambda g: partial(Reach, g),
        lambda g: partial(lambda num_steps: Reach(num_steps), num_steps=g),
        lambda g: rlspark.Simulator(Reach, extra={"steps": g}),
        lambda g: partial(Reach, **({"target": g} if g > 2 else {})),
        lambda g: partial(Reach, extra=f"level {g}"),
        lambda g: partial(Reach, extra=np.full(1000, g)),
        lambda g: partial(lambda inner: inner(), partial(Reach, target=g)),
        lambda g: rlspark.Simulator(Reach, extra={"noise": [partial(max, g)]}),
        lambda g: lambda target=g: Reach(target),
        closure,
        configured,
        lambda g: partial(lambda config: Reach(config.g), SimpleNamespace(g=g)),
        lambda g: partial(Reach, extra=[1, g]),
        lambda g: partial(Reach, extra={"masses": [1] * g}),
        lambda g: rlspark.Simulator(Reach, extra=closure([g])),
        lambda g: Maker(g),
        lambda g: Maker(g).__call__,
        lambda g: eval(f"lambda: Reach(target={g})", {"Reach": Reach}),
        lambda g: eval("lambda: Reach(G)", {"Reach": Reach, "G": g}),
    ],
)
def test_a_change_inside_a_factory_is_refused(train, tmp_path, make):
    train(Wander(), make(2))
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"Cannot resume .* was .* and is now"):
        train(Wander(), make(20), iterations=2)
    assert contents(tmp_path) == before
    assert len(train(Wander(), make(2), iterations=2).metrics) == 2


class Maker:
    def __init__(self, g):
        self.g, self.made = g, 0

    def __call__(self):
        self.made += 1
        return Reach(self.g)


def counting(count):
    def factory():
        nonlocal count
        count += 1
        return Reach()

    return factory


def listing(g):
    made = [g]
    return lambda: made.append(1) or Reach()


@pytest.mark.parametrize(
    "make",
    [
        lambda g: partial(Reach, extra=f"/robots/{g}/model.xml"),
        lambda g: partial(lambda config: Reach(config.g), SimpleNamespace(g=2, total_timesteps=g)),
        lambda g: partial(Reach, extra={"g": 2, "log_dir": f"logs/{g}"}),
        counting,
        listing,
    ],
)
def test_a_harmless_change_is_only_warned_of(train, warned, make):
    train(Wander(), make(2))
    train(Wander(), make(2), iterations=2)
    assert not warned()
    assert len(train(Wander(), make(20), iterations=3).metrics) == 3
    (warning,) = warned()
    assert "Since the run was saved, environment" in warning


def test_another_function_is_a_change_though_both_hold_numbers():
    def near():
        return 1

    def far():
        return 1

    assert list(changes("reward", encode(near, "reward"), encode(far, "reward")))


@pytest.mark.parametrize(("name", "value"), [("wandb_key", "abc"), ("url", "s3://me:a/b@bucket")])
def test_a_secret_that_an_earlier_version_recorded_is_no_change(name, value):
    assert encode(value, name) != value
    assert all(map(is_only_masked_otherwise, changes(name, value, encode(value, name))))


def test_a_factorys_address_that_format_2_masked_otherwise_is_no_change(train, tmp_path):
    train(Wander(), partial(Reach, extra="abfss://***@acct/maps"))  # the text that format 2 took its digest of
    manifest = json.loads((tmp_path / "run.json").read_text())
    del manifest["environment"]["factory"]["parts"]["extra"]["kind"]
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"format": 2}))
    with pytest.raises(InputError, match=r"environment\.extra"):
        train(Wander(), partial(Reach, extra="maps"), iterations=2)
    assert len(train(Wander(), partial(Reach, extra="abfss://easy@acct/maps"), iterations=2).metrics) == 2
    with pytest.raises(InputError, match=r"environment\.extra"):
        train(Wander(), partial(Reach, extra="abfss://hard@acct/maps"), iterations=3)


def test_a_factory_may_keep_a_tally_and_its_texts_are_not_recorded(train, tmp_path):
    made, login = [], "hunter2"

    def factory():
        made.append(factory)
        return Reach(extra=login)

    train(Wander(), factory)
    assert len(train(Wander(), factory, iterations=2).metrics) == 2
    assert not any(b"hunter2" in content for content in contents(tmp_path).values())


def test_a_sweep_resumes_with_its_grid_and_its_unstarted_runs_follow_the_others(inline, tmp_path):
    env, algorithm = rlspark.Simulator(Reach, target=0.25), rlspark.ARS(pairs=2, horizon=3)
    options = {"out": tmp_path, "resume": True, "concurrency": 1, "iterations": 2}
    whole = rlspark.sweep(inline, env, algorithm, {"sigma": [0.1, 0.2]}, seeds=[4, 6], **options)
    for unstarted in (*tmp_path.glob("sigma=0.2/*/*"), *tmp_path.glob("*/seed-6/*")):
        unstarted.unlink(missing_ok=True)
    resumed = rlspark.sweep(inline, Reach, **options)
    assert resumed.names == whole.names
    assert [run.policy.to_bytes() for run in resumed] == [run.policy.to_bytes() for run in whole]
    with pytest.raises(InputError, match="pairs was 2 and is now 16"):
        rlspark.sweep(inline, Reach, rlspark.ARS(pairs=16), **options)
