"""The four engines: MuJoCo and PyBullet, each itself or compiled. Each is imported only when it is used."""

from typing import TYPE_CHECKING

from rlspark.sim.bullet.client import require_installed
from rlspark.sim.simulation import Simulation

if TYPE_CHECKING:
    from rlspark.robots.robot import Robot

PYBULLET_SWEEPS = 50


def title(robot: "Robot") -> str:
    return "PyBullet" if robot.simulator == "pybullet" else "MuJoCo"


def make_simulation(robot: "Robot", size: int, engine: str) -> Simulation:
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


def why_not_simulated(robot: "Robot") -> str | None:
    """MuJoCo simulates whatever it has read."""
    if robot.simulator == "mujoco":
        return None
    require_installed()
    from rlspark.sim.bullet import support

    return support.why_not_simulated(robot.description)


def why_not_compiled(robot: "Robot") -> str | None:
    if robot.setup is not None:
        return "its setup may add other bodies, terrain or closed loops"
    if not robot.description.model.nv:
        return "nothing in it can move"
    try:
        import rlspark.sim.compiler  # noqa: F401
    except (ImportError, OSError) as error:
        return f"llvmlite cannot be loaded ({error})"
    if robot.simulator == "mujoco":
        from rlspark.sim.mujoco import support as mujoco_support

        return mujoco_support.why_not_compiled(robot.description)
    from rlspark.sim.bullet import support

    return support.why_not_compiled(robot.description)


def approximations(robot: "Robot") -> list[str]:
    """Where the compiled engine knowingly departs from the simulator."""
    from rlspark.sim.mujoco import support

    return support.approximations(robot.description) if robot.simulator == "mujoco" else []
