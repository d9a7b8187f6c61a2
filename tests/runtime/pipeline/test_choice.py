import socket
from contextlib import ExitStack, closing, suppress

import pytest

from rlspark.errors import InputError
from rlspark.runtime.pipeline.choice import OwnBroker, begin_opening, parse_pipeline
from rlspark.runtime.pipeline.kafka import broker
from tests.runtime.pipeline.ends import join, take

# Reserved for documentation. These tests start no Spark, so nothing is sent there.
REMOTE = ["spark://203.0.113.1:7077", "spark://203.0.113.1:7077,203.0.113.2:7077", "k8s://https://203.0.113.1:6443"]


class BrokerStartedError(Exception):
    pass


@pytest.fixture
def begin(monkeypatch):
    def start():
        raise BrokerStartedError

    monkeypatch.setattr(broker, "LocalBroker", start)
    with ExitStack() as cleanup:
        yield lambda master: begin_opening(OwnBroker(), master, b"secret", cleanup)


@pytest.mark.parametrize("master", [*REMOTE, "yarn", "sc://203.0.113.1:15002"])
def test_a_broker_on_loopback_is_refused_for_a_remote_master_given_or_borrowed(begin, master):
    with pytest.raises(InputError, match="rlspark kafka --host"):
        begin(master)
    with pytest.raises(InputError, match="rlspark kafka --host"):
        begin(None)(master, {})


@pytest.mark.parametrize("master", ["local[2]", "local-cluster[1,1,1024]", "spark://localhost:7077"])
def test_a_master_that_may_be_on_this_machine_gets_its_broker(begin, master):
    with pytest.raises(BrokerStartedError):
        begin(master)(master, {})


@pytest.mark.parametrize(
    ("pipeline", "advice"),
    [("direct://a:65536", "at most 65,535"), ("direct://a?password=hunter2", "Unknown pipeline")],
)
def test_a_bad_pipeline_is_named_without_credentials(pipeline, advice):
    with pytest.raises(InputError, match=advice) as raised:
        parse_pipeline(pipeline)
    assert "hunter2" not in str(raised.value)


def has_ipv6():
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


@pytest.mark.skipif(not has_ipv6(), reason="This machine has no IPv6 loopback")
@pytest.mark.parametrize(
    ("pipeline", "settings", "pod"),
    [
        ("direct://[::1]", {}, ""),
        ("direct", {"spark.driver.host": "[::1]"}, ""),
        ("direct", {"spark.driver.host": "0:0:0:0:0:0:0:1", "spark.driver.bindAddress": "[::1]"}, ""),
        ("direct", {}, "::1"),
        ("direct", {}, "[::1]"),
        ("direct://localhost", {}, ""),
    ],
)
def test_a_node_reaches_the_driver_over_either_family(pipeline, settings, pod, monkeypatch):
    monkeypatch.setenv("SPARK_DRIVER_BIND_ADDRESS", pod)
    finish = begin_opening(parse_pipeline(pipeline), None, b"secret", ExitStack())
    with closing(finish("spark://localhost:7077", settings)) as driver, closing(join(driver, "a")) as node:
        assert driver.address.is_ipv6 == ("localhost" not in pipeline)
        driver.send("a", b"down")
        assert take(node) == [b"down"]
