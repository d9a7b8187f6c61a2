"""Checks that results stay right and memory stays flat over very many tasks: `python -m scripts.soak [PIPELINE]`."""

import operator
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial, reduce

import psutil

from rlspark.runtime.context import RLContext
from rlspark.runtime.driver.spark.session import open_session
from rlspark.runtime.limits import MIB

TASKS, ITEMS, ROUNDS = 150_000, 1_000_000, 10_000
LINKS, THREADS, CONTEXTS = 100_000, 64, 200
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


def chain(rl: RLContext) -> bool:
    return bool(rl.sync(reduce(lambda last, _: rl.submit(operator.add, last, 1), range(LINKS), rl.put(0))) == LINKS)


def fan_in(rl: RLContext) -> bool:
    return bool(rl.sync(rl.submit(sum, rl.map(operator.neg, range(LINKS)))) == -sum(range(LINKS)))


def at_once(rl: RLContext, count: int = TASKS, first: int = 0) -> bool:
    numbers = range(first, first + count)
    return bool(rl.sync(rl.map(operator.neg, numbers)) == [-number for number in numbers])


def threads(rl: RLContext) -> bool:
    with ThreadPoolExecutor(THREADS) as pool:
        return all(pool.map(partial(at_once, rl, 50), range(20 * THREADS)))


def contexts() -> bool:
    """One after another on one Spark, which must leave no thread, file or process behind."""
    spark, held = open_session(None, None, 2, 1), []
    with closing(spark):
        for _ in range(CONTEXTS):
            with RLContext(max_workers=1) as rl:
                assert at_once(rl, 2)
            this = psutil.Process()
            held.append((this.num_threads(), this.num_fds(), len(this.children(recursive=True))))
    return all(last <= first + 5 for first, last in zip(held[9], held[-1], strict=True))


def is_right(name: str, check: Callable[[], bool]) -> bool:
    started, result = time.monotonic(), check()
    print(f"{name}: {time.monotonic() - started:.0f} s; {'right' if result else 'WRONG'}", flush=True)
    return result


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
    pipeline = sys.argv[1] if sys.argv[1:] else None
    with RLContext(min_workers=2, max_workers=2, pipeline=pipeline) as rl:
        results = [
            stays_flat(rl, f"A stream of {ITEMS:,} items", streaming),
            stays_flat(rl, f"{ROUNDS:,} rounds that each put 1 MiB", putting),
            is_right(f"{TASKS:,} tasks at once", partial(at_once, rl)),
            is_right(f"A chain of {LINKS:,} tasks", partial(chain, rl)),
            is_right(f"A task that needs {LINKS:,} others", partial(fan_in, rl)),
            is_right(f"{THREADS} threads on one context", partial(threads, rl)),
        ]
    results.append(is_right(f"{CONTEXTS} contexts in one process", contexts))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
