"""What `rl.status()` returns."""

import html
from dataclasses import dataclass

from rlspark.runtime.driver.scheduler.scheduler import Scheduler
from rlspark.runtime.limits import MIB

_COLUMNS = ("node", "host", "workers", "state", "tasks", "memory")


@dataclass(frozen=True)
class NodeStatus:
    name: str
    host: str
    pid: int
    """Of the local controller."""
    workers: int
    state: str
    """`"idle"`, `"busy"` or `"parked"`."""
    reason: str | None
    """Why it is parked."""
    load: int
    """Its tasks in flight."""
    memory_mb: float


@dataclass(frozen=True)
class Status:
    nodes: tuple[NodeStatus, ...]
    tasks: dict[str, int]
    """How many are `waiting` for prerequisites, `queued` on the driver and `running`, and how many have `finished`,
    `failed` and been `cancelled`."""
    values: int
    """The live results and `put` values."""
    reruns: int
    busy_seconds: float
    """The time inside tasks, summed over the workers."""
    bytes_up: int
    bytes_down: int
    rejected_messages: int
    """Those that were not sealed with this context's secret."""

    @property
    def workers(self) -> int:
        return sum(node.workers for node in self.nodes)

    @property
    def unfinished(self) -> int:
        return self.tasks["queued"] + self.tasks["running"]

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (
                node.name,
                node.host,
                str(node.workers),
                f"{node.state}: {node.reason}" if node.reason else node.state,
                str(node.load),
                f"{node.memory_mb:.0f} MB",
            )
            for node in self.nodes
        ]

    def _summary(self) -> str:
        tasks = ", ".join(f"{count:,} {state}" for state, count in self.tasks.items())
        traffic = f"{self.bytes_up / MIB:,.1f} MiB up, {self.bytes_down / MIB:,.1f} MiB down"
        return f"Tasks: {tasks}. {self.reruns:,} re-runs, {self.values:,} live values, {traffic}."

    def __str__(self) -> str:
        rows = [_COLUMNS, *self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join([*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), self._summary()])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: tuple[str, ...]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        body = "".join(line("td", row) for row in self._rows())
        return f"<table>{line('th', _COLUMNS)}{body}</table><p>{self._summary()}</p>"


def snapshot(scheduler: Scheduler, bytes_up: int, bytes_down: int, rejected_messages: int) -> Status:
    graph, totals, nodes = scheduler.graph, scheduler.totals, scheduler.table.nodes.values()
    in_flight = {attempt.task for node in nodes for attempt in node.attempts.values() if not attempt.is_aborted}
    running = sum(not task.is_queued for task in in_flight)
    return Status(
        nodes=tuple(
            NodeStatus(
                name=node.name,
                host=node.hello.host,
                pid=node.hello.pid,
                workers=node.hello.workers,
                state="parked" if node.parked else "busy" if node.attempts else "idle",
                reason=node.parked and node.parked.value,
                load=len(node.attempts),
                memory_mb=node.memory_bytes / MIB,
            )
            for node in nodes
        ),
        tasks={
            "waiting": len(graph.tasks) - graph.queued - running,
            "queued": graph.queued,
            "running": running,
            **{ending: totals.ended[ending] for ending in ("finished", "failed", "cancelled")},
        },
        values=len(graph.values) - len(graph.tasks) - graph.functions,
        reruns=totals.reruns,
        busy_seconds=totals.busy_seconds,
        bytes_up=bytes_up,
        bytes_down=bytes_down,
        rejected_messages=rejected_messages,
    )
