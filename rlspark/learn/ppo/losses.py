"""PPO's two losses. Importing this module loads JAX."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from rlspark.learn.gradients import forward, merge_rows, unroll
from rlspark.learn.ppo.objective import LEARNED_STD, Hyperparameters
from rlspark.policy.actions import Actions, DiscreteActions
from rlspark.policy.network import Network
from rlspark.policy.parameters import Parameters


@dataclass(frozen=True)
class PolicyLoss:
    network: Network
    actions: Actions

    def __call__(self, parameters: Parameters, batch: Any, rates: Hyperparameters) -> tuple[Any, dict[str, Any]]:
        inputs, remembered, (old_outputs, samples, advantages) = batch
        if remembered is None:
            outputs = forward(self.network, parameters, inputs)
        else:
            memories, ended = remembered
            outputs = unroll(self.network, parameters, inputs, memories[:, 0], ended)
        now, entropy = likelihood(outputs, samples, parameters.get(LEARNED_STD, rates.log_std), self.actions)
        if LEARNED_STD in parameters:
            entropy = parameters[LEARNED_STD].sum()
        before, _ = likelihood(old_outputs, samples, rates.old_log_std, self.actions)
        # Far past the clip range, a ratio adds nothing but the risk of overflow.
        change = jnp.minimum(now - before, 20.0)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        loss = clipped_loss(jnp.exp(change), advantages, rates.clip) - rates.entropy * entropy.mean()
        return loss, {"policy_loss": loss, "kl": (jnp.expm1(change) - change).mean()}


@dataclass(frozen=True)
class ValueLoss:
    network: Network

    def __call__(self, parameters: Parameters, batch: Any, rates: Hyperparameters) -> tuple[Any, dict[str, Any]]:
        inputs, targets = merge_rows(batch) if batch[1].ndim > 1 else batch
        loss = 0.5 * jnp.square(forward(self.network, parameters, inputs)[..., 0] - targets).mean()
        return loss, {"value_loss": loss}


def clipped_loss(ratios: Any, advantages: Any, clip: float) -> jax.Array:
    """The negative of PPO's surrogate objective (Schulman et al., 2017, equation 7)."""
    return -jnp.minimum(ratios * advantages, jnp.clip(ratios, 1 - clip, 1 + clip) * advantages).mean()


def likelihood(outputs: Any, samples: Any, log_std: Any, actions: Actions) -> tuple[Any, Any]:
    """Each sample's log-probability and the policy's entropy, both without constant terms."""
    if not isinstance(actions, DiscreteActions):
        return -(0.5 * jnp.square((samples - outputs) * jnp.exp(-log_std)) + log_std).sum(axis=-1), jnp.zeros(())
    log_probability = entropy = jnp.zeros(outputs.shape[:-1])
    for group, count in zip(actions.groups, actions.counts, strict=True):
        logs = jax.nn.log_softmax(outputs[..., group])
        log_probability += (logs * jax.nn.one_hot(samples[..., group].argmax(axis=-1), count)).sum(axis=-1)
        entropy -= (jnp.exp(logs) * logs).sum(axis=-1)
    return log_probability, entropy
