"""The schedulers that need no training. All but `random` start a job only when it fits now.

- `sjf` starts the shortest, and `packer` the one whose demand has the largest dot product with the free resources.
- `tetris` starts the best by `knob` times Packer's score plus (1 - `knob`) times SJF's. At 1/128, both scores matter.
- `hold_back` starts the shortest, but a long job only when `slots` jobs wait or nothing has arrived for 3 ticks. Long
  is 10 ticks or more, and in a log above the 80th percentile.
- `fcfs` starts the oldest job or none. `easy` may start a later one that does not delay it. Both are for logs only.

On a log, all but `random` see the whole queue. Otherwise they see the slots, as in the paper.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlspark.deeprm.policies.cluster import Cluster, View, capacities, indices, namespace
from rlspark.deeprm.simulation.dynamics import EMPTY
from rlspark.deeprm.simulation.jobs import NEVER
from rlspark.errors import unknown_name
from rlspark.policy.parameters import Array
from rlspark.settings import Count, Settings, Share, setting

LABELS = {
    "sjf": "SJF",
    "packer": "Packer",
    "tetris": "Tetris",
    "hold_back": "Hold back",
    "random": "Random",
    "fcfs": "FCFS",
    "easy": "EASY",
}
TETRIS_KNOB = 1 / 128
QUIET_TICKS = 3


class Rule(NamedTuple):
    """A heuristic as plain numbers, so that one compiled simulation serves them all."""

    knob: float
    held_from: int
    crowd: int
    in_order: bool
    backfill: bool
    at_random: bool


@dataclass(frozen=True)
class Heuristic(Settings):
    name: str
    knob: Share = setting(TETRIS_KNOB, "The weight of Packer's score in Tetris: 0 is SJF, and 1 is Packer.")
    long: Count = setting(10, "The ticks from which hold_back counts a job as long.")
    crowd: Count = setting(10, "With so many jobs waiting, hold_back holds none back.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name not in LABELS:
            raise unknown_name("scheduler", str(self.name), LABELS)

    @property
    def rule(self) -> Rule:
        return Rule(
            knob=float({"packer": 1, "tetris": self.knob}.get(self.name, 0)),
            held_from=self.long if self.name == "hold_back" else NEVER,
            crowd=self.crowd,
            in_order=self.name in ("fcfs", "easy"),
            backfill=self.name == "easy",
            at_random=self.name == "random",
        )


def choose(rule: Rule, cluster: Cluster, view: View, fits: Array, order: Array, chance: Array) -> Array:
    """[episode] actions. `order` ranks the slots' jobs by arrival, and `chance` is uniform on [0, 1)."""
    xp = namespace(view.free)
    crowded_or_quiet = (xp.sum(view.duration > 0, axis=0) >= rule.crowd) | (view.idle >= QUIET_TICKS)
    head = order == xp.min(xp.where(order == EMPTY, NEVER, order), axis=0)
    in_turn = head | (rule.backfill & _spares(head, view))
    allowed = xp.where(rule.in_order, in_turn, (view.duration < rule.held_from) | crowded_or_quiet)
    merit = rule.knob * _alignment(cluster, view) + (1 - rule.knob) / xp.maximum(view.duration, 1)
    best = _best(xp.where(rule.in_order, -order, merit), allowed & fits)
    drawn = xp.minimum((chance * (cluster.slots + 1)).astype(np.int32), cluster.slots)
    action: Array = xp.where(rule.at_random, drawn, best)
    return action


def _alignment(cluster: Cluster, view: View) -> Array:
    # In tenths of each capacity, the paper's units, so that a log's megabytes do not outweigh its processors.
    tenths = 10 / capacities(cluster)
    alignment: Array = namespace(view.free).sum(view.demand * tenths * (view.free[:, :1] * tenths), axis=0)
    return alignment


def _spares(head: Array, view: View) -> Array:
    """[slot, episode]: starting the job now leaves the earliest start of the `head` job as it is."""
    xp = namespace(view.free)
    ahead = indices(view.free.shape[1])
    left = view.free - xp.sum(view.demand * head, axis=1, keepdims=True)
    head_start = xp.max(xp.where(xp.any(left < 0, axis=0), ahead + 1, 0), axis=0)
    spare = xp.sum(left * (ahead == head_start), axis=1, keepdims=True)
    spares: Array = (view.duration <= head_start) | xp.all(view.demand <= spare, axis=0)
    return spares


def _best(scores: Array, candidates: Array) -> Array:
    """The candidate with the highest score, the lowest slot among equals, or the void action."""
    xp = namespace(scores)
    best = xp.argmax(xp.where(candidates, scores, -np.inf), axis=0)
    action: Array = xp.where(xp.any(candidates, axis=0), best, len(scores))
    return action
