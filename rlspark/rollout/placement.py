"""Which worker holds which worlds, and how a task finds what it left there."""

import heapq
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from rlspark.runtime.awaiting import cancelled_on_error
from rlspark.runtime.current import Tasks
from rlspark.storage.states import stored_as

# Shards that this process has given each worker. Ties go to the fewest, so that concurrent runs spread out.
_assigned: Counter[str] = Counter()


@stored_as("shard")
class Shard(NamedTuple):
    """The blocks of worlds from `start` up to `stop`. `state_id` names their state on `worker`, if that has one."""

    start: int
    stop: int
    worker: str
    state_id: str | None = None

    def rows(self, block: int) -> slice:
        return slice(self.start * block, self.stop * block)


def place(shards: Sequence[Shard], workers: Sequence[str], movable: Sequence[bool]) -> list[Shard]:
    """Spreads the blocks evenly over `workers`, in order.

    A block leaves its worker only if that is gone, or has more than its share and the block is `movable`.
    """
    share = -(-len(movable) // len(workers))
    loads = dict.fromkeys(workers, 0)
    kept = []
    for shard in shards:
        if shard.worker in loads:
            stop = shard.stop
            while stop > shard.start and loads[shard.worker] + stop - shard.start > share and movable[stop - 1]:
                stop -= 1
            loads[shard.worker] += stop - shard.start
            if stop > shard.start:
                kept.append(shard._replace(stop=stop))
    held = {block for shard in kept for block in range(shard.start, shard.stop)}
    free = [block for block in range(len(movable)) if block not in held]

    queue = sorted((load, _assigned[worker], worker) for worker, load in loads.items())
    takers = []
    for _ in free:
        load, assigned, worker = queue[0]
        heapq.heapreplace(queue, (load + 1, assigned, worker))
        takers.append(worker)
    # Blocks that follow each other are the same distance from their place in `free`.
    runs = groupby(enumerate(zip(free, sorted(takers), strict=True)), lambda item: (item[1][0] - item[0], item[1][1]))
    for (_, worker), run in runs:
        blocks = [block for _, (block, _) in run]
        kept.append(Shard(blocks[0], blocks[-1] + 1, worker))
        _assigned[worker] += 1
    return sorted(kept)


def fewest_workers(shards: Sequence[Shard], workers: Sequence[str], blocks: int) -> list[str]:
    """As many of the workers as shorten the longest share. Those that hold shards come first."""
    holders = {shard.worker for shard in shards}
    share = -(-blocks // len(workers))
    preferred = sorted(workers, key=lambda worker: (worker not in holders, _assigned[worker]))
    return sorted(preferred[: -(-blocks // share)])


def workers_of(rl: Tasks) -> list[str]:
    """The context's workers. Where it names none, one name that stands for any."""
    return rl.worker_ids() or ["any"]


class WarmTasks:
    """Tasks that expect state in their worker's cache, and return None where it is missing.

    Those run again cold: with what rebuilds the state, which so travels only where it is needed.

    Args:
        submit: Submits the task with this index, cold or not.
    """

    def __init__(self, rl: Tasks, submit: Callable[[int, bool], object], cold: Sequence[bool]) -> None:
        self._rl, self._submit = rl, submit
        self.futures = [submit(index, flag) for index, flag in enumerate(cold)]

    def results(self) -> list[Any]:
        with cancelled_on_error(self._rl, self.futures):
            results = self._rl.sync(self.futures)
            missed = {index: self._submit(index, True) for index, result in enumerate(results) if result is None}
            self.futures[:] = missed.values()
            again = self._rl.sync(missed) if missed else {}
        return [again.get(index, result) for index, result in enumerate(results)]
