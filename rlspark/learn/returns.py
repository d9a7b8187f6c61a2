"""Discounted returns and advantages, over arrays shaped [time, worlds]."""

import numpy as np

from rlspark.policy.parameters import Array


def running_returns(rewards: Array, ended: Array, before: Array, gamma: float) -> tuple[Array, Array]:
    """The discounted sum of each episode's rewards so far, after every step, and the `before` of the next call."""
    sums = np.empty_like(rewards)
    for time, reward in enumerate(rewards):
        before = np.add(gamma * before, reward, out=sums[time]) * ~ended[time]
    return sums, before


def generalised_advantages(errors: Array, ended: Array, decay: float) -> Array:
    """GAE (Schulman et al., 2016) from temporal-difference errors. `decay` is gamma times lambda."""
    advantages, decays = errors.copy(), np.where(ended, 0, decay).astype(errors.dtype)
    for time in range(len(errors) - 2, -1, -1):
        advantages[time] += decays[time] * advantages[time + 1]
    return advantages
