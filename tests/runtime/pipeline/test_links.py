import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlspark.runtime.pipeline.links import GapError, Incoming, Kind, Outgoing, Sealer
from rlspark.runtime.pipeline.messages import Missing, UpParameters

SEALER = Sealer(b"secret")


def sealed(count):
    outgoing = Outgoing(SEALER, Kind.UP, "1.0")
    return [outgoing.seal(UpParameters([Missing(number)])) for number in range(count)]


def test_any_changed_or_cut_byte_breaks_the_seal():
    (message,) = sealed(1)
    assert SEALER.open(message).name == "1.0"
    assert Sealer(b"another run's").open(message) is None
    for index in range(len(message)):
        assert SEALER.open(message[:index]) is None
        assert SEALER.open(message[:index] + bytes([message[index] ^ 1]) + message[index + 1 :]) is None


@settings(derandomize=True)
@given(st.binary())
def test_strangers_bytes_do_not_open(message):
    assert SEALER.open(message) is None


def test_a_replay_is_not_new_and_a_gap_is_an_error():
    first, _, third = map(SEALER.open, sealed(3))
    incoming = Incoming()
    assert incoming.read(first) == [Missing(0)]
    assert not incoming.is_new(first)
    with pytest.raises(GapError):
        incoming.read(third)
    assert Incoming(gaps_allowed=True).read(third) == [Missing(2)]


def test_a_message_shows_nothing_of_its_body():
    message = SEALER.seal(Kind.DOWN, 1, "1.0", b"an argument")
    assert b"argument" not in message and Sealer(b"secret").open(message) == (Kind.DOWN, 1, "1.0", b"an argument")


def test_no_two_messages_share_a_key_stream_across_senders_and_restarts():
    """A body of zeros encrypts to the key stream itself."""
    senders = [Sealer(b"secret") for _ in range(20)]
    streams = {bytes(sender.seal(Kind.UP, 1, "1.0", bytes(32))[-48:-16]) for sender in senders * 20}
    assert len(streams) == 400
