import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import zmq

import rlspark
from rlspark.runtime.driver.spark import classic, task
from rlspark.runtime.pipeline.links import Kind, Sealer
from tests.waiting import eventually


def test_close_cancels_tasks_keeps_results_and_leaves_spark_running(rl_with, spark_context, pipeline, shared_rl):
    rl = rl_with(pipeline=pipeline)
    assert rlspark.RLContext.get_or_create() is rl
    done, stuck = rl.submit(os.getpid), rl.submit(time.sleep, 600)
    rl.wait([done])
    with pytest.raises(ValueError, match="another context"):
        shared_rl.submit(abs, done)
    rl.close()
    rl.close()
    assert stuck.cancelled() and not psutil.pid_exists(done.result())
    with pytest.raises(rlspark.RLSparkError, match="closed"):
        rl.submit(abs, 1)
    assert rl.status().workers == 0 and spark_context.range(5).sum() == 10


def test_the_users_jobs_run_while_every_slot_is_taken(shared_rl, rl_with, spark_context, pipeline):
    with rl_with(workers=2, pipeline=pipeline) as rl:
        tasks = rl.map(lambda x: time.sleep(0.05) or x, range(40))
        assert spark_context.range(100, numSlices=3).map(lambda x: (x % 2, x)).reduceByKey(max).count() == 2
        assert rl.sync(tasks) == list(range(40))
        eventually(lambda: rl.status().workers == shared_rl.status().workers == 2)


@pytest.mark.slow
def test_a_query_of_several_jobs_runs_while_every_slot_is_taken(shared_rl, spark_context):
    from pyspark.sql import SparkSession

    spark = SparkSession(spark_context)
    with rlspark.RLContext(spark, min_workers=2, max_workers=2) as rl:
        assert spark.range(100).selectExpr("id % 3 as k").groupBy("k").count().count() == 3
        eventually(lambda: rl.status().workers == shared_rl.status().workers == 2)


def test_a_barrier_job_gets_every_slot_that_it_needs(shared_rl, spark_context):
    assert spark_context.range(4, numSlices=4).barrier().mapPartitions(list).sum() == 6
    eventually(lambda: len(shared_rl.worker_ids()) == 2)


def test_a_forked_child_is_refused_and_harms_nothing(shared_rl):
    rl = shared_rl

    def child():
        uses = [
            lambda: rl.submit(abs, 1),
            pending.result,
            lambda: rl.sync(pending),
            lambda: rl.wait([pending]),
            lambda: next(rl.stream(abs, [1])),
            rl.status,
            rlspark.RLContext,
        ]
        for use in uses:
            with pytest.raises(rlspark.RLSparkError, match="spawn"):
                use()
        assert rl.sync(done) == 1
        rl.close()

    done, pending = rl.put(1), rl.submit(time.sleep, 600)
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    pending.cancel()
    assert process.exitcode == 0 and rl.sync(rl.submit(abs, -1)) == 1


def fork(target):
    process = multiprocessing.get_context("fork").Process(target=target)
    process.start()
    process.join()
    assert process.exitcode == 0


def test_a_fork_leaves_other_threads_their_connections_to_the_jvm(spark_context):
    def java_thread():
        return spark_context._jvm.java.lang.Thread.currentThread().getName()

    with ThreadPoolExecutor(1) as other_thread:
        before = other_thread.submit(java_thread).result()
        fork(lambda: fork(int))
        assert other_thread.submit(java_thread).result() == before


def test_nodes_that_start_after_a_fork_are_not_taken_for_the_users_jobs(shared_rl, spark_context):
    fork(int)
    before, tracker = set(shared_rl.worker_ids()), spark_context.statusTracker()
    spark_context.cancelAllJobs()
    eventually(lambda: len(set(shared_rl.worker_ids()) - before) == 2)
    assert set(tracker.getActiveJobsIds()) <= set(tracker.getJobIdsForGroup("rlspark-nodes"))


def test_why_spark_could_not_start_a_node_is_told(rl_with, spark_context, monkeypatch):
    monkeypatch.setenv("PYSPARK_PYTHON", "/missing/python")
    monkeypatch.setattr(spark_context, "pythonExec", "/missing/python")
    with pytest.raises(rlspark.NoWorkersError, match='Cannot run program "/missing/python"'):
        rl_with(workers=1)


def test_one_executor_with_other_code_is_named_without_waiting_out_the_timeout(rl_with, monkeypatch):
    def only_the_first_is_sound(*arguments):
        sound = node_task(*arguments)
        monkeypatch.setattr(task, "BUILD", f"{rlspark.__version__}+edited")
        return sound

    node_task = classic.node_task
    monkeypatch.setattr(classic, "node_task", only_the_first_is_sound)
    with pytest.raises(rlspark.NoWorkersError, match=r"^The executor.* has rlspark \S+, .* has \S+\+edited"):
        rl_with(workers=2)


def test_nodes_come_back_after_all_jobs_are_cancelled(shared_rl, spark_context):
    before = set(shared_rl.worker_ids())
    spark_context.cancelAllJobs()
    eventually(lambda: len(set(shared_rl.worker_ids()) - before) == 2)
    assert shared_rl.sync(shared_rl.submit(abs, -1)) == 1


def test_too_few_slots_is_an_error_that_says_what_spark_offered(rl_with):
    with pytest.raises(rlspark.NoWorkersError, match=r"of the 5 workers.*local\[4\] offers 4 slot"):
        rl_with(workers=5)


def test_forged_altered_and_replayed_messages_on_the_direct_socket_do_nothing(rl_with, tmp_path, monkeypatch):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    heard, unseal = defaultdict(list), Sealer.open  # by sealer, since other contexts' nodes are beating too
    monkeypatch.setattr(Sealer, "open", lambda self, message: heard[self].append(message) or unseal(self, message))
    with rl_with(workers=1) as rl, zmq.Context() as sockets, sockets.socket(zmq.DEALER) as stranger:
        rl.sync(rl.submit(lambda: rlspark.current().submit(abs, 1).result()))
        (node,), replays = rl.status().nodes, list(heard[rl._controller._links._sealer])
        assert replays
        forgeries = [b"", pickle.dumps(Trap()), Sealer(b"guess").seal(Kind.UP, 9, node.name, pickle.dumps(Trap()))]
        forgeries += [message[:-40] + bytes([message[-40] ^ 1]) + message[-39:] for message in replays]
        stranger.connect(f"tcp://127.0.0.1:{rl._controller._end.address.port}")
        for message in replays + forgeries:
            stranger.send(message)
        eventually(lambda: rl.status().rejected_messages == len(forgeries))
        assert rl.status().tasks["finished"] == 2 and not (tmp_path / "unpickled").exists()
        assert rl.sync(rl.submit(abs, -1)) == 1 and rl.status().nodes[0].name == node.name


def test_a_lost_message_costs_the_node_and_not_the_task(rl_with, monkeypatch):
    with rl_with(workers=1) as rl:
        (before,) = rl.status().nodes
        monkeypatch.setattr(rl._controller._end, "send", lambda node, message: monkeypatch.undo())
        assert rl.sync(rl.submit(abs, -1)) == 1
        eventually(lambda: [node for node in rl.status().nodes if node.name != before.name])


PROGRAM = """
import os, signal, threading, time, psutil, rlspark

def is_java(process):
    try:
        return process.name() == "java" and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False

def interrupt_once_java_runs():
    while not any(map(is_java, psutil.Process().children())):
        time.sleep(0.02)
    jvms.extend(psutil.Process().children())
    os.kill(os.getpid(), signal.SIGINT)

jvms = []
threading.Thread(target=interrupt_once_java_runs).start()
try:
    rlspark.RLContext(max_workers=1)
except KeyboardInterrupt:
    pass
rl = rlspark.RLContext(max_workers=1)
assert jvms and not any(map(is_java, jvms))
(node,) = rl.status().nodes
try:
    rl.sync(rl.submit(lambda: print("waiting") or time.sleep(1)))
    time.sleep(600)
except KeyboardInterrupt:
    print(rl.sync(rl.submit(abs, -1)), rl.status().nodes[0].name == node.name, flush=True)
rl.submit(time.sleep, 600)
raise SystemExit("never closed")
"""


def test_ctrl_c_ends_a_starting_jvm_and_leaves_an_open_context_usable_and_exit_leaves_no_process():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], text=True, start_new_session=True, **pipes) as program:
        assert program.stdout.readline() == "waiting\n"
        descendants = psutil.Process(program.pid).children(recursive=True)
        os.killpg(program.pid, signal.SIGINT)
        assert program.communicate() == ("1 True\n", "never closed\n")
    assert len(descendants) >= 4
    eventually(lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in descendants), seconds=5)
