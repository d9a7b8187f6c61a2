import socket

import pytest

import rlspark
from rlspark.runtime.cache import WarmCache
from rlspark.runtime.limits import MAX_TASK_DEPTH
from rlspark.runtime.node.channel import Channel, Ready
from rlspark.runtime.node.nested import RunningTask, TaskRequestSink
from rlspark.runtime.pipeline.messages import Finished, Printed


def test_nesting_past_the_limit_is_refused():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        allowed, too_deep = (TaskRequestSink(Channel(ours), 1, MAX_TASK_DEPTH - below) for below in (2, 1))
        assert not RunningTask(allowed, WarmCache()).submit(abs, 1).done()
        with pytest.raises(rlspark.RLSparkError, match=f"at most {MAX_TASK_DEPTH} deep"):
            RunningTask(too_deep, WarmCache()).submit(abs, 1)


def test_a_channel_keeps_order_and_never_blocks_on_a_peer_that_is_not_reading():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        sender, receiver, received = Channel(ours), Channel(theirs), []
        sent = [Ready(), Finished(1, bytes(5_000_000), 0.5), Printed("stdout", "last")]
        for message in sent:
            sender.send(message)
        while len(received) < len(sent):
            received += receiver.read()
    assert received == sent
    assert list(map(type, received)) == list(map(type, sent))
