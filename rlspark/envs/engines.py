"""Chooses the engine that steps a simulator. Importing an engine's module here registers it."""

import logging

import rlspark.envs.bullet.compiled
import rlspark.envs.bullet.robots
import rlspark.envs.guarded_tasks
import rlspark.envs.tasks
import rlspark.envs.vector  # noqa: F401
from rlspark.envs.bullet.stock import WALKERS, unmodified_walker
from rlspark.envs.simulator import Simulator
from rlspark.envs.worlds import ENGINES, Worlds
from rlspark.errors import InputError

log = logging.getLogger(__name__)

_TITLES = {"mujoco": "MuJoCo", "pybullet": "PyBullet"}


def with_engine(simulator: Simulator, wanted: str) -> Simulator:
    """The simulator on the "compiled" or the "stock" engine. "auto" compiles what it can, and says which it chose."""
    reason = None if wanted == "stock" else _why_not_compiled(simulator)
    if wanted == "compiled" and reason:
        raise InputError(f'{simulator.name} cannot run on the compiled engine: {reason}. Use engine="stock".')
    if wanted == "auto" and (simulator.task or unmodified_walker(simulator.spec, {})):
        real = _TITLES[simulator.task.simulator if simulator.task else "pybullet"]
        if reason:
            log.warning("%s trains in %s, which is far slower, because %s.", simulator.name, real, reason)
        else:
            log.info("%s trains on the compiled engine, and is scored in %s.", simulator.name, real)
    return simulator.with_stepping(engine="stock" if wanted == "stock" or reason else "compiled")


def with_guards(simulator: Simulator) -> Simulator:
    """The simulator, isolated if its `on_env_error` or `step_timeout` needs that."""
    stepping = simulator.stepping
    # A compiled task's engine has a process for its whole batch, and a compiled walker runs no code that could hang.
    if not stepping.wants_isolation or stepping.engine == "compiled":
        return simulator
    # A process for each world would undo a vector's batching, so only a timeout is worth that.
    return (
        simulator if stepping.step_timeout is None and simulator.vector_size else simulator.with_stepping(isolate=True)
    )


def engine_for(simulator: Simulator) -> type[Worlds]:
    accepting = (engine for engine in ENGINES.values() if engine.accepts(simulator))
    return max(accepting, key=lambda engine: engine.priority)


def make_worlds(simulator: Simulator, size: int) -> Worlds:
    """A new batch, for the caller to close."""
    worlds = engine_for(simulator)(simulator)
    worlds.resize(size)
    return worlds


def _why_not_compiled(simulator: Simulator) -> str | None:
    if not (simulator.task or unmodified_walker(simulator.spec, simulator.kwargs)):
        walkers = f"PyBullet's {', '.join(WALKERS)} with no argument other than a time limit"
        return f"only a RobotTask and {walkers} compile, with no wrapper"
    if simulator.stepping.isolate:
        return "its worlds are isolated"
    if simulator.task:
        return simulator.task.why_not_compiled
    try:
        import rlspark.sim.compiler  # noqa: F401
    except (ImportError, OSError) as error:
        return f"llvmlite cannot be loaded ({error})"
    return None
