"""Reads a run's topics as any other user of the broker could."""

from contextlib import closing

from kafka import KafkaConsumer, TopicPartition


def records_in(servers, topic, partition):
    place, records = TopicPartition(topic, partition), []
    with closing(KafkaConsumer(bootstrap_servers=servers, auto_offset_reset="earliest", retry_backoff_ms=5)) as reader:
        reader.assign([place])
        end = reader.end_offsets([place])[place]
        while len(records) < end:
            records += reader.poll(1000).get(place, [])
    return records
