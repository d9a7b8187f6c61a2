"""Checks that results stay right and memory stays flat over very many tasks: `python -m scripts.soak [PIPELINE]`."""

import operator
import sys
import time
from collections.abc import Callable, Iterator

import psutil

from rlspark.context import RLContext
from rlspark.core.limits import MIB

TASKS, ITEMS, ROUNDS = 150_000, 1_000_000, 10_000
ALLOWED_GROWTH_MB = 20


def streaming(rl: RLContext) -> Iterator[None]:
    for index, value in enumerate(rl.stream(operator.neg, range(ITEMS)), start=1):
        assert value == 1 - index
        if index % (ITEMS // 10) == 0:
            yield


def putting(rl: RLContext) -> Iterator[None]:
    for index in range(1, ROUNDS + 1):
        value = rl.put(index.to_bytes(4) * (MIB // 4))
        assert rl.sync(rl.map(lambda data: int.from_bytes(data[-4:]), [value, value])) == [index, index]
        if index % (ROUNDS // 10) == 0:
            yield


def stays_flat(rl: RLContext, name: str, work: Callable[[RLContext], Iterator[None]]) -> bool:
    """Compares the memory after the first tenth of the work with its peak over the later tenths."""
    started = time.monotonic()
    samples = [
        (psutil.Process().memory_info().rss / MIB, max(node.memory_mb for node in rl.status().nodes)) for _ in work(rl)
    ]
    driver, node = zip(*samples, strict=True)
    print(
        f"{name}: {time.monotonic() - started:.0f} s; driver {driver[0]:.0f} MB, at most {max(driver):.0f} MB later; "
        f"largest node {node[0]:.0f} MB, at most {max(node):.0f} MB later"
    )
    return all(max(series) - series[0] <= ALLOWED_GROWTH_MB for series in (driver, node))


def main() -> int:
    with RLContext(min_workers=2, max_workers=2, pipeline=sys.argv[1] if sys.argv[1:] else None) as rl:
        flat = [
            stays_flat(rl, f"A stream of {ITEMS:,} items", streaming),
            stays_flat(rl, f"{ROUNDS:,} rounds that each put 1 MiB", putting),
        ]
        started = time.monotonic()
        is_right = rl.sync(rl.map(operator.neg, range(TASKS))) == [-index for index in range(TASKS)]
        print(f"{TASKS:,} tasks at once: {time.monotonic() - started:.0f} s; all right: {is_right}")
    return 0 if is_right and all(flat) else 1


if __name__ == "__main__":
    sys.exit(main())
