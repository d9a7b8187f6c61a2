"""A group's tasks as the driver submits and awaits them."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from rlspark.errors import TaskFailedError
from rlspark.runtime.awaiting import cancelled_on_error
from rlspark.runtime.current import Tasks
from rlspark.runtime.futures import Future
from rlspark.runtime.group.job import BrokenGroupError
from rlspark.runtime.options import pinned, remote

# Members that notice a loss end by themselves, and keep what they have loaded. Cancelling one replaces its process.
_NOTICE_SECONDS = 2.0


class MemberCrashedError(BrokenGroupError):
    """A member's process ended. Unlike a lost node, that may be the job's own doing."""

    def __init__(self, failure: TaskFailedError) -> None:
        cause = str(failure).rpartition("\n")[2].partition(". ")[2]
        super().__init__(f"a task failed {cause}")


def submit_to(rl: Tasks, worker: str, function: Callable[..., object], *args: object) -> Future[Any]:
    """After a crash a second attempt would find nothing of the first, so there is none."""
    # The affinity serves where tasks cannot be pinned, as inside another task.
    future: Future[Any] = rl.submit(pinned(remote(function, retries=0, affinity=("group", worker)), worker), *args)
    return future


def results_of(rl: Tasks, futures: list[Future[Any]]) -> list[Any]:
    """Of tasks that do not wait for each other, so that the scheduler brings each to an end."""
    try:
        with cancelled_on_error(rl, futures):
            return list(rl.sync(futures))
    except TaskFailedError as crash:
        raise MemberCrashedError(crash) from crash


def has_failed(future: Future[Any]) -> bool:
    return future.done() and future.exception() is not None


def let_end(futures: Sequence[Future[Any]]) -> None:
    deadline = time.monotonic() + _NOTICE_SECONDS
    while time.monotonic() < deadline and not all(future.done() for future in futures):
        time.sleep(0.01)


def cause_of(futures: Sequence[Future[Any]]) -> BaseException:
    """An error of the job's own comes first, since the other members report only that they lost touch."""
    errors = [error for future in futures if future.done() and (error := future.exception())]
    for error in errors:
        if not isinstance(error, BrokenGroupError):
            return MemberCrashedError(error) if isinstance(error, TaskFailedError) else error
    return errors[0] if errors else BrokenGroupError("a worker left")
