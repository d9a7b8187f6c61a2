"""A node's compute processes and its queue of attempts."""

import time
from collections.abc import Callable, Iterable

from rlspark.errors import RLSparkError
from rlspark.runtime.cache import WARM_ENTRIES
from rlspark.runtime.limits import MIB, Limits
from rlspark.runtime.node.channel import Ready
from rlspark.runtime.node.process import ComputeProcess, ProcessConfig
from rlspark.runtime.node.values import ValueCache
from rlspark.runtime.pipeline import messages as wire

_MEMORY_CHECK_SECONDS = 0.005
_SPARE_PROCESS_SECONDS = 10.0
_TRIM_SHARE = 0.8
_PROCESS_SHARE = 0.75


class Pool:
    """Runs at most `workers` attempts at once. A parent that waits for its children does not count."""

    def __init__(
        self, workers: int, config: ProcessConfig, limits: Limits, memory_mb: float, report: Callable[[wire.Up], None]
    ) -> None:
        self.workers, self.memory_mb = workers, memory_mb
        self.values = ValueCache()
        self.queue: dict[int, wire.RunTask] = {}
        self.processes = [ComputeProcess(config, worker) for worker in range(workers)]
        self._config, self._report = config, report
        self._node_limit_mb = (limits.node_memory_mb or memory_mb) * workers
        self._process_limit_mb = limits.process_memory_mb or _PROCESS_SHARE * memory_mb
        self._spares_needed_at = 0.0

    def descriptors(self) -> list[int]:
        return [descriptor for process in self.processes for descriptor in (*process.outputs, process.descriptor)]

    def next_deadline(self) -> float:
        return min([process.deadline for process in self.processes])

    def handle(self, message: wire.Down, now: float) -> None:
        if isinstance(message, wire.RunTask):
            self.queue[message.attempt] = message
        elif isinstance(message, wire.SetValue):
            self.values.store(message.key, message.data)
        elif isinstance(message, wire.Expect):
            self.values.expect(message.key, message.size, now)
        elif isinstance(message, wire.Free):
            self.values.free(message.key)
            for process in self.processes:
                process.forget(message.key)
        elif message.attempt in self.queue:
            self._give_back([message.attempt])
        elif not isinstance(message, wire.Recall):
            for process in self.processes:
                if process.run is None or process.run.attempt != message.attempt:
                    continue
                if isinstance(message, wire.Abort):
                    self._replace(process, wire.Returned(message.attempt))
                elif process.is_blocked:
                    process.channel.send(message)

    def _give_back(self, attempts: Iterable[int]) -> None:
        for attempt in attempts:
            del self.queue[attempt]
            self._report(wire.Returned(attempt))

    def read(self, readable: list[int], now: float) -> None:
        for process in self.processes:
            # Output first, so that what a task printed is on the driver before its result.
            for descriptor in process.outputs.keys() & readable:
                for printed in process.read_output(descriptor):
                    self._report(printed)
            if process.descriptor in readable:
                try:
                    messages = process.channel.read()
                except EOFError:
                    self._on_exit(process)
                    continue
                for message in messages:
                    self._take(process, message, now)

    def _take(self, process: ComputeProcess, message: wire.Up | Ready, now: float) -> None:
        if isinstance(message, Ready):
            process.is_ready = True
            process.start_clock(now)
            return
        self._report(message)
        if isinstance(message, wire.Finished):
            assert process.run is not None
            if isinstance(message.outcome, bytes):
                self.values.keep_result(process.run.key, message.outcome)
            process.finish()
            if now - process.memory_checked_at > _MEMORY_CHECK_SECONDS:
                process.memory_checked_at = now
                self._recycle_if_over_limit(process)
        elif isinstance(message, wire.Await | wire.Resumed):
            process.is_blocked = isinstance(message, wire.Await)
            self._spares_needed_at = now

    def _recycle_if_over_limit(self, process: ComputeProcess) -> None:
        used, limit = process.memory_bytes() / MIB, self._process_limit_mb
        if used > limit:
            text = f"A compute process at {used:.0f} MB is replaced, as Limits.process_memory_mb is {limit:.0f}."
            self._replace(process, wire.warning(text))

    def _on_exit(self, process: ComputeProcess) -> None:
        cause = process.exit_reason()
        if not process.is_ready:
            output = "".join(printed.text for printed in process.read_all_output())
            raise RLSparkError(f"{cause} as it started. {output[-500:]}".strip())
        self._replace(process, process.run and wire.Crashed(process.run.attempt, cause))

    def _replace(self, process: ComputeProcess, ending: wire.Up | None = None, has_gpu: bool | None = None) -> None:
        for printed in process.read_all_output():
            self._report(printed)
        process.kill()
        if ending is not None:
            self._report(ending)
        # A new list, because the heartbeat's thread and the callers may be looping over the old one.
        others = [other for other in self.processes if other is not process]
        if len(others) < self.workers or has_gpu is not None:
            others.append(ComputeProcess(self._config, process.worker, bool(has_gpu)))
        elif process.worker is not None:
            next(other for other in others if other.worker is None).worker = process.worker
        self.processes = others

    def advance(self, now: float) -> None:
        """Ends attempts that are out of time, and starts those whose turn has come."""
        active, blocked = 0, []
        for process in self.processes:
            if process.run is None:
                continue
            if now > process.deadline:
                cause = f"it ran past its attempt_timeout of {process.run.timeout:g} s"
                self._replace(process, wire.Crashed(process.run.attempt, cause))
            elif process.is_blocked:
                blocked.append(process.run.depth)
            else:
                active += 1
        if blocked:
            floor = wire.depth_floor(blocked, self.workers)
            self._give_back(
                [run.attempt for run in self.queue.values() if run.depth <= floor or run.worker is not None]
            )
        while self.queue and active < self.workers and self._start_next(now):
            active += 1

    def _start_next(self, now: float) -> bool:
        idle = [process for process in self.processes if process.run is None]
        for run in self.queue.values():
            if run.worker is None or any(process.worker == run.worker for process in idle):
                break
        else:
            return False
        values = self.values.gather(run.inputs)
        if values is None:
            for key in self.values.to_ask_for(run.inputs, now):
                self._report(wire.Missing(key))
            return False
        if not idle:
            self.processes = [*self.processes, ComputeProcess(self._config)]
        ready = [process for process in idle if process.is_ready and run.worker in (None, process.worker)]
        # JAX chooses its devices once, so a process has a GPU for its whole life or never.
        needs_gpu = run.gpu and bool(self._config.gpus)
        if self._config.gpus and ready:
            if not any(process.has_gpu == needs_gpu and run.worker in (None, process.worker) for process in idle):
                self._replace(ready[0], has_gpu=needs_gpu)
            ready = [process for process in ready if process.has_gpu == needs_gpu]
        if not ready:
            return False
        chosen = ready[0]
        if run.affinity is not None:
            chosen = min(ready, key=lambda process: (run.affinity not in process.affinities, len(process.affinities)))
            chosen.affinities[run.affinity] = None
            if len(chosen.affinities) > WARM_ENTRIES:
                del chosen.affinities[next(iter(chosen.affinities))]
        del self.queue[run.attempt]
        chosen.start(run, values, time.monotonic())
        return True

    def maintain(self, now: float, memory_bytes: int, is_fetching: bool) -> None:
        """Asks again for overdue values, and gives up spare processes and, under pressure, what is only a cache."""
        # While the pipeline is still fetching, an overdue value is only slow, and a second copy would slow the rest.
        for key in () if is_fetching else self.values.overdue(now):
            self._report(wire.Missing(key))
        limit = self._node_limit_mb * MIB
        if memory_bytes > _TRIM_SHARE * limit:
            self.values.keep_only({key for run in self.queue.values() for key in run.inputs})
        for process in reversed(self.processes):
            is_spare = process.worker is None and now - self._spares_needed_at > _SPARE_PROCESS_SECONDS
            frees_memory = memory_bytes > _TRIM_SHARE * limit and process.memory_checked_at > 0
            if process.run is None and process.is_ready and (is_spare or frees_memory) and not self.queue:
                self._replace(process)

    def close(self) -> None:
        for process in self.processes:
            process.kill()
