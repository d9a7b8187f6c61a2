"""Discounted returns and advantages, over arrays shaped [time, worlds]."""

from typing import NamedTuple

import numpy as np

from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array
from rlspark.storage.states import stored_as

_MOST_DEVIATIONS = 1000


@stored_as("return statistics")
class ReturnStatistics(NamedTuple):
    """Rewards are divided by the deviation of the discounted return, so that one learning rate suits any scale.

    Attributes:
        running: Each world's discounted return so far.
        largest: The largest magnitude of any.
    """

    discounted: Normaliser
    running: Array
    largest: float = 0.0

    @classmethod
    def empty(cls, worlds: int) -> "ReturnStatistics":
        return cls(Normaliser.empty(1), np.zeros(worlds))

    @property
    def reward_scale(self) -> float:
        return self.discounted.reward_scale

    def without_outliers(self, rewards: Array) -> Array:
        """One reward from a simulation that blew up would otherwise shrink all later ones to nothing."""
        limit = _MOST_DEVIATIONS / self.reward_scale if self.discounted.squares.any() else np.inf
        return np.asarray(np.clip(rewards, -limit, limit))

    def after(self, rewards: Array, ended: Array, gamma: float) -> "ReturnStatistics":
        returns, running = running_returns(rewards, ended, self.running, gamma)
        discounted = self.discounted.merge(Normaliser.of(returns.reshape(-1, 1)))
        return ReturnStatistics(discounted, running, max(self.largest, float(np.abs(returns).max())))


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
