import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlspark.pipeline.kafka import chunks
from rlspark.pipeline.kafka.chunks import Cutter, Joiner, Message, Place

SECRET, PLACE = b"secret", Place("topic", 3)
BODY = b"three chunks"


@pytest.fixture(autouse=True, scope="module")
def tiny_chunks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_BYTES", 4)
        yield


def records_of(*bodies, secret=SECRET, place=PLACE, addressee=b""):
    cutter = Cutter(secret, place)
    return [record for body in bodies for record in cutter.cut(Message(body, addressee))]


def joined(records, joiner=None):
    joiner = joiner or Joiner(SECRET, PLACE)
    return [message.body for record in records if (message := joiner.add(b"", record))]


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
    delivered = joined(log)
    assert [[body for body in delivered if body[0] == index] for index in range(len(senders))] == senders


def test_an_empty_message_is_a_record():
    assert joined(records_of(b"", b"")) == [b"", b""]


@pytest.mark.parametrize(
    "elsewhere",
    [{"secret": b"other"}, {"place": Place("topic", 4)}, {"place": Place("other", 3)}, {"addressee": b"node"}],
)
def test_records_made_for_elsewhere_are_dropped(elsewhere):
    assert joined(records_of(BODY, **elsewhere)) == []


@pytest.mark.parametrize("lost", [[0], [1], [2], [2, 3], [1, 2, 3]])
def test_a_message_with_a_hole_is_dropped_and_the_next_whole_one_arrives(lost):
    records = records_of(BODY, BODY.upper(), b"last")
    whole = [b"last"] if 3 in lost else [BODY.upper(), b"last"]
    assert joined(record for index, record in enumerate(records) if index not in lost) == whole


@pytest.mark.parametrize(("silent_since", "expected"), [(-1, [BODY]), (1, [])])
def test_only_a_silent_senders_unfinished_message_is_freed(silent_since, expected):
    joiner, records = Joiner(SECRET, PLACE), records_of(BODY)
    assert joined(records[:2], joiner) == []
    joiner.drop_unfinished(silent_since)
    assert joined(records[2:], joiner) == expected
