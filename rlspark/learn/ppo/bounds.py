"""A loss that keeps the mean of a continuous action near its bounds."""

from dataclasses import dataclass

from rlspark.learn.arrays import Figures
from rlspark.learn.forward import Forward
from rlspark.learn.ppo.batch import Batch, Rates
from rlspark.policy.parameters import Array, Parameters


@dataclass(frozen=True)
class BoundsLoss:
    """Far past a bound, all noise is clipped to one action, and the policy can never find that another is better."""

    actor: Forward
    weight: float

    def __call__(self, parameters: Parameters, batch: Batch, rates: Rates) -> tuple[Array, Figures]:
        outputs = self.actor(parameters, batch.observations.actor, batch.history)
        xp = outputs.__array_namespace__()
        excess = xp.sum(xp.square(outputs - xp.clip(outputs, -0.9, 0.9)), axis=-1)
        return self.weight * excess, {"bounds_loss": excess}
