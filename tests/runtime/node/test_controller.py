import signal
import subprocess
import sys

import pytest

from rlspark.runtime.limits import MAX_VALUE_BYTES, MIB
from rlspark.runtime.outcomes import Failure
from rlspark.runtime.pipeline import messages as wire
from rlspark.runtime.requests import Put

STUCK_NODE = """
import ctypes, sys, types
from rlspark.runtime.node.controller import LocalController
from rlspark.runtime.node import controller
from rlspark.runtime.pipeline.transport import Received

def block(*_):
    ctypes.PyDLL(None).sleep(600)  # with the GIL, so that no thread can step in

def fail(*_):
    raise OSError("the connection broke")

def nothing(*_):
    pass

end = types.SimpleNamespace(receive=fail, backlog=int, send=nothing, send_heartbeat=nothing, close=nothing)
pool = types.SimpleNamespace(processes=[], workers=1, memory_mb=1, queue={}, descriptors=list, next_deadline=float)
pool.close = pool.maintain = nothing
controller.HEARTBEAT_SECONDS = 0.0 if sys.argv[1] == "work" else 0.5
controller._STUCK_SECONDS = controller._EXIT_SECONDS = 0.1
if sys.argv[1] == "work":
    end.receive, pool.advance = lambda *_: Received([], []), block
end.close = block
address = types.SimpleNamespace(first_contact_seconds=600, connect=block if sys.argv[1] == "start" else lambda *_: end)
LocalController("1.0", b"secret", lambda report: pool).serve(address, 0.1 if sys.argv[1] == "start" else 600)
"""


@pytest.mark.parametrize("stage", ["start", "work", "exit"])
def test_a_node_ends_whatever_it_is_blocked_on(stage):
    assert subprocess.run([sys.executable, "-c", STUCK_NODE, stage], timeout=60).returncode == -signal.SIGALRM


LARGE = bytes(10 * MIB)


@pytest.mark.parametrize(
    "message",
    [
        wire.Reply(1, 2, LARGE),
        wire.Finished(1, LARGE, 0.1),
        wire.Finished(1, Failure(LARGE, "an error that carries an array"), 0.1),
        wire.Nested(1, [Put(1, LARGE)]),
        wire.RunTask(1, 2, 3, LARGE, (3,), None, "affinity", 0),
    ],
    ids=lambda message: type(message).__name__,
)
def test_values_within_the_limit_never_add_up_to_a_message_over_it(message):
    sizes = [len(batch) for batch in wire.in_batches([message] * 300)]
    assert sum(sizes) == 300 and max(sizes) * len(LARGE) < MAX_VALUE_BYTES


@pytest.mark.parametrize("count", [0, 1, 1000])
def test_small_messages_travel_together(count):
    messages = [wire.Returned(attempt) for attempt in range(count)]
    assert list(wire.in_batches(messages)) == [messages]
