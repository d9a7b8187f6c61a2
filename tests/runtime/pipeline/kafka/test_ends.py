"""What the Kafka transport does beyond the contract, seen through kafka-python's own clients."""

import socket
import threading
import time
from contextlib import closing

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from rlspark.errors import PipelineError
from rlspark.runtime.pipeline.kafka import driver_end
from rlspark.runtime.pipeline.kafka.chunks import CHUNK_BYTES, Message, Splitter
from rlspark.runtime.pipeline.kafka.driver_end import KafkaDriverEnd
from rlspark.runtime.pipeline.kafka.node_end import KafkaAddress
from rlspark.runtime.pipeline.kafka.settings import Kafka
from rlspark.runtime.pipeline.kafka.topics import Topics
from tests.runtime.pipeline.ends import SECRET, eventually, join, noise, take
from tests.runtime.pipeline.kafka.admin import frozen, records_in, set_quota, topic_configs


@pytest.fixture
def driver(broker):
    with closing(KafkaDriverEnd(Kafka(broker.servers), SECRET)) as driver:
        yield driver


@pytest.fixture
def node(driver):
    with closing(join(driver, "a")) as node:
        yield node


def count_records(broker, partition):
    with closing(KafkaConsumer(bootstrap_servers=broker.servers)) as consumer:
        return consumer.end_offsets([TopicPartition(*partition)])[TopicPartition(*partition)]


def test_a_run_has_four_bounded_topics_and_leaves_neither_topics_nor_threads(broker, admin):
    threads_before = set(threading.enumerate())
    with closing(KafkaDriverEnd(Kafka(broker.servers), SECRET)) as driver:
        for name in "ab":
            join(driver, name).close()

        def topics():
            return [name for name in admin.list_topics() if name.startswith(driver.address.topics.prefix)]

        assert len(topics()) == 4
        for configs in topic_configs(admin, topics()).values():
            assert 0 < int(configs["retention.bytes"]["value"]) <= 2**31
            assert configs["retention.ms"]["value"] == "600000"
            assert "max.message.bytes" not in configs
    eventually(lambda: not topics())
    eventually(lambda: set(threading.enumerate()) <= threads_before)


def test_a_shared_value_is_written_once(broker, driver, node):
    value = noise(3 * CHUNK_BYTES)
    with closing(join(driver, "b")) as second:
        driver.share("a", 1, value)
        driver.share("b", 1, value)
        assert take(node) == take(second) == [value]
    with closing(join(driver, "late")) as late:
        driver.share("late", 1, value)
        assert take(late) == [value]
    assert count_records(broker, driver.address.topics.shared) == 3


def test_a_value_that_is_missed_while_it_waits_to_be_written_is_not_written_twice(broker, driver, node):
    with frozen(broker):
        for sealing in (b"slow", b"sealed anew", b"and again"):
            driver.share("a", 1, sealing)
            driver.forget(1)
        driver.share("a", 2, b"next")
    assert take(node, 2) == [b"slow", b"next"]
    assert count_records(broker, driver.address.topics.shared) == 2


def test_a_node_is_fetching_for_as_long_as_a_quota_delays_its_value(broker, driver, node):
    driver.share("a", 1, b"quick")
    assert take(node) == [b"quick"]
    eventually(lambda: not node.is_fetching())
    set_quota(broker, "slow reader", 10_000)
    address = KafkaAddress(Kafka(broker.servers, client_id="slow reader"), driver.address.topics)
    with closing(join(driver, "b", address)) as slow:
        driver.share("b", 2, bytes(CHUNK_BYTES))
        eventually(lambda: slow._cluster.is_down(time.monotonic()))
        assert slow.is_fetching()


def test_a_frozen_broker_is_down_until_it_wakes(broker, driver, node):
    with frozen(broker):
        driver.send("a", b"waits")
        for _ in range(1000):
            node.send_heartbeat(b"beat")
        eventually(driver.is_down)
        assert driver.backlog() == len(b"waits")
    assert take(node) == [b"waits"]
    eventually(lambda: not driver.is_down() and not driver.backlog())
    node.close()
    assert len(take(driver)) < 10


def test_a_shared_value_near_the_end_of_its_retention_is_written_anew(broker, driver, node, monkeypatch):
    monkeypatch.setattr(driver_end, "SHARED_RETENTION_BYTES", 100)
    for key in (1, 2, 1):
        driver.share("a", key, bytes([key]) * 100)
        assert take(node) == [bytes([key]) * 100]
    assert count_records(broker, driver.address.topics.shared) == 3


def test_a_shared_value_that_the_broker_dropped_comes_once_it_is_shared_anew(admin, driver, node):
    driver.share("a", 1, b"value")
    assert take(node) == [b"value"]
    admin.delete_records({TopicPartition(*driver.address.topics.shared): 1})
    driver.share("a", 1, b"value")
    driver.share("a", 2, b"next")
    assert take(node) == [b"next"]
    driver.forget(1)
    driver.share("a", 1, b"value")
    assert take(node) == [b"value"]


def test_forged_altered_and_replayed_records_are_not_delivered(broker, driver, node):
    topics, large = driver.address.topics, noise(CHUNK_BYTES + 1)
    driver.send("a", large)
    driver.share("a", 1, b"shared")
    node.send_heartbeat(b"beat")
    assert (take(node, 2), take(driver)) == ([large, b"shared"], [b"beat"])
    partitions = [topics.up, topics.heartbeats, topics.shared, topics.down("a")]
    genuine = [record.value for partition in partitions for record in records_in(broker.servers, *partition)]
    genuine = list(dict.fromkeys(genuine))
    for compression in (None, "gzip"):
        with closing(KafkaProducer(bootstrap_servers=broker.servers, compression_type=compression)) as producer:
            for partition in partitions:
                key = b"a" if partition == topics.down("a") else b""
                forged = Splitter(b"another secret", partition).split(Message(b"forged", key))
                altered = [value[:-1] + bytes([value[-1] ^ 1]) for value in genuine]
                for value in (None, b"", b"junk", *forged, *altered, *genuine):
                    written = producer.send(partition.topic, value, key, partition=partition.partition)
                written.get()
    driver.send("a", b"down")
    assert take(node) == [b"down"]
    driver.share("a", 1, b"shared")
    assert take(node) == [b"shared"]
    node.send(b"up")
    node.send_heartbeat(b"second beat")
    assert sorted(take(driver, 2)) == [b"second beat", b"up"]


def test_one_live_server_in_the_list_is_enough(broker, dead_address):
    with closing(KafkaDriverEnd(Kafka([dead_address, broker.servers]), SECRET)) as driver:
        join(driver, "a").close()


def test_a_wrong_address_is_named(dead_address):
    with pytest.raises(PipelineError, match=f"after 0.3 s .*cannot connect to {dead_address}.*refused"):
        KafkaDriverEnd(Kafka(dead_address, bootstrap_timeout_ms=300), SECRET)


def test_a_node_that_cannot_reach_a_loopback_broker_says_what_to_do(dead_address):
    address = KafkaAddress(Kafka(dead_address, bootstrap_timeout_ms=100), Topics(600))
    with pytest.raises(PipelineError, match=r"refused.*rlspark kafka --host"):
        address.connect("a", SECRET)


def test_a_server_that_stays_silent_is_named():
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(PipelineError, match="did not answer"):
        KafkaDriverEnd(Kafka(f"127.0.0.1:{server.getsockname()[1]}", bootstrap_timeout_ms=300), SECRET)


def test_a_server_of_another_kind_is_named():
    def answer():
        with server.accept()[0] as peer:
            peer.recv(1024)
            peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(PipelineError, match="not a Kafka broker"):
        threading.Thread(target=answer, daemon=True).start()
        KafkaDriverEnd(Kafka(f"127.0.0.1:{server.getsockname()[1]}"), SECRET)
