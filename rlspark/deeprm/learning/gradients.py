"""The task of a worker: run episodes on some job sets and return their policy gradient."""

from functools import partial

import jax
import numpy as np

from rlspark.deeprm.learning.config import GradientEstimate, Learned, Objective, RolloutConfig
from rlspark.deeprm.learning.losses import Decisions, PolicyGradient, Rates, rows_last
from rlspark.deeprm.learning.networks import NETWORKS
from rlspark.deeprm.learning.rollouts import Trajectories, prepare, simulate
from rlspark.deeprm.policies.cluster import Cluster
from rlspark.deeprm.simulation.jobs import JobSets
from rlspark.learn.arrays import Figures
from rlspark.learn.update import gradient_of
from rlspark.policy.parameters import Array, Parameters

BATCH = 1024


def step_advantages(reward: Array, discount: float) -> Array:
    """The paper's baseline: the mean return, at the same step, of a job set's episodes. Axes: [step, set, episode]."""
    returns = _returns(reward, discount)
    return np.asarray(returns - returns.mean(axis=-1, keepdims=True))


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
    config: RolloutConfig, objective: Objective, weights: Parameters, jobs: JobSets, seed: list[int]
) -> GradientEstimate:
    assert isinstance(config.scheduler, Learned)
    repeated = jobs.take(np.repeat(np.arange(jobs.episodes), objective.episodes))
    result, steps = simulate(config, repeated, weights, np.random.default_rng(seed))
    term = PolicyGradient(config.scheduler.network, config.cluster)
    rates = Rates(entropy_bonus=objective.entropy_bonus)
    gradient, entropy = _gradient(term, weights, steps, _advantages(steps, objective), rates)
    return GradientEstimate(
        gradient=gradient,
        entropy=entropy,
        decisions=int(steps.open.sum()),
        steps=int(steps.live.sum()),
        returns=steps.reward.sum(axis=0),
        slowdowns=result.mean_slowdowns,
    )


def _advantages(steps: Trajectories, objective: Objective) -> Array:
    """[step, episode]."""
    by_jobset = (len(steps.reward), -1, objective.episodes)
    reward, tick, is_open = (part.reshape(by_jobset) for part in (steps.reward, steps.tick, steps.open))
    if objective.baseline == "tick":
        advantages = tick_advantages(reward, tick, objective.discount)
    else:
        advantages = step_advantages(reward, objective.discount)
    if objective.normalise:  # per job set, or the few crowded ones would drown out the rest
        spread = np.sqrt(np.sum(advantages**2 * is_open, axis=(0, 2)) / np.maximum(is_open.sum(axis=(0, 2)), 1))
        advantages = advantages / (spread[:, None] + 1)
    return advantages.reshape(len(advantages), -1).astype(np.float32)


def _gradient(
    term: PolicyGradient, weights: Parameters, steps: Trajectories, advantages: Array, rates: Rates
) -> tuple[Parameters, float]:
    """The sums of the loss's gradient and of the entropy. Batches have one size, so that it compiles once."""
    step, episode = np.nonzero(steps.open)
    prepared = prepare(term.network, term.cluster, weights)
    zeros = {name: np.zeros(array.shape, np.float32) for name, array in prepared.items()}
    sums = zeros, {"entropy": np.zeros((), np.float32)}
    for first in range(0, len(step), BATCH):
        rows = np.arange(first, first + BATCH)
        at = step.take(rows, mode="clip"), episode.take(rows, mode="clip")
        batch = Decisions(rows_last(steps.views_at(*at)), steps.action[at], advantages[at], is_real=rows < len(step))
        sums = _add_batch(term, sums, prepared, batch, rates)
    gradient, metrics = sums
    return jax.device_get(_unprepare(term.network, term.cluster, weights, gradient)), float(metrics["entropy"])


@partial(jax.jit, static_argnums=0)
def _add_batch(
    term: PolicyGradient, sums: tuple[Parameters, Figures], prepared: Parameters, batch: Decisions, rates: Rates
) -> tuple[Parameters, Figures]:
    means = gradient_of((term,), prepared, batch, rates)
    gradient, metrics = jax.tree.map(lambda total, mean: total + BATCH * mean, sums, means)
    return gradient, metrics


@partial(jax.jit, static_argnums=(0, 1))
def _unprepare(network: str, cluster: Cluster, weights: Parameters, gradient: Parameters) -> Parameters:
    """The gradient by the weights, from that by the prepared ones."""
    _, backwards = jax.vjp(partial(NETWORKS[network].prepare, cluster), weights)
    by_weights: Parameters = backwards(gradient)[0]
    return by_weights
