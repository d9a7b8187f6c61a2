"""The few Kafka requests that the pipeline makes, each sent to the broker that is in charge of it.

The request versions are fixed at ones that every broker from Kafka 2.4 on accepts.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from kafka import errors
from kafka.protocol.admin import CreateTopicsRequest, DeleteTopicsRequest
from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest
from kafka.protocol.metadata import MetadataRequest
from kafka.protocol.producer import ProduceRequest
from kafka.record.memory_records import MemoryRecords, MemoryRecordsBuilder

from rlspark.pipeline.kafka.chunks import Place
from rlspark.pipeline.kafka.connection import Connection, Trouble, check
from rlspark.pipeline.kafka.settings import Kafka

EARLIEST, LATEST = -2, -1
FETCH_BYTES = 4 * 2**20

_Server = tuple[str, int]


class Topic(NamedTuple):
    name: str
    partitions: int
    configs: Mapping[str, object]


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None


class Expired(Exception):
    """The partition does not hold the offset that was asked for."""


class Client:
    """Makes one request at a time, for one thread. After a `Trouble`, call `reset` and ask again."""

    def __init__(self, settings: Kafka, topics: Iterable[str], timeout: float) -> None:
        self.timeout = timeout
        self._config = settings.config()
        self._topics = list(topics)
        self._seeds = list(settings.servers)
        self._connections: dict[_Server, Connection] = {}
        self._leaders: dict[Place, _Server] = {}

    def create_topics(self, topics: Sequence[Topic]) -> None:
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
        request = CreateTopicsRequest(version=4, topics=entries, timeout_ms=self._timeout_ms(), validate_only=False)
        for result in self.controller().ask(request).topics:
            # The names are random, so one that exists comes from an earlier try whose answer was lost.
            if result.error_code != errors.TopicAlreadyExistsError.errno:
                check(result.error_code, f"create topic {result.name}", result.error_message)

    def delete_topics(self) -> None:
        request = DeleteTopicsRequest(version=3, topic_names=self._topics, timeout_ms=self._timeout_ms())
        for result in self.controller().ask(request).responses:
            if result.error_code != errors.UnknownTopicOrPartitionError.errno:
                check(result.error_code, f"delete topic {result.name}")

    def offset(self, place: Place, which: int) -> int:
        """The EARLIEST offset that the partition holds, or the LATEST, which its next record gets."""
        entry = ListOffsetsRequest.ListOffsetsTopic
        partition = entry.ListOffsetsPartition(partition_index=place.partition, timestamp=which)
        request = ListOffsetsRequest(version=5, replica_id=-1, topics=[entry(name=place.topic, partitions=[partition])])
        result = self._connect(self._leader(place)).ask(request).topics[0].partitions[0]
        check(result.error_code, f"read topic {place.topic}")
        return int(result.offset)

    def write(self, batches: Mapping[Place, Sequence[Record]]) -> dict[Place, int]:
        """Stores a batch in each partition, on all its replicas, and returns the offset at which each begins."""
        entry = ProduceRequest.TopicProduceData
        by_leader: dict[_Server, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for place, records in batches.items():
            data = entry.PartitionProduceData(index=place.partition, records=_encode(records))
            by_leader[self._leader(place)][place.topic].append(data)
        offsets = {}
        for leader, topics in by_leader.items():
            entries = [entry(name=name, partition_data=data) for name, data in topics.items()]
            request = ProduceRequest(version=7, acks=-1, timeout_ms=self._timeout_ms(), topic_data=entries)
            for topic in self._connect(leader).ask(request).responses:
                for result in topic.partition_responses:
                    check(result.error_code, f"write to topic {topic.name}")
                    offsets[Place(topic.name, result.index)] = result.base_offset
        return offsets

    def read(self, place: Place, offset: int, wait: float, size: int = FETCH_BYTES) -> tuple[list[Record], int]:
        """About `size` bytes of records from `offset` on, and the next offset. Waits up to `wait` seconds for one."""
        entry = FetchRequest.FetchTopic
        partition = entry.FetchPartition(partition=place.partition, fetch_offset=offset, partition_max_bytes=size)
        topics = [entry(topic=place.topic, partitions=[partition])]
        request = FetchRequest(version=11, max_wait_ms=int(wait * 1000), min_bytes=1, max_bytes=size, topics=topics)
        response = self._connect(self._leader(place)).ask(request, wait)
        check(response.error_code, f"read topic {place.topic}")
        if not response.responses:  # A quota holds the data back.
            return [], offset
        result = response.responses[0].partitions[0]
        if result.error_code == errors.OffsetOutOfRangeError.errno:
            raise Expired
        check(result.error_code, f"read topic {place.topic}")
        return _decode(result.records or b"", offset)

    def interrupt(self) -> None:
        """Makes the request in progress fail. Any thread may call it."""
        for connection in list(self._connections.values()):
            connection.interrupt()

    def reset(self) -> None:
        """Closes the connections and forgets the leaders."""
        self._leaders.clear()
        while self._connections:
            self._connections.popitem()[1].close()

    def _timeout_ms(self) -> int:
        return int(self.timeout * 1000)

    def _connect(self, server: _Server) -> Connection:
        if server in self._connections and self._connections[server].renew_at < time.monotonic():
            self._connections.pop(server).close()
        if server not in self._connections:
            try:
                self._connections[server] = Connection(*server, self._config, self.timeout)
            except Trouble as trouble:
                if server in self._seeds:
                    raise
                raise type(trouble)(f"{trouble} (an address from the cluster's advertised.listeners)") from None
        return self._connections[server]

    def _metadata(self, topics: Sequence[str]) -> tuple[Any, dict[int, _Server]]:
        entries = [MetadataRequest.MetadataRequestTopic(name=name) for name in topics]
        try:
            connection = self._connect(self._seeds[0])
            response = connection.ask(MetadataRequest(version=8, topics=entries, allow_auto_topic_creation=False))
        except Trouble:
            self._seeds.append(self._seeds.pop(0))
            raise
        connection.answered_in_full()
        return response, {broker.node_id: (broker.host, broker.port) for broker in response.brokers}

    def controller(self) -> Connection:
        response, brokers = self._metadata(())
        if response.controller_id not in brokers:
            raise Trouble("the cluster has no controller")
        return self._connect(brokers[response.controller_id])

    def _leader(self, place: Place) -> _Server:
        if place not in self._leaders:
            response, brokers = self._metadata([place.topic])
            for topic in response.topics:
                check(topic.error_code, f"describe topic {topic.name}")
                for partition in topic.partitions:
                    if partition.leader_id in brokers:
                        self._leaders[Place(topic.name, partition.partition_index)] = brokers[partition.leader_id]
        if place not in self._leaders:
            raise Trouble(f"topic {place.topic} has no leader for partition {place.partition}")
        return self._leaders[place]


def _encode(records: Iterable[Record]) -> bytearray:
    builder = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=2**31)
    now = int(time.time() * 1000)
    for key, value in records:
        builder.append(now, key, value)
    builder.close()
    encoded: bytearray = builder.buffer()
    return encoded


def _decode(data: bytes, offset: int) -> tuple[list[Record], int]:
    """Checksums are left unchecked, because each record has a MAC."""
    records: list[Record] = []
    for batch in MemoryRecords(data):
        # The pipeline compresses nothing, so a compressed batch is a stranger's, and could unpack to any size.
        if not batch.compression_type and not batch.is_control_batch:
            with suppress(errors.CorruptRecordError):
                records.extend(Record(record.key, record.value) for record in batch if record.offset >= offset)
        offset = max(offset, batch.next_offset)
    return records, offset
