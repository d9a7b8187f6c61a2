"""`Walk`'s argument `terrain`, as a `Terrain` that suits the robot's size."""

from rlspark.errors import InputError
from rlspark.robots.robot import Robot
from rlspark.sim.terrain.settings import SCENE, Terrain
from rlspark.sim.terrain.spelling import terrain_of

# Those of Go2, which `Terrain`'s defaults are for: the height of its hips, and how far its feet are from its centre.
_LENGTH, _FOOTPRINT = 0.27, 0.24


def terrain_for(robot: Robot, given: object, length: float, footprint: float) -> Terrain | None:
    terrain = robot.terrain if given is None else terrain_of(given, **_scaled(length / _LENGTH, footprint / _FOOTPRINT))
    if terrain is None and robot.description.ground.height_fields:
        raise InputError(
            f"The ground of {robot.name} is a height field, and Walk would take it for a flat floor. "
            f"Give terrain={SCENE}, or the robot's file without that scene."
        )
    return terrain


def _scaled(size: float, footprint: float) -> dict[str, object]:
    """Stairs are built for people, so a robot that is large enough for them gets hardly larger ones."""
    usual = Terrain()
    rise = min(size**0.7, size**0.3)
    sizes = {name: getattr(usual, name) * rise for name in ("step_height", "roughness", "block_height", "gap")}
    treads = usual.tread[0] * min(1.3 * size, 1), usual.tread[1] * min(1.3 * size, max(size, 1) ** 0.2)
    return {
        **{name: round(value, 3) for name, value in sizes.items()},
        "tread": tuple(round(each, 3) for each in treads),
        "platform": round(usual.platform * footprint, 2),
    }
