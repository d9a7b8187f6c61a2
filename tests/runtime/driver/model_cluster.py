"""A model of the nodes and the network around the real scheduler, which checks its invariants at every step."""

from collections import Counter, deque
from itertools import count

from rlspark.runtime.driver.scheduler.events import NodeMessages, Tick
from rlspark.runtime.driver.scheduler.scheduler import Scheduler
from rlspark.runtime.limits import MIB, Limits
from rlspark.runtime.options import TaskOptions
from rlspark.runtime.outcomes import Failure
from rlspark.runtime.pipeline import messages as wire
from rlspark.runtime.requests import Put, Release, Submit


def result_of(key):
    return str(key).encode().ljust(20_000 if key % 3 == 0 else 8)


class ModelNode:
    def __init__(self, workers, memory_mb):
        self.workers = workers
        self.inbox, self.outbox = deque(), deque([wire.Hello("host", 1, workers, memory_mb)])
        self.queue, self.running, self.awaiting = {}, {}, {}
        self.values = set()
        self.memory_bytes = MIB
        self.is_frozen = False

    def receive(self):
        while self.inbox:
            message = self.inbox.popleft()
            match message:
                case wire.RunTask():
                    assert set(message.inputs) <= self.values, "a task came without its inputs"
                    self.queue[message.attempt] = message
                case wire.SetValue() | wire.Expect():
                    self.values.add(message.key)
                case wire.Free():
                    self.values.discard(message.key)
                case wire.Reply():
                    self.awaiting.get(message.attempt, set()).discard(message.key)
                case wire.Recall() | wire.Abort() if message.attempt in self.queue:
                    self.give_back(message.attempt)
                case wire.Abort() if message.attempt in self.running:
                    self.end(wire.Returned(message.attempt))
        self.start_tasks()

    def give_back(self, attempt):
        del self.queue[attempt]
        self.outbox.append(wire.Returned(attempt))

    def start_tasks(self):
        for attempt in [attempt for attempt, keys in self.awaiting.items() if not keys]:
            del self.awaiting[attempt]
            self.outbox.append(wire.Resumed(attempt))
        floor = wire.depth_floor([self.running[attempt].depth for attempt in self.awaiting], self.workers)
        for attempt, run in list(self.queue.items()):
            if run.depth <= floor or (self.awaiting and run.worker is not None):
                self.give_back(attempt)
            elif len(self.active()) < self.workers:
                self.running[attempt] = self.queue.pop(attempt)

    def active(self):
        return [run for attempt, run in self.running.items() if attempt not in self.awaiting]

    def end(self, message):
        del self.running[message.attempt]
        self.awaiting.pop(message.attempt, None)
        self.outbox.append(message)

    def finish(self, run, outcome=None):
        outcome = outcome or result_of(run.key)
        if isinstance(outcome, bytes) and len(outcome) >= wire.KEPT_RESULT_BYTES:
            self.values.add(run.key)
        self.end(wire.Finished(run.attempt, outcome, 0.1))
        self.start_tasks()

    def spawn(self, run, keys, wait):
        function, *children = keys
        submits = [Submit(key, "child", function, b"", (function,), TaskOptions()) for key in children]
        self.outbox.append(wire.Nested(run.attempt, [Put(function, b"f", True), *submits]))
        if wait:
            self.awaiting[run.attempt] = set(children)
            self.outbox.append(wire.Await(run.attempt, children))
            self.start_tasks()


class ModelCluster:
    def __init__(self, nodes=0, no_workers_timeout=1e9, **limits):
        self.scheduler = Scheduler(Limits(**limits), no_workers_timeout)
        self.now = 0.0
        self.nodes, self.zombies = {}, {}
        self.keys, self._names = count(1), count(1)
        self.handles, self.submitted, self.pins = [], set(), {}
        self.outcomes, self.runs, self.deliveries = {}, Counter(), Counter()
        self.warnings = []
        self.function = next(self.keys)
        self.handle(Put(self.function, b"function", True))
        for _ in range(nodes):
            self.hear(self.join())

    def join(self, workers=1, memory_mb=1024):
        name = f"node{next(self._names)}"
        self.nodes[name] = ModelNode(workers, memory_mb)
        return name

    def put(self, data):
        self.handles.append(next(self.keys))
        self.handle(Put(self.handles[-1], data))
        return self.handles[-1]

    def submit(self, *inputs, arguments=b"", **options):
        key = next(self.keys)
        self.handles.append(key)
        self.submitted.add(key)
        self.pins[key] = options.get("worker")
        self.handle(Submit(key, "task", self.function, arguments, (self.function, *inputs), TaskOptions(**options)))
        return key

    def release(self, key):
        self.handles.remove(key)
        self.handle(Release(key))

    def hear(self, name, most=None):
        node = self.nodes.get(name) or self.zombies[name]
        messages = [node.outbox.popleft() for _ in range(min(len(node.outbox), most or len(node.outbox)))]
        if messages:
            self.handle(NodeMessages(name, messages))

    def exchange(self):
        """Lets messages flow until none is left, with no task ending."""
        while any(node.inbox or node.outbox for node in self.nodes.values() if not node.is_frozen):
            for name, node in list(self.nodes.items()):
                if not node.is_frozen:
                    node.receive()
                    self.hear(name)

    def pass_time(self, seconds, nodes_to_keep=None):
        for _ in range(round(seconds / 0.5)):
            self.now += 0.5
            beats = [
                NodeMessages(name, [wire.Heartbeat(node.memory_bytes)])
                for name, node in self.nodes.items()
                if not node.is_frozen
            ]
            self.handle(*beats, Tick(nodes_to_keep, "Spark offers nothing."))

    def node_of(self, key):
        """The names of the nodes that have the task, queued or running."""
        self.exchange()
        return [
            name
            for name, node in self.nodes.items()
            if any(run.key == key for run in (*node.queue.values(), *node.running.values()))
        ]

    def error_of(self, key):
        assert isinstance(self.outcomes[key], Failure)
        return self.outcomes[key].to_exception()

    def handle(self, *events):
        instructions = self.scheduler.handle(self.now, events)
        table = self.scheduler.table
        for name, messages in instructions.send.items():
            runs = [message for message in messages if isinstance(message, wire.RunTask)]
            if runs:
                self._check_was_not_parked(table.nodes[name])
            for run in runs:
                pin = self.pins.get(run.key)
                assert pin not in table.available or pin == f"{name}/{run.worker}", "a pinned task was moved"
            self.runs.update(run.key for run in runs)
            self.deliveries.update((name, m.key) for m in messages if isinstance(m, wire.SetValue | wire.Expect))
            self.nodes[name].inbox.extend(messages)
        for key, outcome in instructions.resolve:
            assert key in self.submitted and key not in self.outcomes, "a future resolved twice"
            assert isinstance(outcome, Failure) or outcome == result_of(key)
            self.outcomes[key] = outcome
        self.warnings += instructions.warnings
        for name, _ in instructions.dismiss:
            self.zombies[name] = self.nodes.pop(name)
        self._check_invariants()

    def _check_was_not_parked(self, node):
        # It may have become full with this very task, but not have been sent one more after that.
        is_finishing = node.is_leaving and node.blocked
        assert node.parked in (None, "tasks in flight") or is_finishing, f"a node parked for {node.parked} got work"
        assert node.surplus + node.hello.workers <= self.scheduler._limits.tasks_in_flight * node.hello.workers

    def _check_invariants(self):
        graph, nodes = self.scheduler.graph, self.scheduler.table.nodes
        attempts = Counter(attempt.task for node in nodes.values() for attempt in node.attempts.values())
        assert graph.queued == sum(task.is_queued for task in graph.tasks.values())
        for task in graph.tasks.values():
            assert task.unmet or task.is_queued or attempts[task], "a task was forgotten"
            assert len(task.attempts) == attempts[task]
        for node in nodes.values():
            assert all(node.name in graph.values[key].holders for key in node.holds)
