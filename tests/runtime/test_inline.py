import bdb
import itertools
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import pytest

import rlspark
from rlspark.runtime.cache import WarmCache


@pytest.fixture
def inline():
    with rlspark.InlineContext() as context:
        yield context


def total(numbers):
    tasks = rlspark.current()
    return sum(tasks.sync(tasks.map(abs, numbers)))


def test_it_has_the_verbs_of_a_context(inline):
    squares = inline.map(pow, [1, 2, 3], [2, 2, 2])
    best = inline.submit(max, squares)
    nested = inline.submit(rlspark.remote(total, retries=0), inline.put([-1, best]))
    assert isinstance(best, rlspark.Future)
    assert inline.sync({"all": squares, "nested": nested}) == {"all": [1, 4, 9], "nested": 10}
    assert inline.sync(iter(squares)) == [1, 4, 9]
    assert inline.wait(squares, count=2) == (squares, [])
    inline.cancel(squares)
    assert squares[0].result() == 1
    assert list(itertools.islice(inline.stream(abs, itertools.count(-2)), 3)) == [2, 1, 0]
    assert inline.status().tasks["finished"] == 10
    with pytest.raises(rlspark.InputError, match="count must be"):
        inline.wait(squares, count=4)
    with pytest.raises(rlspark.SerializationError, match="current"):
        pickle.dumps(inline)


def test_a_tasks_exception_is_raised_by_sync_and_by_those_that_depend_on_it(inline):
    def fail():
        raise KeyError("mine")

    failed = inline.submit(fail)
    for future in (failed, inline.submit(str, failed)):
        with pytest.raises(KeyError, match="mine") as raised:
            inline.sync(future)
        assert raised.traceback[-1].name == "fail"
    assert inline.status().tasks["failed"] == 2


@pytest.mark.parametrize("kind", [KeyboardInterrupt, bdb.BdbQuit])
def test_an_interrupt_or_leaving_the_debugger_is_no_failure_of_a_task(inline, kind):
    def stop():
        raise kind

    with pytest.raises(kind):
        inline.submit(stop)


def test_threads_take_turns(inline):
    both_inside = threading.Barrier(2, timeout=0.1)
    with ThreadPoolExecutor(2) as pool:
        futures = list(pool.map(inline.submit, [both_inside.wait] * 2))
    assert all(isinstance(future.exception(), threading.BrokenBarrierError) for future in futures)


def test_closing_closes_what_is_warm_unless_the_cache_is_shared():
    class Warm:
        is_closed = False

        def close(self):
            self.is_closed = True

    for cache in (None, WarmCache()):
        with rlspark.InlineContext(cache) as rl:
            future = rl.submit(lambda: rlspark.current().cache.setdefault("warm", Warm()))
        assert rl.sync(future).is_closed == (cache is None)
        with pytest.raises(rlspark.RLSparkError, match="closed"):
            rl.submit(abs, 1)


def test_a_task_on_a_worker_is_told_that_it_cannot_reach_spark(rl):
    with pytest.raises(rlspark.RLSparkError, match="A task cannot reach Spark"):
        rl.sync(rl.submit(lambda: rlspark.current().spark_session))


def test_a_failing_evaluation_stops_at_its_first_episode(inline):
    calls = []
    with pytest.raises(ZeroDivisionError):
        rlspark.evaluate(inline, lambda: gymnasium.make("CartPole-v1"), lambda _: calls.append(1) or 1 / 0)
    assert len(calls) == 1


@pytest.mark.slow
def test_only_a_dataframe_starts_spark():
    program = """
import sys, rlspark
from rlspark import deeprm
with rlspark.InlineContext() as rl:
    run = rlspark.train(rl, "CartPole-v1", rlspark.ES(pairs=2), iterations=1)
    rlspark.evaluate(rl, run.env, run, episodes=2)
    assert len(rlspark.sweep(rl, "CartPole-v1", rlspark.ES(pairs=2), seeds=2, iterations=1)) == 2
    rlspark.train(rl, rlspark.Simulator("rlspark.deeprm:DeepRM-v0", slots=2), deeprm.DeepRM(), iterations=1)
    assert "pyspark" not in sys.modules
    assert rlspark.evaluate_grid(rl, run.env, run, {"max_episode_steps": [3, 4]}, episodes=2).count() == 4
    assert rlspark.rollouts(rl, run.env, run, episodes=2, max_steps=3).count() == 6
assert sys.modules["pyspark"].SparkContext._active_spark_context is None
"""
    subprocess.run([sys.executable, "-c", program], check=True)
