"""The supervised warm start: the network learns to copy a heuristic."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from rlspark.deeprm.learning.config import RolloutConfig
from rlspark.deeprm.learning.gradients import views_at
from rlspark.deeprm.learning.networks import NETWORKS
from rlspark.deeprm.learning.optimisers import Moments, rmsprop
from rlspark.deeprm.learning.rollouts import simulate
from rlspark.deeprm.policies.cluster import Cluster, View
from rlspark.deeprm.simulation.jobs import JobSets
from rlspark.policy.parameters import Array, Parameters, flatten, shapes_of, unflatten

BATCH = 10
LEARNING_RATE = 0.001
WEIGHT_PENALTY = 0.001
TRAINING_SHARE = 0.8
MAX_SAMPLES = 200_000
SETS_AT_ONCE = 100


def teach_epoch(
    teacher: RolloutConfig, network: str, weights: Parameters, moments: Moments, jobs: JobSets, seed: list[int]
) -> tuple[Parameters, Moments, dict[str, float]]:
    """One pass over the teacher's decisions. Recording them again costs less than sending or keeping them."""
    random = np.random.default_rng(seed)
    views, actions = _demonstrations(teacher, jobs, random)
    split = int(len(actions) * TRAINING_SHARE)
    training, testing = _batches(random.permutation(split)), _batches(np.arange(split, len(actions)))
    (weights, moments), scores = jax.device_get(
        _epoch(network, teacher.cluster, (weights, moments), views, actions, training, testing)
    )
    metrics = {"steps": len(actions), **{name: float(value) for name, value in scores.items()}}
    return weights, moments, metrics


def _demonstrations(teacher: RolloutConfig, jobs: JobSets, random: np.random.Generator) -> tuple[View, Array]:
    """Views and actions, job set after job set, with samples along the first axis."""
    parts: list[tuple[View, Array]] = []
    for first in range(0, jobs.episodes, SETS_AT_ONCE):
        _, steps = simulate(teacher, jobs.take(np.arange(jobs.episodes)[first : first + SETS_AT_ONCE]), {}, random)
        episode, step = np.nonzero(steps.live.T)
        parts.append((views_at(steps, step, episode), steps.action[step, episode]))
        if sum(len(actions) for _, actions in parts) >= MAX_SAMPLES:
            break
    views, actions = jax.tree.map(lambda *part: np.moveaxis(np.concat(part, axis=-1), -1, 0)[:MAX_SAMPLES], *parts)
    return views, actions


def _batches(samples: Array) -> Array:
    """Rows of BATCH samples. The last is filled up with -1."""
    return np.pad(samples, (0, -len(samples) % BATCH), constant_values=-1).reshape(-1, BATCH)


@partial(jax.jit, static_argnums=(0, 1))
def _epoch(
    network: str,
    cluster: Cluster,
    model: tuple[Parameters, Moments],
    views: View,
    actions: Array,
    training: Array,
    testing: Array,
) -> tuple[tuple[Parameters, Moments], dict[str, Array]]:
    def fit(weights: Parameters, batch: Array) -> tuple[Array, Array]:
        """The objective to climb, and the batch's summed cross-entropy, correct answers and size."""
        scores = NETWORKS[network].scores(cluster, weights, View(*(jnp.moveaxis(part[batch], 0, -1) for part in views)))
        real, wanted = batch >= 0, actions[batch]
        loss = -jnp.sum(jax.nn.log_softmax(scores, axis=0) * jax.nn.one_hot(wanted, len(scores), axis=0) * real)
        penalty = sum(jnp.sum(part**2) for name, part in weights.items() if not name.endswith("_bias"))
        totals = jnp.stack([loss, jnp.sum(real & (scores.argmax(axis=0) == wanted)), real.sum()])
        return -loss / real.sum() - WEIGHT_PENALTY * penalty, totals

    def update(model: tuple[Parameters, Moments], batch: Array) -> tuple[tuple[Parameters, Moments], Array]:
        gradient, totals = jax.grad(fit, has_aux=True)(model[0], batch)
        direction, moments = rmsprop(flatten(gradient, xp=jnp), model[1])
        moved = flatten(model[0], xp=jnp) + LEARNING_RATE * direction
        return (unflatten(moved, shapes_of(model[0])), moments), totals

    model, trained = jax.lax.scan(update, model, training)
    tested = jax.lax.map(lambda batch: fit(model[0], batch)[1], testing)
    scores: dict[str, Array] = {}
    for part, totals in (("train", trained), ("test", tested)):
        loss, correct, samples = totals.sum(axis=0)
        scores |= {f"{part}_loss": loss / samples, f"{part}_accuracy": correct / samples}
    return model, scores
