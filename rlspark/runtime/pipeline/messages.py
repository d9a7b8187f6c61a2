"""What the driver and its nodes say to each other. Users' objects are inside as bytes, unread by either controller."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from rlspark.runtime.outcomes import Failure, TaskOutcome
from rlspark.runtime.requests import Request

KEPT_RESULT_BYTES = 4096
"""A node keeps a result of this size or more, so that a task that follows there need not be sent it."""
_BATCH_BYTES = 16 * 2**20


class SetValue(NamedTuple):
    key: int
    data: bytes


class Expect(NamedTuple):
    """A large value is on its way, outside the order of these messages."""

    key: int
    size: int


class Free(NamedTuple):
    key: int


class RunTask(NamedTuple):
    """The node answers with exactly one of `Finished`, `Crashed` and `Returned`."""

    attempt: int
    key: int
    function: int
    arguments: bytes
    inputs: tuple[int, ...]
    timeout: float | None
    affinity: str | None
    depth: int
    worker: int | None = None
    """Which of the node's workers must run it."""
    gpu: bool = False
    bundles: tuple[int, ...] = ()


class Recall(NamedTuple):
    """Give this attempt back if it has not started."""

    attempt: int


class Abort(NamedTuple):
    """Give this attempt back even if it has started."""

    attempt: int


class Reply(NamedTuple):
    """The outcome of a task that `attempt` waits for."""

    attempt: int
    key: int
    outcome: TaskOutcome


class Hello(NamedTuple):
    host: str
    pid: int
    workers: int
    memory_mb: float = float("inf")
    """Each worker's share of the executor's memory."""


class Heartbeat(NamedTuple):
    memory_bytes: int


class Goodbye(NamedTuple):
    reason: str


class Finished(NamedTuple):
    attempt: int
    outcome: TaskOutcome
    seconds: float


class Crashed(NamedTuple):
    attempt: int
    cause: str


class Returned(NamedTuple):
    attempt: int


class Missing(NamedTuple):
    key: int


class Nested(NamedTuple):
    """Requests that a running task makes through `rlspark.current()`."""

    attempt: int
    requests: list[Request]


class Await(NamedTuple):
    """The attempt is blocked on tasks of its own, and leaves its slot to deeper tasks until it has `Resumed`."""

    attempt: int
    keys: list[int]


def depth_floor(blocked_depths: Collection[int], workers: int) -> int:
    """A node takes only tasks deeper than this, so that it has about `workers` processes for each level of nesting."""
    return sorted(blocked_depths)[-workers] if len(blocked_depths) >= workers else -1


class Resumed(NamedTuple):
    attempt: int


class Printed(NamedTuple):
    stream: str
    text: str


class Logged(NamedTuple):
    record: dict[str, object]


def warning(text: str) -> Logged:
    return Logged({"name": "rlspark", "levelno": logging.WARNING, "levelname": "WARNING", "msg": text})


Down = SetValue | Expect | Free | RunTask | Recall | Abort | Reply
Up = Hello | Heartbeat | Goodbye | Finished | Crashed | Returned | Missing | Nested | Await | Resumed | Printed | Logged

M = TypeVar("M", bound=tuple[object, ...])


class Parameters(list[M], Generic[M]):
    """A list of values that travels as one sealed message."""


class DownParameters(Parameters[Down]):
    """From the driver to one node."""


class UpParameters(Parameters[Up]):
    """From one node to the driver."""


def in_batches(messages: Sequence[M]) -> Iterator[Sequence[M]]:
    """`messages` in order, cut so that values that are each within the size limit never add up to more."""
    start = size = 0
    for end, message in enumerate(messages if len(messages) > 1 else ()):
        added = _payload_bytes(message)
        if size + added > _BATCH_BYTES and end > start:
            yield messages[start:end]
            start, size = end, 0
        size += added
    yield messages[start:] if start else messages


def _payload_bytes(message: Iterable[object]) -> int:
    size = 0
    for field in message:
        if type(field) is bytes or type(field) is str:
            size += len(field)
        elif type(field) is Failure:
            size += _payload_bytes(field)
    return size + sum(map(_payload_bytes, message.requests)) if type(message) is Nested else size
