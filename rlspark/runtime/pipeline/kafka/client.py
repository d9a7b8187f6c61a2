"""The few Kafka requests that the pipeline makes, each sent to the broker that is in charge of it."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from math import inf
from typing import Any, NamedTuple

from kafka import errors
from kafka.protocol.admin import CreateTopicsRequest, DeleteTopicsRequest
from kafka.protocol.api_message import ApiMessage
from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest
from kafka.protocol.metadata import MetadataRequest
from kafka.protocol.producer import ProduceRequest
from kafka.record.memory_records import MemoryRecords, MemoryRecordsBuilder

from rlspark.runtime.pipeline.kafka.cluster import Cluster, Server
from rlspark.runtime.pipeline.kafka.connection import BrokerError, Connection, RetriableError, check
from rlspark.runtime.pipeline.kafka.topics import NewTopic, TopicPartition
from rlspark.runtime.pipeline.transport import Buffer

log = logging.getLogger(__name__)

EARLIEST, LATEST = -2, -1
FETCH_BYTES = 4 * 2**20

_CONFIG_ERRORS = (errors.InvalidConfigurationError.errno, errors.PolicyViolationError.errno)


class Record(NamedTuple):
    key: bytes | None
    value: Buffer | None


class OffsetOutOfRangeError(Exception):
    """The partition does not hold the offset that was asked for."""


class Client:
    """Makes one request at a time, for one thread. After a `BrokerError`, call `forget_leaders` and try again."""

    def __init__(self, cluster: Cluster, timeout: float) -> None:
        self.timeout = timeout
        self._cluster = cluster
        self._connections: dict[Server, Connection] = {}
        self._failed_at: dict[Server, float] = {}
        self._leaders: dict[TopicPartition, Server] = {}

    def create_topics(self, topics: Sequence[NewTopic]) -> None:
        """Leaves out the topic settings that the cluster refuses, as managed services do for some."""
        results = self._create(topics)
        refused: set[str] = set()
        for topic in topics:
            result = results[topic.name]
            if result.error_code in _CONFIG_ERRORS:
                allowed = {name: value for name, value in topic.configs.items() if self._allows(topic, name)}
                refused |= topic.configs.keys() - allowed.keys()
                result = self._create([topic._replace(configs=allowed)])[topic.name]
            # The names are random, so one that exists comes from an earlier try whose response was lost.
            if result.error_code != errors.TopicAlreadyExistsError.errno:
                check(result.error_code, f"create topic {topic.name}", result.error_message)
        if refused:
            log.warning("Kafka refuses rlspark's %s. The cluster's default applies.", ", ".join(sorted(refused)))

    def delete_topics(self, names: list[str]) -> None:
        request = DeleteTopicsRequest(topic_names=names, timeout_ms=self._timeout_ms())
        for result in self._request(self.controller(), request).responses:
            if result.error_code != errors.UnknownTopicOrPartitionError.errno:
                check(result.error_code, f"delete topic {result.name}")

    def offset(self, partition: TopicPartition, which: int) -> int:
        """The EARLIEST offset that the partition holds, or the LATEST, which its next record gets."""
        entry = ListOffsetsRequest.ListOffsetsTopic
        wanted = entry.ListOffsetsPartition(partition_index=partition.partition, timestamp=which)
        request = ListOffsetsRequest(replica_id=-1, topics=[entry(name=partition.topic, partitions=[wanted])])
        result = self._request(self._leader(partition), request).topics[0].partitions[0]
        check(result.error_code, f"read topic {partition.topic}")
        return int(result.offset)

    def produce(self, batches: Mapping[TopicPartition, Sequence[Record]]) -> Iterator[tuple[TopicPartition, int]]:
        """Yields each partition, with the first offset of its batch, once its in-sync replicas have the batch."""
        entry = ProduceRequest.TopicProduceData
        by_leader: dict[Server, dict[str, list[object]]] = defaultdict(lambda: defaultdict(list))
        for partition, records in batches.items():
            data = entry.PartitionProduceData(index=partition.partition, records=_encode(records))
            by_leader[self._leader(partition)][partition.topic].append(data)
        for leader, topics in by_leader.items():
            entries = [entry(name=name, partition_data=data) for name, data in topics.items()]
            request = ProduceRequest(acks=-1, timeout_ms=self._timeout_ms(), topic_data=entries)
            for topic in self._request(leader, request).responses:
                for result in topic.partition_responses:
                    check(result.error_code, f"write to topic {topic.name}")
                    yield TopicPartition(topic.name, result.index), result.base_offset

    def fetch(self, partition: TopicPartition, offset: int, wait: float, size: int) -> tuple[list[Record], int]:
        """About `size` bytes of records from `offset` on, and the next offset. Waits up to `wait` seconds for one."""
        entry = FetchRequest.FetchTopic
        wanted = entry.FetchPartition(partition=partition.partition, fetch_offset=offset, partition_max_bytes=size)
        topics = [entry(topic=partition.topic, partitions=[wanted])]
        request = FetchRequest(max_wait_ms=int(wait * 1000), min_bytes=1, max_bytes=size, topics=topics)
        response = self._request(self._leader(partition), request, wait)
        check(response.error_code, f"read topic {partition.topic}")
        if not response.responses:  # A throttled fetch is empty.
            return [], offset
        result = response.responses[0].partitions[0]
        if result.error_code == errors.OffsetOutOfRangeError.errno:
            raise OffsetOutOfRangeError
        check(result.error_code, f"read topic {partition.topic}")
        return _decode(result.records or b"", offset)

    def controller(self) -> Server:
        response, brokers = self._metadata(())
        if response.controller_id not in brokers:
            raise RetriableError("the cluster has no controller")
        return brokers[response.controller_id]

    def forget_leaders(self) -> None:
        self._leaders.clear()

    def interrupt(self) -> None:
        """Makes the request in progress fail. Any thread may call it."""
        for connection in list(self._connections.values()):
            connection.interrupt()

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def _timeout_ms(self) -> int:
        return int(self.timeout * 1000)

    def _create(self, topics: Sequence[NewTopic], validate_only: bool = False) -> dict[str, Any]:
        entry = CreateTopicsRequest.CreatableTopic
        entries = [
            entry(
                name=topic.name,
                num_partitions=topic.partitions,
                replication_factor=-1,
                assignments=[],
                configs=[entry.CreatableTopicConfig(name=k, value=str(v)) for k, v in topic.configs.items()],
            )
            for topic in topics
        ]
        request = CreateTopicsRequest(topics=entries, timeout_ms=self._timeout_ms(), validate_only=validate_only)
        return {result.name: result for result in self._request(self.controller(), request).topics}

    def _allows(self, topic: NewTopic, name: str) -> bool:
        """Tries one setting alone, since each service words its errors differently."""
        result = self._create([topic._replace(configs={name: topic.configs[name]})], validate_only=True)[topic.name]
        return result.error_code not in _CONFIG_ERRORS

    def _request(self, server: Server, request: ApiMessage, wait: float = 0) -> Any:
        if server in self._connections and self._connections[server].needs_new_login():
            self._connections.pop(server).close()
        try:
            if server not in self._connections:
                self._connections[server] = Connection(*server, self._cluster.settings.config(), self.timeout)
            response = self._connections[server].request(request, wait)
        except BrokerError as error:
            self._failed_at[server] = time.monotonic()
            if server in self._connections:
                self._connections.pop(server).close()
            elif server not in self._cluster.settings.servers:
                raise type(error)(f"{error} (an address from the cluster's advertised.listeners)") from None
            raise
        if response.throttle_time_ms:
            self._cluster.note_throttle(response.throttle_time_ms / 1000, time.monotonic())
        return response

    def _metadata(self, topics: Sequence[str]) -> tuple[Any, dict[int, Server]]:
        """Asks the server that has gone longest without a failure, over an open connection if there is one."""
        server = min(
            self._cluster.servers, key=lambda each: (self._failed_at.get(each, -inf), each not in self._connections)
        )
        entries = [MetadataRequest.MetadataRequestTopic(name=name) for name in topics]
        response = self._request(server, MetadataRequest(topics=entries, allow_auto_topic_creation=False))
        brokers = {broker.node_id: (broker.host, broker.port) for broker in response.brokers}
        self._cluster.brokers = list(brokers.values()) or self._cluster.brokers
        return response, brokers

    def _leader(self, partition: TopicPartition) -> Server:
        if partition not in self._leaders:
            response, brokers = self._metadata([partition.topic])
            for topic in response.topics:
                check(topic.error_code, f"describe topic {topic.name}")
                for each in topic.partitions:
                    if each.leader_id in brokers:
                        self._leaders[TopicPartition(topic.name, each.partition_index)] = brokers[each.leader_id]
        if partition not in self._leaders:
            raise RetriableError(f"topic {partition.topic} has no leader for partition {partition.partition}")
        return self._leaders[partition]


def _encode(records: Iterable[Record]) -> bytearray:
    builder = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=2**31)
    now = int(time.time() * 1000)
    for key, value in records:
        builder.append(now, key, value)
    builder.close()
    encoded: bytearray = builder.buffer()
    return encoded


def _decode(data: bytes, offset: int) -> tuple[list[Record], int]:
    """Checksums are left unchecked, because each record is authenticated."""
    records: list[Record] = []
    for batch in MemoryRecords(data):
        # The pipeline compresses nothing, so a compressed batch is another client's, and could unpack to any size.
        if not batch.compression_type and not batch.is_control_batch:
            with suppress(errors.CorruptRecordError):
                records.extend(Record(record.key, record.value) for record in batch if record.offset >= offset)
        offset = max(offset, batch.next_offset)
    return records, offset
