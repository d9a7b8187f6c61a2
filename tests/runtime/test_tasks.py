import asyncio
import concurrent.futures
import gc
import itertools
import logging
import operator
import os
import sys
import threading
import time
from dataclasses import dataclass

import numpy as np
import pytest

import rlspark
from rlspark.runtime import serialization
from rlspark.runtime.limits import MAX_VALUE_BYTES
from rlspark.runtime.options import pinned
from tests.waiting import eventually


def test_sync_returns_values_in_the_shape_given(rl):
    squares = rl.map(lambda x: x * x, range(4))
    shape = {"one": rl.submit(int, "ff", base=16), "many": (squares, 7), "zipped": rl.map(operator.add, "ab", "xyz")}
    assert rl.sync(shape) == {"one": 255, "many": ([0, 1, 4, 9], 7), "zipped": ["ax", "by"]}


def test_every_keyword_goes_to_the_function(rl):
    assert rl.sync(rl.submit(dict, fn=1, self=2, timeout=3)) == {"fn": 1, "self": 2, "timeout": 3}


def test_futures_are_prerequisites_wherever_they_are(rl):
    @dataclass
    class Box:
        content: object

    two = rl.submit(lambda: time.sleep(0.1) or 2)
    nested = rl.put({"inner": [two]})
    total = rl.submit(lambda many, box, tree: sum(many) + box.content + tree["inner"][0], [two, two], Box(two), nested)
    assert rl.sync([total, rl.submit(lambda: two * 10), nested]) == [8, 20, {"inner": [2]}]


def test_put_takes_a_snapshot_that_no_task_can_change(rl):
    weights = np.zeros(3)
    handle = rl.put(weights)
    weights += 5
    assert rl.sync(rl.map(lambda w: w.__iadd__(1).sum(), [handle] * 6)) == [3.0] * 6


def test_a_function_and_a_value_travel_to_a_node_once(rl):
    table, handle = os.urandom(200_000), rl.put(os.urandom(300_000))
    before = rl.status().bytes_down
    for _ in range(10):
        assert rl.sync(rl.map(lambda value: len(table) + len(value), [handle] * 4)) == [500_000] * 4
    assert 500_000 < rl.status().bytes_down - before < 2 * 500_000 + 50_000


def test_a_changed_closure_runs_as_it_is_now(rl):
    setting = [1]

    def read():
        return setting[0]

    first = rl.submit(read)
    setting[0] = 2
    assert rl.sync([first, rl.submit(read)]) == [1, 2]


def test_values_are_freed_when_nothing_refers_to_them(rl):
    gc.collect()
    before = rl.status().values
    result = rl.submit(lambda data: time.sleep(0.1) or data, rl.put(bytes(50_000)))
    assert len(rl.sync(result)) == 50_000
    assert rl.status().values == before + 1
    del result
    assert rl.status().values == before


def test_a_result_that_its_node_dropped_is_sent_again(rl):
    fill = rlspark.remote(lambda value: bytes([value]) * 25_000_000, affinity="one node")
    results = [rl.submit(fill, value) for value in range(3)]
    rl.wait(results, count=3)
    assert rl.sync(rl.submit(rlspark.remote(lambda data: (len(data), data[-1]), affinity="one node"), results[0])) == (
        25_000_000,
        0,
    )


def test_a_users_exception_comes_back_as_itself_and_is_not_retried(rl, tmp_path):
    class BadRobotError(Exception):
        pass

    def fall():
        with open(tmp_path / "calls", "a") as calls:
            calls.write("x")
        raise BadRobotError("fell over")

    failed = rl.submit(fall)
    with pytest.raises(BadRobotError, match="fell over") as raised:
        rl.sync(rl.submit(str, failed))
    assert "in fall" in str(raised.value.__cause__)
    assert isinstance(failed.exception(), BadRobotError)
    assert (tmp_path / "calls").read_text() == "x"


def test_an_exception_that_cannot_travel_becomes_a_remote_error(rl):
    def fail():
        raise ValueError("held", threading.Lock())

    with pytest.raises(rlspark.RemoteError, match=r"ValueError: \('held'"):
        rl.sync(rl.submit(fail))
    with pytest.raises(rlspark.RemoteError, match="SystemExit: 4"):
        rl.sync(rl.submit(sys.exit, 4))


def test_what_cannot_be_pickled_is_named(rl):
    with pytest.raises(rlspark.SerializationError, match=r"variable 'rl'.*rlspark\.current\(\)"):
        rl.submit(lambda: rl.status())
    with pytest.raises(rlspark.SerializationError, match="result: item 'lock'"):
        rl.sync(rl.submit(lambda: {"lock": threading.Lock()}))


def test_a_timeout_cancels_nothing(rl, tmp_path):
    slow = rl.submit(lambda: eventually((tmp_path / "go").exists) and "done")
    with pytest.raises(TimeoutError, match="1 of 1"):
        rl.sync(slow, timeout=0.01)
    (tmp_path / "go").touch()
    assert rl.sync(slow) == "done"


def test_wait_leaves_a_straggler_behind_and_cancel_stops_it(rl):
    straggler = rl.submit(time.sleep, 600)
    quick = rl.map(abs, range(6))
    assert rl.wait([straggler, *quick], count=6) == (quick, [straggler])
    assert rl.wait([straggler], timeout=0.01) == ([], [straggler])
    dependent = rl.submit(str, straggler)
    rl.cancel([straggler, *quick])
    with pytest.raises(concurrent.futures.CancelledError):
        rl.sync(dependent)
    assert straggler.cancelled() and rl.sync(quick) == list(range(6))
    eventually(lambda: not any(node.load for node in rl.status().nodes))


def test_futures_work_with_the_standard_library(rl):
    futures = rl.map(lambda x: 1 // x, [1, 0])
    assert concurrent.futures.wait(futures).done == set(futures)

    async def awaited(future):
        return await asyncio.wrap_future(future)

    assert asyncio.run(awaited(rl.submit(abs, -3))) == 3
    with pytest.raises(ZeroDivisionError):
        asyncio.run(awaited(futures[1]))


def test_a_callback_may_block_on_the_context(rl, tmp_path):
    seen, gated = [], rl.submit(eventually, (tmp_path / "go").exists)
    gated.add_done_callback(lambda _: seen.append(rl.sync(rl.submit(abs, -1))))
    (tmp_path / "go").touch()
    assert eventually(lambda: seen) == [1]


def test_several_threads_share_a_context(rl):
    def rounds(offset):
        return [sum(rl.sync(rl.map(lambda x: x + offset, range(5)))) for _ in range(20)]

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(rounds, range(4))) == [[10 + 5 * offset] * 20 for offset in range(4)]


def test_many_tasks_each_give_one_right_result(rl):
    assert rl.sync(rl.map(operator.neg, range(5000))) == [-x for x in range(5000)]


def test_equal_affinity_finds_the_cache_warm(rl):
    def count_calls(name):
        cache = rlspark.current().cache
        cache[name] = cache.get(name, 0) + 1
        return cache[name]

    for call in range(1, 6):
        tasks = [
            rl.submit(rlspark.remote(count_calls, affinity=name), name) for name in ("left", "right")[:: (-1) ** call]
        ]
        assert [rl.sync(task) for task in tasks] == [call, call]


def test_pinned_tasks_stay_in_their_workers_process_while_the_other_is_idle(rl):
    slow_pid = rlspark.remote(lambda _: time.sleep(0.02) or os.getpid(), retries=0)
    first, second = (set(rl.sync(rl.map(pinned(slow_pid, worker), range(8)))) for worker in rl.worker_ids())
    assert len(first) == len(second) == 1 and first != second
    assert rl.sync(rl.submit(pinned(os.getpid, "unknown"))) in first | second
    assert pinned(slow_pid, "any").options.retries == 0


def test_prints_and_logs_reach_the_driver(rl, capsys, caplog):
    def talk():
        print("to stdout ✓", end="")
        os.write(2, b"from C\n")
        logging.getLogger("robot").warning("joint %d is hot", 3)
        logging.getLogger("robot").info("below the driver's level")

    rl.sync(rl.submit(talk))
    eventually(lambda: caplog.records)
    assert capsys.readouterr() == ("to stdout ✓", "from C\n")
    assert caplog.record_tuples == [("robot", logging.WARNING, "joint 3 is hot")]


def test_status_is_a_table(rl):
    status = rl.status()
    assert status.workers == 2 and status.tasks.keys() >= {"waiting", "queued", "running", "finished"}
    assert str(status).startswith("node") and status._repr_html_().count("<tr>") == 3


def test_stream_is_ordered_lazy_and_cleans_up(rl):
    source = itertools.count()
    values = rl.stream(lambda x: x * 2, source)
    assert list(itertools.islice(values, 3000)) == list(range(0, 6000, 2))
    assert next(source) <= 2 * 3000 + 8
    values.close()
    eventually(lambda: rl.status().tasks["running"] == 0)


def test_stream_ends_a_batch_whose_results_turn_out_large(rl):
    def work(item):
        serialization.MAX_VALUE_BYTES = 2**24 if 3000 <= item < 3100 else MAX_VALUE_BYTES  # stands for 1 GiB
        return item, bytes(2**20 if 3000 <= item < 3100 else 0)

    try:
        assert [item for item, _ in rl.stream(work, range(3100))] == list(range(3100))
    finally:
        rl.sync([rl.submit(pinned(work, worker), 0) for worker in rl.worker_ids()])


def test_a_remote_method_gets_its_object(rl):
    @dataclass
    class Leg:
        length: int

        @rlspark.remote(retries=0)
        def reach(self, steps):
            return self.length * steps

    assert rl.sync([rl.submit(Leg(2).reach, 3), rl.submit(Leg.reach, Leg(4), 3)]) == [6, 12]


def test_stream_yields_everything_before_an_error(rl):
    def source():
        yield from range(200)
        raise OSError("the source broke")

    for function, items, error in [(lambda x: 1 // (x - 200), range(900), ZeroDivisionError), (abs, source(), OSError)]:
        seen = []
        with pytest.raises(error):
            seen.extend(rl.stream(function, items))
        assert len(seen) == 200
