"""The scheduler: a pure state machine. Events and the time go in, and instructions come out."""

import math
from collections.abc import Iterable

from rlspark.errors import NoWorkersError
from rlspark.runtime.driver.scheduler.events import Congested, Event, Instructions, NodeLost, NodeMessages, Tick
from rlspark.runtime.driver.scheduler.nodes import Node, Parked
from rlspark.runtime.driver.scheduler.placement import Placement
from rlspark.runtime.driver.scheduler.state import SchedulerState
from rlspark.runtime.limits import Limits
from rlspark.runtime.outcomes import Failure
from rlspark.runtime.pipeline import messages as wire

LEAVING_GRACE_SECONDS = 5.0
"""How long a running task may delay a node that is handing its slot back."""
_GRACE_GROWTH = 4
"""A task gets this much longer each time that it is preempted, so that frequent Spark jobs cannot starve it."""


def _grace(preemptions: int) -> float:
    return LEAVING_GRACE_SECONDS * math.pow(_GRACE_GROWTH, preemptions)


class Scheduler:
    def __init__(self, limits: Limits, no_workers_timeout: float) -> None:
        self._limits, self._no_workers_timeout = limits, no_workers_timeout
        self._state = SchedulerState(limits)
        self.graph, self.table, self.totals = self._state.graph, self._state.table, self._state.totals
        self._placement = Placement(self.graph, self.table)
        self._is_congested = False
        self._served_at = 0.0

    def handle(self, now: float, events: Iterable[Event]) -> Instructions:
        state = self._state
        state.now = now
        ticked = False
        for event in events:
            if type(event) is NodeMessages:
                self._receive(event.node, event.messages, now)
            elif type(event) is Tick:
                self._tick(event, now)
                ticked = True
            elif type(event) is NodeLost:
                if event.node in self.table.nodes:
                    self._dismiss(self.table.nodes[event.node], event.reason)
            elif type(event) is Congested:
                self._is_congested = event.is_full
            else:
                state.apply(event)  # type: ignore[arg-type]
        if not self._is_congested:
            for task in self.graph.fronts():
                node, worker = self._placement.choose(task)
                if node is not None:
                    state.start(task, node, worker)
            for attempt in self._placement.steals(now, thorough=ticked):
                state.recall(attempt)
        if ticked:
            state.flush_frees()
        instructions, state.out = state.out, Instructions()
        return instructions

    def _receive(self, name: str, messages: list[wire.Up], now: float) -> None:
        node = self.table.nodes.get(name)
        for message in messages:
            if isinstance(message, wire.Hello):
                node = node or self.table.add(name, message, now)
            elif node is None:  # it was dismissed
                return
            elif isinstance(message, wire.Goodbye):
                self._dismiss(node, message.reason)
                return
            else:
                self._take(node, message, now)
        if node is not None:
            node.heard_at = now

    def _take(self, node: Node, message: wire.Up, now: float) -> None:
        state = self._state
        attempt = node.attempts.get(getattr(message, "attempt", 0))
        if attempt is None:
            if isinstance(message, wire.Heartbeat):
                self.table.note_memory(node, message.memory_bytes)
                self._review(node, now)
            elif isinstance(message, wire.Missing):
                state.deliver_again(message.key, node)
        elif isinstance(message, wire.Finished):
            state.finished(attempt, message.outcome, message.seconds)
        elif isinstance(message, wire.Returned):
            state.requeue(attempt)
        elif isinstance(message, wire.Crashed):
            state.crashed(attempt, message.cause)
        elif isinstance(message, wire.Nested):
            for request in message.requests:
                state.apply(request, parent=attempt)
        elif isinstance(message, wire.Await):
            state.block(attempt, message.keys)
        elif isinstance(message, wire.Resumed):
            node.blocked.pop(attempt.id, None)
            self.table.update(node, now)

    def _tick(self, tick: Tick, now: float) -> None:
        self._choose_leaving_nodes(tick.nodes_to_keep)
        for node in list(self.table.nodes.values()):
            if now - node.heard_at > self._limits.lost_after:
                self._dismiss(node, f"it was silent for {self._limits.lost_after:g} s")
                continue
            self.table.note_silence(node, now)
            node.is_draining = node.is_draining or node.name in tick.decommissioned
            if node.parked is not None or node.is_leaving or node.is_draining or now < node.late_until:
                self._review(node, now)
        self._fail_if_starved(tick.spark_status, now)

    def _choose_leaving_nodes(self, nodes_to_keep: int | None) -> None:
        """The least busy nodes leave. One that has not yet left stays after all if its slot is no longer needed."""
        nodes = list(self.table.nodes.values())
        if nodes_to_keep is not None:
            nodes.sort(key=lambda node: (node.is_leaving, -node.most_preemptions(), -len(node.attempts)))
        for rank, node in enumerate(nodes):
            node.is_leaving = nodes_to_keep is not None and rank >= nodes_to_keep

    def _review(self, node: Node, now: float) -> None:
        """Parks or releases a node, and moves work off one that is late, short of memory, leaving or draining."""
        was_parked = node.parked
        self.table.update(node, now)
        if node.parked in (None, Parked.FULL):
            if was_parked is not node.parked:
                self._state.drop_unplaced_backups(node)
            return
        parked_for = now - node.parked_at
        if node.is_leaving and (not node.attempts or parked_for > _grace(node.most_preemptions())):
            self._dismiss(node, Parked.LEAVING, is_failure=False)
            return
        if node.is_draining and not node.attempts:  # with no deadline, since its tasks may end before its machine does
            self._dismiss(node, Parked.DRAINING, is_failure=False)
            return
        is_stuck = node.parked is Parked.MEMORY and parked_for > self._limits.backup_after
        for attempt in reversed(node.attempts.values()):
            if not node.accepts(attempt.task):
                self._state.recall(attempt)
            # A late node may never answer a recall, so even its unstarted tasks get another attempt. For memory one
            # backup is the most, since the task itself may be what fills each node.
            if node.parked is Parked.LATE or (is_stuck and len(attempt.task.attempts) == 1):
                self._state.back_up(attempt)

    def _dismiss(self, node: Node, reason: str, is_failure: bool = True) -> None:
        started, waiting = node.split_attempts()
        for attempt in reversed(waiting):
            self._state.requeue(attempt)
        for attempt in started:
            if is_failure:
                self._state.lost(attempt, reason)
            elif self._state.requeue(attempt):
                self.totals.reruns += 1
                attempt.task.preemptions += 1
                self._state.out.warnings.append(
                    f"Task {attempt.task.request.name!r} was stopped to free a slot for another Spark job. It starts "
                    f"over, and next time gets {_grace(attempt.task.preemptions):g} s to finish. To avoid this, leave "
                    "a slot free with max_workers."
                )
        self._state.remove_node(node)
        self._state.out.dismiss.append(NodeLost(node.name, reason))

    def _fail_if_starved(self, spark_status: str, now: float) -> None:
        nodes = self.table.nodes.values()
        if not self.graph.queued or any(
            node.parked is None or len(node.attempts) > len(node.blocked) for node in nodes
        ):
            self._served_at = now
        elif now - self._served_at > self._no_workers_timeout:
            parked = "".join(f" The node on {node.hello.host} is parked for {node.parked}." for node in nodes)
            error = NoWorkersError(f"No worker took a task for {self._no_workers_timeout:g} s.{parked} {spark_status}")
            failure = Failure.of(error)
            for task in [task for task in self.graph.tasks.values() if task.is_queued]:
                self.graph.finish(task, failure)

    def clear(self) -> None:
        """Drops every node, task and value, and keeps the totals."""
        self._state = SchedulerState(self._limits)
        self.graph, self.table = self._state.graph, self._state.table
        self._placement = Placement(self.graph, self.table)
