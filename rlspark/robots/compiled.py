"""A robot on the compiled engine. Importing this module loads llvmlite."""

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from rlspark.core.bullet import import_pybullet
from rlspark.policy.parameters import Array
from rlspark.robots.loading import new_client
from rlspark.robots.robot import Robot
from rlspark.robots.state import RobotState
from rlspark.robots.stock import CONTACT_ERP, StockWorld
from rlspark.robots.worlds import RobotWorlds
from rlspark.sim.bullet.batch import BulletBatch
from rlspark.sim.bullet.driven import Motors, compile_robot
from rlspark.sim.bullet.model import Model
from rlspark.sim.compiler import native_width

MAX_JOINTS = 128
MAX_SHAPES = 256
MAX_PAIRS = 4096
MAX_VERTICES = 100_000
MAX_METRES = 30
MAX_CONTACTS = 128


class _Reading(NamedTuple):
    model: Model
    base_pose: Array


_readings: WeakKeyDictionary[Robot, _Reading] = WeakKeyDictionary()


class CompiledWorlds(RobotWorlds):
    engine = "compiled"

    def __init__(self, robot: Robot, size: int) -> None:
        model, base_pose = _read(robot)
        efforts, kp, kd = (tuple(each.tolist()) for each in (robot.effort_limits, *map(robot.for_joints, ("kp", "kd"))))
        motors = Motors(efforts, None if robot.kp is None else kp, kd)
        self.batch = BulletBatch(*compile_robot(model, motors, native_width()), size)
        super().__init__(robot, size, base_pose)

    def follow(self, state: RobotState) -> None:
        """Takes another engine's positions and velocities, and keeps its own contact points."""
        names = [name for name in vars(state) if name in self.defaults]
        start = {name: getattr(state, name) for name in names if self.robot.description.masses[0] or "joint" in name}
        self.batch.start(np.arange(self.size), self.start_rows(self.size, start), self.batch.layout.point_counts)

    def _start(self, rows: Array, starts: Array) -> Array:
        return self.batch.start(rows, starts)

    def _step(self, commands: Array) -> Array:
        return self.batch.advance(commands)

    def _push(self, rows: Array, velocities: Array) -> None:
        self.batch.add(self.batch.layout.velocities, rows, velocities.astype(np.float32))


def obstacle(robot: Robot) -> str | None:
    model = _read(robot).model
    counts = {
        "joints": (len(model.joints), MAX_JOINTS),
        "shapes": (len(model.shapes), MAX_SHAPES),
        "pairs of shapes that can collide": (len(model.pairs), MAX_PAIRS),
        "vertices": (sum(len(shape.vertices) for shape in model.shapes), MAX_VERTICES),
    }
    for name, (count, limit) in counts.items():
        if count > limit:
            return f"it has {count:,} {name}, and the limit is {limit:,}"
    paired = {number for pair in model.pairs for number in pair}
    for number, shape in enumerate(model.shapes):
        if number in paired and not shape.is_capsule:
            return f"self-collision takes only spheres and capsules, and link {robot.link_names[shape.link]} has others"
        if np.abs(shape.vertices).max() > MAX_METRES:
            return (
                f"link {robot.link_names[shape.link]} reaches over {MAX_METRES} m, as if its mesh were in millimetres"
            )
    return None


def _read(robot: Robot) -> _Reading:
    if robot not in _readings:
        import_pybullet()
        from rlspark.sim.bullet.reading import read_model, read_scene

        with new_client() as client:
            world = StockWorld(robot, client)
            scene = replace(read_scene(world.floor, CONTACT_ERP), substeps=robot.substeps)
            _readings[robot] = _Reading(
                read_model(world.body, scene, robot.self_collision, MAX_CONTACTS), world.base_pose
            )
    return _readings[robot]
