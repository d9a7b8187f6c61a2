"""The task of a worker: run episodes on some job sets and return their policy gradient."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from rlspark.deeprm.learning.config import GradientEstimate, Learned, RolloutConfig
from rlspark.deeprm.learning.networks import NETWORKS
from rlspark.deeprm.learning.rollouts import Trajectories, prepare, simulate
from rlspark.deeprm.policies.cluster import Cluster, View
from rlspark.deeprm.simulation.jobs import JobSets
from rlspark.policy.parameters import Array, Parameters

BATCH = 1024


def step_advantages(reward: Array, discount: float) -> Array:
    """The paper's baseline: the mean return, at the same step, of a job set's episodes. Axes: [step, set, episode]."""
    returns = _returns(reward, discount)
    return returns - returns.mean(axis=-1, keepdims=True)


def tick_advantages(reward: Array, tick: Array, discount: float) -> Array:
    """The baseline is the mean return from the same tick on. Axes: [step, set, episode].

    Episodes that are at the same tick face the same arrivals, which episodes at the same step do not.
    """
    advantages = np.empty_like(reward)
    episodes = reward.shape[-1]
    for jobset in range(reward.shape[1]):
        ticks, row = np.unique(tick[:, jobset], return_inverse=True)
        cell = row.reshape(-1, episodes) * episodes + np.arange(episodes)
        by_tick = np.bincount(cell.ravel(), reward[:, jobset].ravel(), len(ticks) * episodes).reshape(-1, episodes)
        advantages[:, jobset] = step_advantages(by_tick, discount).ravel()[cell]
    return advantages


def _returns(reward: Array, discount: float) -> Array:
    if discount == 1:
        return np.cumsum(reward[::-1], axis=0)[::-1]
    returns = reward.copy()
    for index in range(len(reward) - 2, -1, -1):
        returns[index] += discount * returns[index + 1]
    return returns


def estimate(
    config: RolloutConfig,
    weights: Parameters,
    jobs: JobSets,
    seed: list[int],
    *,
    episodes: int,
    baseline: str,
    discount: float,
    normalise: bool,
    entropy_bonus: float,
) -> GradientEstimate:
    assert isinstance(config.scheduler, Learned)
    repeated = jobs.take(np.repeat(np.arange(jobs.episodes), episodes))
    result, steps = simulate(config, repeated, weights, np.random.default_rng(seed))
    reward, tick, is_open = (part.reshape(len(part), -1, episodes) for part in (steps.reward, steps.tick, steps.open))
    advantages = tick_advantages(reward, tick, discount) if baseline == "tick" else step_advantages(reward, discount)
    if normalise:  # per job set, or the few crowded ones would drown out the rest
        spread = np.sqrt(np.sum(advantages**2 * is_open, axis=(0, 2)) / np.maximum(is_open.sum(axis=(0, 2)), 1))
        advantages = advantages / (spread[:, None] + 1)
    gradient, entropy = _gradient(config.scheduler.network, config.cluster, weights, steps, advantages, entropy_bonus)
    counts = int(steps.open.sum()), int(steps.live.sum())
    return GradientEstimate(gradient, entropy, *counts, steps.reward.sum(axis=0), result.mean_slowdowns)


def views_at(steps: Trajectories, step: Array, episode: Array) -> View:
    """The views of the given steps, laid along the last axis."""
    return View(*(np.moveaxis(part[step, ..., episode], 0, -1) for part in steps.view))


def _gradient(
    network: str, cluster: Cluster, weights: Parameters, steps: Trajectories, advantages: Array, entropy_bonus: float
) -> tuple[Parameters, float]:
    step, episode = np.nonzero(steps.open)
    advantages = advantages.reshape(len(advantages), -1).astype(np.float32)
    prepared = prepare(network, cluster, weights)
    total = jax.tree.map(lambda part: np.zeros(part.shape, np.float32), prepared), np.float32(0)
    for first in range(0, len(step), BATCH):
        rows = np.arange(first, first + BATCH)
        at = step.take(rows, mode="clip"), episode.take(rows, mode="clip")
        batch = views_at(steps, *at), steps.action[at], advantages[at], rows < len(step)
        total = _add_batch(network, cluster, total, prepared, *batch, entropy_bonus)
    return jax.device_get(_unprepare(network, cluster, weights, total[0])), float(total[1])


@partial(jax.jit, static_argnums=(0, 1))
def _unprepare(network: str, cluster: Cluster, weights: Parameters, gradient: Parameters) -> Array:
    return jax.vjp(partial(NETWORKS[network].prepare, cluster), weights)[1](gradient)[0]


@partial(jax.jit, static_argnums=(0, 1))
def _add_batch(
    network: str,
    cluster: Cluster,
    total: tuple[Parameters, Array],
    prepared: Parameters,
    view: View,
    action: Array,
    advantage: Array,
    real: Array,
    entropy_bonus: float,
) -> Array:
    def objective(prepared: Parameters) -> tuple[Array, Array]:
        log_odds = jax.nn.log_softmax(NETWORKS[network].fast_scores(cluster, prepared, view), axis=0)
        taken = jnp.sum(log_odds * jax.nn.one_hot(action, len(log_odds), axis=0), axis=0)
        entropy = -jnp.sum(jnp.exp(log_odds) * log_odds * real)
        return jnp.sum(taken * advantage * real) + entropy_bonus * entropy, entropy

    return jax.tree.map(jnp.add, total, jax.grad(objective, has_aux=True)(prepared))
