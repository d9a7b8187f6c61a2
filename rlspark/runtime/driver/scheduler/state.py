"""The life of an attempt: starting it, what its end means for its task, and the values that it needs and makes."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from rlspark.errors import TaskFailedError
from rlspark.runtime.driver.scheduler.events import Instructions, Share
from rlspark.runtime.driver.scheduler.graph import Graph, Task, Value
from rlspark.runtime.driver.scheduler.nodes import Attempt, Node, NodeTable
from rlspark.runtime.limits import Limits
from rlspark.runtime.outcomes import CANCELLED, Failure, TaskOutcome
from rlspark.runtime.pipeline import messages as wire
from rlspark.runtime.requests import Cancel, Put, Release, Request, Submit

_SHARED_BYTES = 16 * 1024


@dataclass(slots=True)
class Totals:
    ended: Counter[str] = field(default_factory=Counter)
    reruns: int = 0
    busy_seconds: float = 0.0


class SchedulerState:
    """The scheduler's tasks, nodes and attempts. Each method adds to `out`, and reads the time from `now`."""

    def __init__(self, limits: Limits) -> None:
        self.graph = Graph(self._on_finish, self._on_free)
        self.table = NodeTable(limits)
        self.totals = Totals()
        self.out = Instructions()
        self.now = 0.0
        self._limits = limits
        self._ids = count(1)
        self._live: dict[int, Attempt] = {}
        self._parents: dict[int, Attempt] = {}
        self._awaited: set[int] = set()
        # They are sent with the node's next message, since one of their own would cost as much as a task.
        self._unsent_frees: dict[str, list[wire.Free]] = {}

    def send(self, node: Node, message: wire.Down) -> None:
        if node.name not in self.out.send:
            self.out.send[node.name] = wire.DownParameters(self._unsent_frees.pop(node.name, ()))
        self.out.send[node.name].append(message)

    def flush_frees(self) -> None:
        for name, frees in self._unsent_frees.items():
            self.out.send.setdefault(name, wire.DownParameters()).extend(frees)
        self._unsent_frees.clear()

    def apply(self, request: Request, parent: Attempt | None = None) -> None:
        """Carries out a request of the driver's context, or of the running attempt `parent`."""
        if isinstance(request, Submit):
            if parent is not None:
                parent.handles.add(request.key)
                parent.children.add(request.key)
                self._parents[request.key] = parent
            self.graph.submit(request, 0 if parent is None else parent.task.depth + 1)
        elif isinstance(request, Release):
            if parent is not None:
                parent.handles.discard(request.key)
            self.graph.release(request.key)
        elif isinstance(request, Put):
            if parent is not None:
                parent.handles.add(request.key)
            self.graph.put(request)
        elif request.key in self.graph.tasks:
            self.graph.finish(self.graph.tasks[request.key], CANCELLED)

    def start(self, task: Task, node: Node, worker: int | None) -> None:
        self.graph.dequeue(task)
        attempt = Attempt(next(self._ids), task, node, self.now, worker)
        self._live[attempt.id] = node.attempts[attempt.id] = attempt
        task.attempts += (attempt.id,)
        key, _, function, arguments, inputs, (_, timeout, affinity, gpu, _), bundles = task.request
        for needed in inputs:
            if needed not in node.holds:
                self._deliver(self.graph.values[needed], node)
        run = wire.RunTask(
            attempt.id, key, function, arguments, inputs, timeout, affinity, task.depth, worker, gpu, bundles
        )
        self.send(node, run)
        self.table.update(node, self.now)

    def _deliver(self, value: Value, node: Node) -> None:
        assert isinstance(value.outcome, bytes)
        node.holds.add(value.key)
        value.holders.add(node.name)
        if len(value.outcome) < _SHARED_BYTES:
            self.send(node, wire.SetValue(value.key, value.outcome))
        else:
            self.send(node, wire.Expect(value.key, len(value.outcome)))
            self.out.share.append(Share(node.name, value.key, value.outcome))

    def deliver_again(self, key: int, node: Node) -> None:
        if key in self.graph.values and key in node.holds:
            self.out.missed.append(key)
            self._deliver(self.graph.values[key], node)

    def recall(self, attempt: Attempt) -> None:
        if not attempt.is_recalled:
            attempt.is_recalled = True
            self.send(attempt.node, wire.Recall(attempt.id))

    def back_up(self, attempt: Attempt) -> None:
        """Queues the task for a second node. The first attempt to finish wins."""
        if not attempt.has_backup and not attempt.is_aborted:
            attempt.has_backup = True
            self.totals.reruns += not attempt.task.is_queued
            self.graph.enqueue(attempt.task, first=True)

    def drop_unplaced_backups(self, node: Node) -> None:
        for attempt in node.attempts.values():
            if attempt.has_backup and attempt.task.is_queued:
                attempt.has_backup = False
                self.totals.reruns -= 1
                self.graph.dequeue(attempt.task)

    def block(self, attempt: Attempt, keys: list[int]) -> None:
        attempt.node.blocked[attempt.id] = attempt.task.depth
        if not attempt.is_aborted:
            self.graph.values[attempt.task.request.function].has_blocked = True
        self.table.update(attempt.node, self.now)
        for key in keys:
            outcome = self.graph.values[key].outcome
            if outcome is None:
                self._awaited.add(key)
            else:
                self.send(attempt.node, wire.Reply(attempt.id, key, outcome))

    def finished(self, attempt: Attempt, outcome: TaskOutcome, seconds: float) -> None:
        self.totals.busy_seconds += seconds
        self._remove(attempt, keep_children=isinstance(outcome, bytes))
        key, node = attempt.task.request.key, attempt.node
        if isinstance(outcome, bytes) and len(outcome) >= wire.KEPT_RESULT_BYTES:
            if not attempt.is_aborted:
                node.holds.add(key)
                self.graph.values[key].holders.add(node.name)
            elif key not in node.holds:
                self.send(node, wire.Free(key))
        self.graph.finish(attempt.task, outcome)

    def crashed(self, attempt: Attempt, cause: str) -> None:
        task = attempt.task
        task.crashes += (f"on {attempt.node.hello.host}, {cause}",)
        self._retry_or_fail(attempt, len(task.crashes) > task.request.options.retries)

    def lost(self, attempt: Attempt, reason: str) -> None:
        attempt.task.losses += (f"its node on {attempt.node.hello.host} was lost: {reason}",)
        self._retry_or_fail(attempt, len(attempt.task.losses) > self._limits.node_losses)

    def _retry_or_fail(self, attempt: Attempt, is_exhausted: bool) -> None:
        task = attempt.task
        if not is_exhausted:
            self.totals.reruns += self.requeue(attempt)
            return
        self._remove(attempt)
        causes = task.crashes + task.losses
        listed = "".join(f"\n  {number}. {cause}" for number, cause in enumerate(causes, start=1))
        error = TaskFailedError(f"Task {task.request.name!r} failed in each of its attempts ({len(causes)}):{listed}")
        self.graph.finish(task, Failure.of(error))

    def requeue(self, attempt: Attempt) -> bool:
        """Ends the attempt at no cost to its task, and says whether that put the task back in the queue."""
        self._remove(attempt)
        task = attempt.task
        covered = task.is_queued or any(not self._live[other].has_backup for other in task.attempts)
        if attempt.is_aborted or covered:
            return False
        for other in task.attempts:  # they have lost their backup, and get another if they still need one
            self._live[other].has_backup = False
        if not task.attempts:
            self.graph.enqueue(task, first=True)
        return not task.attempts

    def remove_node(self, node: Node) -> None:
        for key in node.holds:
            self.graph.values[key].holders.remove(node.name)
        self.table.remove(node)
        self._unsent_frees.pop(node.name, None)
        self.out.send.pop(node.name, None)
        self.out.share = [share for share in self.out.share if share.node != node.name]

    def _remove(self, attempt: Attempt, keep_children: bool = False) -> None:
        node, task = attempt.node, attempt.task
        del self._live[attempt.id], node.attempts[attempt.id]
        node.blocked.pop(attempt.id, None)
        task.attempts = tuple([other for other in task.attempts if other != attempt.id])
        self.table.update(node, self.now)
        if attempt.children or attempt.handles:
            self._release_children(attempt, keep_children)

    def _release_children(self, attempt: Attempt, keep_children: bool) -> None:
        for key in sorted(attempt.children):
            self._parents.pop(key, None)
            if not keep_children:
                self.apply(Cancel(key))
        for key in attempt.handles:
            self.graph.release(key)
        attempt.children.clear()
        attempt.handles.clear()

    def _on_finish(self, task: Task, outcome: TaskOutcome) -> None:
        key = task.request.key
        ended = "finished" if isinstance(outcome, bytes) else "cancelled" if outcome == CANCELLED else "failed"
        self.totals.ended[ended] += 1
        for other in task.attempts:
            self._live[other].is_aborted = True
            self.send(self._live[other].node, wire.Abort(other))
        if not task.depth:
            self.out.resolve.append((key, outcome))
            return
        parent = self._parents.pop(key, None)
        if parent is not None:
            parent.children.discard(key)
            if key in self._awaited:
                self.send(parent.node, wire.Reply(parent.id, key, outcome))
        self._awaited.discard(key)

    def _on_free(self, value: Value) -> None:
        for name in value.holders:
            self.table.nodes[name].holds.remove(value.key)
            self._unsent_frees.setdefault(name, []).append(wire.Free(value.key))
        if len(value.outcome or b"") >= _SHARED_BYTES:
            self.out.freed.append(value.key)
