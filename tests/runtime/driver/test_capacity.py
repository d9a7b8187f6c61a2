import pytest

from rlspark.runtime.driver.scheduler.capacity import Capacity, Demand, Usage

SMALL, WIDE = Demand(1), Demand(200)


def every_slot():
    return Capacity(1, None, 1, False)


@pytest.mark.parametrize(
    ("capacity", "usage", "nodes"),
    [
        (every_slot(), Usage(8), 8),
        (Capacity(1, 3, 1, False), Usage(8), 3),
        (Capacity(1, 3, 2, False), Usage(8), 2),
        (Capacity(1, 30, 1, False), Usage(8), 8),
        (Capacity(1, 30, 1, True), Usage(8), 30),
        (Capacity(2, None, 1, False), Usage(0), 2),
        (every_slot(), Usage(8, [SMALL]), 7),
        (every_slot(), Usage(8, [SMALL, SMALL]), 6),
        (every_slot(), Usage(8, [WIDE, WIDE]), 4),
        (every_slot(), Usage(1, [SMALL]), 0),
        (Capacity(1, 3, 1, False), Usage(4, [WIDE]), 3),
        (Capacity(1, 3, 1, False), Usage(4, [SMALL, SMALL]), 2),
        (Capacity(1, 4, 1, False), Usage(8, [WIDE], other_nodes=4), 2),
        (every_slot(), Usage(8, [Demand(8, at_once=8)]), 0),
        (every_slot(), Usage(8, [SMALL, Demand(6, at_once=6)]), 1),
        (Capacity(1, 3, 1, False), Usage(4, [Demand(4, at_once=4)]), 0),
    ],
)
def test_nodes_wanted(capacity, usage, nodes):
    assert capacity.nodes_wanted(0, usage) == nodes


def test_the_last_node_gets_the_workers_that_are_left():
    assert Capacity(1, 3, 2, False).workers_in(1, workers_elsewhere=2) == 1


def test_slots_are_lent_until_the_other_jobs_have_been_gone_for_a_while():
    capacity = every_slot()
    steps = [(10.0, [WIDE]), (10.2, []), (10.3, [WIDE]), (10.6, [SMALL]), (11.0, [SMALL]), (11.6, [])]
    assert [capacity.nodes_wanted(now, Usage(4, jobs)) for now, jobs in steps] == [2, 2, 2, 2, 3, 4]


def test_nodes_follow_the_slots_down_and_up_beside_a_long_job():
    capacity = every_slot()
    assert [capacity.nodes_wanted(now, Usage(slots, [SMALL])) for now, slots in enumerate([2, 1, 2, 9])] == [1, 0, 1, 8]


def test_a_context_does_not_take_the_slots_that_another_has_lent():
    capacity = Capacity(1, 4, 1, False)
    assert [capacity.nodes_wanted(now, Usage(8, [WIDE], others)) for now, others in enumerate([4, 2, 2])] == [2, 2, 2]


def test_a_context_with_tasks_gets_turns_at_the_only_slot():
    capacity = every_slot()
    steps = [(0, True), (4, True), (6, True), (7, False), (10, False), (12, False)]
    wanted = [capacity.nodes_wanted(now, Usage(1, [SMALL], is_starved=starved)) for now, starved in steps]
    assert wanted == [0, 0, 1, 1, 1, 0]
