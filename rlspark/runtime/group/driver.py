"""A context's groups: it forms one for a list of workers, chooses its path, and forms it anew after a loss."""

import logging
import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from weakref import WeakKeyDictionary

from rlspark.errors import RLSparkError, TaskFailedError, unknown_name
from rlspark.runtime.current import Tasks
from rlspark.runtime.group.job import BrokenGroupError, Job, Outcome, T
from rlspark.runtime.group.peers import Peers
from rlspark.runtime.group.relay import Relay
from rlspark.runtime.group.stragglers import Stragglers
from rlspark.runtime.group.tasks import MemberCrashedError
from rlspark.runtime.limits import Limits
from rlspark.runtime.options import TaskOptions

log = logging.getLogger(__name__)

PATH_VARIABLE = "RLSPARK_SUMS"
_PATHS = ("peers", "pipeline")
_RELAY_SECONDS = 120.0
_MOST_BREAKS = 3


class Groups:
    """Threads may share it. Jobs with a worker in common take turns, since each would wait for the other's members."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._breaks: Counter[tuple[str, ...]] = Counter()
        self.stragglers = Stragglers()
        self._groups: dict[tuple[str, ...], Peers | Relay] = {}
        self._turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._announced = ""

    def run(
        self, rl: Tasks, workers: Sequence[str], job: Job[T], parcels: Sequence[object] | None = None
    ) -> Outcome[T]:
        """Runs the job's program on each of the workers. Raises `BrokenGroupError` if one of them is lost.

        Args:
            job: One whose value is None counts as not done.
            parcels: One for each member, which may hold handles.
        """
        members = tuple(workers)
        if len(members) == 1:
            return Relay(members).run(rl, job, parcels)
        with self._turn_of(members):
            try:
                outcome = self._group_of(rl, members).run(rl, job, parcels)
            except BaseException as error:
                self._breaks[members] += type(error) is BrokenGroupError
                with suppress(RLSparkError):  # the context may be what failed
                    self._close(rl, members)
                raise
            if outcome.value is not None:
                del self._breaks[members]
            return outcome

    def despite_losses(self, attempt: Callable[[], T]) -> T:
        """Calls `attempt` until its group holds. Crashes and lost nodes have the budgets that a task has."""
        crashes = losses = 0
        while True:
            try:
                return attempt()
            except BrokenGroupError as error:
                losses += 1
                crashes += isinstance(error, MemberCrashedError)
                if crashes > TaskOptions().retries or losses > self._limits.node_losses:
                    text = f"A group of workers broke {losses} times in a row. The last time, {error}."
                    raise TaskFailedError(text) from None
                log.info("An iteration starts again, because %s.", error)

    def disband(self, rl: Tasks, workers: Sequence[str]) -> None:
        """Closes the ports of every group that one of these workers is in. A later job forms its group again."""
        for members in [members for members in list(self._groups) if not set(members).isdisjoint(workers)]:
            with self._turn_of(members):
                self._close(rl, members)

    def _close(self, rl: Tasks, members: tuple[str, ...]) -> None:
        if group := self._groups.pop(members, None):
            group.close(rl)

    def _group_of(self, rl: Tasks, members: tuple[str, ...]) -> Peers | Relay:
        group = self._groups.get(members)
        if group is not None and not (isinstance(group, Relay) and time.monotonic() > group.expires_at):
            return group
        if rl.usage() is None:  # its tasks run one at a time
            return Relay(members)
        peers = self._groups[members] = Peers(members)
        is_fragile = self._breaks[members] >= _MOST_BREAKS
        if obstacle := "their connections keep breaking" if is_fragile else obstacle_to(rl, peers, self._limits):
            peers.close(rl)
            self._groups[members] = Relay(members, _RELAY_SECONDS)
            self._announce(logging.WARNING, f"through the driver, which is slower, because {obstacle}", len(members))
        else:
            self._announce(logging.INFO, "among themselves", len(members))
        return self._groups[members]

    def _announce(self, level: int, path: str, members: int) -> None:
        text = f"{members} workers add their gradients {path}."
        if text != self._announced:
            self._announced = text
            log.log(level, "%s", text)

    @contextmanager
    def _turn_of(self, workers: Sequence[str]) -> Iterator[None]:
        with ExitStack() as held:
            for worker in sorted(workers):
                held.enter_context(self._turns[worker])
            yield


_GROUPS: WeakKeyDictionary[Tasks, Groups] = WeakKeyDictionary()


def groups_of(rl: Tasks) -> Groups:
    return _GROUPS.get(rl) or _GROUPS.setdefault(rl, Groups(getattr(rl, "limits", Limits())))


def obstacle_to(rl: Tasks, peers: Peers, limits: Limits) -> str:
    """Connects the members to each other, or returns why not."""
    path = os.environ.get(PATH_VARIABLE, "").strip().lower() or "peers"
    if path not in _PATHS:
        raise unknown_name(PATH_VARIABLE, path, _PATHS)
    return peers.connect(rl, limits.lost_after) if path == "peers" else f"{PATH_VARIABLE} is {path}"
