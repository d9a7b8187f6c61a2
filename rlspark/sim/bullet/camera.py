"""Draws a PyBullet world. Visual shapes are slow to load, so only the camera's own copy of the world has them."""

import os

import numpy as np

from rlspark.sim.bullet.client import Body, import_pybullet, silenced
from rlspark.sim.bullet.world import Blueprint, Setup, World
from rlspark.sim.description import Description
from rlspark.sim.simulation import Array

_WIDTH, _HEIGHT = 480, 360


class Camera:
    """It follows a base that moves, at the height at which that starts."""

    def __init__(self, description: Description, setup: Setup | None) -> None:
        import pybullet_data

        self._pybullet = pybullet = import_pybullet()
        blueprint = Blueprint(description, solver_iterations=1, visual=True)
        try:
            self._copy = World(blueprint, setup)
        finally:
            blueprint.close()
        client, robot = self._copy.client, self._copy.bodies[0]
        self._bodies = _bodies(client)
        self._copy.floor.changeVisualShape(-1, rgbaColor=(0, 0, 0, 0))
        with silenced():
            chequered = os.path.join(pybullet_data.getDataPath(), "plane.urdf")
            pybullet.loadURDF(
                chequered, (0, 0, blueprint.scene.floor_height), globalScaling=0.5, physicsClientId=client
            )
        self._base = blueprint.bodies[description.links[0]].link
        start = self._base_position()
        corners = np.array([robot.getAABB(link) for link in range(self._base, robot.getNumJoints())])
        reach = np.linalg.norm(corners - start, axis=-1).max()
        is_mobile = description.model.body_jntnum[description.links[0]] > 0
        self._height, self._distance = (0.8 * start[2], 3 * reach) if is_mobile else (start[2] + reach / 2, 2.5 * reach)

    def picture(self, world: World) -> Array:
        """RGB pixels, as [height, width, 3]."""
        pybullet = self._pybullet
        for body, shown in zip(_bodies(world.client), self._bodies, strict=False):
            shown.resetBasePositionAndOrientation(*body.getBasePositionAndOrientation())
            for link in range(min(body.getNumJoints(), shown.getNumJoints())):
                if position := body.getJointStateMultiDof(link)[0]:
                    shown.resetJointStateMultiDof(link, position)
        centre = *self._base_position()[:2], self._height
        view = pybullet.computeViewMatrixFromYawPitchRoll(centre, self._distance, 25, -15, 0, 2)
        projection = pybullet.computeProjectionMatrixFOV(50, _WIDTH / _HEIGHT, 0.02, 100)
        pixels = pybullet.getCameraImage(_WIDTH, _HEIGHT, view, projection, physicsClientId=self._copy.client)[2]
        return np.array(pixels, np.uint8).reshape(_HEIGHT, _WIDTH, 4)[..., :3]

    def close(self) -> None:
        self._copy.close()

    def _base_position(self) -> Array:
        robot = self._copy.bodies[0]
        if self._base < 0:
            return np.array(robot.getBasePositionAndOrientation()[0])
        return np.array(robot.getLinkState(self._base, computeForwardKinematics=1)[0])


def _bodies(client: int) -> list[Body]:
    pybullet = import_pybullet()
    return [Body(client, pybullet.getBodyUniqueId(number, client)) for number in range(pybullet.getNumBodies(client))]
