"""A lone broker that is killed."""

import time
from contextlib import ExitStack, closing

import pytest

import rlspark
from rlspark.errors import PipelineError
from rlspark.runtime.pipeline.kafka.broker import LocalBroker
from rlspark.runtime.pipeline.kafka.driver_end import KafkaDriverEnd
from rlspark.runtime.pipeline.kafka.settings import Kafka
from tests.runtime.pipeline.ends import SECRET, eventually, join, noise, take

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("kafka_jars")]

MIB = 2**20


def test_a_killed_broker_loses_nothing_for_a_patient_run_and_ends_an_impatient_one(caplog):
    messages = [noise(2_000_000 if index % 20 == 0 else 100, index) for index in range(200)]
    with LocalBroker() as broker, ExitStack() as ends:

        def start_run(**config):
            driver = ends.enter_context(closing(KafkaDriverEnd(Kafka(broker.servers, **config), SECRET)))
            return driver, ends.enter_context(closing(join(driver, "a")))

        (driver, node), impatient = start_run(), start_run(delivery_timeout_ms=1500)
        driver.share("a", 1, b"from before")
        assert take(node) == [b"from before"]
        for index, message in enumerate(messages):
            driver.send("a", message)
            node.send(message)
            if index == 100:
                broker.kill()
        eventually(driver.is_down)
        for end in impatient:
            with pytest.raises(PipelineError, match=r"out of service for 1.5 s \(delivery_timeout_ms\).*refused"):
                take(end)
            end.close()
        assert "could not be deleted" in caplog.text

        broker.restart()
        assert take(node, len(messages)) == messages
        assert take(driver, len(messages)) == messages
        driver.share("a", 1, b"from before")
        assert take(node) == [b"from before"]
        eventually(lambda: not driver.is_down())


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
