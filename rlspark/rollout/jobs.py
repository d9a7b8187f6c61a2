"""Sends the jobs of whole episodes to the workers, and gathers their results in order."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from rlspark.errors import TaskFailedError
from rlspark.runtime.awaiting import cancelled_on_error
from rlspark.runtime.current import Tasks
from rlspark.runtime.inline import InlineContext

Shared = TypeVar("Shared")
Job = TypeVar("Job")
Result = TypeVar("Result")

JOBS_IN_FLIGHT = 1024


def run_jobs(
    rl: Tasks,
    function: Callable[[Shared, Job], Result],
    shared: Shared,
    jobs: Iterable[Job],
    on_crash: Callable[[Job, TaskFailedError], Result] | None = None,
) -> list[Result]:
    """`function(shared, job)` for each job, as a task. An error or an interrupt cancels those that are left.

    Args:
        shared: Travels to each node once.
        on_crash: Gives the result of a job that keeps crashing its worker. Without it, that is an error.
    """
    # Where `submit` itself runs a job, a failure should end the call before the next job starts.
    window = 1 if isinstance(rl, InlineContext) else JOBS_IN_FLIGHT
    # To know which job crashed, each has to be awaited alone.
    taken_at_once = 1 if on_crash else JOBS_IN_FLIGHT // 2
    handle = rl.put(shared)
    results: list[Result] = []
    in_flight: list[Job] = []
    with cancelled_on_error(rl, []) as futures:

        def take_oldest() -> None:
            try:
                results.extend(rl.sync(futures[:taken_at_once]))
            except TaskFailedError as crash:
                if on_crash is None:
                    raise
                results.append(on_crash(in_flight[0], crash))
            del futures[:taken_at_once], in_flight[:taken_at_once]

        for job in jobs:
            in_flight.append(job)
            futures.append(rl.submit(function, handle, job))
            if len(futures) >= window:
                take_oldest()
        while futures:
            take_oldest()
    return results
