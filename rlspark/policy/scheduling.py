"""Trained job schedulers: what they see of a cluster, and their networks.

`SchedulingPolicy` acts in DeepRM-v0, in ticks. Its functions run on NumPy and JAX arrays alike, so training compiles
what a saved policy runs, and their last axis counts episodes. `BackfillPolicy` steers a batch queue, in seconds.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from rlspark.errors import InputError
from rlspark.policy.archive import pack

Array: TypeAlias = Any  # NumPy's or JAX's
Weights: TypeAlias = dict[str, Array]

IDLE_CAP = 10
WIDEST_PANEL = 64
FORBIDDEN = -1e9
SHORTEST_SECONDS = 10  # the bound of bounded slowdown


@dataclass(frozen=True)
class Cluster:
    """`capacity` units of each resource, booked up to `horizon` ticks ahead. A scheduler sees `slots` waiting jobs."""

    capacity: tuple[int, ...] = (10, 10)
    slots: int = 10
    horizon: int = 20
    backlog: int = 60

    @property
    def resources(self) -> int:
        return len(self.capacity)


class View(NamedTuple):
    """All that a scheduler may know. An empty slot has duration 0 and no demand."""

    free: Array  # [resource, ticks ahead, episode]
    duration: Array  # [slot, episode]
    demand: Array  # [resource, slot, episode]
    backlog: Array  # [episode]
    idle: Array  # [episode]
    rate: Array = 0.5  # [episode]: see `arrival_rate`. No observation shows it, so a policy counts for itself


def arrival_rate(busy_ticks: Array, ticks: Array) -> Array:
    """The chance that a job arrives in a tick, as estimated from `ticks` of which `busy_ticks` brought one."""
    return (busy_ticks + 0.5) / (ticks + 1)


def namespace(array: Array) -> Any:
    return array.__array_namespace__()


def indices(count: int) -> Array:
    """0 to `count` - 1, as a column that broadcasts over episodes."""
    return np.arange(count, dtype=np.int32)[:, None]


def capacities(cluster: Cluster) -> Array:
    return np.array(cluster.capacity, np.int32)[:, None, None]


def fits_now(view: View) -> Array:
    """[slot, episode]: the slot holds a job that can start at once and run to its end."""
    xp = namespace(view.free)
    ahead = indices(view.free.shape[1])[:, None]
    short = exceeds(view.demand[:, None], view.free[:, :, None])
    return (view.duration > 0) & ~xp.any(short & (ahead < view.duration), axis=0)


def exceeds(demand: Array, free: Array) -> Array:
    # A loop over the few resources fuses into one pass, where a reduction over them would be a pass of its own.
    short = demand[0] > free[0]
    for resource in range(1, len(free)):
        short = short | (demand[resource] > free[resource])
    return short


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
    return xp.concat([part.astype(np.float32) for part in parts], axis=1)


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


def dense(weights: Weights, name: str, inputs: Array) -> Array:
    outputs = weights[name] @ inputs.reshape(len(inputs), -1) + weights[f"{name}_bias"][:, None]
    return outputs.reshape(-1, *inputs.shape[1:])


def relu(values: Array) -> Array:
    return namespace(values).maximum(values, 0)


def image_scores(cluster: Cluster, weights: Weights, view: View) -> Array:
    """The paper's network: the flattened image, one ReLU layer, a score for every action."""
    pixels = image(cluster, view).reshape(-1, len(view.idle))
    return dense(weights, "out", relu(dense(weights, "hidden", pixels)))


def shared_scores(cluster: Cluster, weights: Weights, view: View) -> Array:
    """One small network scores every slot, from its job and a summary of the cluster and the other jobs."""
    xp = namespace(view.free)
    fits = fits_now(view)
    of_job, of_cluster = shared_features(cluster, view, fits)
    jobs = relu(dense(weights, "job", of_job))
    queue = xp.sum(jobs * (view.duration > 0), axis=1) * (2 / cluster.slots)
    by_rate = weights.get("rate", 0) * (4 * view.rate - 2)  # policies of version 0.1 have no such weights
    context = relu(dense(weights, "context", xp.concat([of_cluster, queue])) + by_rate)
    jobs = relu(dense(weights, "job_in_context", jobs) + dense(weights, "shift", context)[:, None])
    scores = xp.concat([dense(weights, "start", jobs)[0], dense(weights, "wait", context)])
    return xp.where(_allowed(cluster, view, fits), scores * 4, FORBIDDEN)


def shared_allowed(cluster: Cluster, view: View) -> Array:
    return _allowed(cluster, view, fits_now(view))


def _allowed(cluster: Cluster, view: View, fits: Array) -> Array:
    # An unused cluster may wait for short jobs only until the idle counter is full, so every episode ends.
    xp = namespace(fits)
    unused = xp.all(view.free[:, :1] == capacities(cluster), axis=0)
    return xp.concat([fits, ~(unused & (view.idle >= IDLE_CAP) & xp.any(fits, axis=0))])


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


@dataclass(eq=False)
class SchedulingPolicy:
    """Gives the best-scoring action for an image, or for a compact observation with the idle counter.

    It remembers how often jobs have arrived in the episode, so it serves one episode at a time. It knows an episode's
    first observation, and needs no `reset`.
    """

    network: str
    cluster: Cluster
    weights: Weights

    def __post_init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forgets the arrivals so far."""
        self._ticks, self._busy_ticks, self._waited = 0, 0, False

    def __call__(self, observation: Array) -> int:
        values = np.asarray(observation)
        as_image, as_compact = image_shape(self.cluster), (compact_size(self.cluster, idle_counter=True),)
        if values.shape == as_image:
            view = view_of_image(self.cluster, values[..., None])
        elif values.shape == as_compact:
            view = view_of_compact(self.cluster, values[..., None])
        else:
            raise InputError(
                f"This scheduler takes an observation of shape {as_image} or {as_compact}, not {values.shape}. "
                f"Make DeepRM-v0 as it was in training, with slots={self.cluster.slots}, and with idle_counter=True."
            )
        arrived, unused = view.idle[0] == 0, np.all(view.free == capacities(self.cluster))
        if arrived and unused and not view.duration.any():  # later, an idle counter of 0 comes with a job
            self.reset()
        elif self._waited:
            self._ticks, self._busy_ticks = self._ticks + 1, self._busy_ticks + int(arrived)
        view = view._replace(rate=arrival_rate(self._busy_ticks, self._ticks))
        action = int(SCORES[self.network](self.cluster, self.weights, view).argmax())
        self._waited = action == self.cluster.slots
        return action

    def check_cluster(self, other: Cluster) -> None:
        """The shared network takes any number of slots and any capacity. The paper's is tied to its image."""
        for name in ("resources", "horizon", *(("slots", "capacity", "backlog") if self.network == "image" else ())):
            trained, wanted = getattr(self.cluster, name), getattr(other, name)
            if trained != wanted:
                raise InputError(f"The scheduler was trained with {name}={trained}, so it cannot run with {wanted}.")

    def to_bytes(self) -> bytes:
        header = {"kind": "deeprm", "network": self.network, "cluster": asdict(self.cluster)}
        return pack(header, dict(sorted(self.weights.items())))

    @classmethod
    def from_archive(cls, header: Mapping[str, Any], arrays: Weights) -> Self:
        cluster = Cluster(**header["cluster"] | {"capacity": tuple(header["cluster"]["capacity"])})
        scheduler = cls(header["network"], cluster, arrays)
        scheduler(np.zeros(image_shape(scheduler.cluster)))  # raises if the weights do not fit together
        return scheduler

    def __repr__(self) -> str:
        return f"<SchedulingPolicy {self.network}, {sum(part.size for part in self.weights.values()):,} parameters>"


class Plan(NamedTuple):
    """How a batch system treats each job of a queue. Each array is [job], or one number for all.

    One job at a time holds a reservation: the oldest if it is overdue, and otherwise the most urgent of those that
    have waited for their `reserve_after`. It starts as soon as it fits. With `backfill` other jobs start too, the most
    urgent first, if they leave their `headroom` free and are not expected to delay it.
    """

    priority: Array  # the lowest is the most urgent, and among equals the oldest
    reserve_after: Array  # seconds
    headroom: Array = 0.0  # a share of the capacity
    backfill: bool = True
    # A job is overdue after `grace` seconds plus `slack` times the seconds of queued work, or after `max_wait`.
    grace: float = np.inf
    slack: float = 0.0
    max_wait: float = np.inf


def job_features(jobs: Array) -> Array:
    """[job, feature], from [job, (expected seconds, largest share of a resource)]."""
    seconds, share = np.maximum(jobs[:, 0], SHORTEST_SECONDS), np.maximum(jobs[:, 1], 1e-6)
    return np.stack([np.log(seconds), np.log(share), share], axis=1)


@dataclass(frozen=True, eq=False)
class BackfillPolicy:
    """Gives the `Plan` for jobs, [job, (expected seconds, largest share of a resource)]. Each row is scored alone.

    The network corrects a sound rule: short and narrow jobs go first, and long ones leave a little headroom.
    """

    weights: Weights
    scaling: Weights  # the features' "mean" and "spread", and the "long" run time, in the log that it trained on
    max_wait: float | None = None

    def __call__(self, jobs: Array) -> Plan:
        if np.shape(jobs)[1:] != (2,):
            raise InputError(
                "This policy schedules a job log in seconds. Run it with `rlspark deeprm compare --replay`."
            )
        features = job_features(np.asarray(jobs, float))
        log_seconds, log_share, _ = features.T
        inputs = np.c_[(features - self.scaling["mean"]) / self.scaling["spread"], np.ones(len(features))]
        hidden = np.tanh(inputs.astype(np.float32) @ self.weights["hidden"])
        priority, delay, headroom = (2 * inputs @ self.weights["out"] + hidden @ self.weights["hidden_out"]).T
        grace, slack = np.exp(self.weights["overdue"])
        return Plan(
            priority=log_seconds + 0.3 * log_share + priority,
            reserve_after=np.exp(np.minimum(log_seconds + 1 + delay, 100)),
            headroom=np.maximum(0.02 * (inputs[:, 0] + headroom), 0),
            grace=grace * self.scaling["long"],
            slack=2 * slack,
            max_wait=self.max_wait or np.inf,
        )

    def to_bytes(self) -> bytes:
        arrays = dict(sorted((self.weights | self.scaling).items()))
        return pack({"kind": "backfill", "max_wait": self.max_wait}, arrays)

    @classmethod
    def from_archive(cls, header: Mapping[str, Any], arrays: Weights) -> Self:
        scaling = {name: arrays[name] for name in ("mean", "spread", "long")}
        policy = cls({name: part for name, part in arrays.items() if name not in scaling}, scaling, header["max_wait"])
        policy(np.ones((1, 2)))  # raises if the weights do not fit together
        return policy

    def __repr__(self) -> str:
        return f"<BackfillPolicy, {sum(part.size for part in self.weights.values()):,} parameters>"
