"""The loss of behaviour cloning and of distillation."""

from dataclasses import dataclass
from typing import NamedTuple

from rlspark.learn.arrays import Figures, log_probabilities, one_hot
from rlspark.learn.forward import Forward, History
from rlspark.policy.actions import Actions, DiscreteActions
from rlspark.policy.network import Inputs
from rlspark.policy.parameters import Array, Parameters


class Batch(NamedTuple):
    """`targets` are those of `targets_for`, and `history` is None for a policy with no memory."""

    observations: Inputs
    targets: Array
    history: History | None = None


class Rates(NamedTuple):
    learning_rate: float


@dataclass(frozen=True)
class CloningLoss:
    actor: Forward
    actions: Actions

    def __call__(self, parameters: Parameters, batch: Batch, rates: Rates) -> tuple[Array, Figures]:
        outputs, targets = self.actor(parameters, batch.observations, batch.history), batch.targets
        xp = outputs.__array_namespace__()
        if isinstance(self.actions, DiscreteActions):
            loss = -xp.sum(targets * log_probabilities(outputs, self.actions), axis=-1)
        else:
            # An output past the bound that the teacher was at gives the teacher's action too.
            low, high = (self.actions.encode(bound[None])[0] for bound in self.actions.mapping[2:])
            is_right = ((targets <= low) & (outputs < low)) | ((targets >= high) & (outputs > high))
            loss = xp.mean(xp.where(is_right, 0.0, xp.square(outputs - targets)), axis=-1)
        return loss, {"loss": loss}


def targets_for(taken: Array, actions: Actions) -> Array:
    """The outputs that give these rows of actions or, for discrete actions, the choices one-hot."""
    taken = taken.reshape(len(taken), -1)
    return one_hot(taken - actions.starts, actions) if isinstance(actions, DiscreteActions) else actions.encode(taken)
