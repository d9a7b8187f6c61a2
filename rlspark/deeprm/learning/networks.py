"""What training needs of the two policy networks: first weights, and scores for many views at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rlspark.deeprm.policies.cluster import IDLE_CAP, Cluster, View, capacities, fits_now, indices, namespace
from rlspark.deeprm.policies.networks import dense, image_scores, relu, shared_allowed, shared_features, shared_scores
from rlspark.deeprm.policies.observations import backlog_columns, cells, image_shape, panel_widths
from rlspark.policy.parameters import Array, Parameters


class Architecture(NamedTuple):
    init: Callable[[Cluster, int, np.random.Generator], Parameters]
    scores: Callable[[Cluster, Parameters, View], Array]
    # The same scores for many views at less cost: fast_scores(cluster, prepare(cluster, weights), view).
    prepare: Callable[[Cluster, Parameters], Parameters]
    fast_scores: Callable[[Cluster, Parameters, View], Array]
    # [action, episode], where the network rules some actions out.
    allowed: Callable[[Cluster, View], Array] | None


def _layer(name: str, inputs: int, outputs: int, deviation: float, random: np.random.Generator) -> Parameters:
    """With normal weights, as in the paper."""
    weights = random.normal(0, deviation, (outputs, inputs)).astype(np.float32)
    return {f"weights_{name}": weights.T.copy(), f"biases_{name}": np.zeros(outputs, np.float32)}


def init_image(cluster: Cluster, hidden: int, random: np.random.Generator) -> Parameters:
    rows, columns = image_shape(cluster)
    first = _layer("hidden", rows * columns, hidden, 0.01, random)
    return first | _layer("out", hidden, cluster.slots + 1, 0.01, random)


def sum_image_weights(cluster: Cluster, weights: Parameters) -> Parameters:
    """Every shape in the image is a run or rectangle of ones, so its product with the weights is one partial sum.

    Looking those sums up takes about a fiftieth of the arithmetic of multiplying by the image.
    """
    xp = namespace(weights["weights_hidden"])
    horizon, columns = image_shape(cluster)
    rest = weights["weights_hidden"].reshape(horizon, columns, -1)
    units = rest.shape[-1]

    def running_sums(values: Array, axis: int) -> Array:
        result: Array = xp.cumulative_sum(values, axis=axis, include_initial=True)
        return result

    sums = {name: array for name, array in weights.items() if name != "weights_hidden"}
    for resource, width in enumerate(panel_widths(cluster)):
        used, slots, rest = xp.split(rest, [width, width * (cluster.slots + 1)], axis=1)
        sums[f"used{resource}"] = running_sums(used, 1)
        sums[f"slots{resource}"] = running_sums(running_sums(slots.reshape(horizon, -1, width, units), 0), 2)
    sums["backlog"] = running_sums(rest[:, :-1].reshape(horizon * backlog_columns(cluster), units), 0)
    sums["idle"] = rest[:, -1].sum(axis=0)
    return sums


def summed_image_scores(cluster: Cluster, sums: Parameters, view: View) -> Array:
    xp = namespace(view.free)
    used, wanted = cells(cluster, capacities(cluster) - view.free), cells(cluster, view.demand)
    backlog = xp.minimum(view.backlog, len(sums["backlog"]) - 1)
    hidden = sums["biases_hidden"] + sums["backlog"][backlog] + view.idle[:, None] / IDLE_CAP * sums["idle"]
    for resource in range(cluster.resources):
        hidden += sums[f"used{resource}"][indices(cluster.horizon), used[resource]].sum(axis=0)
        hidden += sums[f"slots{resource}"][view.duration, indices(cluster.slots), wanted[resource]].sum(axis=0)
    return dense(sums, "out", relu(hidden).T)


def init_shared(cluster: Cluster, hidden: int, random: np.random.Generator) -> Parameters:
    nothing = np.zeros((cluster.resources, cluster.slots, 1), np.int32)
    view = View(np.tile(capacities(cluster), (1, cluster.horizon, 1)), nothing[0], nothing, *nothing[0, [0, 0]])
    of_job, of_cluster = (len(features) for features in shared_features(cluster, view, fits_now(view)))
    inputs = {"job": of_job, "context": of_cluster + hidden, "job_in_context": hidden, "shift": 2 * hidden}
    weights = _layer("start", hidden, 1, 0.01, random) | _layer("wait", 2 * hidden, 1, 0.01, random)
    for name, size in inputs.items():
        weights |= _layer(name, size, 2 * hidden if name == "context" else hidden, size**-0.5, random)
    return weights | {"rate": random.normal(0, 0.3, (2 * hidden, 1)).astype(np.float32)}


NETWORKS = {
    "image": Architecture(init_image, image_scores, sum_image_weights, summed_image_scores, None),
    "shared": Architecture(init_shared, shared_scores, lambda _, weights: weights, shared_scores, shared_allowed),
}
