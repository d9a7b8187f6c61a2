"""Chooses the kind of batch that steps a simulator's worlds in training."""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rlspark.envs.guard import Guard
from rlspark.envs.gymnasium_batch import GymnasiumBatch
from rlspark.envs.isolation import IsolatedBatch
from rlspark.envs.retries import RetryingBatch
from rlspark.envs.simulator import Simulator
from rlspark.envs.tasks import TaskBatch
from rlspark.envs.vector import VectorBatch
from rlspark.robots.engines import TITLES, choose_engine, why_no_compiler
from rlspark.tasks.batch import CompiledBatch, EnvBatch, Recovery
from rlspark.tasks.catalogue import WHAT_COMPILES, built_in

log = logging.getLogger(__name__)


class Engine(NamedTuple):
    """How to build a simulator's batch, and what the driver needs to know of it without one. See `EnvBatch`."""

    build: Callable[[Simulator], EnvBatch]
    block: int = 1
    recovery: Recovery = "replay"

    def open(self, simulator: Simulator) -> Guard:
        """A guarded batch with no worlds yet, for the caller to close."""
        return Guard(self.build(simulator), simulator)


def engine_for(simulator: Simulator, apart: bool = False) -> Engine:
    """With `apart`, its worlds can start and stop apart. Each then has a whole vector environment to itself."""
    if simulator.stepping.isolate:
        return Engine(GymnasiumBatch)
    if simulator.vector_size:
        return Engine(GymnasiumBatch) if apart else Engine(VectorBatch, simulator.vector_size, VectorBatch.recovery)
    if simulator.stepping.engine == "compiled":
        return Engine(_task_batch if simulator.task else _built_in_batch, CompiledBatch.block, CompiledBatch.recovery)
    return Engine(_built_in_batch if built_in(simulator.spec, simulator.kwargs) else GymnasiumBatch)


def make_batch(simulator: Simulator, size: int) -> EnvBatch:
    """A new batch, for the caller to close."""
    batch = engine_for(simulator).build(simulator)
    batch.resize(size)
    return batch


def with_engine(simulator: Simulator, wanted: str) -> Simulator:
    """The simulator on the "compiled" or the "stock" engine. "auto" compiles what it can, and says which it chose."""
    if wanted == "stock":
        return simulator.with_stepping(engine="stock")
    task = simulator.task or built_in(simulator.spec, {})
    real = task.simulator if task else None
    engine = choose_engine(simulator.name, wanted, _why_not_compiled(simulator), real)
    if real and (wanted, engine) == ("auto", "compiled"):
        log.info("%s trains on the compiled engine, and is scored in %s.", simulator.name, TITLES[real])
    return simulator.with_stepping(engine=engine)


def with_guards(simulator: Simulator) -> Simulator:
    """The simulator, isolated if its `on_env_error` or `step_timeout` needs that."""
    stepping = simulator.stepping
    # A compiled task has a process for its whole batch, and a built-in one runs no code that could hang.
    if not stepping.wants_isolation or stepping.engine == "compiled":
        return simulator
    # A process for each world would undo a vector's batching, so only a timeout is worth that.
    if simulator.vector_size and stepping.step_timeout is None:
        return simulator
    return simulator.with_stepping(isolate=True)


def _task_batch(simulator: Simulator) -> EnvBatch:
    stepping = simulator.stepping
    build = partial(TaskBatch, simulator)
    batch = (
        IsolatedBatch(TaskBatch, build, simulator.name, stepping.step_timeout) if stepping.guards_a_process else build()
    )
    return RetryingBatch(batch, simulator.observations, stepping.max_env_errors) if stepping.survives_errors else batch


def _built_in_batch(simulator: Simulator) -> EnvBatch:
    task = built_in(simulator.spec, simulator.kwargs)
    assert task is not None
    build = task.compiled if simulator.stepping.engine == "compiled" else task.stock
    return build(simulator.make)


def _why_not_compiled(simulator: Simulator) -> str | None:
    if not (simulator.task or built_in(simulator.spec, simulator.kwargs)):
        return f"only a RobotTask and {WHAT_COMPILES} compile, with no wrapper"
    if simulator.stepping.isolate:
        return "its worlds are isolated"
    return simulator.task.why_not_compiled if simulator.task else why_no_compiler()
