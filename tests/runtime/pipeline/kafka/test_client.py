"""Brokers that differ from the local one: in their versions, their limits and their quotas."""

import socket
import threading
import time
from contextlib import closing, contextmanager

import pytest
from kafka import errors
from kafka.protocol.metadata import ApiVersionsResponse, MetadataResponse
from kafka.protocol.sasl import SaslAuthenticateResponse, SaslHandshakeResponse

from rlspark.errors import PipelineError
from rlspark.runtime.pipeline.kafka import topics
from rlspark.runtime.pipeline.kafka.client import Client, Record
from rlspark.runtime.pipeline.kafka.cluster import Cluster
from rlspark.runtime.pipeline.kafka.connection import API_VERSIONS, RetriableError
from rlspark.runtime.pipeline.kafka.driver_end import KafkaDriverEnd
from rlspark.runtime.pipeline.kafka.retries import bootstrap
from rlspark.runtime.pipeline.kafka.settings import Kafka
from tests.runtime.pipeline.ends import SECRET, eventually, join, take
from tests.runtime.pipeline.kafka.admin import set_quota, topic_configs, topics_on

LOGIN = {
    "security_protocol": "SASL_PLAINTEXT",
    "sasl_mechanism": "PLAIN",
    "sasl_plain_username": "robot",
    "sasl_plain_password": "hunter2",
}


@contextmanager
def fake_broker(metadata_versions=(0, 8), login_errors=()):
    """Takes logins and gives metadata. Yields its address, and a list of the Metadata versions that it was sent."""
    login_errors, seen = list(login_errors), []

    def respond(key, version):
        if key == ApiVersionsResponse.API_KEY:
            known = {MetadataResponse: metadata_versions, SaslHandshakeResponse: (0, 1)}
            known[SaslAuthenticateResponse] = (0, 1)
            api = ApiVersionsResponse.ApiVersion
            return ApiVersionsResponse(
                api_keys=[api(api_key=kind.API_KEY, min_version=a, max_version=b) for kind, (a, b) in known.items()]
            )
        if key == SaslHandshakeResponse.API_KEY:
            return SaslHandshakeResponse(mechanisms=["PLAIN"])
        if key == SaslAuthenticateResponse.API_KEY:
            error = login_errors.pop(0) if login_errors else None
            code = errors.SaslAuthenticationFailedError.errno if error else 0
            return SaslAuthenticateResponse(error_code=code, error_message=error, auth_bytes=b"")
        seen.append(version)
        me = MetadataResponse.MetadataResponseBroker(node_id=1, host="127.0.0.1", port=port)
        return MetadataResponse(brokers=[me], controller_id=1, topics=[])

    def serve():
        for _ in range(len(login_errors) + 1):
            with server.accept()[0] as peer, peer.makefile("rb") as requests:
                while request := requests.read(int.from_bytes(requests.read(4))):
                    version = int.from_bytes(request[2:4])
                    body = request[4:8] + bytes(respond(int.from_bytes(request[:2]), version).encode(version))
                    peer.sendall(len(body).to_bytes(4) + body)

    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{port}", seen


@pytest.mark.parametrize("newest", [4, 8])
def test_a_request_has_the_newest_version_that_both_sides_know(newest):
    with fake_broker(metadata_versions=(0, newest)) as (address, seen):
        bootstrap(Cluster(Kafka(address)), Client.controller)
    assert seen == [newest]


@pytest.mark.parametrize("versions", [(0, 3), (50, 51)])
def test_a_broker_with_no_version_in_common_is_named(versions):
    with fake_broker(versions) as (address, _), pytest.raises(PipelineError, match=r"of MetadataRequest.*Kafka 2\.4"):
        KafkaDriverEnd(Kafka(address), SECRET)


@pytest.mark.parametrize("choose", [min, max])
def test_both_ends_of_each_version_range_work_on_a_real_broker(broker, monkeypatch, choose):
    for name, versions in API_VERSIONS.items():
        monkeypatch.setitem(API_VERSIONS, name, range(choose(versions), choose(versions) + 1))
    before = topics_on(broker)
    with closing(KafkaDriverEnd(Kafka(broker.servers), SECRET)) as driver:
        join(driver, "a").close()
    eventually(lambda: topics_on(broker) <= before)


def test_a_login_that_an_overloaded_broker_turns_down_is_tried_again():
    with fake_broker(login_errors=["[7f3c]: Too many connects", "[7f3d]: Internal error"]) as (address, seen):
        bootstrap(Cluster(Kafka(address, **LOGIN)), Client.controller)
    assert len(seen) == 1


def test_a_topic_setting_that_the_cluster_refuses_is_left_out_alone(broker, admin, monkeypatch, caplog):
    monkeypatch.setattr(topics, "SEGMENT_BYTES", 1)
    with closing(KafkaDriverEnd(Kafka(broker.servers), SECRET)) as driver:
        join(driver, "a").close()
        described = topic_configs(admin, driver.address.topics.names())
    for topic in driver.address.topics.definitions():
        assert described[topic.name].keys() >= topic.configs.keys() - {"segment.bytes"}
    assert caplog.text.count("segment.bytes") == 1


def test_metadata_comes_from_any_broker_once_the_bootstrap_server_is_gone(broker, dead_address):
    with closing(KafkaDriverEnd(Kafka(broker.servers), SECRET)) as driver:
        address = driver.address
        address = type(address)(Kafka(dead_address), address.topics, address.brokers)
        with closing(join(driver, "a", address)) as node:
            driver.send("a", b"work")
            assert take(node) == [b"work"]


def test_a_throttled_client_pauses_without_timing_out_and_can_be_interrupted(broker):
    cluster = Cluster(Kafka(broker.servers, client_id="throttled"))
    set_quota(broker, "throttled", 100)
    with closing(KafkaDriverEnd(Kafka(broker.servers), SECRET)) as driver, closing(Client(cluster, 60)) as client:
        batch = {driver.address.topics.up: [Record(None, bytes(100_000))]}
        eventually(lambda: list(client.produce(batch)) and cluster.is_down(time.monotonic()))
        # The pause is over 900 s, and a request that was sent during it would time out at once.
        for connection in client._connections.values():
            connection._timeout = 0.01
        threading.Timer(0.2, client.interrupt).start()
        with pytest.raises(RetriableError, match="broke"):
            list(client.produce(batch))
