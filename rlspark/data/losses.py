"""The loss of behaviour cloning. Importing this module loads JAX."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from rlspark.learn.gradients import forward
from rlspark.policy.actions import Actions, DiscreteActions
from rlspark.policy.network import Network
from rlspark.policy.parameters import Parameters


@dataclass(frozen=True)
class CloningLoss:
    network: Network
    actions: Actions

    def __call__(self, parameters: Parameters, batch: Any, rates: Any) -> tuple[Any, dict[str, Any]]:
        outputs, targets, actions = forward(self.network, parameters, batch[0]), batch[1], self.actions
        if isinstance(actions, DiscreteActions):
            targets = targets.astype(int)
            chosen = [jax.nn.one_hot(targets[:, index], count) for index, count in enumerate(actions.counts)]
            logs = [jax.nn.log_softmax(outputs[:, group]) for group in actions.groups]
            loss = -(jnp.hstack(chosen) * jnp.hstack(logs)).sum(axis=1).mean()
        else:
            # An output past the bound that the teacher was at gives the teacher's action too.
            low, high = (actions.encode(bound[None]) for bound in actions.mapping[2:])
            is_right = ((targets <= low) & (outputs < low)) | ((targets >= high) & (outputs > high))
            loss = jnp.where(is_right, 0, jnp.square(outputs - targets)).mean()
        return loss, {"loss": loss}
