"""All that one substep hands to the next."""

import math
from typing import NamedTuple

from rlspark.sim.bullet.model import Model
from rlspark.sim.compiler import Buffer, Scalar, Vector, vector

MANIFOLD_POINTS = 4


class Scales(NamedTuple):
    """How a world differs from its model. A link's scale multiplies its mass and its inertia."""

    masses: Vector
    floor_friction: Scalar
    armatures: Vector
    joint_frictions: Vector

    @classmethod
    def none(cls, model: Model) -> "Scales":
        for_joints = vector(*[1.0] * len(model.joints))
        return cls(vector(*[1.0] * len(model.links)), 1.0, for_joints, for_joints)


class State:
    """Where a world's state lies in a buffer.

    There is a contact manifold for each shape against the floor, and then one for each of the model's pairs.
    """

    def __init__(self, model: Model, buffer: Buffer) -> None:
        manifolds = len(model.shapes) + len(model.pairs)
        self.max_contacts = int(min(model.max_contacts or math.inf, MANIFOLD_POINTS * manifolds))
        self.base_position = buffer.reserve(3 if model.floating else 0)
        self.base_orientation = buffer.reserve(4 if model.floating else 0)
        self.joint_positions = buffer.reserve(len(model.joints))
        self.velocities = buffer.reserve(len(model.dof_links))
        """One for each degree of freedom. Those of the base are in world axes."""
        self.point_counts = buffer.reserve(1, manifolds)
        self.points = buffer.reserve(9 if model.pairs else 5, MANIFOLD_POINTS * manifolds)
        """See `collision` for the columns. Rows past a manifold's count mean nothing."""
