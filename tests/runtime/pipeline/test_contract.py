"""What `rlspark.runtime.pipeline.transport` promises, checked on every transport."""

import os
import pickle
import threading
from contextlib import ExitStack, closing
from functools import partial

import pytest

from rlspark.runtime.pipeline.direct import DirectDriverEnd
from rlspark.runtime.pipeline.kafka.chunks import CHUNK_BYTES
from rlspark.runtime.pipeline.kafka.driver_end import KafkaDriverEnd
from rlspark.runtime.pipeline.kafka.settings import Kafka
from tests.runtime.pipeline.ends import SECRET, eventually, join, noise, take

MIB = 2**20


@pytest.fixture(scope="module", params=["direct", "kafka"])
def open_driver(request):
    if request.param == "direct":
        return DirectDriverEnd
    return partial(KafkaDriverEnd, Kafka(request.getfixturevalue("broker").servers), SECRET)


@pytest.fixture(scope="module")
def driver(open_driver):
    """Shared, so each test takes all the messages that it sends, and uses keys of its own."""
    with closing(open_driver()) as opened:
        yield opened


@pytest.fixture
def connect(driver):
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(closing(join(driver, name, pickle.loads(pickle.dumps(driver.address)))))


def travel_every_way(driver, node, size):
    message = noise(size)
    driver.send("a", message)
    assert take(node) == [message]
    driver.share("a", size, message)
    driver.forget(size)
    assert take(node) == [message]
    node.send(message)
    assert take(driver) == [message]


def test_messages_of_awkward_sizes_arrive_whole(driver, connect):
    node = connect("a")
    for size in (0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, MIB + 1, 2 * CHUNK_BYTES):
        travel_every_way(driver, node, size)


@pytest.mark.slow
def test_200_megabytes_arrive_whole(driver, connect):
    travel_every_way(driver, connect("a"), 200_000_000)


def test_a_burst_keeps_its_order_both_ways(driver, connect):
    node = connect("a")
    messages = [noise(2 * MIB, index) if index % 1000 == 500 else b"%d" % index for index in range(3000)]
    for message in messages:
        driver.send("a", message)
        node.send(message)
    assert take(node, len(messages)) == messages
    assert take(driver, len(messages)) == messages
    eventually(lambda: driver.backlog() == node.backlog() == 0)


def test_each_of_many_nodes_gets_its_own_messages_only(driver, connect):
    nodes = {name: connect(name) for name in [f"node-{index}" for index in range(19)] + ["nœud/1 ü"]}
    for name in nodes:
        driver.send(name, name.encode())
    for name in nodes:
        driver.send(name, b"end")
    for name, node in nodes.items():
        assert take(node, 2) == [name.encode(), b"end"]


def test_a_shared_value_reaches_those_it_is_shared_with_however_late(driver, connect):
    first, bystander, value = connect("a"), connect("b"), noise(3 * MIB)
    driver.share("a", -(2**70), value)
    assert take(first) == [value]
    late = connect("c")
    driver.share("c", -(2**70), value)
    assert take(late) == [value]
    driver.send("b", b"nothing else")
    assert take(bystander) == [b"nothing else"]


def test_shared_values_do_not_mix(driver, connect):
    nodes = {name: connect(name) for name in "ab"}
    values = [noise(size, seed) for seed, size in enumerate([10, 2 * MIB, 20, 30, MIB, 40])]
    for key, value in enumerate(values):
        driver.share("ab"[key % 2], key, value)
    assert sorted(take(nodes["a"], 3)) == sorted(values[0::2])
    assert sorted(take(nodes["b"], 3)) == sorted(values[1::2])


def test_a_forgotten_key_can_be_shared_anew(driver, connect):
    node = connect("a")
    driver.forget(7)
    driver.share("a", 7, b"old")
    driver.forget(7)
    assert take(node) == [b"old"]
    driver.share("a", 7, b"new")
    assert take(node) == [b"new"]


def test_a_beat_from_another_thread_overtakes_bulk(driver, connect):
    node, bulk = connect("a"), noise(8 * MIB)
    node.send_heartbeat(b"opens the connection")
    assert take(driver) == [b"opens the connection"]
    for _ in range(12):
        node.send(bulk)
    beating = threading.Thread(target=node.send_heartbeat, args=(b"beat",))
    beating.start()
    beating.join()
    assert [len(message) for message in take(driver, 13)].index(len(b"beat")) < 12


def test_receive_reports_readable_and_closed_descriptors(driver, connect):
    for end in (driver, connect("a")):
        (quiet, quiet_input), (busy, busy_input) = os.pipe(), os.pipe()
        assert end.receive(0, [quiet, busy]) == ([], [])
        assert end.receive(0.02, [quiet, busy]) == ([], [])
        os.write(busy_input, b"x")
        assert end.receive(600, [quiet, busy]) == ([], [busy])
        os.close(quiet_input)
        assert end.receive(600, [quiet]) == ([], [quiet])
        for descriptor in (quiet, busy, busy_input):
            os.close(descriptor)


def test_what_is_sent_just_before_close_still_leaves(open_driver):
    with closing(open_driver()) as driver, closing(join(driver, "a")) as leaving, closing(join(driver, "b")) as staying:
        leaving.send(b"goodbye")
        leaving.close()
        assert take(driver) == [b"goodbye"]
        driver.send("b", b"stop")
        driver.close()
        assert take(staying) == [b"stop"]


def test_a_node_that_is_gone_holds_nobody_up(driver, connect):
    connect("gone").close()
    node = connect("a")
    driver.send("gone", noise(2 * MIB))
    driver.send("never heard of", b"x")
    driver.send("a", b"work")
    assert take(node) == [b"work"]
    eventually(lambda: not driver.is_down())


def test_two_runs_with_the_same_node_names_stay_apart(open_driver, driver, connect):
    node = connect("a")
    with closing(open_driver()) as other, closing(join(other, "a")) as other_node:
        driver.share("a", 99, b"for this run")
        other.share("a", 99, b"for the other")
        assert (take(node), take(other_node)) == ([b"for this run"], [b"for the other"])
    node.send(b"still here")
    assert take(driver) == [b"still here"]
