"""The policy that acts in DeepRM-v0, in ticks."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from rlspark.deeprm.policies.cluster import (
    Cluster,
    arrival_rate,
    capacities,
)
from rlspark.deeprm.policies.networks import (
    SCORES,
)
from rlspark.deeprm.policies.observations import (
    compact_size,
    image_shape,
    view_of_compact,
    view_of_image,
)
from rlspark.errors import InputError
from rlspark.policy.archive import pack
from rlspark.policy.parameters import Array, Parameters


@dataclass(eq=False)
class SchedulingPolicy:
    """Gives the best-scoring action for an image, or for a compact observation with the idle counter.

    It remembers how often jobs have arrived in the episode, so it serves one episode at a time. It knows an episode's
    first observation, and needs no `reset`.
    """

    network: str
    cluster: Cluster
    weights: Parameters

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
        view = view._replace(rate=arrival_rate(np.array(self._busy_ticks), np.array(self._ticks)))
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
        header = {"kind": "scheduler", "network": self.network, "cluster": asdict(self.cluster)}
        return pack(header, dict(sorted(self.weights.items())))

    @classmethod
    def from_archive(cls, header: Mapping[str, Any], arrays: Parameters) -> Self:
        cluster = Cluster(**header["cluster"] | {"capacity": tuple(header["cluster"]["capacity"])})
        scheduler = cls(header["network"], cluster, arrays)
        scheduler(np.zeros(image_shape(scheduler.cluster)))  # raises if the weights do not fit together
        return scheduler

    def __repr__(self) -> str:
        return f"<SchedulingPolicy {self.network}, {sum(part.size for part in self.weights.values()):,} parameters>"
