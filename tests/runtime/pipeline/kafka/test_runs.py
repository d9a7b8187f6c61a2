"""Whole runs over Kafka, through `RLContext`."""

import logging
import pickle
from contextlib import closing
from pathlib import Path

import pytest
from kafka import KafkaProducer

import rlspark
from rlspark.runtime.pipeline.kafka.topics import Topics
from tests.runtime.pipeline.ends import eventually, noise
from tests.runtime.pipeline.kafka.admin import records_in, topics_on

MIB = 2**20


def assert_round_trip(rl, size):
    value = noise(size)
    assert rl.sync(rl.submit(lambda data: data[::-1], rl.put(value))) == value[::-1]


def test_two_runs_share_a_broker_and_one_outlives_the_other(rl_with, broker):
    before, address = topics_on(broker), f"kafka://{broker.servers}"
    with rl_with(workers=1, pipeline=address) as first:
        with rl_with(workers=1, pipeline=address) as second:
            assert len(topics_on(broker) - before) == 8
            squares, cubes = first.map(lambda x: x**2, range(200)), second.map(lambda x: x**3, range(200))
            assert first.sync(squares) == [x**2 for x in range(200)]
            assert second.sync(cubes) == [x**3 for x in range(200)]
        assert_round_trip(first, MIB + 1)
    eventually(lambda: topics_on(broker) <= before)


@pytest.mark.slow
@pytest.mark.usefixtures("kafka_jars")
def test_200_megabytes_go_both_ways_through_a_broker_of_the_runs_own(rl_with):
    with rl_with(workers=1, pipeline="kafka") as rl:
        assert_round_trip(rl, 200_000_000)
        assert rl.status().reruns == 0


def test_other_clients_can_read_no_record_and_theirs_are_neither_unpickled_nor_acted_on(rl_with, broker, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    def record_call(data):
        with (tmp_path / "marks").open("a") as marks:
            marks.write("x")
        return len(data)

    before = topics_on(broker)
    with rl_with(workers=1, pipeline=f"kafka://{broker.servers}") as rl:
        assert rl.sync(rl.submit(record_call, rl.put(noise(300_000)))) == 300_000
        (node,) = rl.status().nodes
        with closing(KafkaProducer(bootstrap_servers=broker.servers)) as producer:
            for topic in topics_on(broker) - before:
                partition = Topics(0).down(node.name).partition if topic.endswith("down") else 0
                for record in records_in(broker.servers, topic, partition):
                    assert b"record_call" not in record.value and noise(300_000)[:32] not in record.value
                    for value in (record.value, record.value[:-1] + b"?", pickle.dumps(Trap())):
                        written = producer.send(topic, value, record.key, partition=partition)
                written.get()
        assert rl.sync(rl.submit(record_call, rl.put(noise(400_000)))) == 400_000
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
