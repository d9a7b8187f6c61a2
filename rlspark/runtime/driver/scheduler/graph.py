"""Values and tasks: what waits for what, what is ready, and how long each value lives. It knows nothing of nodes."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from rlspark.runtime.outcomes import Failure, TaskOutcome
from rlspark.runtime.requests import Put, Submit


@dataclass(slots=True, eq=False)
class Value:
    key: int
    references: int
    """One for the handle, one for each unfinished task that needs it, and one until its own task ends."""
    outcome: TaskOutcome | None = None
    is_code: bool = False
    has_blocked: bool = False
    """Whether a task of this function has waited for children."""
    dependents: "list[Task]" = field(default_factory=list)
    holders: set[str] = field(default_factory=set)


@dataclass(slots=True, eq=False)
class Task:
    request: Submit
    depth: int
    unmet: int = 0
    is_queued: bool = False
    attempts: tuple[int, ...] = ()
    crashes: tuple[str, ...] = ()
    losses: tuple[str, ...] = ()
    preemptions: int = 0
    """How often it was stopped to free a slot for another Spark job."""


class Graph:
    def __init__(self, on_finish: Callable[[Task, TaskOutcome], None], on_free: Callable[[Value], None]) -> None:
        self.values: dict[int, Value] = {}
        self.tasks: dict[int, Task] = {}
        """The unfinished ones."""
        self.queued = self.functions = 0
        self._queues: dict[tuple[int, str], deque[Task]] = {}
        """By depth and pinned worker, so that tasks that wait for one worker hold up no others."""
        self._on_finish, self._on_free = on_finish, on_free
        self._ending: deque[tuple[Task, TaskOutcome]] = deque()

    def put(self, request: Put) -> None:
        self.values[request.key] = Value(request.key, 1, request.data, request.is_code)
        self.functions += request.is_code

    def submit(self, request: Submit, depth: int) -> Task:
        task = self.tasks[request.key] = Task(request, depth)
        self.values[request.key] = Value(request.key, 2)
        failure = None
        for key in request.inputs:
            needed = self.values[key]
            needed.references += 1
            if needed.outcome is None:
                needed.dependents.append(task)
                task.unmet += 1
            elif isinstance(needed.outcome, Failure):
                failure = failure or needed.outcome
        if failure:
            self.finish(task, failure)
        elif not task.unmet:
            self.enqueue(task)
        return task

    def release(self, key: int) -> None:
        value = self.values.get(key)
        if value is None:  # its request never arrived, as after Ctrl-C inside submit
            return
        value.references -= 1
        if not value.references:
            del self.values[key]
            self.functions -= value.is_code
            self._on_free(value)

    def finish(self, task: Task, outcome: TaskOutcome) -> None:
        """Ends a task, if it has not ended yet. A failure passes on to every task that needs its result."""
        # A queue and not recursion, since a chain of prerequisites may be any length.
        self._ending.append((task, outcome))
        if len(self._ending) > 1:
            return
        while self._ending:
            self._end(*self._ending[0])
            self._ending.popleft()

    def _end(self, task: Task, outcome: TaskOutcome) -> None:
        key = task.request.key
        if self.tasks.pop(key, None) is None:
            return
        self.dequeue(task)
        value = self.values[key]
        value.outcome = outcome
        self._on_finish(task, outcome)
        for dependent in value.dependents:
            dependent.unmet -= 1
            if isinstance(outcome, Failure):
                self.finish(dependent, outcome)
            elif not dependent.unmet and dependent.request.key in self.tasks:
                self.enqueue(dependent)
        value.dependents.clear()
        for needed in task.request.inputs:
            self.release(needed)
        self.release(key)

    def enqueue(self, task: Task, first: bool = False) -> None:
        if not task.is_queued:
            task.is_queued = True
            self.queued += 1
            key = task.depth, task.request.options.worker or ""
            if key not in self._queues:
                self._queues[key] = deque()
            (self._queues[key].appendleft if first else self._queues[key].append)(task)

    def dequeue(self, task: Task) -> None:
        """Its entry stays behind, to be skipped when it reaches the front."""
        if task.is_queued:
            task.is_queued = False
            self.queued -= 1
            if not self.queued:
                self._queues.clear()

    def fronts(self) -> Iterator[Task]:
        """The ready tasks in order, deepest first so that parents finish. One left queued holds up its queue."""
        for key, queue in sorted(self._queues.items(), reverse=True):
            while queue:
                if queue[0].is_queued:
                    yield queue[0]
                    if queue[0].is_queued:
                        break
                queue.popleft()
            else:
                self._queues.pop(key, None)
