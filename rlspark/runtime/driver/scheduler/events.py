"""What goes into the scheduler, besides a context's requests, and what comes out."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rlspark.runtime.outcomes import TaskOutcome
from rlspark.runtime.pipeline.messages import DownParameters, Up
from rlspark.runtime.requests import Request


class NodeMessages(NamedTuple):
    node: str
    messages: list[Up]


class NodeLost(NamedTuple):
    """Spark or the link says that the node is gone."""

    node: str
    reason: str


class Tick(NamedTuple):
    """Deadlines are checked only here, after everything that had arrived has been handled."""

    nodes_to_keep: int | None = None
    """Set while a job of the user's needs the other slots."""
    spark_status: str = ""
    """What to say about Spark if there are no workers."""
    decommissioned: frozenset[str] = frozenset()
    """The nodes whose executors have been given notice."""


class Congested(NamedTuple):
    """While the pipeline's send buffer is full, tasks wait on the driver."""

    is_full: bool


Event = Request | NodeMessages | NodeLost | Tick | Congested


class Share(NamedTuple):
    node: str
    key: int
    data: bytes


@dataclass(slots=True)
class Instructions:
    """To be carried out in the order of these fields."""

    missed: list[int] = field(default_factory=list)
    """Values that a node did not get, which the pipeline must write anew."""
    send: dict[str, DownParameters] = field(default_factory=dict)
    share: list[Share] = field(default_factory=list)
    freed: list[int] = field(default_factory=list)
    resolve: list[tuple[int, TaskOutcome]] = field(default_factory=list)
    dismiss: list[NodeLost] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
