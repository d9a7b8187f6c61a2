"""The time of an iteration on a group of workers, from measured costs. It has no fitted number."""

import math
from typing import NamedTuple

import numpy as np

from rlspark.runtime.group import plan

_WORD_BYTES = 4


class Trace(NamedTuple):
    """One member's iterations.

    Attributes:
        seconds: For each iteration, the CPU time before each sum and after the last.
        sizes: The elements of each sum.
        order_bytes, result_bytes: Of the order that it gets, and of its own result.
        result_seconds: To pickle and unpickle that result.
    """

    seconds: list[list[float]]
    sizes: list[int]
    order_bytes: int
    result_bytes: int
    result_seconds: float


class Network(NamedTuple):
    """`message` and `byte` are the CPU time to send one and to receive one."""

    message: float
    byte: float
    delay: float = 0.0002
    link_bytes_per_second: float = 1.25e9
    workers_on_a_host: int = 16

    def on_one_host(self) -> "Network":
        return self._replace(workers_on_a_host=10**6)


def computing(trace: Trace, members: int) -> float:
    """Every sum waits for the slowest member, so each stretch takes the longest of so many draws."""
    ordered = np.sort(trace.seconds, axis=0)
    chances = np.diff(np.linspace(0, 1, len(ordered) + 1) ** members)
    return float((chances @ ordered).sum())


def messaging(trace: Trace, members: int, network: Network) -> float:
    hosts = tuple(str(rank // network.workers_on_a_host) for rank in range(members))
    sums = sum(_sum_seconds(hosts, size, network) for size in trace.sizes)
    return sums + _tree_seconds(trace, hosts, network)


def _sum_seconds(hosts: tuple[str, ...], size: int, network: Network) -> float:
    seconds = 0.0
    for stage in plan.stages(hosts, 0, size):
        parts = stage.gives + stage.takes  # each is sent one way, and comes back the other
        sent = _WORD_BYTES * sum(part.stop - part.start for _, part in parts)
        seconds += len(parts) * network.message + sent * network.byte
        if any(hosts[peer] != hosts[0] for peer, _ in parts):
            seconds += 2 * network.delay + hosts.count(hosts[0]) * sent / network.link_bytes_per_second
    return seconds


def _tree_seconds(trace: Trace, hosts: tuple[str, ...], network: Network) -> float:
    """The order goes down level by level, and the first member reads every result."""
    members, is_spread = len(hosts), len(set(hosts)) > 1
    children = len(plan.children(0, members))
    levels = math.ceil(math.log(3 * members + 1, 4)) - 1
    byte = network.byte + is_spread / network.link_bytes_per_second
    down = levels * (children * (network.message + trace.order_bytes * byte) + 2 * is_spread * network.delay)
    return down + members * (trace.result_seconds + trace.result_bytes * byte)
