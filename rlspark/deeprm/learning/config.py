"""What the driver and the compiled simulation tell each other. Importing it loads no JAX."""

from dataclasses import dataclass
from typing import NamedTuple

from rlspark.deeprm.policies.cluster import Cluster
from rlspark.deeprm.simulation.heuristics import Heuristic
from rlspark.policy.parameters import Array, Parameters


@dataclass(frozen=True)
class Learned:
    network: str
    greedy: bool = False


@dataclass(frozen=True)
class RolloutConfig:
    """How to simulate. With `skip_idle`, ticks in which the system is empty take no steps."""

    cluster: Cluster
    scheduler: Heuristic | Learned
    ticks: int = 0
    skip_idle: bool = True
    record: bool = False


class Objective(NamedTuple):
    """How a task turns its episodes into a gradient. `DeepRM`'s settings of the same names say what each means."""

    episodes: int
    baseline: str
    discount: float
    normalise: bool
    entropy_bonus: float


class GradientEstimate(NamedTuple):
    """The loss's gradient and the entropy are sums over `decisions`, so that the estimates of tasks add up."""

    gradient: Parameters
    entropy: float
    decisions: int
    steps: int
    returns: Array  # [episode]
    slowdowns: Array  # [episode]
