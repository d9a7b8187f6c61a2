import os
from dataclasses import replace

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlspark
from rlspark.deeprm import ENV_ID, BackfillES, Trace, replay
from rlspark.deeprm.learning.networks import NETWORKS
from rlspark.deeprm.policies.backfill import Plan
from rlspark.deeprm.policies.cluster import Cluster
from rlspark.deeprm.policies.scheduler import SchedulingPolicy
from rlspark.deeprm.replay_comparison import _in_seconds
from rlspark.deeprm.simulation.events import _DispensableCache, _simulate, start_times
from rlspark.deeprm.simulation.replay import Window, baseline_plan
from rlspark.errors import InputError
from rlspark.runtime.inline import InlineContext

CAPACITY = np.array([4, 6])
# The gap since the last arrival, the duration, the estimate and two demands.
JOBS = st.lists(
    st.tuples(*(st.integers(*limits) for limits in ((0, 3), (1, 9), (1, 9), (1, 4), (0, 6)))), min_size=1, max_size=30
)
SMALL = BackfillES(window=200, jobsets=2, pairs=6, anneal_iterations=25)


def window_of(jobs):
    table = np.array(jobs)
    return Window.of(np.cumsum(table[:, 0]) - table[0, 0], table[:, 1], table[:, 2], table[:, 3:], CAPACITY)


def second_by_second(name, jobs):
    """The three baselines as they are usually described, with no regard for speed."""
    start, now = {}, 0
    while len(start) < len(jobs.arrival):
        ending = [job for job in start if start[job] + jobs.duration[job] == now]
        queue = [job for job in np.flatnonzero(jobs.arrival <= now) if job not in start]
        queue, blocked = sorted(queue, key=lambda job: jobs.estimate[job]) if name == "sjf" else queue, []
        for job in queue if ending or now in jobs.arrival else []:
            expected = {j: max(at + jobs.estimate[j], now) for j, at in start.items() if at + jobs.duration[j] > now}
            allowed = np.all(jobs.demand[[job, *expected]].sum(axis=0) <= CAPACITY)
            if allowed and blocked and name != "sjf":
                with_job = expected | {job: now + jobs.estimate[job]}
                allowed = name == "easy" and earliest(jobs, blocked[0], with_job) <= earliest(
                    jobs, blocked[0], expected
                )
            start.update({job: now}) if allowed else blocked.append(job)
        now += 1
    return [start[job] for job in sorted(start)]


def earliest(jobs, job, expected):
    beside = {time: [other for other in expected if expected[other] > time] for time in expected.values()}
    return min(time for time in beside if np.all(jobs.demand[[job, *beside[time]]].sum(axis=0) <= CAPACITY))


def assert_feasible(jobs, start):
    assert np.all(start >= jobs.arrival)
    for now in start:
        assert np.all(jobs.demand[(start <= now) & (now < start + jobs.duration)].sum(axis=0) <= CAPACITY)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(JOBS, st.sampled_from(["fcfs", "easy", "easy", "sjf"]))
def test_the_baselines_match_a_plain_simulation(jobs, name):
    jobs = window_of(jobs)
    assert start_times(jobs, baseline_plan(name, jobs)).tolist() == second_by_second(name, jobs)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(JOBS, st.integers(0, 1000))
def test_any_plan_starts_every_job_within_the_capacity(jobs, seed):
    jobs, random = window_of(jobs), np.random.default_rng(seed)
    priority, delay, headroom = random.random((3, len(jobs.arrival)))
    assert_feasible(jobs, start_times(jobs, Plan(priority, 20 * delay, headroom, True, *random.uniform(0, 9, 3))))


@settings(derandomize=True, deadline=None, max_examples=10)
@given(JOBS, st.integers(0, 1000))
def test_any_policy_for_ticks_starts_every_job_within_the_capacity(jobs, seed):
    jobs, cluster = window_of(jobs), Cluster(tuple(CAPACITY), slots=3, horizon=4)
    policy = SchedulingPolicy("shared", cluster, NETWORKS["shared"].init(cluster, 4, np.random.default_rng(seed)))
    assert_feasible(jobs, _in_seconds(policy, cluster, 1.5, jobs))


def test_max_wait_ends_the_starving_of_a_wide_job():
    jobs = window_of([(0, 4, 4, 2, 0), (1, 9, 9, 4, 0)] + [(2, 4, 4, 2, 0)] * 20)
    sjf = baseline_plan("sjf", jobs)
    assert start_times(jobs, sjf)[1] == 45
    assert start_times(jobs, sjf._replace(max_wait=10))[1] == 13


def test_headroom_keeps_room_for_a_later_job():
    jobs = window_of([(0, 9, 9, 2, 0), (0, 9, 9, 2, 0), (1, 1, 1, 2, 0)])
    assert start_times(jobs, Plan(jobs.estimate, np.inf)).tolist() == [0, 0, 9]
    assert start_times(jobs, Plan(jobs.estimate, np.inf, np.array([0.25, 0.25, 0]))).tolist() == [0, 9, 1]


def test_the_measures_on_fixed_numbers(tmp_path):
    (log := tmp_path / "jobs.csv").write_text("arrival,duration,cpu\n0,100,3\n0,50,4\n10,2,1\n20,5,9\n")
    trace = Trace(log, holdout=1, capacity=4)
    result = replay(trace)
    assert result == pytest.approx({"fcfs": (1 + 3 + 14.2) / 3, "easy": (1 + 3 + 1) / 3, "sjf": (1.5 + 1 + 4.2) / 3})
    assert result.measures["easy"][1:] == pytest.approx((100 / 3, 90, 100, 502 / 600))
    assert replay(trace, window=2)["fcfs"] == pytest.approx((1 + 3 + 1) / 3)


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    random, log = np.random.default_rng(0), tmp_path_factory.mktemp("log") / "jobs.csv"
    jobs = (
        np.cumsum(random.exponential(400, 2000)),
        np.exp(random.uniform(1, 9, 2000)),
        2 ** random.integers(7, size=2000),
    )
    np.savetxt(log, np.transpose(jobs), "%d", ",", header="arrival,duration,cpu", comments="")
    return rlspark.Simulator(ENV_ID, trace=str(log))


def train(env, iterations, rl=None, algorithm=SMALL, **options):
    return rlspark.train(rl or InlineContext(), env, algorithm, iterations=iterations, progress=False, **options)


def test_training_lowers_the_slowdown_and_the_penalty_lowers_the_longest_wait(env):
    runs = [train(env, 25, algorithm=replace(SMALL, wait_penalty=penalty)) for penalty in (0, 100)]
    results = [replay(env.kwargs["trace"], each, window=200) for each in (SMALL.policy(SMALL.init(env, 0)), *runs)]
    first, free, bounded = (result.measures["learned"] for result in results)
    assert free.bounded_slowdown < 0.8 * min(first.bounded_slowdown, results[0]["sjf"], results[0]["easy"])
    assert bounded.longest_wait < free.longest_wait


def test_training_never_meets_the_held_out_jobs(env, tmp_path):
    with open(env.kwargs["trace"]) as log:
        lines = log.readlines()
    (other := tmp_path / "jobs.csv").write_text("".join(lines[:-400]) + "9999999,1,1\n" * 400)
    assert train(env.with_kwargs(trace=str(other)), 3).policy.to_bytes() == train(env, 3).policy.to_bytes()


@pytest.mark.slow
def test_a_run_that_resumes_on_workers_equals_an_unbroken_one(env, tmp_path, rl_with):
    train(env, 2, out=tmp_path)
    with rl_with(workers=2) as rl:
        train(env, 4, rl, out=tmp_path, resume=True)
    assert rlspark.load_policy(tmp_path).to_bytes() == train(env, 4).policy.to_bytes()


def test_random_jobs_and_observations_are_refused(env):
    with pytest.raises(InputError, match="trains on a job log"):
        train(rlspark.Simulator(ENV_ID), 1)
    with pytest.raises(InputError, match="compare --replay"):
        SMALL.policy(SMALL.init(env, 0))(env.make().reset()[0])


def test_a_damaged_cache_of_compiled_code_is_written_anew(tmp_path, monkeypatch):
    def increment(x):
        return x + 1

    def hits_in_a_new_process():
        compiled = numba.jit(increment)
        compiled._cache = _DispensableCache(increment)
        assert compiled(1) == 2
        return len(compiled.stats.cache_hits)

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert isinstance(_simulate._cache, _DispensableCache) and hits_in_a_new_process() == 0
    for pattern, share in (("*.nbc", 0.5), ("*.nbi", 0.5), ("*.nbi", 0)):
        (file,) = tmp_path.rglob(pattern)
        os.truncate(file, int(share * file.stat().st_size))
        assert [hits_in_a_new_process(), hits_in_a_new_process()] == [0, 1]


@pytest.mark.parametrize("form", [dict, Trace])
def test_a_run_is_not_tested_on_jobs_that_it_trained_on(tmp_path, form):
    for name, seconds in (("jobs.csv", 20), ("copy.csv", 20), ("other.csv", 30)):
        (tmp_path / name).write_text("arrival,duration,cpu\n" + f"0,{seconds},1\n0,60,1\n" * 4)
    env = rlspark.Simulator(ENV_ID, trace=form(path=str(tmp_path / "jobs.csv"), holdout=0.5))
    run = rlspark.train(InlineContext(), env, BackfillES(window=2, jobsets=1, pairs=1), iterations=1, progress=False)
    assert "learned" in replay(Trace(tmp_path / "jobs.csv", holdout=0.5), run)
    assert "learned" in replay(Trace(tmp_path / "other.csv", holdout=1), run)
    for name in ("jobs.csv", "copy.csv"):
        with pytest.raises(InputError, match="jobs that it trained on"):
            replay(Trace(tmp_path / name, holdout=0.75), run)
