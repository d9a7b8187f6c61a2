"""A group whose members reach each other. The driver gives each job to the first, and hears only from that one."""

import concurrent.futures
import secrets
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from rlspark.runtime.awaiting import cancelled_on_error
from rlspark.runtime.current import Tasks
from rlspark.runtime.futures import Future
from rlspark.runtime.group import member
from rlspark.runtime.group.job import Job, Outcome, T
from rlspark.runtime.group.tasks import cause_of, has_failed, let_end, results_of, submit_to

_CHECK_SECONDS = 0.25


class Peers:
    def __init__(self, workers: Sequence[str]) -> None:
        self._workers = workers
        name = uuid.uuid4().hex
        self._seats = [member.Seat(name, rank) for rank in range(len(workers))]
        self._followers: dict[int, Future[None]] = {}

    def connect(self, rl: Tasks, lost_after: float) -> str:
        """Returns why the members cannot reach each other, or nothing."""
        contacts = self._on_all(rl, member.join, [secrets.token_bytes(32)] * len(self._seats), lost_after)
        for obstacle in (each for each in contacts if isinstance(each, str)):
            return obstacle
        obstacles: list[str] = self._on_all(rl, member.connect, [rl.put(contacts)] * len(self._seats))
        return max(obstacles)

    def run(self, rl: Tasks, job: Job[T], parcels: Sequence[object] | None) -> Outcome[T]:
        if parcels is not None:
            self._on_all(rl, member.deliver, parcels)
        leader = submit_to(rl, self._workers[0], member.lead, self._seats[0], job, self._is_in_the_way(rl))
        with cancelled_on_error(rl, [leader]) as futures:
            while not leader.done() and self._is_whole(rl):
                self._call_followers(rl)
                futures[1:] = self._followers.values()
                concurrent.futures.wait(futures, _CHECK_SECONDS, concurrent.futures.FIRST_COMPLETED)
            if not leader.done() or has_failed(leader):
                futures[1:] = self._followers.values()
                let_end(futures)
            if not leader.done() or has_failed(leader):
                raise cause_of(futures)
        outcome: Outcome[T] = leader.result()
        return outcome

    def close(self, rl: Tasks) -> None:
        present = set(rl.worker_ids())
        for worker, seat in zip(self._workers, self._seats, strict=True):
            if worker in present:
                submit_to(rl, worker, member.leave, seat)

    def _is_in_the_way(self, rl: Tasks) -> bool:
        """Whether the context has other tasks, which may be waiting behind a follower's."""
        usage = rl.usage()
        return usage is not None and usage.unfinished > sum(not each.done() for each in self._followers.values())

    def _is_whole(self, rl: Tasks) -> bool:
        """The task of a worker that has left would be queued elsewhere, behind a member that waits for it."""
        return set(self._workers) <= set(rl.worker_ids()) and not any(map(has_failed, self._followers.values()))

    def _call_followers(self, rl: Tasks) -> None:
        """Those whose task has ended well. An order waits for them in their mailbox."""
        for rank in range(1, len(self._seats)):
            last = self._followers.get(rank)
            if last is None or (last.done() and not last.exception()):
                self._followers[rank] = submit_to(rl, self._workers[rank], member.follow, self._seats[rank])

    def _on_all(
        self, rl: Tasks, function: Callable[..., object], arguments: Sequence[object], *common: object
    ) -> list[Any]:
        calls = zip(self._workers, self._seats, arguments, strict=True)
        return results_of(
            rl, [submit_to(rl, worker, function, seat, argument, *common) for worker, seat, argument in calls]
        )
