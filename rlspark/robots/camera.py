"""Pictures of a robot's worlds, with no display."""

from typing import Annotated, Any

import mujoco
import numpy as np
from msgspec import Meta
from PIL import Image

from rlspark.errors import InputError, unknown_name
from rlspark.robots.model import RobotModel
from rlspark.robots.rendering import Renderer
from rlspark.robots.state import RobotState
from rlspark.settings import checked
from rlspark.sim.mujoco.stock import StockMujoco
from rlspark.sim.objects import Resizer, place_objects
from rlspark.sim.simulation import Array, Simulation

_Pixels = Annotated[int, Meta(ge=1, le=4096)]
_AZIMUTH, _ELEVATION = 115, -15
# The shares of the way from the robot to the camera at which a terrain may hide it.
_LINE_OF_SIGHT = np.linspace(0.25, 1, 150)


class Camera:
    """MuJoCo draws every engine's worlds. Only what a `setup` has added is drawn by PyBullet."""

    def __init__(self, robot: RobotModel, simulation: Simulation) -> None:
        self._robot, self._simulation = robot, simulation
        self._description = robot.describe_visuals()
        self._data = mujoco.MjData(self._description.model)
        mujoco.mj_resetDataKeyframe(self._description.model, self._data, 0)
        self._resizer = Resizer(self._description.model, self._description.objects)
        self._view = self._side_view()
        self._above_base = self._view.lookat[2] - self._data.xpos[self._description.links[0], 2]
        self._renderers: dict[tuple[int, int], Renderer] = {}

    def picture(self, state: RobotState, row: int, camera: str | None, size: tuple[int, int], marks: Array) -> Array:
        size = checked("size", size, tuple[_Pixels, _Pixels])
        if self._robot.setup is not None:
            return self._pybullet_picture(row, camera, size)
        view = self._view if camera is None else self._named_view(camera)
        self._pose(state, row)
        if size not in self._renderers:
            self._renderers[size] = Renderer(self._description.model, *size)
        return self._renderers[size].draw(self._data, view, marks)

    def close(self) -> None:
        while self._renderers:
            self._renderers.popitem()[1].close()

    def _pybullet_picture(self, row: int, camera: str | None, size: tuple[int, int]) -> Array:
        if camera is not None:
            raise InputError(f"{self._robot.name} has a setup, so PyBullet draws it, and only from the side.")
        simulation: Any = self._simulation
        return np.asarray(Image.fromarray(simulation.picture(row, self._description)).resize(size))

    def _pose(self, state: RobotState, row: int) -> None:
        description, model, data = self._description, self._description.model, self._data
        if isinstance(self._simulation, StockMujoco):  # which also knows how ball joints are turned
            data.qpos[:] = self._simulation.data(row).qpos
        place_objects(model, description.objects, state.object_motions[row], data.qpos, data.qvel)
        self._resizer.resize(np.array([each.size_scale[row] for each in state.objects.values()]))
        data.qpos[model.jnt_qposadr[list(description.joints)]] = state.joint_positions[row]
        if (joint := description.free_joint) is not None:
            pose = *state.base_position[row], *np.roll(state.base_orientation[row], 1)
            data.qpos[model.jnt_qposadr[joint] :][:7] = pose
        self._place_shapes()
        if model.body_jntnum[description.links[0]]:
            self._view.lookat[:2] = state.base_position[row, :2]
            if description.has_terrain:
                self._look_over_terrain(state, row)

    def _look_over_terrain(self, state: RobotState, row: int) -> None:
        """Rises and falls with the robot, and looks down steeply enough to clear the ground between the two."""
        view, azimuth = self._view, np.radians(_AZIMUTH)
        view.lookat[2] = state.base_position[row, 2] + self._above_base
        distances = view.distance * _LINE_OF_SIGHT
        ground = state.ground_at(
            view.lookat[0] - distances * np.cos(azimuth), view.lookat[1] - distances * np.sin(azimuth)
        )
        horizon = np.degrees(np.arctan2(ground - view.lookat[2], distances).max())
        view.elevation = max(_ELEVATION - max(horizon, 0), -89)

    def _place_shapes(self) -> None:
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight, mujoco.mj_flex, mujoco.mj_tendon):
            stage(self._description.model, self._data)

    def _side_view(self) -> mujoco.MjvCamera:
        """From far enough to show the whole robot at its start, with room to move."""
        model, data, links = self._description.model, self._data, list(self._description.links)
        if self._description.free_joint is None:  # A robot that stays in its place is shown with what it handles.
            links += self._description.object_bodies
        self._place_shapes()
        geoms = np.isin(model.geom_bodyid, links) & (model.body_weldid[model.geom_bodyid] > 0)  # not a long rail
        centres, radii = data.geom_xpos[geoms], model.geom_rbound[geoms, None]
        corners = np.vstack([centres - radii, centres + radii, data.xpos[links]])
        lowest, highest = corners.min(axis=0), corners.max(axis=0)
        view = mujoco.MjvCamera()
        view.lookat, view.distance = (lowest + highest) / 2, 1.6 * np.linalg.norm(highest - lowest) or 1
        view.azimuth, view.elevation = _AZIMUTH, _ELEVATION
        return view

    def _named_view(self, name: str) -> mujoco.MjvCamera:
        model = self._description.model
        names = [model.camera(number).name for number in range(model.ncam)]
        if not names:
            raise InputError(f"{self._robot.name} has no <camera>. Leave camera out for a view from the side.")
        if name not in names:
            raise unknown_name(f"camera of {self._robot.name}", name, names)
        view = mujoco.MjvCamera()
        view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, names.index(name)
        return view
