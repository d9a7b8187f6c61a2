"""Waiting on the ends of a transport."""

import random
import time

SECRET = b"the run's secret, 32 bytes long."
PATIENCE = 60


def take(end, count=1):
    """The next messages, once there are at least `count`."""
    messages, deadline = [], time.monotonic() + PATIENCE
    while len(messages) < count:
        assert time.monotonic() < deadline, f"only {len(messages)} of {count} messages came"
        messages += end.receive(0.2).messages
    return messages


def join(driver, name, address=None):
    """A node's end that the driver has heard from."""
    node = (address or driver.address).connect(name, SECRET)
    node.send(b"hello")
    assert take(driver) == [b"hello"]
    return node


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def noise(size, seed=0):
    """Bytes whose period fits no chunk size, so that swapped chunks show."""
    block = random.Random(seed).randbytes(min(size, 1_000_003))
    return (block * (size // 1_000_003 + 1))[:size]
