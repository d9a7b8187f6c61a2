"""The numbers of a model that differ from world to world."""

import numpy as np

from rlspark.sim.compiler import Buffer, Memory, Scalar, Vector, vector
from rlspark.sim.description import Description
from rlspark.sim.mujoco.model import driven_joints, known
from rlspark.sim.simulation import Variation


class Parameters:
    """Each is loaded where it is used, since to hold them all would only spill registers."""

    def __init__(self, description: Description, worlds: Buffer) -> None:
        self._model = model = description.model
        parts = [worlds.reserve(width) for width in Variation.widths(description.sizes)]
        self.memory: dict[str, Memory] = dict(zip(Variation._fields, parts, strict=True))
        self._links = {body: link for link, body in enumerate(description.links)}
        self._joints = {int(model.jnt_dofadr[joint]): number for number, joint in enumerate(description.joints)}
        self._objects = {body: place for place, body in enumerate(description.object_bodies)}
        self._resized = [each.body for each in description.objects if not each.why_not_resized]

    def mass_scale(self, body: int) -> Scalar:
        if body in self._objects:
            return self.memory["object_mass_scale"][self._objects[body]]
        return self.memory["mass_scale"][self._links[body]] if body in self._links else 1.0

    def size_scale(self, body: int) -> Scalar:
        return self.memory["object_size_scale"][self._objects[body]] if body in self._resized else 1.0

    def centre(self, body: int) -> Vector:
        centre = known(self._model.body_ipos[body]) * self.size_scale(body)
        if body in self._links:
            centre += vector(*(self.memory["com_offset"][3 * self._links[body] + axis] for axis in range(3)))
        return np.asarray(centre)

    def armature(self, dof: int) -> Scalar:
        own = self._scaled("armature_scale", dof, self._model.dof_armature)
        return own + self._through_gears(dof, self._model.actuator_armature)

    def damping(self, dof: int) -> Scalar:
        own = self._scaled("damping_scale", dof, self._model.dof_damping)
        return own + self._through_gears(dof, self._model.actuator_damping)

    def friction_loss(self, dof: int) -> Scalar:
        return self._scaled("joint_friction_scale", dof, self._model.dof_frictionloss)

    def _scaled(self, name: str, dof: int, nominal: Vector) -> Scalar:
        return float(nominal[dof]) * (self.memory[name][self._joints[dof]] if dof in self._joints else 1.0)

    def _through_gears(self, dof: int, amounts: Vector) -> float:
        """What the actuators of a joint add to it."""
        model = self._model
        is_own = driven_joints(model) == model.dof_jntid[dof]
        return float((amounts * model.actuator_gear[:, 0] ** 2)[is_own].sum())
