"""The pure scheduler's CPU time for each task, on simulated nodes that send heartbeats and give tasks back."""

import gc
import heapq
import random
import time
from collections import deque
from itertools import count

from rlspark.runtime.driver.scheduler.events import Event, NodeMessages, Tick
from rlspark.runtime.driver.scheduler.scheduler import Scheduler
from rlspark.runtime.limits import HEARTBEAT_SECONDS, MIB, Limits
from rlspark.runtime.options import TaskOptions
from rlspark.runtime.pipeline import messages as wire
from rlspark.runtime.requests import Put, Release, Submit
from scripts.bench import Results, Samples
from scripts.bench.timing import scaled, seconds_of
from scripts.bench.trials import Size, Trial, interleave

_TASKS = 20_000
_TASKS_PER_NODE = 4
_TASK_SECONDS = (0.05, 0.15)
_LATENCY = 0.0005
_TICK_SECONDS = 0.05
_FUNCTION = 0
_WEIGHTS = bytes(100_000)

Script = list[tuple[float, list[Event]]]


def measure(size: Size) -> Results:
    return interleave({f"{nodes:,} nodes": Trial(trial, {"nodes": nodes}) for nodes in (10, 1000)}, size)


def trial(scale: float, nodes: int) -> Samples:
    """Records a simulation, then times a new scheduler on its events alone, so that the simulation costs nothing."""
    rounds = scaled(_TASKS // (nodes * _TASKS_PER_NODE), scale)
    script, scheduler = _Simulation(nodes).run(rounds), _new_scheduler()
    gc.freeze()  # a real driver has no script for its collector to walk

    def replay() -> None:
        for now, events in script:
            scheduler.handle(now, events)

    seconds = seconds_of(replay, time.process_time)
    tasks = scheduler.totals.ended["finished"]
    assert tasks == rounds * nodes * _TASKS_PER_NODE
    return {"task": [seconds / tasks]}


def _new_scheduler() -> Scheduler:
    return Scheduler(Limits(), no_workers_timeout=120)


class _Simulation:
    """Rounds of tasks that share fresh weights and end at a barrier. Every message is handled on its own."""

    def __init__(self, nodes: int) -> None:
        self._random = random.Random(0)
        self._queues: dict[str, deque[int]] = {f"node-{index}": deque() for index in range(nodes)}
        self._agenda: list[tuple[float, int, list[Event]]] = []
        self._numbers = count(1)
        self._unresolved = 0
        self._handles: list[int] = []

    def run(self, rounds: int) -> Script:
        self._plan(0, Put(_FUNCTION, b"function", is_code=True), Tick())
        for name in self._queues:
            self._plan(0, NodeMessages(name, [wire.Hello("host", 0, 1)]))
            self._plan(self._random.uniform(0, HEARTBEAT_SECONDS), NodeMessages(name, [wire.Heartbeat(300 * MIB)]))
        scheduler, now = _new_scheduler(), 0.0
        script: Script = []
        for _ in range(rounds):
            self._submit_round(now)
            while self._unresolved:
                now, _, events = heapq.heappop(self._agenda)
                script.append((now, events))
                self._follow_up(now, events[-1])
                instructions = scheduler.handle(now, events)
                self._unresolved -= len(instructions.resolve)
                for name, messages in instructions.send.items():
                    self._receive(now + _LATENCY, name, messages)
        return script

    def _plan(self, when: float, *events: Event) -> None:
        heapq.heappush(self._agenda, (when, next(self._numbers), list(events)))

    def _submit_round(self, now: float) -> None:
        releases = [Release(key) for key in self._handles]
        self._unresolved = _TASKS_PER_NODE * len(self._queues)
        weights, *keys = self._handles = [next(self._numbers) for _ in range(1 + self._unresolved)]
        tasks = [Submit(key, "task", _FUNCTION, b"arguments", (_FUNCTION, weights), TaskOptions()) for key in keys]
        self._plan(now, *releases, Put(weights, _WEIGHTS), *tasks)

    def _follow_up(self, now: float, event: Event) -> None:
        match event:
            case Tick():
                self._plan(now + _TICK_SECONDS, event)
            case NodeMessages(_, [wire.Heartbeat()]):
                self._plan(now + HEARTBEAT_SECONDS, event)
            case NodeMessages(name, [wire.Finished()]):
                self._queues[name].popleft()
                self._start_next(now, name)

    def _receive(self, now: float, name: str, messages: wire.DownParameters) -> None:
        queue = self._queues[name]
        for message in messages:
            if isinstance(message, wire.RunTask):
                queue.append(message.attempt)
                if len(queue) == 1:
                    self._start_next(now, name)
            elif isinstance(message, wire.Recall) and message.attempt in list(queue)[1:]:
                queue.remove(message.attempt)
                self._plan(now + _LATENCY, NodeMessages(name, [wire.Returned(message.attempt)]))

    def _start_next(self, now: float, name: str) -> None:
        if self._queues[name]:
            seconds = self._random.uniform(*_TASK_SECONDS)
            self._plan(now + seconds, NodeMessages(name, [wire.Finished(self._queues[name][0], b"result", seconds)]))
