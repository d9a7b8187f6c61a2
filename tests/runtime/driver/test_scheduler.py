from concurrent.futures import CancelledError

import pytest

from rlspark import NoWorkersError, TaskFailedError
from rlspark.runtime.driver.scheduler.events import Congested, NodeLost, NodeMessages
from rlspark.runtime.limits import MIB
from rlspark.runtime.outcomes import Failure
from rlspark.runtime.pipeline import messages as wire
from rlspark.runtime.requests import Cancel
from tests.runtime.driver.model_cluster import ModelCluster, result_of


def finish_running(cluster, name, outcome=None):
    cluster.exchange()
    node = cluster.nodes[name]
    node.finish(node.active()[0], outcome)
    cluster.exchange()


def parked(cluster, name):
    return cluster.scheduler.table.nodes[name].parked


def test_tasks_spread_by_load_and_a_value_travels_to_a_node_once():
    cluster = ModelCluster(nodes=2)
    value = cluster.put(b"weights")
    tasks = [cluster.submit(value) for _ in range(6)]
    assert [cluster.node_of(task) for task in tasks] == [["node1"], ["node2"]] * 3
    assert set(cluster.deliveries.values()) == {1}


def test_a_failure_passes_down_a_long_chain_without_running_it():
    cluster = ModelCluster(nodes=1)
    cluster._check_invariants = lambda: None
    chain = [cluster.submit()]
    for _ in range(1500):
        chain.append(cluster.submit(chain[-1]))
    finish_running(cluster, "node1", Failure.of(KeyError("x")))
    assert isinstance(cluster.error_of(chain[-1]), KeyError)
    assert list(cluster.runs) == chain[:1]


def test_cancelling_stops_the_running_attempt_and_the_dependents():
    cluster = ModelCluster(nodes=1)
    task = cluster.submit()
    dependent = cluster.submit(task)
    cluster.exchange()
    cluster.handle(Cancel(task))
    assert cluster.node_of(task) == []
    assert isinstance(cluster.error_of(dependent), CancelledError)


def test_an_idle_node_takes_back_work_that_waits_behind_a_long_task():
    cluster = ModelCluster(nodes=2)
    _, _, waiting = (cluster.submit() for _ in range(3))
    assert cluster.node_of(waiting) == ["node1"]
    finish_running(cluster, "node2")
    assert cluster.node_of(waiting) == ["node2"]
    assert cluster.scheduler.totals.reruns == 0


def test_affinity_holds_across_rounds_and_moves_to_a_new_idle_node():
    cluster = ModelCluster(nodes=1)
    first = [cluster.submit(affinity=shard) for shard in "abcd"]
    cluster.hear(cluster.join())
    cluster.pass_time(0.5)
    homes = [cluster.node_of(task) for task in first]
    assert homes == [["node1"], ["node1"], ["node2"], ["node2"]]
    for name in ["node1", "node2"] * 2:
        finish_running(cluster, name)
    assert [cluster.node_of(cluster.submit(affinity=shard)) for shard in "dcba"] == homes[::-1]


def test_a_full_node_is_parked_until_it_is_down_to_half():
    cluster = ModelCluster(nodes=1, tasks_in_flight=4)
    for _ in range(10):
        cluster.submit()
    assert (parked(cluster, "node1"), len(cluster.runs)) == ("tasks in flight", 4)
    finish_running(cluster, "node1")
    assert len(cluster.runs) == 4
    finish_running(cluster, "node1")
    assert len(cluster.runs) == 6


def test_heavy_tasks_and_a_full_send_buffer_keep_tasks_on_the_driver():
    cluster = ModelCluster(nodes=1)
    cluster.handle(Congested(True))
    for _ in range(5):
        cluster.submit(arguments=bytes(MIB))
    assert not cluster.runs
    cluster.handle(Congested(False))
    assert len(cluster.runs) == 2


def test_a_node_over_its_memory_sheds_work_and_does_not_flap():
    cluster = ModelCluster(nodes=2, node_memory_mb=100, backup_after=3)
    stuck, _, unstarted = (cluster.submit() for _ in range(3))
    cluster.exchange()
    cluster.nodes["node1"].memory_bytes = 101 * MIB
    cluster.pass_time(0.5)
    assert (cluster.node_of(stuck), cluster.node_of(unstarted)) == (["node1"], ["node2"])
    cluster.nodes["node1"].memory_bytes = 99 * MIB
    cluster.pass_time(4)
    assert (parked(cluster, "node1"), cluster.node_of(stuck)) == ("memory", ["node1", "node2"])
    cluster.nodes["node1"].memory_bytes = 80 * MIB
    cluster.pass_time(0.5)
    assert parked(cluster, "node1") is None


def test_a_late_node_gets_backups_and_the_first_result_wins():
    cluster = ModelCluster(nodes=2)
    task = cluster.submit()
    cluster.exchange()
    cluster.nodes["node1"].is_frozen = True
    cluster.pass_time(2.5)
    assert (parked(cluster, "node1"), cluster.node_of(task)) == ("late heartbeats", ["node1", "node2"])
    finish_running(cluster, "node2")
    cluster.nodes["node1"].is_frozen = False
    cluster.pass_time(0.5)
    assert parked(cluster, "node1") == "late heartbeats"
    cluster.pass_time(1)
    assert (parked(cluster, "node1"), cluster.node_of(task)) == (None, [])
    assert cluster.outcomes[task] == result_of(task)


def test_a_lone_node_that_was_late_does_not_run_its_task_twice():
    cluster = ModelCluster(nodes=1)
    task = cluster.submit()
    cluster.exchange()
    cluster.nodes["node1"].is_frozen = True
    cluster.pass_time(3)
    cluster.nodes["node1"].is_frozen = False
    cluster.pass_time(3)
    assert (cluster.runs[task], cluster.scheduler.totals.reruns) == (1, 0)


def test_a_silent_node_is_given_up_and_then_ignored():
    cluster = ModelCluster(nodes=1)
    task = cluster.submit()
    cluster.exchange()
    cluster.nodes["node1"].is_frozen = True
    cluster.pass_time(6.5)
    cluster.handle(NodeMessages("node1", [wire.Finished(1, b"stale", 0.1)]))
    assert list(cluster.zombies) == ["node1"] and task not in cluster.outcomes


def test_crashes_use_retries_and_the_error_lists_each_cause():
    cluster = ModelCluster(nodes=1)
    task = cluster.submit(retries=1)
    for attempt, cause in enumerate(["SIGSEGV", "status 3"], start=1):
        cluster.exchange()
        cluster.nodes["node1"].end(wire.Crashed(attempt, cause))
    cluster.exchange()
    error = cluster.error_of(task)
    assert isinstance(error, TaskFailedError) and "SIGSEGV" in str(error) and "status 3" in str(error)


def test_lost_nodes_have_their_own_budget_and_unstarted_work_costs_nothing():
    cluster = ModelCluster(node_losses=3)
    started, unstarted = cluster.submit(retries=0), cluster.submit(retries=0)
    for _ in range(4):
        assert started not in cluster.outcomes
        cluster.hear(name := cluster.join())
        cluster.handle(NodeLost(name, "pre-empted"))
    assert str(cluster.error_of(started)).count("pre-empted") == 4
    assert cluster.scheduler.graph.tasks[unstarted].losses == ()


def test_the_idle_node_is_the_one_that_hands_its_slot_back():
    cluster = ModelCluster(nodes=2)
    cluster.submit()
    cluster.pass_time(0.5, nodes_to_keep=1)
    assert list(cluster.nodes) == ["node1"]


def test_a_busy_node_hands_its_slot_back_after_a_grace_at_no_cost_to_the_task():
    cluster = ModelCluster(nodes=1)
    task = cluster.submit()
    cluster.exchange()
    cluster.pass_time(4, nodes_to_keep=0)
    assert cluster.nodes
    cluster.pass_time(2, nodes_to_keep=0)
    assert not cluster.nodes and cluster.scheduler.graph.tasks[task].losses == ()


def test_each_preemption_is_told_and_gives_the_task_longer():
    cluster = ModelCluster()
    cluster.submit()
    for grace in (5, 20, 80):
        cluster.hear(cluster.join())
        cluster.pass_time(grace, nodes_to_keep=0)
        assert cluster.nodes
        cluster.pass_time(1, nodes_to_keep=0)
        assert not cluster.nodes and f"gets {4 * grace} s" in cluster.warnings.pop()


def test_a_node_stays_if_the_other_job_ends_before_it_has_left():
    cluster = ModelCluster(nodes=1)
    task = cluster.submit()
    cluster.pass_time(2, nodes_to_keep=0)
    cluster.pass_time(10)
    assert (parked(cluster, "node1"), cluster.runs[task]) == (None, 1)


def test_a_parent_on_a_leaving_node_can_still_run_its_children():
    cluster = ModelCluster(nodes=1)
    node, _ = cluster.nodes["node1"], cluster.submit()
    cluster.exchange()
    cluster.pass_time(1, nodes_to_keep=0)
    node.spawn(node.active()[0], [next(cluster.keys), child := next(cluster.keys)], wait=True)
    assert (cluster.node_of(child), cluster.node_of(cluster.submit())) == (["node1"], [])


def test_the_default_memory_limit_is_what_each_executor_was_given():
    cluster = ModelCluster()
    for memory_mb in (1000, 2000):
        cluster.hear(name := cluster.join(workers=2, memory_mb=memory_mb))
        cluster.nodes[name].memory_bytes = 3000 * MIB
    cluster.pass_time(0.5)
    assert (parked(cluster, "node1"), parked(cluster, "node2")) == ("memory", None)


def test_tasks_without_a_usable_node_fail_with_the_cause():
    cluster = ModelCluster(nodes=1, no_workers_timeout=5, node_memory_mb=0.5)
    cluster.pass_time(10)
    task = cluster.submit()
    cluster.pass_time(4.5)
    assert task not in cluster.outcomes
    cluster.pass_time(1)
    error = cluster.error_of(task)
    assert isinstance(error, NoWorkersError) and "parked for memory" in str(error) and "Spark offers" in str(error)


def test_a_task_that_fills_each_node_gets_one_backup_only():
    cluster = ModelCluster(nodes=4, node_memory_mb=100, backup_after=1)
    task = cluster.submit()
    for _ in range(10):
        for name in cluster.node_of(task):
            cluster.nodes[name].memory_bytes = 200 * MIB
        cluster.pass_time(1)
    assert cluster.runs[task] == 2


def test_a_blocked_parent_leaves_the_other_workers_to_its_peers_and_none_is_sent_ahead():
    cluster = ModelCluster()
    node = cluster.nodes[cluster.join(workers=4)]
    cluster.submit()
    cluster.exchange()
    node.spawn(node.active()[0], [next(cluster.keys) for _ in range(2)], wait=True)
    cluster.exchange()
    for _ in range(10):
        cluster.submit()
    cluster.exchange()
    assert (len(node.active()), len(node.queue)) == (4, 0)


def test_pinned_tasks_wait_for_their_worker_and_hold_up_no_others():
    cluster = ModelCluster(nodes=2, tasks_in_flight=4)
    assert sorted(cluster.scheduler.table.available) == ["node1/0", "node2/0"]
    tasks = [cluster.submit(worker="node1/0") for _ in range(6)]
    cluster.pass_time(5)
    assert [cluster.node_of(task) for task in tasks] == [["node1"]] * 4 + [[]] * 2
    assert cluster.node_of(cluster.submit()) == cluster.node_of(cluster.submit(worker="node2/0")) == ["node2"]
    for _ in tasks:
        finish_running(cluster, "node1")
    assert cluster.outcomes.keys() == set(tasks)


def test_a_long_queue_of_pinned_tasks_does_not_stop_stealing_from_a_shorter_one():
    cluster = ModelCluster(nodes=2)
    for _ in range(5):
        cluster.submit(worker="node1/0")
    _, waiting = cluster.submit(), cluster.submit()
    cluster.hear(cluster.join())
    assert cluster.node_of(waiting) == ["node3"]


@pytest.mark.parametrize("fault", ["gone", "late", "memory", "leaving"])
def test_a_pinned_task_runs_elsewhere_once_its_worker_is_unavailable(fault):
    cluster = ModelCluster(nodes=2, node_memory_mb=100)
    for _ in range(3):
        cluster.submit(worker="node2/0")
    _, waiting = (cluster.submit(worker="node1/0") for _ in range(2))
    cluster.exchange()
    cluster.nodes["node1"].is_frozen = fault == "late"
    cluster.nodes["node1"].memory_bytes = 200 * MIB if fault == "memory" else MIB
    if fault == "gone":
        cluster.handle(NodeLost("node1", "killed"))
    cluster.pass_time(2.5, nodes_to_keep=1 if fault == "leaving" else None)
    assert list(cluster.scheduler.table.available) == ["node2/0"]
    assert "node2" in cluster.node_of(waiting)
    assert cluster.node_of(cluster.submit(worker="node1/0")) == ["node2"]
