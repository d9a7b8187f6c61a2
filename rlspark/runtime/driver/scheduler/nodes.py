"""The nodes: their load, and the overload buffer in which a node over a limit is parked."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from rlspark.runtime.driver.scheduler.graph import Task
from rlspark.runtime.limits import HEARTBEAT_SECONDS, MIB, Limits
from rlspark.runtime.pipeline.messages import Hello, depth_floor

_MEMORY_RELEASE_SHARE = 0.9
_STEADY_SECONDS = 2 * HEARTBEAT_SECONDS


class Parked(StrEnum):
    LEAVING = "handing its slot to another Spark job"
    DRAINING = "its executor being decommissioned"
    LATE = "late heartbeats"
    MEMORY = "memory"
    FULL = "tasks in flight"


_ENDING = (Parked.LEAVING, Parked.DRAINING)


@dataclass(slots=True, eq=False)
class Attempt:
    id: int
    task: Task
    node: "Node"
    placed_at: float
    worker: int | None
    """Which of the node's workers it is pinned to."""
    is_recalled: bool = False
    is_aborted: bool = False
    has_backup: bool = False
    handles: set[int] = field(default_factory=set)
    """The values that it made through `rlspark.current()` and still holds."""
    children: set[int] = field(default_factory=set)
    """The unfinished tasks that it made."""


@dataclass(slots=True, eq=False)
class Node:
    name: str
    hello: Hello
    heard_at: float
    idle_since: float
    attempts: dict[int, Attempt] = field(default_factory=dict)
    """In the order sent, which is the order in which the node starts them."""
    blocked: dict[int, int] = field(default_factory=dict)
    """The depth of each attempt that waits for its children."""
    holds: set[int] = field(default_factory=set)
    memory_bytes: int = 0
    parked: Parked | None = None
    parked_at: float = 0.0
    late_until: float = float("-inf")
    is_leaving: bool = False
    is_draining: bool = False
    is_over_memory: bool = False
    is_full: bool = False
    stole_at: float = float("-inf")
    surplus: int | None = None
    """Attempts beyond its workers: negative while a worker is idle. None until it is indexed."""

    def accepts(self, task: Task) -> bool:
        # A parent on a node that is leaving can finish in time only if its children have somewhere to run.
        is_open = self.parked is None or (
            self.parked in _ENDING and bool(self.blocked) and task.depth > 0 and not self.is_full
        )
        return is_open and task.depth > depth_floor(self.blocked.values(), self.hello.workers)

    def most_preemptions(self) -> int:
        return max((attempt.task.preemptions for attempt in self.attempts.values()), default=0)

    def split_attempts(self) -> tuple[list[Attempt], list[Attempt]]:
        """Those that have started, as far as the driver knows, and those that wait their turn."""
        active = [attempt for attempt in self.attempts.values() if attempt.id not in self.blocked]
        workers = self.hello.workers
        return [self.attempts[blocked] for blocked in self.blocked] + active[:workers], active[workers:]


class NodeTable:
    def __init__(self, limits: Limits) -> None:
        self.nodes: dict[str, Node] = {}
        self.workers = 0
        self.available: dict[str, tuple[Node, int]] = {}
        """The node and the number of each worker by its id, without those of nodes whose work is being moved away."""
        self._limits = limits
        # Indexed by load, so that placing a task costs the same on ten nodes and on a thousand.
        self._by_surplus: dict[int, dict[str, Node]] = {}

    def add(self, name: str, hello: Hello, now: float) -> Node:
        node = self.nodes[name] = Node(name, hello, heard_at=now, idle_since=now)
        self.workers += hello.workers
        self._set_available(node, True)
        self.update(node, now)
        return node

    def remove(self, node: Node) -> None:
        self._unindex(node)
        self._set_available(node, False)
        del self.nodes[node.name]
        self.workers -= node.hello.workers

    def _set_available(self, node: Node, is_available: bool) -> None:
        for worker in range(node.hello.workers):
            if is_available:
                self.available[f"{node.name}/{worker}"] = node, worker
            else:
                self.available.pop(f"{node.name}/{worker}", None)

    def note_memory(self, node: Node, memory_bytes: int) -> None:
        limit = (self._limits.node_memory_mb or node.hello.memory_mb) * MIB * node.hello.workers
        node.memory_bytes = memory_bytes
        node.is_over_memory = memory_bytes > limit * (_MEMORY_RELEASE_SHARE if node.is_over_memory else 1)

    def note_silence(self, node: Node, now: float) -> None:
        """A late node stays parked until its heartbeats have been on time for a while."""
        allowed = 2 * HEARTBEAT_SECONDS if node.parked is Parked.LATE else self._limits.late_after
        if now - node.heard_at > allowed:
            node.late_until = now + _STEADY_SECONDS

    def update(self, node: Node, now: float) -> None:
        """Parks or releases the node, after any change to its load or health."""
        self._unindex(node)
        workers = node.hello.workers
        load = len(node.attempts) - len(node.blocked)
        limit = self._limits.tasks_in_flight * workers
        node.is_full = load > limit // 2 if node.is_full else load >= limit
        parked: Parked | None
        if node.is_leaving:
            parked = Parked.LEAVING
        elif now < node.late_until:
            parked = Parked.LATE
        elif node.is_draining:
            parked = Parked.DRAINING
        else:
            parked = Parked.MEMORY if node.is_over_memory else Parked.FULL if node.is_full else None
        if parked is not node.parked:
            node.parked, node.parked_at = parked, now
            self._set_available(node, parked in (None, Parked.FULL))
        if load < workers and (node.surplus or 0) >= 0:
            node.idle_since = now
        node.surplus = load - workers
        self._by_surplus.setdefault(node.surplus, {})[node.name] = node

    def _unindex(self, node: Node) -> None:
        if node.surplus is not None:
            peers = self._by_surplus[node.surplus]
            del peers[node.name]
            if not peers:
                del self._by_surplus[node.surplus]

    def least_loaded(self, task: Task) -> Node | None:
        for surplus in sorted(self._by_surplus):
            for node in self._by_surplus[surplus].values():
                if node.accepts(task):
                    return node
        return None

    def idle(self) -> Iterator[Node]:
        """Unparked nodes with a worker that has nothing to do."""
        for surplus, peers in self._by_surplus.items():
            if surplus < 0:
                yield from (node for node in peers.values() if node.parked is None)

    def with_queues(self) -> Iterator[Node]:
        """Nodes on which attempts wait their turn, the longest queue first."""
        for surplus in sorted(self._by_surplus, reverse=True):
            if surplus <= 0:
                return
            yield from self._by_surplus[surplus].values()
