import random

import pytest

from rlspark.runtime.driver.scheduler.events import Congested, NodeLost, NodeMessages
from rlspark.runtime.limits import MIB
from rlspark.runtime.outcomes import Failure
from rlspark.runtime.pipeline import messages as wire
from rlspark.runtime.requests import Cancel, Release
from tests.runtime.driver.model_cluster import ModelCluster

HISTORIES_PER_TEST = 150
USER_ERROR = Failure.of(ValueError("the user's own"))


def disturb(cluster, chance):
    """One random thing that a user, a node, the network or Spark does."""
    name = chance.choice(list(cluster.nodes)) if cluster.nodes else cluster.join()
    node = cluster.nodes[name]
    run = chance.choice(node.active()) if node.active() and not node.is_frozen else None
    handle = chance.choice(cluster.handles) if cluster.handles else None
    match chance.choices(*zip(*ACTIONS.items(), strict=True))[0]:
        case "submit":
            inputs = chance.sample(cluster.handles, min(len(cluster.handles), chance.choice([0, 0, 1, 2])))
            place = chance.choice([{}, {}, {"affinity": "a"}, {"affinity": "b"}, {"worker": f"{name}/0"}])
            cluster.submit(*inputs, retries=chance.randrange(3), **place)
        case "put":
            cluster.put(bytes(chance.choice([1, 20_000, 300_000])))
        case "release" if handle:
            cluster.release(handle)
        case "cancel" if handle:
            cluster.handle(Cancel(handle))
        case "deliver down" if not node.is_frozen:
            node.receive()
        case "deliver up" if not node.is_frozen:
            cluster.hear(name, most=chance.randint(1, 4))
        case "finish" if run:
            node.finish(run, USER_ERROR if chance.random() < 0.1 else None)
        case "finish twice" if run:
            node.finish(run)
            node.outbox.append(wire.Finished(run.attempt, b"a second answer", 0.1))
        case "crash" if run:
            node.end(wire.Crashed(run.attempt, "killed"))
        case "spawn" if run and run.depth < 3:
            node.spawn(run, [next(cluster.keys) for _ in range(3)], wait=chance.random() < 0.8)
        case "join" if len(cluster.nodes) < 4:
            cluster.join(workers=chance.choice([1, 1, 2]))
        case "lose":
            cluster.handle(NodeLost(name, "killed"))
        case "freeze or thaw":
            node.is_frozen = not node.is_frozen
        case "memory":
            node.memory_bytes = chance.choice([1, 95, 500]) * MIB
        case "zombie" if cluster.zombies:
            zombie = chance.choice(list(cluster.zombies))
            answers = [wire.Finished(attempt, b"from a zombie", 0.1) for attempt in cluster.zombies[zombie].running]
            cluster.handle(NodeMessages(zombie, [*answers, wire.Heartbeat(1)]))
        case "time":
            cluster.pass_time(chance.choice([0.5, 0.5, 2.5, 4]), nodes_to_keep=chance.choice([None] * 9 + [1]))
        case "congest":
            cluster.handle(Congested(chance.random() < 0.3))


ACTIONS = {
    "submit": 14,
    "put": 2,
    "release": 4,
    "cancel": 2,
    "deliver down": 14,
    "deliver up": 14,
    "finish": 8,
    "finish twice": 1,
    "crash": 2,
    "spawn": 3,
    "join": 3,
    "lose": 1,
    "freeze or thaw": 2,
    "memory": 2,
    "zombie": 1,
    "time": 5,
    "congest": 1,
}


def recover(cluster, chance):
    """From here on nothing new goes wrong, though a frozen node may stay so."""
    cluster.handle(Congested(False))
    cluster.join()
    for node in cluster.nodes.values():
        node.is_frozen = node.is_frozen and chance.random() < 0.5
    for _ in range(200):
        cluster.exchange()
        for node in cluster.nodes.values():
            while not node.is_frozen and node.active():
                node.finish(node.active()[0])
        cluster.exchange()
        cluster.pass_time(0.5)
        is_in_flight = any(node.attempts for node in cluster.scheduler.table.nodes.values())
        if not is_in_flight and not cluster.scheduler.graph.tasks:
            return
    pytest.fail("the tasks never ended")


@pytest.mark.parametrize("first_seed", range(0, 4 * HISTORIES_PER_TEST, HISTORIES_PER_TEST))
def test_every_future_resolves_once_and_nothing_leaks(first_seed):
    reruns = 0
    for seed in range(first_seed, first_seed + HISTORIES_PER_TEST):
        chance = random.Random(seed)
        limits = {"tasks_in_flight": chance.choice([1, 2, 8]), "node_losses": chance.choice([1, 20])}
        cluster = ModelCluster(nodes=2, node_memory_mb=100, backup_after=2, **limits)
        try:
            for _ in range(chance.randint(20, 160)):
                disturb(cluster, chance)
            recover(cluster, chance)
            assert cluster.outcomes.keys() == cluster.submitted

            cluster.handle(*map(Release, [*cluster.handles, cluster.function]))
            cluster.pass_time(0.5)
            cluster.exchange()
            assert not cluster.scheduler.graph.values
            assert not any(node.values for node in cluster.nodes.values() if not node.is_frozen)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
        reruns += cluster.scheduler.totals.reruns
    assert reruns > HISTORIES_PER_TEST, "the histories are too tame to prove much"
