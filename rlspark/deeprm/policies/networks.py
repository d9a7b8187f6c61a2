"""The two networks that score a `View`. They run on NumPy and JAX arrays, so training compiles what a policy runs."""

import numpy as np

from rlspark.deeprm.policies.cluster import IDLE_CAP, Cluster, View, capacities, fits_now, indices, namespace
from rlspark.deeprm.policies.observations import image
from rlspark.policy import network
from rlspark.policy.parameters import Array, Parameters

FORBIDDEN = -1e9


def dense(weights: Parameters, layer: str, inputs: Array) -> Array:
    """A layer of `rlspark.policy.network`, for inputs whose features come first and whose episodes come last.

    Transposing them for that module's own `dense` makes the compiled rollouts over a quarter slower.
    """
    columns = inputs.reshape(len(inputs), -1)
    outputs: Array = weights[f"weights_{layer}"].T @ columns + weights[f"biases_{layer}"][:, None]
    return outputs.reshape(-1, *inputs.shape[1:])


def relu(values: Array) -> Array:
    return network.activate("relu", values)


def image_scores(cluster: Cluster, weights: Parameters, view: View) -> Array:
    """The paper's network: the flattened image, one ReLU layer, a score for every action."""
    pixels = image(cluster, view).reshape(-1, len(view.idle))
    return dense(weights, "out", relu(dense(weights, "hidden", pixels)))


def shared_scores(cluster: Cluster, weights: Parameters, view: View) -> Array:
    """One small network scores every slot, from its job and a summary of the cluster and the other jobs."""
    xp = namespace(view.free)
    fits = fits_now(view)
    of_job, of_cluster = shared_features(cluster, view, fits)
    jobs = relu(dense(weights, "job", of_job))
    queue = xp.sum(jobs * (view.duration > 0), axis=1) * (2 / cluster.slots)
    by_rate = weights["rate"] * (4 * view.rate - 2)
    context = relu(dense(weights, "context", xp.concat([of_cluster, queue])) + by_rate)
    jobs = relu(dense(weights, "job_in_context", jobs) + dense(weights, "shift", context)[:, None])
    scores = xp.concat([dense(weights, "start", jobs)[0], dense(weights, "wait", context)])
    masked: Array = xp.where(_allowed(cluster, view, fits), scores * 4, FORBIDDEN)
    return masked


def shared_allowed(cluster: Cluster, view: View) -> Array:
    return _allowed(cluster, view, fits_now(view))


def _allowed(cluster: Cluster, view: View, fits: Array) -> Array:
    # An unused cluster may wait for short jobs only until the idle counter is full, so every episode ends.
    xp = namespace(fits)
    unused = xp.all(view.free[:, :1] == capacities(cluster), axis=0)
    must_start = unused & (view.idle >= IDLE_CAP) & xp.any(fits, axis=0)
    allowed: Array = xp.concat([fits, ~must_start])
    return allowed


def shared_features(cluster: Cluster, view: View, fits: Array) -> tuple[Array, Array]:
    """[feature, slot, episode] and [feature, episode], each of order 1."""
    xp = namespace(view.free)
    share, free = view.demand / capacities(cluster), view.free / capacities(cluster)
    occupied = view.duration > 0
    urgency = occupied / xp.maximum(view.duration, 1)
    left = view.free[:, :1] - view.demand
    others = indices(cluster.slots)[:, None] != indices(cluster.slots)
    beside = xp.all(view.demand[:, :, None] <= left[:, None], axis=0) & others  # [other slot, slot, episode]
    company = xp.max(beside * urgency[:, None], axis=0)
    of_job = [2 * urgency, 2 * view.duration / cluster.horizon, fits, 2 * company, 2 * xp.max(share, axis=0)]
    of_job += [*(2 * share), *(2 * (free[:, :1] - share))]

    waiting = xp.sum(occupied, axis=0)
    vacant = cluster.slots - waiting
    of_cluster = [2 * waiting / cluster.slots, 2 / (1 + vacant), xp.log1p(view.backlog), xp.sum(urgency, axis=0) / 2]
    of_cluster += [2 * xp.max(urgency * fits, axis=0), 4 * view.idle / IDLE_CAP, 2 / (1 + view.idle)]
    for ahead in sorted({0, 1, 2, cluster.horizon // 5, cluster.horizon // 2} - {cluster.horizon}):
        of_cluster += [*(2 * (1 - free[:, ahead]))]
    return xp.stack(of_job).astype(np.float32), xp.stack(of_cluster).astype(np.float32)


# Each gives [action, episode] scores, with the void action last.
SCORES = {"image": image_scores, "shared": shared_scores}
