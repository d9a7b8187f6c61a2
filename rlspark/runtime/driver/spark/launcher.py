"""Keeps the wanted number of node jobs alive. It has its own thread, since a call into Spark can block for minutes."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count

from rlspark.errors import NoWorkersError
from rlspark.jvm.gateway import reason_for
from rlspark.runtime.driver.scheduler.capacity import Capacity, Usage
from rlspark.runtime.driver.scheduler.events import NodeLost, Tick
from rlspark.runtime.driver.spark.backend import LAUNCHER_THREAD, NodeHost, NodeJob, NodeJobs
from rlspark.runtime.driver.spark.settings import is_on_this_machine, workers_per_node
from rlspark.runtime.node.entry import NodeConfig, node_name, parse_node_name

_POLL_SECONDS = 0.1
_EXIT_SECONDS = 2.0
"""How long a dismissed node gets to end by itself, which frees its slot sooner than cancelling its job would."""
_MAX_BACKOFF_SECONDS = 5.0
_FAILED_STARTS = 3
_OTHER_EXECUTORS_SECONDS = 5.0
"""How long after the first failed start a cluster gets to bring up executors on which nodes do start."""

log = logging.getLogger("rlspark")


@dataclass
class _Launch:
    workers: int
    job: NodeJob | None = None
    attempt: int = -1
    """Which of Spark's attempts at the task has joined."""
    cancel_at: float | None = None


class Launcher:
    """The controller's thread calls `admit`, `retire` and `check_on`, sets `has_work`, and reads `tick` and `lost`."""

    def __init__(
        self,
        spark: NodeHost,
        config: NodeConfig,
        bundle: bytes,
        workers: tuple[int, int | None],
        on_failure: Callable[[Exception], None],
    ) -> None:
        self.tick = Tick()
        self.lost: deque[NodeLost] = deque()
        self.slots_for_workers: int | None = None
        """How many workers have a slot to start in."""
        self.has_work = False
        self._open_jobs = partial(spark.node_jobs, config, bundle)
        self._spark = spark
        self._workers, self._on_failure = workers, on_failure
        self._launches: dict[int, _Launch] = {}
        self._ids = count(1)
        self._quiet_nodes: deque[str] = deque()
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._has_started = False
        """Whether `min_workers` have ever been there at once."""
        self._give_up_at: float | None = None
        self._problem = ""
        self._failures_in_a_row = 0
        self._launch_at = 0.0
        self._thread = threading.Thread(target=self._run, name=LAUNCHER_THREAD, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, timeout: float) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(timeout)

    def admit(self, name: str) -> bool:
        """Whether a node that says hello may join. It takes the place of an earlier attempt at the same task."""
        launch_id, attempt = parse_node_name(name)
        with self._lock:
            launch = self._launches.get(launch_id)
            if launch is None or launch.cancel_at is not None or attempt <= launch.attempt:
                return False
            if launch.attempt >= 0:
                self.lost.append(NodeLost(node_name(launch_id, launch.attempt), "Spark started its task again"))
            launch.attempt = attempt
            self._failures_in_a_row, self._launch_at = 0, 0.0
            self._has_started = self._has_started or self._are_enough(started_before=0)
            return True

    def retire(self, name: str) -> None:
        launch_id, attempt = parse_node_name(name)
        with self._lock:
            launch = self._launches.get(launch_id)
            if launch is not None and launch.attempt <= attempt and launch.cancel_at is None:
                launch.cancel_at = time.monotonic() + _EXIT_SECONDS

    def check_on(self, name: str) -> None:
        """Asks Spark whether a quiet node's task has failed."""
        if name not in self._quiet_nodes:
            self._quiet_nodes.append(name)

    def _run(self) -> None:
        try:
            jobs = self._open_jobs()
            try:
                self._keep_nodes_alive(jobs)
            finally:
                with suppress(Exception):  # Spark is gone, and the nodes with it
                    self._end_all(jobs)
        except NoWorkersError as error:
            self._on_failure(error)
        except Exception as error:
            self._on_failure(NoWorkersError(f"Spark stopped answering, so there are no workers: {reason_for(error)}"))

    def _keep_nodes_alive(self, jobs: NodeJobs) -> None:
        spark = self._spark
        capacity = Capacity(*self._workers, workers_per_node(spark.settings), spark.can_grow)
        seen = None
        while not self._stopping.is_set():
            if spark.is_stopped():
                kind = "SparkSession" if spark.spark_context is None else "SparkContext"
                raise NoWorkersError(f"The {kind} was stopped while this RLContext was open.")
            now, slots = time.monotonic(), spark.slots()
            node_jobs, demands = spark.active_jobs()
            self._collect_ended(has_changed=node_jobs != seen or len(node_jobs) < len(self._launches))
            seen = node_jobs
            self._check_quiet_nodes()
            launches = self._launches.values()
            has_node = any(launch.attempt >= 0 and launch.cancel_at is None for launch in launches)
            usage = Usage(slots, demands, max(0, len(node_jobs) - len(launches)), self.has_work and not has_node)
            wanted = capacity.nodes_wanted(now, usage)
            self._resize(jobs, capacity, wanted, slots, now)
            offer = (
                f"Spark at {spark.master} offers {slots} slot(s), with {len(demands)} other job(s) and "
                f"{len(node_jobs)} rlspark node(s), of this and other contexts, running or waiting. {self._problem}"
            )
            self.tick = Tick(capacity.nodes_to_keep, offer.strip(), self._decommissioned_nodes())
            self.slots_for_workers = capacity.workers_in(slots)
            self._stopping.wait(_POLL_SECONDS)

    def _collect_ended(self, has_changed: bool) -> None:
        for launch_id, launch in list(self._launches.items()):
            # Asking costs a call for each job, so working nodes wait for a sign that some job has ended. A job that
            # fails as it starts can come and go between two looks, and leave no such sign.
            is_working = launch.attempt >= 0 and launch.cancel_at is None
            if launch.job is None or (is_working and not has_changed) or not launch.job.is_done():
                continue
            with self._lock:
                del self._launches[launch_id]
            if launch.cancel_at is not None:
                continue
            reason, is_own_report = launch.job.exit_reason()
            if launch.attempt >= 0:
                self.lost.append(NodeLost(node_name(launch_id, launch.attempt), reason or "its Spark task ended"))
            if launch.attempt < 0 or (is_own_report and reason):
                self._note_failed_start(launch_id, reason)

    def _note_failed_start(self, launch_id: int, problem: str) -> None:
        now = time.monotonic()
        self._failures_in_a_row += 1
        if self._give_up_at is None:
            self._give_up_at = now + (0 if is_on_this_machine(self._spark.master) else _OTHER_EXECUTORS_SECONDS)
        has_tried_enough = self._failures_in_a_row >= _FAILED_STARTS and now >= self._give_up_at
        if not self._has_started and has_tried_enough and not self._are_enough(started_before=launch_id):
            raise NoWorkersError(problem)
        if problem != self._problem:
            log.warning("%s", problem)
        self._problem = problem
        if self._has_started:
            self._launch_at = now + min(_MAX_BACKOFF_SECONDS, _POLL_SECONDS * self._failures_in_a_row**2)

    def _are_enough(self, started_before: int) -> bool:
        """Whether `min_workers` have joined, counting launches older than `started_before`, which may only be slow."""
        counted = [launch for key, launch in self._launches.items() if launch.attempt >= 0 or key < started_before]
        return sum(launch.workers for launch in counted) >= max(1, self._workers[0])

    def _check_quiet_nodes(self) -> None:
        while self._quiet_nodes:
            name = self._quiet_nodes.popleft()
            launch_id, attempt = parse_node_name(name)
            launch = self._launches.get(launch_id)
            if launch is not None and launch.job is not None and launch.job.failed_attempts() > attempt:
                self.lost.append(NodeLost(name, "its Spark task failed"))

    def _decommissioned_nodes(self) -> frozenset[str]:
        executors = self._spark.decommissioning_executors()
        return frozenset(
            node_name(launch_id, launch.attempt)
            for launch_id, launch in self._launches.items()
            if executors and launch.attempt >= 0 and launch.job is not None and launch.job.is_on_one_of(executors)
        )

    def _resize(self, jobs: NodeJobs, capacity: Capacity, wanted: int, slots: int, now: float) -> None:
        with self._lock:
            live = [launch for launch in self._launches.values() if launch.cancel_at is None]
            # A job that has not started would take the first free slot, ahead of the user's.
            for launch in [launch for launch in live if launch.attempt < 0][: max(0, len(live) - wanted)]:
                launch.cancel_at = now
        for launch in self._launches.values():
            if launch.job is not None and launch.cancel_at is not None and now >= launch.cancel_at:
                launch.job.cancel()
        launched = sum(launch.workers for launch in live)
        for _ in range(wanted - len(live) if now >= self._launch_at else 0):
            launch_id, launch = next(self._ids), _Launch(capacity.workers_in(1, launched))
            with self._lock:
                self._launches[launch_id] = launch
            launch.job = jobs.launch(launch_id, launch.workers, capacity.workers_in(max(wanted, slots)))
            launched += launch.workers

    def _end_all(self, jobs: NodeJobs) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        # Those that never joined go first, or they would start in the slots that the others free.
        for launch in sorted(self._launches.values(), key=lambda launch: launch.attempt):
            if launch.job is not None:
                while launch.attempt >= 0 and not launch.job.is_done() and time.monotonic() < deadline:
                    time.sleep(0.01)
                launch.job.cancel()
        jobs.close()
