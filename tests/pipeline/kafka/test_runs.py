"""Whole runs over Kafka, through `RLContext`."""

import logging
import pickle
import time
from contextlib import closing
from pathlib import Path

import pytest
from kafka import KafkaAdminClient, KafkaProducer

import rlspark
from rlspark.pipeline.kafka.broker import LocalBroker
from rlspark.pipeline.kafka.topics import DOWN_PARTITIONS
from tests.pipeline.ends import eventually, noise
from tests.pipeline.kafka.outsider import records_in

MIB = 2**20


def topics_on(broker):
    with closing(KafkaAdminClient(bootstrap_servers=broker.servers)) as admin:
        return set(admin.list_topics())


def assert_round_trip(rl, size):
    value = noise(size)
    assert rl.sync(rl.submit(lambda data: data[::-1], rl.put(value))) == value[::-1]


def test_two_runs_share_a_broker_and_carry_awkward_sizes(rl_with, broker):
    before, address = topics_on(broker), f"kafka://{broker.servers}"
    with rl_with(workers=1, pipeline=address) as first:
        with rl_with(workers=1, pipeline=address) as second:
            assert len(topics_on(broker) - before) == 8
            squares, cubes = first.map(lambda x: x**2, range(200)), second.map(lambda x: x**3, range(200))
            assert first.sync(squares) == [x**2 for x in range(200)]
            assert second.sync(cubes) == [x**3 for x in range(200)]
        for size in (0, MIB - 1, MIB + 1):
            assert_round_trip(first, size)
    eventually(lambda: topics_on(broker) <= before)


@pytest.mark.slow
@pytest.mark.usefixtures("kafka_jars")
def test_200_megabytes_go_both_ways_through_a_broker_of_the_runs_own(rl_with):
    with rl_with(workers=1, pipeline="kafka") as rl:
        assert_round_trip(rl, 200_000_000)
        assert rl.status().reruns == 0


def test_strangers_records_are_neither_unpickled_nor_acted_on(rl_with, broker, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    def leave_a_mark(data):
        with (tmp_path / "marks").open("a") as marks:
            marks.write("x")
        return len(data)

    before = topics_on(broker)
    with rl_with(workers=1, pipeline=f"kafka://{broker.servers}") as rl:
        assert rl.sync(rl.submit(leave_a_mark, rl.put(noise(300_000)))) == 300_000
        (node,) = rl.status().nodes
        with closing(KafkaProducer(bootstrap_servers=broker.servers)) as producer:
            for topic in topics_on(broker) - before:
                for partition in range(DOWN_PARTITIONS if topic.endswith("down") else 1):
                    for record in records_in(broker.servers, topic, partition):
                        for value in (record.value, record.value[:-1] + b"?", pickle.dumps(Trap())):
                            producer.send(topic, value, record.key, partition=partition).get()
        assert rl.sync(rl.submit(leave_a_mark, rl.put(noise(400_000)))) == 400_000
        assert [(after.name, after.pid) for after in rl.status().nodes] == [(node.name, node.pid)]
    assert (tmp_path / "marks").read_text() == "xx"
    assert not (tmp_path / "unpickled").exists()


def test_a_run_over_sasl_and_tls_shows_the_password_nowhere(rl_with, secure, tmp_path, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    with rl_with(workers=1, pipeline=rlspark.Kafka(secure.servers, **secure.login)) as rl:
        run = rlspark.train(rl, "CartPole-v1", rlspark.ARS(), iterations=1, out=tmp_path / "run")
        shown = [repr(rl), str(rl.status()), rl.spark_context.getConf().toDebugString()]
    assert len(run.metrics) == 1
    assert secure.password not in "".join([*shown, caplog.text, *capfd.readouterr()])
    assert not [
        path for path in tmp_path.rglob("*") if path.is_file() and secure.password.encode() in path.read_bytes()
    ]


def test_wrong_credentials_fail_the_constructor(rl_with, secure):
    with pytest.raises(rlspark.PipelineError, match="refused the SASL credentials"):
        rl_with(pipeline=rlspark.Kafka(secure.servers, **secure.login | {"sasl_plain_password": "wrong"}))


@pytest.mark.slow
@pytest.mark.usefixtures("kafka_jars")
def test_a_restarted_broker_costs_time_only_and_one_that_stays_away_is_an_error(rl_with):
    def slowly(data, index):
        time.sleep(0.02)
        return len(data) + index

    with LocalBroker() as broker:
        with rl_with(pipeline=f"kafka://{broker.servers}") as rl:
            nodes, data = {node.name for node in rl.status().nodes}, rl.put(noise(MIB))
            futures = [rl.submit(slowly, data, index) for index in range(400)]
            rl.wait(futures, count=20)
            broker.kill()
            futures.append(rl.submit(slowly, rl.put(noise(2 * MIB)), 0))
            time.sleep(rlspark.Limits().lost_after)
            broker.restart()
            assert rl.sync(futures) == [MIB + index for index in range(400)] + [2 * MIB]
            assert ({node.name for node in rl.status().nodes}, rl.status().reruns) == (nodes, 0)

        with rl_with(pipeline=rlspark.Kafka(broker.servers, delivery_timeout_ms=3000)) as rl:
            broker.kill()
            with pytest.raises(rlspark.PipelineError, match=f"{broker.servers} has been out of service for 3 s"):
                rl.sync(rl.submit(abs, -1))
