"""SAC's networks, losses and gradient steps. Importing this module loads JAX."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rlspark.learn.gradients import forward, take
from rlspark.learn.optimisers import adam
from rlspark.learn.sac.replay import Transitions
from rlspark.policy.device import on_device
from rlspark.policy.network import MLP, Network, activate, convolve, dense
from rlspark.policy.parameters import Parameters, unprefixed

_LOG_STD_RANGE = -5.0, 1.0
# Below so many of the critics' parameters times rows, a second thread gains little and takes a core from the workers.
_WORK_FOR_TWO_THREADS = 2**24


class Batch(NamedTuple):
    """Shaped [actor steps, critic steps for each, minibatch, ...]. An observation is the actor's and the critic's."""

    transitions: Transitions
    noise: Any
    actor_noise: Any


class Rates(NamedTuple):
    critic: float
    actor: float
    tau: float
    target_entropy: float


@dataclass(frozen=True)
class Networks:
    """What is `learned` is the parameters of "actor", "critic", "target" and "temperature", and their moments."""

    actor: Network
    layers: int
    activation: str
    squashed: bool

    def sample(self, parameters: Parameters, seen: Any, noise: Any) -> tuple[Any, Any, Any]:
        """Actions from -1 to 1, their log-probabilities and the logs of their deviations."""
        low, high = _LOG_STD_RANGE
        spread = forward(MLP((1,), "relu"), unprefixed(parameters, "spread_"), seen[2])
        log_std = low + (high - low) * jax.nn.sigmoid(spread + 1.5)
        raw = forward(self.actor, unprefixed(parameters, "mean_"), seen[0]) + jnp.exp(log_std) * noise
        actions = jnp.tanh(raw)
        densities = -0.5 * noise**2 - log_std - 0.5 * jnp.log(2 * jnp.pi) - jnp.log(1 - actions**2 + 1e-6)
        if not self.squashed:  # a first policy that clips keeps its actions, and learns by the slope of tanh
            actions += jax.lax.stop_gradient(raw.clip(-1, 1) - actions)
        return actions, densities.sum(axis=-1), log_std

    def values(self, parameters: Parameters, seen: Any, actions: Any) -> Any:
        """Each critic's estimates, [2, rows]."""
        inputs, estimates = jnp.concatenate([convolve(parameters, seen[1], 1), actions], axis=-1), []
        for critic in (unprefixed(parameters, "first_"), unprefixed(parameters, "second_")):
            x: Any = inputs
            for layer in range(self.layers):
                x = dense(critic, layer, x)
                # Normalised layers keep values bounded away from the data (Ball et al., 2023).
                x *= jax.lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + 1e-5)
                x = activate(self.activation, x)
            estimates.append(dense(critic, self.layers, x)[:, 0])
        return jnp.stack(estimates)

    def critic_step(self, learned: Any, steps: Transitions, noise: Any, rates: Rates) -> tuple[Any, Any]:
        actions, densities, _ = self.sample(learned["actor"], steps.following, noise)
        # The mean and not the least of the two, whose pessimism keeps a walker standing still (Nauman et al., 2024).
        following = self.values(learned["target"], steps.following, actions).mean(axis=0)
        targets = steps.rewards + steps.discounts * (following - jnp.exp(learned["temperature"]["log"]) * densities)

        def loss(parameters: Parameters) -> Any:
            errors = self.values(parameters, steps.observations, steps.actions) - targets
            return 0.5 * (steps.weights * errors**2).mean()

        value, gradient = jax.value_and_grad(loss)(learned["critic"])
        learned = _descend(learned, "critic", gradient, rates.critic)
        target = jax.tree.map(lambda old, new: old + rates.tau * (new - old), learned["target"], learned["critic"])
        return learned | {"target": target}, value

    def actor_step(self, learned: Any, seen: Any, noise: Any, rates: Rates) -> tuple[Any, dict[str, Any]]:
        temperature = jnp.exp(learned["temperature"]["log"])

        def loss(parameters: Parameters) -> tuple[Any, Any]:
            actions, densities, log_std = self.sample(parameters, seen, noise)
            values = self.values(learned["critic"], seen, actions).mean(axis=0)
            return (temperature * densities - values).mean(), (-densities.mean(), log_std.mean(axis=0))

        (value, (entropy, log_std)), gradient = jax.value_and_grad(loss, has_aux=True)(learned["actor"])
        learned = _descend(learned, "actor", gradient, rates.actor)
        learned = _descend(learned, "temperature", {"log": entropy - rates.target_entropy}, rates.actor)
        return learned, {"policy_loss": value, "entropy": entropy, "temperature": temperature, "log_std": log_std}


def update(networks: Networks, learned: Any, batch: Batch, rates: Rates) -> tuple[Any, dict[str, Any]]:
    """What is learned after all of the batch's steps, and their mean metrics."""
    work = batch.noise.shape[2] * sum(array.size for array in learned["critic"].values())
    placed = on_device((learned, batch, rates), threads=2 if work >= _WORK_FOR_TWO_THREADS else 1)
    result: tuple[Any, dict[str, Any]] = jax.device_get(_update(networks, *placed))
    return result


@partial(jax.jit, static_argnums=0)
def _update(networks: Networks, learned: Any, batch: Batch, rates: Rates) -> tuple[Any, dict[str, Any]]:
    def steps(learned: Any, group: Batch) -> tuple[Any, dict[str, Any]]:
        learned, losses = jax.lax.scan(lambda now, each: networks.critic_step(now, *each, rates), learned, group[:2])
        learned, metrics = networks.actor_step(
            learned, take(group.transitions.observations, 0), group.actor_noise, rates
        )
        return learned, metrics | {"value_loss": losses.mean()}

    learned, metrics = jax.lax.scan(steps, learned, batch)
    return learned, jax.tree.map(lambda each: each.mean(axis=0), metrics)


def _descend(learned: Any, name: str, gradient: Any, rate: float) -> Any:
    """One step of Adam, array by array."""
    before, (slopes, structure) = learned[f"{name}_moments"], jax.tree.flatten(gradient)
    moments = zip(slopes, *(jax.tree.leaves(before[key]) for key in ("mu", "nu")), strict=True)
    steps, after = zip(
        *(adam(each, {"count": before["count"], "mu": mu, "nu": nu}) for each, mu, nu in moments), strict=True
    )
    parameters = jax.tree.map(lambda old, step: old - rate * step, learned[name], jax.tree.unflatten(structure, steps))
    kept = {key: jax.tree.unflatten(structure, [each[key] for each in after]) for key in ("mu", "nu")}
    return learned | {name: parameters, f"{name}_moments": kept | {"count": after[0]["count"]}}
