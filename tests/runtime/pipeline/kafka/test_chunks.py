import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlspark.runtime.pipeline.kafka import chunks
from rlspark.runtime.pipeline.kafka.chunks import Assembler, Message, Splitter
from rlspark.runtime.pipeline.kafka.topics import TopicPartition

SECRET, PARTITION = b"secret", TopicPartition("topic", 3)
BODY = b"three chunks"


@pytest.fixture(autouse=True, scope="module")
def tiny_chunks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_BYTES", 4)
        yield


def records_of(*bodies, secret=SECRET, partition=PARTITION, recipient=b""):
    splitter = Splitter(secret, partition)
    return [record for body in bodies for record in splitter.split(Message(body, recipient))]


def assembled(records, assembler=None):
    assembler = assembler or Assembler(SECRET, PARTITION)
    return [message.body for message in assembler.add([(b"", record) for record in records], now=0)]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.binary(max_size=14), max_size=4), min_size=1, max_size=3), st.randoms())
def test_interleaved_senders_with_replays_and_forgeries_deliver_each_message_once_in_order(senders, random):
    senders = [[bytes([index]) + body for body in bodies] for index, bodies in enumerate(senders)]
    streams = [records_of(*bodies) for bodies in senders]
    log = []
    while unfinished := [stream for stream in streams if stream]:
        stream = random.choice(unfinished)
        altered = bytearray(stream[0])
        altered[random.randrange(len(altered))] ^= 1 << random.randrange(8)
        log += [bytes(altered), stream[0][: random.randrange(len(stream[0]))], None, stream.pop(0)]
        log.append(random.choice(log))
    delivered = assembled(log)
    assert [[body for body in delivered if body[0] == index] for index in range(len(senders))] == senders


def test_an_empty_message_is_a_record():
    assert assembled(records_of(b"", b"")) == [b"", b""]


@pytest.mark.parametrize(
    "elsewhere",
    [
        {"secret": b"other"},
        {"partition": TopicPartition("topic", 4)},
        {"partition": TopicPartition("other", 3)},
        {"recipient": b"node"},
    ],
)
def test_records_made_for_elsewhere_are_dropped(elsewhere):
    assert assembled(records_of(BODY, **elsewhere)) == []


@pytest.mark.parametrize("lost", [[0], [1], [2], [2, 3], [1, 2, 3]])
def test_a_message_with_a_hole_is_dropped_and_the_next_whole_one_arrives(lost):
    records = records_of(BODY, BODY.upper(), b"last")
    whole = [b"last"] if 3 in lost else [BODY.upper(), b"last"]
    assert assembled(record for index, record in enumerate(records) if index not in lost) == whole


@pytest.mark.parametrize(("silent_since", "expected"), [(-1, [BODY]), (1, [])])
def test_only_a_silent_senders_unfinished_message_is_freed(silent_since, expected):
    assembler, records = Assembler(SECRET, PARTITION), records_of(BODY)
    assert assembled(records[:2], assembler) == []
    assembler.drop_unfinished(silent_since)
    assert assembled(records[2:], assembler) == expected
