import pytest

from rlspark.envs import warm
from rlspark.envs.warm import WARM_WORLDS, WarmPool


class Worlds:
    def __init__(self, census):
        self.census = census
        census.add(self)

    def close(self):
        self.census.remove(self)


def iterate(pool, census, run, iteration, shards=4):
    """One iteration of a run of four shards with two worlds each. Returns how many had to replay."""
    misses = 0
    for shard in range(shards):
        mark = (run, shard, iteration - 1) if iteration else None
        misses += bool(iteration) and not pool.holds("walker", mark)
        with pool.loan("walker", 2, lambda: Worlds(census), mark) as loan:
            loan.mark = run, shard, iteration
    return misses


def test_runs_one_after_another_stay_within_the_budget_and_never_replay():
    pool, census = WarmPool(), set()
    for run in range(5):
        assert sum(iterate(pool, census, run, iteration) for iteration in range(3)) == 0
        assert 2 * len(census) <= WARM_WORLDS
    pool.close()
    assert not census


def test_concurrent_runs_replay_once_and_the_pool_shrinks_after_them(monkeypatch):
    pool, census = WarmPool(), set()
    misses = [sum(iterate(pool, census, run, iteration) for run in range(4)) for iteration in range(4)]
    assert misses[1] > 0
    assert misses[2:] == [0, 0]
    monkeypatch.setattr(warm, "STALE_SECONDS", 0)
    iterate(pool, census, "later", 0)
    assert 2 * len(census) <= WARM_WORLDS


def test_a_grid_of_environments_stays_within_the_budget():
    pool, census = WarmPool(), set()
    for kind in range(100):
        with pool.loan(kind, 1, lambda: Worlds(census)):
            assert len(census) <= WARM_WORLDS


def test_a_borrower_that_fails_leaves_nothing_behind():
    pool, census = WarmPool(), set()
    with pytest.raises(KeyError), pool.loan("walker", 1, lambda: Worlds(census)):
        raise KeyError
    assert not census
