"""DeepRM-v0: the dynamics, one episode at a time, as a Gymnasium environment."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import gymnasium
import numpy as np
from msgspec import Meta

from rlspark.deeprm.joblog.ticks import load_trace
from rlspark.deeprm.joblog.trace import TraceSource, as_trace
from rlspark.deeprm.policies.cluster import Cluster, fits_now
from rlspark.deeprm.policies.observations import compact_size, image, image_shape
from rlspark.deeprm.simulation import dynamics, rendering
from rlspark.deeprm.simulation.heuristics import TETRIS_KNOB, Heuristic, choose
from rlspark.deeprm.simulation.jobs import MAX_JOBS, MAX_RESOURCES, NEVER, Job, JobSets, checked_cluster, jobset_of
from rlspark.deeprm.simulation.slowdowns import slowdowns_of, step_limit
from rlspark.deeprm.simulation.workload import RandomWorkload, Workload
from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.settings import checked

if TYPE_CHECKING:
    from rlspark.envs.simulator import Simulator

PAPER_HORIZON, PAPER_BACKLOG, PAPER_CAPACITY = 20, 60, 10
LOG_HORIZON = 64


class DeepRMEnv(gymnasium.Env[Array, int]):
    """Choose which waiting job to book next, so that jobs finish soon after they arrive.

    Actions 0 to `slots` - 1 book the job in that slot at its earliest start. Action `slots`, an empty slot and a job
    that fits nowhere let one tick pass. The return is minus the sum of the jobs' slowdowns. The episode ends when the
    arrivals are over and every job is done, and it is truncated if the jobs are kept waiting far too long. The last
    `info` holds `mean_slowdown`, `dropped`, `unfinished`, and the booked jobs' `arrival`, `start` and `finish`.

    The image has a row for each tick ahead. Its columns are, for each resource, the cluster's panel and a panel for
    each slot, and then the backlog and the idle counter. A panel is at most 64 cells wide, and larger capacities are
    scaled down. The compact vector holds the booked jobs and the free units for each tick ahead, each slot's duration
    and demand, and the backlog's length. A trained scheduler takes either, with the idle counter. It counts the
    arrivals that it has seen, so it serves one episode at a time.

    Args:
        slots: Waiting jobs on view, up to 128.
        backlog: Places behind the slots, by default 60 and up to 10,000. Further arrivals are dropped and counted.
        rate: The chance that a job arrives, in each of the ticks 1 to `ticks` - 1. The load is 184.5% times this.
        ticks: Up to 10,000.
        observation: "image" or "compact".
        resources: How many kinds of resource there are, if `capacity` is not a list. By default 2, and up to 32.
        capacity: Units of each resource, by default 10 and up to 1,000,000.
        horizon: Ticks ahead that can be booked: by default 20, or 64 for a log, and up to 256. Jobs are shorter.
        longest: The greatest duration drawn.
        largest: The greatest demand drawn; by default the capacity.
        idle_counter: Observe the ticks since the last arrival, up to 10. By default only the image does.
        trace: A job log to draw job sets from: a path, a `Trace` or a dict of its arguments.
        render_mode: "rgb_array" or "ansi".
    """

    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 8}  # noqa: RUF012 (Gymnasium's convention)

    def __init__(
        self,
        slots: int = 10,
        rate: float = 0.7,
        ticks: int = 50,
        observation: str = "image",
        resources: int | None = None,
        capacity: float | Sequence[float] | None = None,
        horizon: int | None = None,
        backlog: int | None = None,
        longest: int = 15,
        largest: int | None = None,
        idle_counter: bool | None = None,
        trace: TraceSource | None = None,
        render_mode: str | None = None,
    ) -> None:
        checked("observation", observation, Literal["image", "compact"])
        if render_mode is not None:
            checked("render mode", render_mode, Literal["rgb_array", "ansi"])
        self.workload: Workload
        if trace is None:
            horizon = PAPER_HORIZON if horizon is None else horizon
            backlog = PAPER_BACKLOG if backlog is None else backlog
            self.cluster = checked_cluster(_capacity(resources, capacity), slots, horizon, backlog)
            self.workload = RandomWorkload(self.cluster, rate, ticks, longest, largest)
        else:
            horizon = LOG_HORIZON if horizon is None else horizon
            self.workload = log = load_trace(as_trace(trace, capacity), horizon)
            self.cluster = checked_cluster(log.capacity, slots, horizon, log.most_jobs if backlog is None else backlog)
        self.render_mode = render_mode
        self._as_image = observation == "image"
        self._idle_counter = self._as_image if idle_counter is None else bool(idle_counter)
        self.action_space = gymnasium.spaces.Discrete(self.cluster.slots + 1)  # type: ignore[assignment]
        if self._as_image:
            self.observation_space = gymnasium.spaces.Box(0, 1, image_shape(self.cluster, self._idle_counter))
        else:
            size = compact_size(self.cluster, self._idle_counter)
            self.observation_space = gymnasium.spaces.Box(0, max(MAX_JOBS, *self.cluster.capacity), (size,))
        self._jobs: JobSets | None = None

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Iterable[Job]] | None = None
    ) -> tuple[Array, dict[str, object]]:
        """Starts an episode on `options["jobs"]`, a list of up to 10,000 `Job`, or on a job set drawn from the seed."""
        super().reset(seed=seed)
        for name in options or ():
            checked("reset option", name, Literal["jobs"])
        given = (options or {}).get("jobs")
        self._jobs = jobs = self.workload.draw(self.np_random, 1) if given is None else jobset_of(self.cluster, given)
        self._state = dynamics.reset(self.cluster, jobs)
        last_arrival = int(jobs.arrival.max(initial=0, where=jobs.arrival != NEVER))
        self._last_tick = last_arrival + int(step_limit(self.cluster, jobs, self.workload.ticks)[0])
        return self._observe(jobs), {"tick": 0}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, object]]:
        jobs = self._current_jobs()
        chosen = np.asarray(action)
        if chosen.size != 1 or chosen.dtype.kind not in "iu" or not 0 <= chosen.item() <= self.cluster.slots:
            raise InputError(f"An action is a whole number from 0 to {self.cluster.slots} (wait), not {action!r}.")
        self._state, reward = dynamics.step(self.cluster, jobs, self._state, chosen.reshape(1))
        tick = int(self._state.tick[0])
        info: dict[str, object] = {"tick": tick}
        terminated = bool(dynamics.finished(jobs, self._state, self.workload.ticks)[0])
        truncated = not terminated and tick >= self._last_tick
        if terminated or truncated:
            info |= self._results(jobs)
        return self._observe(jobs), float(reward[0]) + 0.0, terminated, truncated, info  # + 0.0 turns -0.0 into 0.0

    def heuristic_action(self, name: str, knob: float = TETRIS_KNOB) -> int:
        """What sjf, packer, tetris, hold_back, fcfs, easy or random would do now."""
        view = dynamics.observe(self._current_jobs(), self._state)
        chance = self.np_random.random(1) if name == "random" else np.zeros(1)
        rule = Heuristic(name, knob, self.workload.long, self.cluster.slots).rule
        return int(choose(rule, self.cluster, view, fits_now(view), self._state.slots, chance)[0])

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        draw = rendering.as_pixels if self.render_mode == "rgb_array" else rendering.as_text
        return draw(self.cluster, self._current_jobs(), self._state)

    def _current_jobs(self) -> JobSets:
        if self._jobs is None:
            raise gymnasium.error.ResetNeeded("Call reset() first.")
        return self._jobs

    def _observe(self, jobs: JobSets) -> Array:
        view = dynamics.observe(jobs, self._state)
        if self._as_image:
            return image(self.cluster, view, self._idle_counter)[..., 0]
        return dynamics.compact(jobs, self._state, view, self._idle_counter)[..., 0]

    def _results(self, jobs: JobSets) -> dict[str, object]:
        result, booked = slowdowns_of(jobs, self._state), self._state.start >= 0
        return {
            "mean_slowdown": result.mean_slowdown,
            "dropped": int(result.dropped[0]),
            "unfinished": int(result.unfinished[0]),
            "arrival": jobs.arrival[booked],
            "start": self._state.start[booked],
            "finish": (self._state.start + jobs.duration)[booked],
        }


def _capacity(resources: int | None, capacity: float | Sequence[float] | None) -> tuple[float, ...]:
    capacity = PAPER_CAPACITY if capacity is None else capacity
    if not isinstance(capacity, Sequence | np.ndarray):
        count: int = checked(
            "resources", 2 if resources is None else resources, Annotated[int, Meta(ge=1, le=MAX_RESOURCES)]
        )
        return (capacity,) * count
    if resources not in (None, len(capacity)):
        raise InputError(f"capacity={capacity!r} lists {len(capacity)} resources, but resources={resources!r}.")
    return tuple(capacity)


def scenario_of(env: "Simulator | gymnasium.Env[Array, int]") -> tuple[Cluster, Workload]:
    """The cluster and workload of a DeepRM `Simulator` or environment, which must have room for every job."""
    live = (env if isinstance(env, gymnasium.Env) else env.make()).unwrapped
    if not isinstance(live, DeepRMEnv):
        raise InputError(f"DeepRM needs the environment 'rlspark.deeprm:DeepRM-v0', not {type(live).__name__}.")
    cluster, workload = live.cluster, live.workload
    if cluster.slots + cluster.backlog < workload.most_jobs:
        raise InputError(
            f"With backlog={cluster.backlog}, a scheduler could look better by letting jobs be dropped. "
            f"Set backlog={workload.most_jobs}."
        )
    return cluster, workload
