"""The statistics of observations and returns over all groups of worlds, of which a member has only some."""

from collections.abc import Sequence

import numpy as np

from rlspark.learn.returns import ReturnStatistics
from rlspark.policy.normaliser import Normaliser
from rlspark.policy.parameters import Array
from rlspark.rollout.experience import Group
from rlspark.runtime.group.job import Program, gathered


def pooled_statistics(
    groups: Sequence[Group], returns: ReturnStatistics, gamma: float
) -> Program[tuple[Normaliser, ReturnStatistics]]:
    """Those of this iteration's observations, and `returns` after its rewards. Groups are pooled in their order."""
    horizon, worlds = groups[0].experience.rewards.shape
    count = len(returns.running) // worlds
    table = yield from gathered({group.first // worlds: _row(group, returns, gamma) for group in groups}, count)
    running, largest, means, squares = np.split(table, [worlds, worlds + 1, (table.shape[1] + worlds + 1) // 2], axis=1)
    counts = np.full(count, float(horizon * worlds))
    discounted = returns.discounted.merge(Normaliser.pooled(counts, means[:, :1], squares[:, :1]))
    observed = Normaliser.pooled(counts, means[:, 1:], squares[:, 1:])
    return observed, ReturnStatistics(discounted, running.ravel(), float(largest.max()))


def _row(group: Group, returns: ReturnStatistics, gamma: float) -> Array:
    """Each world's running return, the largest return, the means and the squares. Those of the returns come first."""
    first, experience = group
    running = returns.running[first : first + experience.rewards.shape[1]]
    before = ReturnStatistics(Normaliser.empty(1), running, returns.largest)
    discounted, running, largest = before.after(returns.without_outliers(experience.rewards), experience.ended, gamma)
    observed = experience.observed
    return np.concatenate([running, [largest], discounted.mean, observed.mean, discounted.squares, observed.squares])
