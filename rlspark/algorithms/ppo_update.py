"""The driver's half of PPO: advantages and gradient steps, compiled by JAX. Importing this module loads JAX."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from rlspark.algorithms.ppo_device import update_device
from rlspark.policy.actions import Actions, DiscreteActions
from rlspark.policy.arrays import Array
from rlspark.policy.network import named_layers

Weights: TypeAlias = dict[str, Any]


class Experience(NamedTuple):
    """Arrays shaped [time, worlds, ...].

    Attributes:
        successors: The observation that each step led to, before any reset.
        continues: Whether the successor has a value: true at a time limit, false at a true ending.
    """

    observations: Array
    successors: Array
    samples: Array
    rewards: Array
    continues: Array
    ended: Array


class Rates(NamedTuple):
    """The numbers that may change without a new compilation."""

    learning_rate: float
    log_std: float
    gamma: float
    gae_lambda: float
    clip: float
    entropy: float
    max_grad_norm: float


class Learner(NamedTuple):
    """One network's weights, and Adam's count and moments for all of them laid end to end."""

    weights: Weights
    adam: dict[str, Any]


def update(
    actor: Learner,
    critic: Learner,
    experience: Experience,
    order: Array,
    rates: Rates,
    activation: str,
    actions: Actions,
) -> tuple[Learner, Learner, dict[str, float]]:
    """Takes one gradient step for each row of `order`, which lists the steps in a minibatch."""
    device = update_device()
    actor, critic, experience, order, rates = jax.device_put((actor, critic, experience, order, rates), device)
    observations, samples, advantages, targets = _assess(critic.weights, experience, rates, activation)
    # The networks share nothing, so each has a core to itself while the workers wait.
    with ThreadPoolExecutor(1) as beside:
        fitting = beside.submit(_fit_critic, critic, observations, targets, order, rates, activation)
        fitted = _fit_actor(actor, observations, samples, advantages, order, rates, activation, actions)
        (actor, (policy_loss, divergence)), (critic, (value_loss, _)) = jax.device_get((fitted, fitting.result()))
    return actor, critic, {"policy_loss": float(policy_loss), "value_loss": float(value_loss), "kl": float(divergence)}


def generalised_advantages(
    rewards: Any, values: Any, next_values: Any, ended: Any, gamma: float, gae_lambda: float
) -> jax.Array:
    """GAE (Schulman et al., 2016) over the leading axis. `next_values` is zero after a true ending."""

    def step_back(later: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        error, is_last = now
        advantage = error + jnp.where(is_last, 0.0, gamma * gae_lambda * later)
        return advantage, advantage

    errors = rewards + gamma * next_values - values
    return jax.lax.scan(step_back, jnp.zeros_like(errors[0]), (errors, ended), reverse=True)[1]


def clipped_loss(ratios: Any, advantages: Any, clip: float) -> jax.Array:
    """The negative of PPO's surrogate objective (Schulman et al., 2017, equation 7)."""
    return -jnp.minimum(ratios * advantages, jnp.clip(ratios, 1 - clip, 1 + clip) * advantages).mean()


def likelihood(outputs: Any, samples: Any, log_std: float, actions: Actions) -> tuple[Any, Any]:
    """Each sample's log-probability and the policy's entropy, both without terms that the weights cannot change."""
    if not isinstance(actions, DiscreteActions):
        return -0.5 * jnp.square((samples - outputs) * jnp.exp(-log_std)).sum(axis=-1), jnp.zeros(())
    log_probability = entropy = jnp.zeros(outputs.shape[:-1])
    for group, count in zip(actions.groups, actions.counts, strict=True):
        logs = jax.nn.log_softmax(outputs[..., group])
        log_probability += (logs * jax.nn.one_hot(samples[..., group].argmax(axis=-1), count)).sum(axis=-1)
        entropy -= (jnp.exp(logs) * logs).sum(axis=-1)
    return log_probability, entropy


def _forward(weights: Weights, activation: str, inputs: Any) -> Any:
    *hidden, (last_weights, last_biases) = named_layers(weights)
    for layer_weights, biases in hidden:
        inputs = getattr(jax.nn, activation)(inputs @ layer_weights + biases)
    return inputs @ last_weights + last_biases


@partial(jax.jit, static_argnames="activation")
def _assess(critic: Weights, experience: Experience, rates: Rates, activation: str) -> tuple[Any, ...]:
    """The observations, samples, advantages and value targets, one row for each step."""
    values, next_values = _forward(critic, activation, jnp.stack([experience.observations, experience.successors]))[
        ..., 0
    ]
    next_values = jnp.where(experience.continues, next_values, 0.0)
    advantages = generalised_advantages(
        experience.rewards, values, next_values, experience.ended, rates.gamma, rates.gae_lambda
    )
    observations, samples = (array.reshape(values.size, -1) for array in (experience.observations, experience.samples))
    return observations, samples, advantages.ravel(), (advantages + values).ravel()


@partial(jax.jit, static_argnames=("activation", "actions"))
def _fit_actor(
    actor: Learner,
    observations: Any,
    samples: Any,
    advantages: Any,
    order: Any,
    rates: Rates,
    activation: str,
    actions: Actions,
) -> tuple[Learner, Any]:
    before, _ = likelihood(_forward(actor.weights, activation, observations), samples, rates.log_std, actions)

    def loss(weights: Weights, rows: Any) -> tuple[Any, Any]:
        outputs = _forward(weights, activation, observations[rows])
        now, entropy = likelihood(outputs, samples[rows], rates.log_std, actions)
        # Far past the clip range, a ratio adds nothing but the risk of overflow.
        change = jnp.minimum(now - before[rows], 20.0)
        scaled = (advantages[rows] - advantages[rows].mean()) / (advantages[rows].std() + 1e-8)
        divergence = (jnp.expm1(change) - change).mean()
        return clipped_loss(jnp.exp(change), scaled, rates.clip) - rates.entropy * entropy.mean(), divergence

    return _descend(actor, loss, order, rates)


@partial(jax.jit, static_argnames="activation")
def _fit_critic(
    critic: Learner, observations: Any, targets: Any, order: Any, rates: Rates, activation: str
) -> tuple[Learner, Any]:
    def loss(weights: Weights, rows: Any) -> tuple[Any, Any]:
        return 0.5 * jnp.square(_forward(weights, activation, observations[rows])[:, 0] - targets[rows]).mean(), 0.0

    return _descend(critic, loss, order, rates)


def _descend(
    learner: Learner, loss: Callable[[Weights, Any], tuple[Any, Any]], order: Any, rates: Rates
) -> tuple[Learner, Any]:
    """The learner after one step of Adam for each minibatch, and the means of what `loss` returned."""
    clip, adam = optax.clip_by_global_norm(rates.max_grad_norm), optax.scale_by_adam(eps=1e-5)

    # Adam on one long vector is a few kernels to compile and run, and not a few for each layer.
    start, unravel = ravel_pytree(learner.weights)

    def step(carried: tuple[Any, Any], rows: Any) -> tuple[tuple[Any, Any], Any]:
        vector, moments = carried
        reported, gradients = jax.value_and_grad(loss, has_aux=True)(unravel(vector), rows)
        gradient, _ = clip.update(ravel_pytree(gradients)[0], optax.EmptyState())
        direction, moments = adam.update(gradient, moments)
        return (vector - rates.learning_rate * direction, moments), reported

    (vector, moments), reported = jax.lax.scan(step, (start, optax.ScaleByAdamState(**learner.adam)), order)
    return Learner(unravel(vector), moments._asdict()), jax.tree.map(jnp.mean, reported)
