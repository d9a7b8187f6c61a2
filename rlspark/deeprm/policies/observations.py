"""The paper's two observations, an image and a compact vector, and the way back from each to a `View`."""

import numpy as np

from rlspark.deeprm.policies.cluster import IDLE_CAP, Cluster, View, capacities, indices, namespace
from rlspark.policy.parameters import Array

WIDEST_PANEL = 64


def panel_widths(cluster: Cluster) -> list[int]:
    return [min(capacity, WIDEST_PANEL) for capacity in cluster.capacity]


def backlog_columns(cluster: Cluster) -> int:
    return -(-cluster.backlog // cluster.horizon)


def image_shape(cluster: Cluster, idle_counter: bool = True) -> tuple[int, int]:
    return cluster.horizon, sum(panel_widths(cluster)) * (cluster.slots + 1) + backlog_columns(cluster) + idle_counter


def compact_size(cluster: Cluster, idle_counter: bool = False) -> int:
    return (cluster.resources + 1) * (cluster.horizon + cluster.slots) + 1 + idle_counter


def cells(cluster: Cluster, units: Array) -> Array:
    """How many cells of a row `units` [resource, ...] fill: one each, unless the panel would be too wide."""
    return -(-units * np.array(panel_widths(cluster), np.int32)[:, None, None] // capacities(cluster))


def image(cluster: Cluster, view: View, idle_counter: bool = True) -> Array:
    """[ticks ahead, column, episode]. For each resource, the cluster's panel and the slots'; then backlog and idle."""
    xp = namespace(view.free)
    horizon, episodes = view.free.shape[1:]
    ahead, columns = indices(horizon)[:, None], backlog_columns(cluster)
    used, wanted = cells(cluster, capacities(cluster) - view.free), cells(cluster, view.demand)
    parts = []
    for resource, width in enumerate(panel_widths(cluster)):
        slots = (ahead < view.duration)[:, :, None] & (indices(width) < wanted[resource][:, None])
        parts += [indices(width) < used[resource][:, None], slots.reshape(horizon, -1, episodes)]
    parts.append(ahead * columns + indices(columns) < view.backlog)
    if idle_counter:
        parts.append(xp.broadcast_to(view.idle / IDLE_CAP, (horizon, 1, episodes)))
    picture: Array = xp.concat([part.astype(np.float32) for part in parts], axis=1)
    return picture


def view_of_image(cluster: Cluster, picture: Array) -> View:
    """The inverse of `image` with the idle counter; exact up to a capacity of WIDEST_PANEL."""
    widths, episodes = panel_widths(cluster), picture.shape[-1]
    *resources, rest = np.split(picture > 0, np.cumsum(widths) * (cluster.slots + 1), axis=1)
    panels = [part.reshape(cluster.horizon, cluster.slots + 1, -1, episodes).sum(axis=2) for part in resources]
    units = np.stack(panels) * capacities(cluster)[..., None] // np.array(widths)[:, None, None, None]
    return View(
        free=capacities(cluster) - units[:, :, 0],
        duration=(units[:, :, 1:] > 0).any(axis=0).sum(axis=0),
        demand=units[:, 0, 1:],
        backlog=rest[:, :-1].sum(axis=(0, 1)),
        idle=np.rint(picture[0, -1] * IDLE_CAP).astype(np.int32),
    )


def view_of_compact(cluster: Cluster, values: Array) -> View:
    """The inverse of `compact` with the idle counter."""
    horizon, resources = cluster.horizon, cluster.resources
    _, free, slots, (backlog, idle) = np.split(values.astype(np.int32), [horizon, horizon * (resources + 1), -2])
    slots = slots.reshape(cluster.slots, resources + 1, -1).swapaxes(0, 1)
    return View(free.reshape(resources, horizon, -1), slots[0], slots[1:], backlog, idle)
