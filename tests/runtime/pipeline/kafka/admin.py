"""Looks at a cluster and changes it, as its operator could."""

import os
import signal
from contextlib import closing, contextmanager
from unittest.mock import patch

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from kafka.admin import ConfigResource
from kafka.protocol.admin import AlterClientQuotasRequest

from rlspark.runtime.pipeline.kafka.connection import API_VERSIONS, Connection
from rlspark.runtime.pipeline.kafka.settings import Kafka


def records_in(servers, topic, partition):
    wanted, records = TopicPartition(topic, partition), []
    with closing(KafkaConsumer(bootstrap_servers=servers, auto_offset_reset="earliest", retry_backoff_ms=5)) as reader:
        reader.assign([wanted])
        end = reader.end_offsets([wanted])[wanted]
        while len(records) < end:
            records += reader.poll(1000).get(wanted, [])
    return records


def topics_on(broker):
    with closing(KafkaAdminClient(bootstrap_servers=broker.servers)) as admin:
        return set(admin.list_topics())


def topic_configs(admin, names):
    return admin.describe_configs([ConfigResource("TOPIC", name) for name in names])["topic"]


@contextmanager
def frozen(broker):
    os.killpg(broker.process_group, signal.SIGSTOP)
    try:
        yield
    finally:
        os.killpg(broker.process_group, signal.SIGCONT)


def set_quota(broker, client_id, bytes_per_second):
    """Limits what `client_id` may write to each broker, and read from it."""
    entry, settings = AlterClientQuotasRequest.EntryData, Kafka(broker.servers)
    entity = entry.EntityData(entity_type="client-id", entity_name=client_id)
    rates = [entry.OpData(key=f"{role}_byte_rate", value=bytes_per_second) for role in ("producer", "consumer")]
    request = AlterClientQuotasRequest(entries=[entry(entity=[entity], ops=rates)])
    with (
        patch.dict(API_VERSIONS, {request.name: range(1)}),
        closing(Connection(*settings.servers[0], settings.config(), 60)) as connection,
    ):
        assert connection.request(request).entries[0].error_code == 0
