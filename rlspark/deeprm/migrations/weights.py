"""A scheduler's weights up to format 3: a layer `job` had `job`, [outputs, inputs], and `job_bias`."""

from collections.abc import Mapping

import numpy as np

from rlspark.deeprm.policies.scheduler import SchedulingPolicy
from rlspark.policy.parameters import Parameters


def as_layers(old: Parameters) -> Parameters:
    """The same weights, or an optimiser's moments of them, as layers of `rlspark.policy.network`."""
    new = {}
    for layer in (name for name in old if f"{name}_bias" in old):
        new[f"weights_{layer}"] = np.ascontiguousarray(old[layer].T)
        new[f"biases_{layer}"] = old[f"{layer}_bias"]
    if "context" in old:  # in format 1, the shared network did not see the arrival rate
        new["rate"] = old.get("rate", np.zeros_like(old["context"][:, :1]))
    return new


def read_scheduler(header: Mapping[str, object], arrays: Parameters) -> SchedulingPolicy:
    """From a policy file of the kind "deeprm"."""
    return SchedulingPolicy.from_archive(header, as_layers(arrays))
