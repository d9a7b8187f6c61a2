"""How many of Spark's slots a context takes, and how many it lends to other jobs."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

_RETAKE_SECONDS = 0.5
"""A query runs as several jobs, and a slot retaken between two of them would only have to be handed back again."""
_TURN_SECONDS = 5.0
"""A context that has had tasks and no node for this long keeps one node for as long, whatever other jobs need."""


class Demand(NamedTuple):
    """What a job of the user's can use."""

    slots: int
    """The tasks of its widest stage."""
    at_once: int = 0
    """The slots without which it cannot run at all, as for a barrier stage."""


class Usage(NamedTuple):
    slots: int
    demands: Collection[Demand] = ()
    other_nodes: int = 0
    """Those of other contexts on this Spark, running or waiting."""
    is_starved: bool = False
    """Whether this context has tasks and no node."""


@dataclass
class Capacity:
    min_workers: int
    max_workers: int | None
    workers_per_node: int
    can_grow: bool
    """Whether Spark adds executors for jobs that wait."""
    nodes_to_keep: int | None = None
    """Set while this context lends slots."""
    _lent: int = 0
    _lent_at: float = 0.0
    _other_nodes: int = 0
    _served_at: float = math.inf
    _turn_ends_at: float = 0.0

    def nodes_wanted(self, now: float, usage: Usage) -> int:
        wanted = self._without_lending(usage.slots)
        # Other contexts are lending too, so shares go by what they held before.
        self._other_nodes = max(usage.other_nodes, self._other_nodes if self._lent else 0)
        all_nodes = wanted + self._other_nodes
        needed = _slots_to_lend(usage, has_spare=all_nodes < usage.slots)
        if needed >= self._lent or now - self._lent_at > _RETAKE_SECONDS:
            self._lent, self._lent_at = needed, now
        self._served_at = min(self._served_at, now) if usage.is_starved else now
        if now - self._served_at > _TURN_SECONDS:
            self._turn_ends_at = now + _TURN_SECONDS
        left = max(0, usage.slots - self._lent)
        if not self._lent or all_nodes <= left:
            self.nodes_to_keep = None
            return wanted
        self.nodes_to_keep = max(left * wanted // all_nodes, int(now < self._turn_ends_at))
        return self.nodes_to_keep

    def _without_lending(self, slots: int) -> int:
        most = math.inf if self.max_workers is None else math.ceil(self.max_workers / self.workers_per_node)
        if self.can_grow and self.max_workers is not None:
            return int(most)
        return int(min(max(slots, math.ceil(self.min_workers / self.workers_per_node)), most))

    def workers_in(self, slots: int, workers_elsewhere: int = 0) -> int:
        """How many workers this context would put in `slots` slots."""
        left = math.inf if self.max_workers is None else self.max_workers - workers_elsewhere
        return int(min(slots * self.workers_per_node, left))


def _slots_to_lend(usage: Usage, has_spare: bool) -> int:
    """Ordinary jobs get up to half of the slots, or one each if the user left some free. Barrier jobs get enough."""
    ordinary = sum(1 if has_spare else demand.slots for demand in usage.demands if not demand.at_once)
    return min(ordinary, math.ceil(usage.slots / 2)) + sum(demand.at_once for demand in usage.demands)
