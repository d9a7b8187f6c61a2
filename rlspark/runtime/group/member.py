"""The tasks of a member that talks to its peers."""

import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import zmq

from rlspark.runtime.cache import WarmCache
from rlspark.runtime.current import current
from rlspark.runtime.group import plan
from rlspark.runtime.group.job import BrokenGroupError, Ended, Job, Outcome, Running, T, Vector
from rlspark.runtime.group.mailbox import Contact, Mailbox
from rlspark.runtime.serialization import dump

# A follower's task lasts for many jobs, or the driver's work for each would grow with the group. It ends when none has
# come for a while, so that Spark can have its slot back, and after its term, when its node checks its memory.
TERM_SECONDS = 30.0
# The while is as long as the last job took, since members of a long job finish further apart.
LEAST_IDLE_SECONDS, MOST_IDLE_SECONDS = 0.2, 2.0
_GROUPS_AT_ONCE = 4


class Seat(NamedTuple):
    group: str
    rank: int


class Member:
    def __init__(self, mailbox: Mailbox) -> None:
        self.mailbox = mailbox
        self.parcel: object = None
        self.idle_seconds = LEAST_IDLE_SECONDS

    def run(self, job: Job[object], order: bytes) -> dict[int, Ended]:
        """Passes the order on, does its part, and returns the ends of all members below it in the tree."""
        mailbox = self.mailbox
        below = plan.children(mailbox.rank, len(mailbox.contacts))
        for child in below:
            mailbox.send(child, order)
        running, self.parcel = Running(job, mailbox.rank, self.parcel), None
        ended = running.finish(self.add)
        ends: dict[int, Ended] = {}
        for child in below:
            ends |= pickle.loads(mailbox.receive(child))
        traffic, mailbox.traffic = mailbox.traffic, 0
        return ends | {mailbox.rank: ended._replace(traffic=traffic)}

    def add(self, vector: Vector) -> Vector:
        """Turns the vector into the sum of all members'."""
        mailbox = self.mailbox
        stages = plan.stages(tuple(contact.host for contact in mailbox.contacts), mailbox.rank, len(vector))
        for stage in stages:
            for peer, part in stage.gives:
                mailbox.send(peer, vector[part].data.cast("B"))
            for peer, part in stage.takes:
                vector[part] += np.frombuffer(mailbox.receive(peer), np.int32)
        for stage in reversed(stages):
            for peer, part in stage.takes:
                mailbox.send(peer, vector[part].data.cast("B"))
            for peer, part in stage.gives:
                vector[part] = np.frombuffer(mailbox.receive(peer), np.int32)
        return vector

    def close(self) -> None:
        self.mailbox.close()


def join(seat: Seat, secret: bytes, lost_after: float) -> Contact | str:
    """Where this worker now listens, or why it cannot."""
    try:
        member = _members()[seat] = Member(Mailbox(secret, seat.rank, lost_after))
    except (OSError, zmq.ZMQError) as error:
        return f"a worker cannot listen ({error})"
    return member.mailbox.contact


def connect(seat: Seat, contacts: list[Contact]) -> str:
    """Which peer this member cannot reach, or nothing."""
    with _seated(seat) as member:
        member.mailbox.contacts = contacts
        unreached = member.mailbox.connect(plan.neighbours(tuple(each.host for each in contacts), seat.rank))
    return f"{contacts[seat.rank].host} cannot reach {contacts[unreached[0]].host}" if unreached else ""


def deliver(seat: Seat, parcel: object) -> None:
    with _seated(seat) as member:
        member.parcel = parcel


def lead(seat: Seat, job: Job[T], is_last: bool) -> Outcome[T]:
    """With `is_last`, the followers' tasks end after this job."""
    with _seated(seat) as member:
        ends = member.run(job, dump((job, is_last), "a group's job"))
    return Outcome.of(job, [ends[rank] for rank in sorted(ends)])


def follow(seat: Seat) -> None:
    above, term_end = plan.parent(seat.rank), time.monotonic() + TERM_SECONDS
    with _seated(seat) as member:
        while time.monotonic() < term_end and member.mailbox.wait_for(above, member.idle_seconds):
            order, began = member.mailbox.receive(above), time.monotonic()
            job, is_last = pickle.loads(order)
            member.mailbox.send(above, dump(member.run(job, order), "a member's result"))
            member.idle_seconds = min(max(time.monotonic() - began, LEAST_IDLE_SECONDS), MOST_IDLE_SECONDS)
            if is_last:
                return


def leave(seat: Seat) -> None:
    if member := _members().pop(seat, None):
        member.close()


@contextmanager
def _seated(seat: Seat) -> Iterator[Member]:
    """A member that fails leaves, so that its peers stop waiting for it."""
    if seat not in _members():
        raise BrokenGroupError("a worker was replaced")
    try:
        yield _members()[seat]
    except BaseException:
        leave(seat)
        raise


def _members() -> WarmCache:
    members: WarmCache = current().cache.setdefault("rlspark.members", WarmCache(_GROUPS_AT_ONCE))
    return members
