"""When the cluster counts as down, and how long a retry waits."""

import random

import pytest

from rlspark.runtime.limits import HEARTBEAT_SECONDS, Limits
from rlspark.runtime.pipeline.kafka.cluster import PROBE_INTERVAL_SECONDS, Cluster
from rlspark.runtime.pipeline.kafka.retries import backoff
from rlspark.runtime.pipeline.kafka.settings import Kafka


def seconds_down(probes, throttles=()):
    """Of the first 100 s, in which probes come back at these times."""
    cluster, down = Cluster(Kafka("a:1")), []
    for now in every_probe(0, 100):
        if now in probes:
            cluster.note_probe(now)
        for at, seconds in throttles:
            if at == now:
                cluster.note_throttle(seconds, now)
        if cluster.is_down(now):
            down.append(now)
    return (down[0], down[-1] + PROBE_INTERVAL_SECONDS) if down else None


def every_probe(start, stop):
    return [start + step * PROBE_INTERVAL_SECONDS for step in range(int((stop - start) / PROBE_INTERVAL_SECONDS))]


def test_a_cluster_that_returns_its_probes_is_up_even_if_briefly_throttled():
    assert seconds_down(every_probe(0, 100), throttles=[(5, 0.05)]) is None


@pytest.mark.parametrize(("stall", "recovery"), [(2, 2), (9, 9), (50, 12)])
def test_a_stall_is_seen_before_a_node_is_late_and_leaves_nodes_time_to_recover(stall, recovery):
    start, end = seconds_down([*every_probe(0, 10), 10, *every_probe(10 + stall, 100)])
    assert start - 10 + HEARTBEAT_SECONDS < Limits().late_after
    assert end == 10 + stall + recovery


def test_a_throttle_counts_until_every_connection_has_served_its_pause_and_is_reported_once(caplog):
    assert seconds_down(every_probe(0, 100), throttles=[(5, 3), (6, 1)]) == (5, 22)
    assert caplog.text.count("exceeds a quota") == 1


def test_backoff_grows_to_a_limit_with_jitter_and_leaves_the_global_generator_alone():
    state = random.getstate()
    for retry, longest in [(0, 0.02), (3, 0.16), (6, 1), (10**6, 1)]:
        waits = {backoff(retry) for _ in range(20)}
        assert len(waits) == 20
        assert longest / 2 <= min(waits) <= max(waits) <= longest
    assert random.getstate() == state
