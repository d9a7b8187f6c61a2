"""What `info` reports, the choice of the best policy, and curricula."""

import json
import logging

import numpy as np
import pytest

import rlspark
from rlspark import ARS, PPO, InputError, Simulator
from rlspark.cli.main import main
from rlspark.runtime.inline import InlineContext
from tests.envs.toys import Goal

SMALL = PPO(num_envs=2, horizon=32, minibatch=32, epochs=1, hidden=(4,))


def train(algorithm=SMALL, **options):
    return rlspark.train(InlineContext(), Goal, algorithm, **{"iterations": 3, "progress": False} | options)


@pytest.mark.parametrize("algorithm", [SMALL, ARS(pairs=2)], ids=type)
def test_numbers_in_info_become_columns(algorithm, tmp_path):
    record = train(algorithm, log_info=["reward/*", "name"], out=tmp_path, eval_every=1).metrics[-1]
    assert (record["final_reward/alive"], record["total_reward/alive"], record["eval_total_reward/alive"]) == (1, 5, 5)
    assert record["total_reward/miss"] + 5 == pytest.approx(record["mean_return"])
    assert not {"final_level", "final_name"} & record.keys()
    assert rlspark.load_run(tmp_path).metrics[-1] == record
    assert train(algorithm, out=tmp_path, resume=True, iterations=4).metrics[-1]["total_reward/alive"] == 5


def test_success_needs_no_asking_and_a_key_that_never_comes_is_named(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rlspark"), "propagate", True)
    run = train(log_info="rewad/*")
    assert 0 < run.metrics[-1]["success_rate"] <= 1 and caplog.text.count("matches rewad/*") == 1
    near, far = (rlspark.evaluate(InlineContext(), Goal, run, episodes=3, options={"level": n}) for n in (0, 9))
    assert (near.success_rate, far.success_rate) == (1, 0)


def test_a_grid_has_the_columns(rl):
    table = rlspark.evaluate_grid(rl, Goal, lambda _: [0], {"reach": [0, 1]}, episodes=1, log_info=["reward/alive"])
    assert [(row["is_success"], row["total_reward/alive"]) for row in table.collect()] == [(0, 5), (1, 5)]


def test_the_best_policy_is_chosen_in_another_environment_by_another_column(tmp_path):
    options = {"out": tmp_path, "resume": True, "eval_every": 1}
    train(eval_env=Simulator(Goal, reach=0.05), best_by="eval_success_rate", keep_every=64, iterations=2, **options)
    run = train(iterations=5, **options)
    assert max(record["eval_success_rate"] for record in run.metrics) < 1
    best = max(run.metrics, key=lambda record: (record["eval_success_rate"], record["eval_return"]))
    assert (tmp_path / f"policy-{best['steps']:010}.npz").read_bytes() == run.best_policy.to_bytes()
    assert len(list(tmp_path.glob("policy-*.npz"))) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"best_by": "succes_rate"}, "Did you mean 'success_rate'"),
        ({"best_by": "eval_success_rate"}, "need eval_every"),
        ({"eval_env": "CartPole-v1", "eval_every": 1}, "must have the observations and actions"),
        ({"keep_every": 1}, "needs a run folder"),
        ({"curriculum": lambda record: 0.5}, "as a dict"),
        ({"curriculum": lambda record: {"terrain": object()}}, r"options\['terrain'\] is a object"),
        ({"on_env_error": "skip"}, "'raise' or 'reset'"),
        ({"step_timeout": 1, "isolate": False}, "Leave out isolate"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        train(**options)


@pytest.mark.parametrize(
    "algorithm", [SMALL, PPO(num_envs=2, horizon=32, hidden=(4,), epochs=1, overlap=True), ARS(pairs=2)]
)
def test_a_curriculum_reaches_the_resets_and_resumes_exactly(algorithm, tmp_path):
    seen = []

    def curriculum(record):
        seen.append(record["steps"])
        return {"level": record["curriculum_level"] + 0.25 if record["success_rate"] >= 0 else 0.0}

    options = {"curriculum": curriculum, "log_info": ["level"]}
    whole = train(algorithm, iterations=4, **options)
    assert seen == [0, *(record["steps"] for record in whole.metrics)]
    assert [record["curriculum_level"] for record in whole.metrics] == [0, 0.25, 0.5, 0.75]
    assert 0.5 < whole.metrics[-1]["final_level"] <= 0.75
    train(algorithm, iterations=2, out=tmp_path, **options)
    resumed = train(algorithm, iterations=4, out=tmp_path, resume=True, **options)
    assert resumed.policy.to_bytes() == whole.policy.to_bytes()


@pytest.mark.parametrize("first_options", [{"level": 0.5}, None])
def test_a_resume_without_the_curriculum_is_refused_unless_the_run_is_complete(first_options, tmp_path):
    train(ARS(pairs=2), iterations=1, out=tmp_path, curriculum=lambda record: first_options)
    assert train(ARS(pairs=2), iterations=1, out=tmp_path, resume=True).stop_reason == "iterations"
    with pytest.raises(InputError, match=f"trained with a curriculum.*lambda record: {first_options}"):
        train(ARS(pairs=2), iterations=2, out=tmp_path, resume=True)
    assert len(rlspark.load_run(tmp_path).metrics) == 1


def test_a_new_run_can_keep_the_critic_and_the_optimiser(tmp_path):
    first = train(out=tmp_path)
    steps = [
        train(init_from=source, init_critic=keep, iterations=1)._state.critic.moments.steps
        for source, keep in [(first, False), (first, True), (tmp_path, True)]
    ]
    assert steps == [2, 8, 8]
    with pytest.raises(InputError, match="a policy has no critic"):
        train(init_from=first.policy, init_critic=True)
    with pytest.raises(InputError, match="same hidden"):
        train(PPO(hidden=(5,)), init_from=first, init_critic=True)


def test_a_sweeps_callback_learns_the_run():
    names = []
    rlspark.sweep(
        InlineContext(),
        Goal,
        ARS(pairs=1),
        seeds=2,
        concurrency=1,
        iterations=1,
        callback=lambda r: names.append(r["run"]),
    )
    assert names == ["seed-0", "seed-1"]


def test_the_flags(spark_context, tmp_path, capsys):
    flags = "--steps 64 --workers 1 --set horizon=32 --set num_envs=2 --set actor_obs=x --log-info reward/*,level "
    flags += "--eval-every 1 --eval-env-arg reach=0 --best-by eval_success_rate --keep-every 64 --max-env-errors 3"
    assert main(["train", "tests.envs.toys:Goal", "--out", str(tmp_path), *flags.split()]) == 0
    assert rlspark.load_run(tmp_path).metrics[-1]["eval_success_rate"] == 0
    capsys.readouterr()
    assert main(["eval", str(tmp_path / "policy-0000000064.npz"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["total_reward/alive"] == 5
    assert np.shape(rlspark.load_policy(tmp_path)({"x": [0]})) == (1,)
