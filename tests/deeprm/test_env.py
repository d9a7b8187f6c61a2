import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

from rlspark.deeprm import ENV_ID, DeepRMEnv, Job
from rlspark.deeprm.policies.cluster import Cluster
from rlspark.deeprm.simulation.jobs import NEVER
from rlspark.deeprm.simulation.workload import RandomWorkload
from rlspark.errors import InputError

JOBS = st.lists(
    st.builds(Job, st.integers(1, 8), st.integers(1, 5), st.tuples(st.integers(0, 4), st.integers(0, 6), st.just(1))),
    min_size=1,
    max_size=12,
)


def play(env, scheduler, jobs):
    env.reset(seed=0, options={"jobs": jobs})
    total, over = 0, False
    while not over:
        action = env.heuristic_action(scheduler) if isinstance(scheduler, str) else scheduler
        _, reward, terminated, truncated, info = env.step(action)
        total, over = total + reward, terminated or truncated
    return info | {"return": total, "truncated": truncated}


def small_env(slots=12, backlog=12):
    return DeepRMEnv(slots=slots, ticks=2, capacity=(4, 6, 3), horizon=7, longest=5, backlog=backlog)


@pytest.mark.parametrize("options", [{}, {"observation": "compact", "resources": 3, "capacity": 200, "backlog": 7}])
def test_gymnasium_accepts_the_environment(options):
    env = gymnasium.make(ENV_ID, **options)
    check_env(env.unwrapped)
    assert env.reset(seed=1)[0] in env.observation_space


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"slots": 5}, (20, 124)),
        ({"idle_counter": False}, (20, 223)),
        ({"slots": 5, "observation": "compact"}, (76,)),
    ],
)
def test_observations_have_the_papers_shapes(options, shape):
    assert DeepRMEnv(**options).reset()[0].shape == shape


@settings(derandomize=True, deadline=None, max_examples=40)
@given(JOBS, st.sampled_from(["sjf", "packer", "hold_back", "random", "fcfs", "easy"]), st.integers(1, 4))
def test_any_schedule_is_feasible_and_costs_its_slowdowns(jobs, scheduler, slots):
    info = play(small_env(slots), scheduler, jobs)
    assert len(info["start"]) == len(jobs)
    assert np.all(info["start"] >= info["arrival"])
    assert info["return"] == pytest.approx(-info["mean_slowdown"] * len(jobs))
    demand = np.array([job.demand for job in sorted(jobs, key=lambda job: job.arrival)])
    for tick in info["start"]:
        assert np.all(demand[(info["start"] <= tick) & (tick < info["finish"])].sum(axis=0) <= (4, 6, 3))


@settings(derandomize=True, deadline=None, max_examples=20)
@given(JOBS, st.integers(1, 4))
def test_fcfs_starts_jobs_in_order_of_arrival(jobs, slots):
    assert np.all(np.diff(play(small_env(slots), "fcfs", jobs)["start"]) >= 0)


def test_easy_backfills_only_what_leaves_the_first_job_its_place():
    sizes = {"running": (4, 6), "first": (3, 8), "would delay": (9, 3), "beside": (9, 2), "ends in time": (4, 2)}
    jobs = [Job(1, duration, (units,)) for duration, units in sizes.values()]
    assert play(DeepRMEnv(resources=1), "easy", jobs)["start"].tolist() == [1, 5, 8, 1, 1]
    assert play(DeepRMEnv(resources=1), "fcfs", jobs)["start"].tolist() == [1, 5, 8, 8, 8]


def test_hold_back_starts_a_long_job_after_three_quiet_ticks():
    assert play(DeepRMEnv(), "hold_back", [Job(1, 12, (9, 1)), Job(2, 1, (9, 1))])["start"].tolist() == [5, 2]


def test_a_burst_fills_the_slots_then_the_backlog_and_the_rest_is_counted():
    info = play(small_env(slots=2, backlog=1), "fcfs", [Job(1, 1, (4, 1, 1))] * 5)
    assert (info["start"].tolist(), info["dropped"]) == ([1, 2, 3], 2)


def test_never_scheduling_is_truncated_and_scores_badly():
    info = play(small_env(), 12, [Job(1, 1, (1, 1, 1))])
    assert (info["truncated"], info["unfinished"]) == (True, 1)
    assert info["mean_slowdown"] > 200


def test_a_job_after_the_last_tick_still_arrives():
    assert play(DeepRMEnv(ticks=5), "sjf", [Job(30, 2, (1, 1))])["finish"].tolist() == [32]


def test_the_random_workload_has_the_papers_load():
    workload = RandomWorkload(Cluster(), rate=0.7)
    jobs = workload.unseen(0, 2000)
    work = np.sum(jobs.duration * jobs.demand * (jobs.arrival != NEVER), axis=(1, 2)) / (2000 * 49 * 10)
    assert workload.load == pytest.approx(0.7 * 1.845)
    assert work == pytest.approx([workload.load] * 2, rel=0.02)
    assert set(jobs.duration.ravel()) == {1, 2, 3, *range(10, 16)}


def test_rendering_shows_booked_and_waiting_jobs():
    env = DeepRMEnv(slots=1, capacity=(3,), horizon=3, longest=2, backlog=3, render_mode="ansi")
    env.reset(options={"jobs": [Job(1, 2, (2,)), Job(1, 1, (3,)), Job(1, 1, (1,))]})
    env.step(1)
    env.step(0)
    assert env.render().splitlines()[1:] == ["aa. bbb #", "aa. ... .", "... ... ."]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slots": 0}, "slots must be"),
        ({"rate": 1.5}, "from 0 to 1"),
        ({"rate": float("nan")}, "rate must be"),
        ({"observation": "imgae"}, "Did you mean 'image'"),
        ({"horizon": 15}, "needs a horizon above"),
        ({"capacity": (4, 4), "resources": 3}, "lists 2 resources"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        DeepRMEnv(**options)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (Job(0, 1, (1, 1)), "arrival"),
        (Job(1, 20, (1, 1)), "duration"),
        (Job(1, 1, (11, 1)), r"demand\[0\]"),
        (3, "Job"),
    ],
)
def test_bad_jobs_are_named(job, message):
    with pytest.raises(InputError, match=rf"jobs\[0\].*{message}"):
        DeepRMEnv().reset(options={"jobs": [job]})


@pytest.mark.parametrize("action", [-1, 11, 0.5, "0", [0, 1]])
def test_bad_actions_are_refused(action):
    env = DeepRMEnv()
    env.reset()
    with pytest.raises(InputError, match="from 0 to 10"):
        env.step(action)
