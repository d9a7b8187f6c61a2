from collections import defaultdict, deque

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rlspark.runtime.group import plan
from rlspark.runtime.group.stragglers import BENCHED_SECONDS, Stragglers

HOSTS = st.lists(st.sampled_from("abcdefghijk"), min_size=2, max_size=40).map(tuple)
quick = settings(max_examples=40, derandomize=True, deadline=None)


def exchange(hosts, rank, vector, wires):
    """The member's part in a sum, which pauses while it has nothing to read."""
    stages = plan.stages(hosts, rank, len(vector))
    rounds = [(gives, takes, 1) for gives, takes in stages] + [(takes, gives, 0) for gives, takes in stages[::-1]]
    for outgoing, incoming, kept in rounds:
        for peer, part in outgoing:
            wires[rank, peer].append(vector[part].copy())
        for peer, part in incoming:
            while not wires[peer, rank]:
                yield True
            vector[part] = kept * vector[part] + wires[peer, rank].popleft()


@quick
@given(HOSTS, st.integers(1, 200))
def test_every_member_ends_with_the_sum(hosts, size):
    vectors = np.random.default_rng(0).integers(-1000, 1000, (len(hosts), size))
    total, wires = vectors.sum(axis=0), defaultdict(deque)
    members = [exchange(hosts, rank, vector, wires) for rank, vector in enumerate(vectors)]
    for _ in range(20):
        waiting = [next(member, False) for member in members]
    assert not any(waiting) and not any(wires.values())
    assert (vectors == total).all()


@quick
@given(HOSTS)
def test_no_member_moves_four_times_the_vector_and_nor_does_any_hosts_link(hosts):
    size, by_host = 1_000_000, defaultdict(int)
    for rank, host in enumerate(hosts):
        parts = [part for stage in plan.stages(hosts, rank, size) for part in stage.gives + stage.takes]
        assert 2 * sum(part.stop - part.start for _, part in parts) < 4 * size
        by_host[host] += 2 * sum(part.stop - part.start for peer, part in parts if hosts[peer] != host)
    assert max(by_host.values()) < 4 * size


def test_sixty_four_members_on_eight_hosts_have_few_peers():
    hosts = tuple(str(rank // 8) for rank in range(64))
    assert max(len(plan.neighbours(hosts, rank)) for rank in range(64)) <= 16
    assert sorted(child for rank in range(64) for child in plan.children(rank, 64)) == list(range(1, 64))
    assert all(rank in plan.children(plan.parent(rank), 64) for rank in range(1, 64))


def benched(seconds, workers, jobs=5):
    stragglers = Stragglers()
    verdicts = [stragglers.note(seconds, dict.fromkeys(seconds, 1), workers, 0) for _ in range(jobs)]
    return stragglers, verdicts


def test_a_straggler_sits_out_for_a_while_once_it_has_been_slow_five_times():
    stragglers, verdicts = benched({"a": 1.0, "b": 1.1, "c": 2.0}, workers=4)
    assert verdicts == [None] * 4 + ["c"]
    assert stragglers.fit(list("abcd"), 1) == list("abd")
    assert stragglers.fit(["c"], 1) == ["c"]
    assert stragglers.fit(list("abcd"), BENCHED_SECONDS + 1) == list("abcd")


def test_with_no_spare_it_stays_unless_the_others_are_quicker_with_its_share():
    assert not any(benched({"a": 1.0, "b": 1.1, "c": 2.0}, workers=3)[1])
    assert benched({"a": 1.0, "b": 1.1, "c": 4.0}, workers=3)[1][-1] == "c"


def test_a_hiccup_is_forgotten():
    stragglers, _ = benched({"a": 1.0, "b": 9.0}, workers=3, jobs=4)
    for seconds in (1.0, 9.0):
        assert stragglers.note({"a": 1.0, "b": seconds}, {"a": 1, "b": 1}, 3, 0) is None
