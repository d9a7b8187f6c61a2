"""A node with two workers, on real compute processes and without Spark."""

import logging
import os
import pickle
import select
import sys
import time
from contextlib import closing
from itertools import count

import cloudpickle
import pytest

import rlspark
from rlspark.runtime.limits import Limits
from rlspark.runtime.node.pool import Pool
from rlspark.runtime.node.process import ProcessConfig
from rlspark.runtime.pipeline import messages as wire
from tests.waiting import eventually


class Node:
    def __init__(self, gpus=()):
        self.reports, self._keys = [], count(1)
        self.pool = Pool(2, ProcessConfig(sys.path, None, logging.INFO, {}, gpus), Limits(), 1024, self.reports.append)

    def start(self, function, worker, gpu=False):
        key = next(self._keys)
        self.pool.handle(wire.SetValue(-key, cloudpickle.dumps(function)), 0)
        self.pool.handle(wire.RunTask(key, key, -key, pickle.dumps(((), {})), (-key,), None, None, 0, worker, gpu), 0)
        return key

    def ending_of(self, attempt):
        def poll():
            self.pool.read(select.select(self.pool.descriptors(), [], [], 0)[0], time.monotonic())
            self.pool.advance(time.monotonic())
            endings = (wire.Finished, wire.Crashed, wire.Returned)
            return [report for report in self.reports if type(report) in endings and report.attempt == attempt]

        return eventually(poll)[0]

    def pid_of(self, worker):
        return pickle.loads(self.ending_of(self.start(os.getpid, worker)).outcome)


@pytest.fixture
def node():
    node = Node()
    with closing(node.pool):
        yield node


def test_each_worker_keeps_its_process_and_a_busy_one_holds_up_no_other(node):
    first, second = node.pid_of(0), node.pid_of(1)
    stuck, behind = node.start(lambda: time.sleep(600), 0), node.start(os.getpid, 0)
    assert node.pid_of(1) == second != first
    node.pool.handle(wire.Abort(stuck), 0)
    replacement = pickle.loads(node.ending_of(behind).outcome)
    assert replacement not in (first, second)
    assert (node.pid_of(0), node.pid_of(1)) == (replacement, second)


def test_a_pinned_task_goes_back_to_the_driver_while_a_parent_waits(node):
    node.start(lambda: rlspark.current().submit(int).result(), 0)
    assert type(node.ending_of(node.start(os.getpid, 0))) is wire.Returned


@pytest.mark.parametrize(("gpus", "asked"), [(("3", "5"), (None, "5")), ((), ("cpu", None))])
def test_only_a_task_that_asks_gets_the_gpu_that_its_node_was_given(gpus, asked, monkeypatch):
    def devices():
        return os.environ.get("JAX_PLATFORMS"), os.environ.get("CUDA_VISIBLE_DEVICES")

    for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    node = Node(gpus)
    with closing(node.pool):
        seen = [pickle.loads(node.ending_of(node.start(devices, 1, gpu)).outcome) for gpu in (False, True, False)]
    assert seen == [("cpu", None), asked, ("cpu", None)]
