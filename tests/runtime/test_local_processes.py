import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import rlspark
from rlspark.runtime.driver.processes import LocalProcesses
from rlspark.runtime.options import pinned
from tests.waiting import eventually

COMMAND = """
import argparse, os, sys, time
from rlspark.cli import shared
with shared.open_context(argparse.Namespace(master=None, workers=1, pipeline=None, py_files=None)) as rl:
    print(rl.status().nodes[0].pid, rl.sync(rl.submit(os.getpid)), "pyspark" in sys.modules, flush=True)
    rl.sync(rl.submit(time.sleep, 600))
"""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_node_is_replaced_and_closing_leaves_no_process():
    with rlspark.RLContext(LocalProcesses(5), max_workers=5, min_workers=5) as rl:
        small, large = sorted(rl.status().nodes, key=lambda node: node.workers)
        assert (small.workers, large.workers) == (1, 4)
        tasks = rl.map(lambda x: time.sleep(0.05) or x, range(20))
        os.kill(small.pid, signal.SIGKILL)
        assert rl.sync(tasks) == list(range(20))
        eventually(lambda: rl.status().workers == 5 and small.pid not in [node.pid for node in rl.status().nodes])
        pids = rl.sync([rl.submit(pinned(os.getpid, worker)) for worker in rl.worker_ids()])
        pids += [node.pid for node in rl.status().nodes]
    assert len(set(pids)) == 7 and not any(map(psutil.pid_exists, pids))


def test_a_command_with_no_master_loads_no_spark_and_its_nodes_die_with_it():
    with subprocess.Popen([sys.executable, "-c", COMMAND], stdout=subprocess.PIPE, text=True) as driver:
        try:
            *pids, has_spark = driver.stdout.readline().split()
        finally:
            driver.kill()
    assert has_spark == "False"
    eventually(lambda: all(is_gone(int(pid)) for pid in pids))


def test_a_node_that_cannot_start_says_why(tmp_path, monkeypatch):
    (tmp_path / "psutil.py").write_text("raise ImportError('a broken install')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(rlspark.NoWorkersError, match="a broken install"):
        rlspark.RLContext(LocalProcesses(1), max_workers=1)
