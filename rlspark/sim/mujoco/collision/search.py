"""Finds all of a substep's contacts."""

from typing import NamedTuple

from rlspark.sim.compiler import Memory, Vector
from rlspark.sim.mujoco.body_contacts import BodyContacts
from rlspark.sim.mujoco.collision.between import body_contacts
from rlspark.sim.mujoco.collision.floor import floor_contacts
from rlspark.sim.mujoco.collision.groups import Groups
from rlspark.sim.mujoco.collision.pairs import HEIGHT_FIELD, Pair, is_on_ground
from rlspark.sim.mujoco.collision.shapes import Shapes
from rlspark.sim.mujoco.floor_contacts import FloorContacts
from rlspark.sim.mujoco.kinematics import Kinematics
from rlspark.sim.mujoco.parameters import Parameters
from rlspark.sim.terrain.ground import Ground


class Contacts(NamedTuple):
    floor: list[FloorContacts]
    between: list[BodyContacts]


def find_contacts(
    kinematics: Kinematics, pairs: list[Pair], ground: Ground, origin: Vector, parameters: Parameters, gaps: Memory
) -> Contacts:
    """Positions are measured from `origin`, which should be near the robot."""
    if not pairs:
        return Contacts([], [])
    model, has_shape = kinematics.model, kinematics.model.geom_type > HEIGHT_FIELD
    shapes = Shapes(kinematics, (geom for pair in pairs for geom in pair.geoms if has_shape[geom]), origin, parameters)
    friction = parameters.memory["friction"][0]
    on_floor = [pair for pair in pairs if is_on_ground(ground, pair)]
    others = [pair for pair in pairs if not is_on_ground(ground, pair)]
    return Contacts(
        floor=floor_contacts(kinematics, shapes, on_floor, ground, friction) if on_floor else [],
        between=body_contacts(kinematics, shapes, Groups(model, others, friction), gaps) if others else [],
    )
