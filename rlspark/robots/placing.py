"""The keyword `objects` of a reset: how each object starts, by its name."""

from collections.abc import Mapping
from functools import cached_property

import mujoco
import numpy as np

from rlspark.errors import InputError, unknown_name
from rlspark.robots.given import finite, fitted, normalise, positive
from rlspark.robots.model import RobotModel
from rlspark.sim.objects import SceneObject, motions_of
from rlspark.sim.outlines import height_under, lowest_point
from rlspark.sim.simulation import Array, ObjectMotion

_SCALES = ("mass_scale", "size_scale")
_EXAMPLE = '{"cube": {"position": (0.5, 0)}}'


class Placer:
    """`data` has the scene at its start."""

    def __init__(self, robot: RobotModel, data: mujoco.MjData) -> None:
        self._robot, self._objects = robot, robot.description.objects
        self._names = [each.name for each in self._objects]
        self._model, self._start = robot.description.model, data

    @cached_property
    def _scratch(self) -> mujoco.MjData:
        """Most robots have no objects, and never need it."""
        return mujoco.MjData(self._model)

    def place(self, given: object, columns: Mapping[str, Array]) -> None:
        """Writes into the columns of the poses and the variations."""
        if not isinstance(given, Mapping) or not all(isinstance(each, Mapping) for each in given.values()):
            raise InputError(f"objects must have a dict for each object, as in {_EXAMPLE}, not {given!r}.")
        for name in given.keys() - self._names:
            raise unknown_name(f"object of {self._robot.name}", str(name), self._names)
        moved = [each.body for each in self._objects if "position" in given.get(each.name, ())]
        for place, (each, motion) in enumerate(motions_of(self._objects, columns["object_motions"])):
            if each.name in given:
                scales = {scale: columns[f"object_{scale}"][:, place : place + 1] for scale in _SCALES}
                self._place(each, given[each.name], motion._asdict() | scales, moved)

    def _place(
        self, each: SceneObject, given: Mapping[str, object], columns: dict[str, Array], moved: list[int]
    ) -> None:
        has_height = False
        for key, values in given.items():
            if key not in columns:
                raise unknown_name(f"key of the object {each.name}", str(key), columns)
            title, column = f"The {key} of {each.name}", columns[key]
            array = self._checked(each, key, title, finite(title, values))
            if key == "position":
                has_height = array.shape[-1:] != (2,)
                column = column if has_height else column[:, :2]
            column[:] = fitted(title, array, *column.shape)
        normalise(f"The orientation of {each.name}", columns["orientation"])
        if not has_height and each.free_joint is not None and given.keys() & {"position", "orientation", "size_scale"}:
            undersides = self._undersides(each, columns["position"], moved)
            depths = self._depths(each, columns["orientation"]) * columns["size_scale"][:, 0]
            columns["position"][:, 2] = np.round(undersides + depths, 6)

    def _undersides(self, each: SceneObject, positions: Array, moved: list[int]) -> Array:
        """One that is moved stands on what stays there. The underside of any other is where it was."""
        usual, ignored = lowest_point(self._model, self._start, each.body), [*self._robot.description.links, *moved]
        if each.body not in moved:
            return np.full(len(positions), usual)
        heights = [height_under(self._model, self._start, ignored, position[:2]) for position in positions]
        return np.array([usual if height is None else height for height in heights])

    def _depths(self, each: SceneObject, orientations: Array) -> Array:
        """How far it reaches below its origin, at its usual size."""
        address, depths = self._model.jnt_qposadr[each.free_joint], []
        for orientation in orientations:
            self._scratch.qpos[address : address + 7] = 0, 0, 0, *np.roll(orientation, 1)
            mujoco.mj_kinematics(self._model, self._scratch)
            depths.append(-lowest_point(self._model, self._scratch, each.body))
        return np.array(depths)

    def _checked(self, each: SceneObject, key: str, title: str, array: Array) -> Array:
        if key in ObjectMotion._fields[:4] and each.free_joint is None:
            raise InputError(f"{each.name} is not free, so a reset cannot set its {key}.")
        if key.startswith("joint_") and not each.joints:
            raise InputError(f"{each.name} has no hinge or slide, so a reset cannot set its {key}.")
        if key == "size_scale" and (array != 1).any():
            cause = "PyBullet cannot change a shape" if self._robot.simulator == "pybullet" else each.why_not_resized
            if cause:
                raise InputError(f"The size of {each.name} cannot vary, because {cause}. Leave it at 1.")
        return positive(title, array) if key in _SCALES else np.asarray(array)
