from rlspark.runtime.limits import MIB
from rlspark.runtime.node.values import ValueCache


def test_a_shared_value_counts_only_once_it_is_announced():
    cache = ValueCache()
    cache.receive_shared(1, b"early", now=0)
    cache.receive_shared(2, b"replayed", now=0)
    assert cache.gather([1]) is None
    cache.expect(1, 5, now=1)
    assert cache.gather([1]) == {1: b"early"}
    cache.overdue(now=60)
    cache.expect(2, 8, now=60)
    assert cache.gather([2]) is None


def test_a_value_that_does_not_come_is_asked_for_less_and_less_often():
    cache = ValueCache()
    cache.expect(1, 0, now=0)
    assert [now for now in range(100) if cache.overdue(now)] == [10, 30, 70]


def test_old_results_make_room_and_are_asked_for_once():
    cache, result = ValueCache(), bytes(30 * MIB)
    for key in (1, 2, 3):
        cache.keep_result(key, result)
    assert cache.to_ask_for([1, 2, 3], now=0) == [1]
    assert cache.to_ask_for([1, 2, 3], now=0) == []


def test_the_drivers_value_replaces_the_result_of_an_attempt_that_lost():
    cache = ValueCache()
    cache.keep_result(1, b"loser" * 1000)
    cache.expect(1, 6, now=0)
    assert cache.gather([1]) is None
    cache.receive_shared(1, b"winner", now=0)
    assert cache.gather([1]) == {1: b"winner"}
