"""What there is to draw of a robot or an environment: its shapes, and where its bodies are now."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from rlspark.envs.simulator import Simulator
from rlspark.robots.robot import Robot
from rlspark.robots.state import RobotState
from rlspark.runs.viewer.shapes import Shape, capsule, collision_shapes, floor_height, merged, visual_shapes
from rlspark.sim.bullet.client import Body, silenced
from rlspark.sim.simulation import Array
from rlspark.tasks.batch import Env
from rlspark.tasks.catalogue import built_in
from rlspark.tasks.env import TaskEnv
from rlspark.tasks.walkers import odometer
from rlspark.tasks.walkers.traced import Walker

_COLLISION_COLOUR = (1.0, 0.45, 0.1, 0.5)
_WALKER_COLOURS = (0.85, 0.6, 0.3, 1.0), (0.3, 0.5, 0.75, 1.0)
_NO_MARKS = np.zeros((0, 3))


class Poses(NamedTuple):
    """A row for each body, in world axes. A quaternion is x, y, z, w. `marks` are points, such as a goal."""

    positions: Array
    orientations: Array
    scales: Array
    marks: Array = _NO_MARKS


class Figure(NamedTuple):
    """Shapes, which stay as they are, and a function that gives their bodies' present poses.

    Attributes:
        framed: The bodies that the first view has to show.
        followed: The body that the view moves with, if the robot can leave its place.
    """

    shapes: list[Shape]
    poses: Callable[[], Poses]
    floor_height: float | None
    framed: Sequence[int]
    followed: int | None
    collision_shapes: Sequence[Shape] = ()
    has_terrain: bool = False


def figure_of(env: Simulator, live: Env) -> Figure | None:
    """None for an environment whose shapes are unknown. It has to have been reset."""
    inner: Any = live.unwrapped
    if isinstance(inner, TaskEnv):
        if inner.task.robot.setup is not None:  # Only PyBullet knows what that has added.
            return None
        return robot_figure(inner.task.robot, lambda: inner.episodes.state, inner.episodes.marked_points)
    if isinstance(getattr(inner, "model", None), mujoco.MjModel) and hasattr(inner, "data"):
        return _mujoco_figure(inner, moves=odometer.walks(live))
    return _walker_figure(inner) if built_in(env.spec, env.kwargs) else None


def robot_figure(robot: Robot, state: Callable[[], RobotState], marks: Callable[[], Array] | None = None) -> Figure:
    """It is posed from the state alone, so it serves both simulators."""
    description = robot.describe_visuals()
    model, links = description.model, list(description.links)
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_kinematics(model, data)

    def poses() -> Poses:
        now = state()
        positions, orientations, scales, _ = _poses_in(data)
        positions[links], orientations[links] = now.link_positions[0], now.link_orientations[0]
        for body, each in zip(description.object_bodies, now.objects.values(), strict=True):
            positions[body], orientations[body] = each.position[0], each.orientation[0]
            scales[body] = each.size_scale[0]
        return Poses(positions, orientations, scales, marks() if marks else _NO_MARKS)

    moves = model.body_jntnum[links[0]] > 0
    with_objects = links + description.object_bodies
    return Figure(
        shapes=visual_shapes(model),
        poses=poses,
        floor_height=floor_height(model),
        framed=links if moves else with_objects,
        followed=links[0] if moves else None,
        collision_shapes=collision_shapes(model, with_objects, _COLLISION_COLOUR),
        has_terrain=description.has_terrain,
    )


def _mujoco_figure(env: Any, moves: bool) -> Figure:
    return Figure(
        shapes=visual_shapes(env.model),
        poses=lambda: _poses_in(env.data),
        floor_height=floor_height(env.model),
        framed=range(1, env.model.nbody),
        followed=1 if moves else None,
    )


def _poses_in(data: mujoco.MjData) -> Poses:
    return Poses(data.xpos.copy(), np.roll(data.xquat, -1, axis=1), np.ones(len(data.xpos)))


def _walker_figure(env: Any) -> Figure:
    """PyBullet's walkers are made of spheres and capsules."""
    with silenced():
        walker = Walker.read(env)
    body, links = Body(env.physicsClientId, *env.robot.objects), range(len(walker.model.links))

    def poses() -> Poses:
        states = [body.getLinkState(link - 1, computeForwardKinematics=1)[:2] for link in links[1:]]
        positions, orientations = zip(body.getBasePositionAndOrientation(), *states, strict=True)
        return Poses(np.array(positions), np.array(orientations), np.ones(len(links)))

    shapes = []
    for each in walker.model.shapes:
        vertices, faces = capsule(np.array(each.vertices[0]), np.array(each.vertices[-1]), each.radius)
        shapes.append(Shape(each.link, vertices, faces, _WALKER_COLOURS[each.link in walker.feet], is_smooth=True))
    return Figure(merged(shapes), poses, floor_height=0.0, framed=links, followed=walker.torso)
