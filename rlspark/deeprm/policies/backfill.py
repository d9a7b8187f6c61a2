"""The policy that steers a batch queue, in seconds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from rlspark.errors import InputError
from rlspark.policy.archive import pack
from rlspark.policy.parameters import Array, Parameters

SHORTEST_SECONDS = 10  # the bound of bounded slowdown


class Plan(NamedTuple):
    """How a batch system treats each job of a queue. Each array is [job], or one number for all.

    One job at a time holds a reservation: the oldest if it is overdue, and otherwise the most urgent of those that
    have waited for their `reserve_after`. It starts as soon as it fits. With `backfill` other jobs start too, the most
    urgent first, if they leave their `headroom` free and are not expected to delay it.
    """

    priority: Array  # the lowest is the most urgent, and among equals the oldest
    reserve_after: Array | float  # seconds
    headroom: Array | float = 0.0  # a share of the capacity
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

    weights: Parameters
    scaling: Parameters  # the features' "mean" and "spread", and the "long" run time, in the log that it trained on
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
    def from_archive(cls, header: Mapping[str, Any], arrays: Parameters) -> Self:
        scaling = {name: arrays[name] for name in ("mean", "spread", "long")}
        policy = cls({name: part for name, part in arrays.items() if name not in scaling}, scaling, header["max_wait"])
        policy(np.ones((1, 2)))  # raises if the weights do not fit together
        return policy

    def __repr__(self) -> str:
        return f"<BackfillPolicy, {sum(part.size for part in self.weights.values()):,} parameters>"
