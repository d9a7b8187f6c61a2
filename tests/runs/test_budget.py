"""A run keeps its budget and its options, and its schedules follow the budget that it starts with."""

import json

import pytest

import rlspark
from rlspark.envs.engines import with_engine
from rlspark.errors import InputError
from rlspark.runs.options import Options
from rlspark.runs.spec import RunRequest, resolve_run
from tests.robots.balance import Balance
from tests.runs.toys import Reach, Wander


@pytest.fixture
def train(inline, tmp_path):
    def train(algorithm=None, **options):
        algorithm = algorithm or Wander()
        return rlspark.train(inline, Reach, algorithm, out=tmp_path, resume=True, progress=False, **options)

    return train


def as_format_2(folder, stop_reason):
    manifest = json.loads((folder / "run.json").read_text())
    del manifest["simulator"], manifest["task"]
    (folder / "run.json").write_text(json.dumps(manifest | {"format": 2, "options": {}, "stop_reason": stop_reason}))


def planned(env, algorithm, **options):
    return resolve_run(RunRequest(env, algorithm), Options(**options), None).algorithm


@pytest.mark.parametrize(
    ("goal", "reason"),
    [({"steps": 60}, "steps"), ({"iterations": 6}, "iterations"), ({"target_return": 6}, "target_return")],
)
def test_a_bare_resume_goes_on_to_the_goal_that_the_run_started_with(train, goal, reason):
    assert train(**goal, max_seconds=0).stop_reason == "max_seconds"
    for _ in range(2):
        run = train()
        assert (len(run.metrics), run.stop_reason) == (6, reason)


def test_a_bare_resume_keeps_evaluating_and_logging(train, inline, tmp_path):
    easier = rlspark.Simulator(Reach, target=0)
    first = train(steps=40, eval_every=10, eval_episodes=1, eval_env=easier, tensorboard=True, max_seconds=0)
    run = train(best_by="eval_return")
    assert run.manifest["options"] == first.manifest["options"] | {"best_by": "eval_return"}
    assert len(list((tmp_path / "tensorboard").iterdir())) == 2
    alone = rlspark.evaluate(inline, easier, run, episodes=1, seed=1_000_000)
    assert run.metrics[-1]["eval_return"] == pytest.approx(alone.mean_return)


def test_a_new_budget_replaces_the_old_and_passes_a_target_that_was_reached(train):
    assert len(train(iterations=5, target_return=2).metrics) == 2
    assert train(steps=80, max_seconds=0).stop_reason == "max_seconds"
    assert len(train().metrics) == 8


def test_a_run_folder_alone_makes_no_folder_elsewhere(train, tmp_path_factory):
    logs = tmp_path_factory.mktemp("elsewhere") / "logs"
    train(steps=30, tensorboard=logs, max_seconds=0)
    logs.rename(logs.with_name("moved"))
    train()
    assert not logs.exists()


def test_an_older_run_is_complete_only_if_it_finished(train, tmp_path, monkeypatch):
    monkeypatch.setattr("rlspark.runs.budget.DEFAULT_STEPS", 50)
    train(steps=30)
    as_format_2(tmp_path, "steps")
    assert len(train().metrics) == 3
    as_format_2(tmp_path, "interrupted")
    assert len(train().metrics) == 5
    train(steps=70)
    as_format_2(tmp_path, "interrupted")
    with pytest.raises(InputError, match=r"stopped at 70 steps.*--steps"):
        train()
    assert len(train(steps=90).metrics) == 9


@pytest.mark.parametrize("kind", [rlspark.PPO, rlspark.SAC, rlspark.ES])
def test_schedules_last_as_long_as_the_run_unless_they_are_set(kind):
    assert planned(Reach, kind(), steps=50_000_000).anneal_steps == 50_000_000
    assert planned(Reach, kind(), steps=5000).anneal_steps == 5000
    assert planned(Reach, kind()).anneal_steps == planned(Reach, kind(), iterations=3).anneal_steps == 1_000_000
    assert planned(Reach, kind(anneal_steps=1_000_000), steps=5000).anneal_steps == 1_000_000


def test_schedules_follow_iterations_replicas_and_presets():
    assert planned(Reach, rlspark.PPO(num_envs=2, horizon=500), iterations=9000).anneal_steps == 9_000_000
    assert planned(Reach, rlspark.LocalAveraging(replicas=4), steps=80_000).algorithm.anneal_steps == 20_000
    half = planned("HopperBulletEnv-v0", rlspark.ES.preset("fast"), steps=45_000_000)
    assert (half.anneal_steps, half.shaped_steps) == (45_000_000, 25_000_000)


def test_an_extension_keeps_the_schedule(train, inline):
    def es(**settings):
        return rlspark.ES(pairs=2, hidden=(), final_learning_share=0.1, **settings)

    train(es(), steps=40)
    extended = train(es(), steps=120)
    assert extended.manifest["algorithm"]["settings"]["anneal_steps"] == 40
    assert extended.policy.to_bytes() == rlspark.train(inline, Reach, es(anneal_steps=40), steps=120).policy.to_bytes()
    assert extended.policy.to_bytes() != rlspark.train(inline, Reach, es(), steps=120).policy.to_bytes()


def test_a_short_run_of_a_task_has_fewer_worlds_and_so_enough_iterations():
    env = with_engine(rlspark.Simulator(Balance).in_simulator("pybullet"), "compiled")

    def sizes(steps, **settings):
        ppo = rlspark.PPO(**settings).for_budget(env, steps).resolve(env)
        return ppo.num_envs, ppo.minibatch

    assert sizes(10_000_000) == sizes(1_000_000) == (256, 1024)
    assert sizes(300_000) == (64, 256)
    assert sizes(100) == (32, 128)
    assert sizes(200_000, num_envs=256) == (256, 1024)
    assert sizes(300_000, minibatch=300) == (64, 300)
