"""Runs on three brokers with replication 3, which lose a broker or meet a quota."""

import time
from contextlib import ExitStack, closing

import pytest
from kafka import KafkaAdminClient

import rlspark
from rlspark.runtime.pipeline.kafka.broker import LocalBroker, _free_ports, new_cluster_id
from rlspark.runtime.pipeline.kafka.client import Record
from rlspark.runtime.pipeline.kafka.cluster import Cluster
from rlspark.runtime.pipeline.kafka.retries import bootstrap
from tests.runtime.pipeline.ends import eventually, noise
from tests.runtime.pipeline.kafka.admin import set_quota

pytestmark = pytest.mark.slow

MIB = 2**20


@pytest.fixture(scope="module")
def cluster(kafka_jars):
    """The brokers by id. The controller is a process of its own, so that any of them may die."""
    controller_port, cluster_id = _free_ports("127.0.0.1", None)[0], new_cluster_id()
    common = {
        "controller.quorum.voters": f"0@127.0.0.1:{controller_port}",
        "default.replication.factor": "3",
        "min.insync.replicas": "2",
        "inter.broker.listener.name": "CLIENTS",
        # Kafka's defaults, with which writes wait 9 s for a dead broker.
        "broker.session.timeout.ms": "9000",
        "broker.heartbeat.interval.ms": "2000",
    }

    def start(node_id, role, listener, port):
        address = f"{listener}://127.0.0.1:{port}"
        own = {"node.id": node_id, "process.roles": role, "listeners": address, "advertised.listeners": address}
        return stack.enter_context(LocalBroker(port=port, cluster_id=cluster_id, properties=common | own))

    with ExitStack() as stack:
        start(0, "controller", "CONTROLLER", controller_port)
        yield {index: start(index, "broker", "CLIENTS", _free_ports("127.0.0.1", None)[0]) for index in (1, 2, 3)}


@pytest.fixture
def brokers(cluster):
    for broker in cluster.values():
        if not broker.is_running():
            broker.restart()
    return cluster


def heartbeats_of(rl):
    return rl._controller._end.address.topics.heartbeats


def leader_of(partition, broker):
    """The leader's id, once all three replicas are in sync."""
    with closing(KafkaAdminClient(bootstrap_servers=broker.servers)) as admin:

        def describe():
            return admin.describe_topics([partition.topic])[0]["partitions"][0]

        eventually(lambda: len(describe()["isr_nodes"]) == 3)
        return describe()["leader_id"]


def assert_each_task_runs_once(rl, folder, values, midway):
    def reverse(index, value):
        with (folder / "started").open("a") as started:
            print(index, file=started)
        time.sleep(0.05)
        return value[::-1]

    nodes = {node.name for node in rl.status().nodes}
    futures = [rl.submit(reverse, index, rl.put(value)) for index, value in enumerate(values)]
    rl.wait(futures, count=4)
    midway()
    assert rl.sync(futures) == [value[::-1] for value in values]
    # A short run could end before a node that only looks dead is dismissed.
    eventually(lambda: not rl._controller._end.is_down())
    assert rl.sync(rl.map(abs, [-1, -2])) == [1, 2]
    assert sorted(map(int, (folder / "started").read_text().split())) == list(range(len(values)))
    assert ({node.name for node in rl.status().nodes}, rl.status().reruns) == (nodes, 0)


def test_a_quota_of_a_mebibyte_a_second_causes_no_rerun(rl_with, brokers, tmp_path, caplog):
    settings = rlspark.Kafka(brokers[1].servers, client_id="limited")

    def write_as_twenty_more_nodes():
        """A pause grows with the connections that overshoot the quota at once. These make it outlast `lost_after`."""
        others = Cluster(settings)
        for _ in range(20):
            bootstrap(others, lambda client: list(client.produce(batch)))

    set_quota(brokers[1], "limited", MIB)
    with rl_with(pipeline=settings) as rl:
        batch = {heartbeats_of(rl): [Record(None, bytes(MIB - 1000))]}
        values = [noise(20_000, seed) for seed in range(40)] + [noise(2 * MIB, seed) for seed in range(3)]
        assert_each_task_runs_once(rl, tmp_path, values, write_as_twenty_more_nodes)
    assert caplog.text.count("exceeds a quota") == 2, "one warning from the driver, and one from the other nodes"


@pytest.mark.parametrize("role", ["follower", "leader"])
def test_killing_a_broker_causes_no_rerun(rl_with, brokers, tmp_path, role):
    """The role is the one that it has for the heartbeats."""
    with rl_with(pipeline=f"kafka://{brokers[1].servers}") as rl:
        leader = leader_of(heartbeats_of(rl), brokers[1])
        victim = brokers[leader if role == "leader" else min(brokers.keys() - {leader})]
        assert_each_task_runs_once(rl, tmp_path, [noise(20_000, seed) for seed in range(100)], victim.kill)
