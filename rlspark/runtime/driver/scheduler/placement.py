"""Which node gets a task, and which queued attempts an idle node steals from a busy one."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice

from rlspark.runtime.driver.scheduler.graph import Graph, Task
from rlspark.runtime.driver.scheduler.nodes import Attempt, Node, NodeTable

_LARGE_BYTES = 256 * 1024
_REMEMBERED_AFFINITIES = 65_536
_STEALS_PER_EVENT = 4
_STEAL_RETRY_SECONDS = 0.05
# Moving a task with an affinity costs its warm state, so a node must first have stood idle beside it for a while,
# and for longer if the task is only waiting for others of the same affinity.
_AFFINITY_DELAY = 0.05
_SAME_AFFINITY_DELAY = 1.0


class Placement:
    def __init__(self, graph: Graph, table: NodeTable) -> None:
        self._graph, self._table = graph, table
        self._node_by_affinity: OrderedDict[str, str] = OrderedDict()

    def choose(self, task: Task) -> tuple[Node | None, int | None]:
        """The node for `task`, or None if it is to wait on the driver, and the worker there if it is pinned to one."""
        worker_id = task.request.options.worker
        if worker_id is None or task.depth or worker_id not in self._table.available:
            return self._by_affinity(task), None
        node, worker = self._table.available[worker_id]
        # Queued behind a parent that waits, it would count as load and could keep that parent's children out.
        return node if node.accepts(task) and not node.blocked else None, worker

    def _by_affinity(self, task: Task) -> Node | None:
        affinity = task.request.options.affinity
        preferred = self._table.nodes.get(self._node_by_affinity.get(affinity, "")) if affinity is not None else None
        node = preferred if preferred is not None and preferred.accepts(task) else self._by_load(task)
        if node is not None:
            self._remember(affinity, node)
        return node

    def _by_load(self, task: Task) -> Node | None:
        node = self._table.least_loaded(task)
        if node is None:
            return None
        # A node gives its queue back when a task blocks, so sending more of the same ahead would be wasted.
        if (node.surplus or 0) >= 0 and self._graph.values[task.request.function].has_blocked:
            return None
        unsent = len(task.request.arguments)
        for key in task.request.inputs:
            if key in node.holds:
                continue
            value = self._graph.values[key]
            unsent += len(value.outcome or b"")
            if unsent > _LARGE_BYTES and len(value.holders) == 1:
                holder = self._table.nodes[next(iter(value.holders))]
                if holder.surplus == node.surplus and holder.accepts(task):
                    return holder
        # One large task sent ahead overlaps its transfer with work. More would only fill the node's memory.
        return None if unsent > _LARGE_BYTES and (node.surplus or 0) >= node.hello.workers else node

    def _remember(self, affinity: str | None, node: Node) -> None:
        if affinity is not None:
            self._node_by_affinity[affinity] = node.name
            self._node_by_affinity.move_to_end(affinity)
            if len(self._node_by_affinity) > _REMEMBERED_AFFINITIES:
                self._node_by_affinity.popitem(last=False)

    def steals(self, now: float, thorough: bool) -> Iterator[Attempt]:
        """Attempts to recall, so that no task waits in one node's queue while another node is idle."""
        thieves = (node for node in self._table.idle() if now - node.stole_at > _STEAL_RETRY_SECONDS)
        thief = next(thieves, None)
        if thief is None:
            return
        for victim in list(islice(self._table.with_queues(), None if thorough else _STEALS_PER_EVENT)):
            started, waiting = victim.split_attempts()
            if all(attempt.worker is not None for attempt in waiting):
                continue
            busy_with = {attempt.task.request.options.affinity for attempt in started}
            movable = [attempt for attempt in waiting if _may_move(attempt, thief, busy_with, now)]
            for attempt in movable[len(movable) // 2 :]:
                thief.stole_at = now
                self._remember(attempt.task.request.options.affinity, thief)
                yield attempt
            if (thief := next(thieves, None)) is None:
                return


def _may_move(attempt: Attempt, thief: Node, busy_with: set[str | None], now: float) -> bool:
    if attempt.is_recalled or attempt.is_aborted or attempt.worker is not None or not thief.accepts(attempt.task):
        return False
    affinity = attempt.task.request.options.affinity
    delay = _SAME_AFFINITY_DELAY if affinity in busy_with else _AFFINITY_DELAY
    return affinity is None or now - max(attempt.placed_at, thief.idle_since) >= delay
