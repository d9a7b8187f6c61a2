"""The four engines: MuJoCo and PyBullet, each itself or compiled. Each is imported only when it is used."""

import logging
from functools import lru_cache

from rlspark.errors import InputError
from rlspark.robots.model import RobotModel
from rlspark.sim.bullet.client import require_installed
from rlspark.sim.simulation import Simulation
from rlspark.sim.terrain.ground import Ground
from rlspark.sim.terrain.scanner import RayScanner, Scanner

log = logging.getLogger(__name__)

PYBULLET_SWEEPS = 50
TITLES = {"mujoco": "MuJoCo", "pybullet": "PyBullet"}


def choose_engine(name: str, wanted: str, why_not_compiled: str | None, simulator: str | None) -> str:
    """Gives "compiled" or "stock" to a robot or an environment that wants "auto" or "compiled".

    `simulator` is None for an environment that nobody would expect to compile, which gets no warning.
    """
    if not why_not_compiled:
        return "compiled"
    if wanted == "compiled":
        raise InputError(f'{name} cannot run on the compiled engine: {why_not_compiled}. Use engine="stock".')
    if simulator:
        log.warning("%s runs in %s itself, which is far slower, because %s.", name, TITLES[simulator], why_not_compiled)
    return "stock"


def title(robot: RobotModel) -> str:
    return TITLES[robot.simulator or "mujoco"]


def why_no_compiler() -> str | None:
    try:
        import rlspark.sim.compiler  # noqa: F401
    except (ImportError, OSError) as error:
        return f"llvmlite cannot be loaded ({error})"
    return None


def make_simulation(robot: RobotModel, size: int, engine: str) -> Simulation:
    description, sweeps = robot.description, robot.solver_iterations or PYBULLET_SWEEPS
    match robot.simulator, engine:
        case "mujoco", "stock":
            from rlspark.sim.mujoco.stock import StockMujoco

            return StockMujoco(description, size)
        case "mujoco", _:
            from rlspark.sim.mujoco.compiled import CompiledMujoco

            return CompiledMujoco(description, size)
        case _, "stock":
            from rlspark.sim.bullet.stock import StockBullet

            return StockBullet(description, size, sweeps, robot.setup)
        case _:
            from rlspark.sim.bullet.compiled import CompiledBullet

            return CompiledBullet(description, size, sweeps)


def make_scanner(robot: RobotModel) -> Scanner | None:
    """None for a robot with no terrain. All of its worlds in a process share one, on any engine."""
    return _scanner(robot.description.ground) if robot.description.has_terrain else None


@lru_cache(maxsize=4)
def _scanner(ground: Ground) -> Scanner:
    if why_no_compiler():
        return RayScanner(ground)
    from rlspark.sim.terrain.compiled_scanner import CompiledScanner

    return CompiledScanner(ground)


def why_not_simulated(robot: RobotModel) -> str | None:
    """MuJoCo simulates whatever it has read."""
    if robot.simulator == "mujoco":
        return None
    require_installed()
    from rlspark.sim.bullet import support

    return support.why_not_simulated(robot.description)


def why_not_compiled(robot: RobotModel) -> str | None:
    if robot.setup is not None:
        return "its setup may add other bodies, terrain or closed loops"
    if not robot.description.model.nv:
        return "nothing in it can move"
    if reason := why_no_compiler():
        return reason
    if robot.simulator == "mujoco":
        from rlspark.sim.mujoco import support as mujoco_support

        return mujoco_support.why_not_compiled(robot.description)
    from rlspark.sim.bullet import support

    return support.why_not_compiled(robot.description)


def approximations(robot: RobotModel) -> list[str]:
    """Where the compiled engine knowingly departs from the simulator."""
    from rlspark.sim.mujoco import support

    return support.approximations(robot.description) if robot.simulator == "mujoco" else []
