"""What a term of PPO's losses gets."""

from typing import NamedTuple

from rlspark.learn.forward import History
from rlspark.learn.networks import Groups
from rlspark.policy.network import Inputs
from rlspark.policy.parameters import Array


class Batch(NamedTuple):
    """A row for each step, by time and then by world.

    Attributes:
        history: None for a policy with no memory.
        outputs: Those of the policy that collected.
        actions: The outputs plus noise or, for discrete actions, the choices one-hot.
        targets: What the critic should have estimated.
        extras: Whatever else a loss term needs, by a name of its own.
    """

    observations: Groups[Inputs]
    history: History | None
    outputs: Array
    actions: Array
    advantages: Array
    targets: Array
    extras: dict[str, Inputs]


class Rates(NamedTuple):
    """`old_log_std` is that of the policy that collected."""

    learning_rate: float
    log_std: float | Array
    old_log_std: float | Array
    clip: float
    entropy: float
