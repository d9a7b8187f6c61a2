"""What the driver and the compiled simulation tell each other. Importing it loads no JAX."""

from dataclasses import dataclass
from typing import NamedTuple

from rlspark.deeprm.cluster import Array, Cluster
from rlspark.deeprm.heuristics import Heuristic
from rlspark.deeprm.networks import Weights


@dataclass(frozen=True)
class Learned:
    network: str
    greedy: bool = False


@dataclass(frozen=True)
class Setting:
    """How to simulate. With `skip_lulls`, ticks in which the system is empty take no steps."""

    cluster: Cluster
    scheduler: Heuristic | Learned
    ticks: int = 0
    skip_lulls: bool = True
    record: bool = False


class Estimate(NamedTuple):
    """The gradient and the entropy are sums over `decisions`, so that the estimates of tasks add up."""

    gradient: Weights
    entropy: float
    decisions: int
    steps: int
    returns: Array  # [episode]
    slowdowns: Array  # [episode]
