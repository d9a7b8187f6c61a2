"""Where on a terrain each episode starts, and a level for each world that follows its results (Rudin et al., 2021)."""

import math
from collections.abc import Mapping
from functools import lru_cache
from itertools import product
from typing import Annotated

import mujoco
import numpy as np
from msgspec import Meta

from rlspark.errors import InputError, unknown_name
from rlspark.robots.engines import make_scanner
from rlspark.robots.robot import Robot
from rlspark.robots.state import RobotState
from rlspark.settings import checked
from rlspark.sim.mujoco.collision.hulls import mesh_vertices
from rlspark.sim.simulation import Array
from rlspark.sim.terrain.settings import FLAT, KINDS, SCENE, Terrain
from rlspark.sim.terrain.tiles import FLAT_HALF_METRES, Tiles
from rlspark.tasks.batch import TRAINING_EPISODE
from rlspark.tasks.randomness import Random

# The key of a reset's options that holds the kind and the level fixed.
OPTION = "terrain"
# The keys that each step's `info` gets: a place in `KINDS`, the level, and its metres or degrees.
KIND, LEVEL, SIZE = "terrain_kind", "terrain_level", "terrain_size"

_FIRST_LEVELS = 0.3
_STRAY = 0.15
"""How far from the centre of its platform a robot may start, as a share of the side."""
_SITES_ALONG_A_SIDE = 64
_EVERYWHERE = np.array([[-np.inf, -np.inf], [np.inf, np.inf]])


class Levels:
    """An episode is over, and a success, once its robot has crossed the course of its tile.

    In training a world keeps its column. It goes up two levels after a success, and down one if it did not get
    halfway. From the top it goes to a random level, so that it forgets none. Any other episode draws its tile from its
    seed alone.
    """

    def __init__(self, robot: Robot, terrain: Terrain, worlds: int) -> None:
        self._robot, self._terrain, self._tiles = robot, terrain, Tiles(terrain)
        # Tiles always have the flat floor beside them. As the last column, it serves a reset that asks for it.
        self._names = [*terrain.columns, *[FLAT] * terrain.has_tiles]
        self._kinds = np.array(list(map(KINDS.index, self._names)))
        self._sizes = np.array([np.resize(terrain.difficulties(name), terrain.levels) for name in self._names])
        self._counts = np.array([len(terrain.difficulties(name)) for name in self._names])
        self._is_flat = np.equal(self._names, FLAT)
        self._centres = np.concatenate([self._tiles.centres, np.full((1, terrain.levels, 2), (-FLAT_HALF_METRES, 0))])
        self._columns, self._levels, self._moves = np.zeros((3, worlds), np.int64)
        self._origins = np.zeros((worlds, 2), np.float32)
        self.arrays: list[Array] = [self._columns, self._levels, self._moves, self._origins]
        self._bounds = _EVERYWHERE if terrain.has_tiles else _sites(robot, terrain)[1]
        # From any place, the way through the middle of an area is at least half as long as its shorter side.
        crossing = min(self._tiles.crossing, np.ptp(self._bounds, axis=0).min() / 2)
        self._crossings = np.where(self._is_flat, FLAT_HALF_METRES, crossing)

    def start(self, rows: Array, options: Mapping[str, object], random: Random) -> dict[str, Array]:
        """The keywords of `worlds.reset` that put the robots on their tiles."""
        shares = random.uniform(size=8).astype(float)
        self._choose_tiles(rows, options, shares[:, 0], shares[:, 1])
        # A robot starts within 45° of a way straight across, and most often near it.
        headings = (shares[:, 2] - shares[:, 3]) * (math.pi / 4)
        if self._terrain.has_tiles:
            centres = self._centres[self._columns[rows], self._levels[rows]]
            places = centres + (2 * shares[:, 4:6] - 1) * (_STRAY * self._terrain.platform)
            headings += np.floor(4 * shares[:, 6]) * (math.pi / 2)
        else:
            sites, _ = _sites(self._robot, self._terrain)
            places = centres = sites[(shares[:, 4] * len(sites)).astype(int)]
            headings += np.arctan2(*(self._bounds.mean(axis=0) - places).T[::-1])
        self._origins[rows], self._moves[rows] = centres, 0
        return _standing_at(self._robot, places, headings)

    def step(
        self, state: RobotState, failed: Array, is_last: Array, success: Array | None
    ) -> tuple[Array, dict[str, Array]]:
        """Which robots have crossed or left the area, and what `info` gains. `success` is the task's own."""
        place = state.base_position[:, :2]
        distance = np.maximum(*np.abs(place - self._origins).T)
        crossed = distance > self._crossings[self._columns]
        is_out = np.logical_or(*((place < self._bounds[0]) | (place > self._bounds[1])).T)
        if success is None:
            success = (crossed | (is_last & self._is_flat[self._columns])) & ~failed
        self._moves[:] = np.where(success, 2, np.where(distance > self._tiles.halfway, 0, -1))
        sizes = self._sizes[self._columns, self._levels]
        info = {KIND: self._kinds[self._columns], LEVEL: self._levels, SIZE: sizes, "is_success": success}
        return crossed | is_out, {name: values.astype(float) for name, values in info.items()}

    def _choose_tiles(self, rows: Array, options: Mapping[str, object], for_column: Array, for_level: Array) -> None:
        kind, level = self._asked(options)
        episode = None if OPTION in options else options.get(TRAINING_EPISODE)
        if episode != "next":
            columns = [column for column, name in enumerate(self._terrain.columns) if kind in (name, None)] or [-1]
            self._columns[rows] = np.take(columns, (for_column * len(columns)).astype(int))
        counts = self._counts[self._columns[rows]]
        drawn = (for_level * counts * (_FIRST_LEVELS if episode == "first" else 1)).astype(int)
        if episode == "next":
            moved = np.maximum(self._levels[rows] + self._moves[rows], 0)
            # The root makes the harder levels likelier.
            drawn = np.where(moved < counts, moved, (np.sqrt(for_level) * counts).astype(int))
        self._levels[rows] = drawn if level is None else np.minimum(level, counts - 1)

    def _asked(self, options: Mapping[str, object]) -> tuple[object, int | None]:
        asked = options.get(OPTION, {})
        if not isinstance(asked, Mapping):
            raise InputError(
                f'The option {OPTION} must be a dict, such as {{"kind": "gaps", "level": 3}}, not {asked!r}.'
            )
        for name in asked.keys() - {"kind", "level"}:
            raise unknown_name(f"key of the option {OPTION}", str(name), ["kind", "level"])
        if (kind := asked.get("kind")) not in (None, *self._names):
            raise unknown_name("kind in this terrain", str(kind), dict.fromkeys(self._names))
        levels = Annotated[int, Meta(ge=0, le=int(self._counts.max()) - 1)] | None
        return kind, checked(f"The level of the option {OPTION}", asked.get("level"), levels)


@lru_cache(maxsize=4)
def standing_height(robot: Robot) -> float:
    """How far the base is above the robot's lowest point, at its start."""
    description = robot.description
    model, data = description.model, description.ground.data
    is_solid = (model.geom_contype | model.geom_conaffinity) != 0
    is_solid[model.pair_geom1] = is_solid[model.pair_geom2] = True
    geoms = np.flatnonzero(is_solid & np.isin(model.geom_bodyid, description.links))
    bottoms = (data.geom_xpos[geom, 2] - _depth(model, geom, data.geom_xmat[geom, 6:]) for geom in geoms.tolist())
    base = data.xpos[description.links[0], 2]
    return round(float(base - min(bottoms, default=base)), 6)


def _depth(model: mujoco.MjModel, geom: int, up: Array) -> float:
    """How far a shape reaches below its centre. `up` is in its own axes."""
    size = model.geom_size[geom]
    match mujoco.mjtGeom(model.geom_type[geom]):
        case mujoco.mjtGeom.mjGEOM_MESH:
            return float(-(mesh_vertices(model, model.geom_dataid[geom]) @ up).min())
        case mujoco.mjtGeom.mjGEOM_BOX:
            return float(np.abs(up) @ size)
        case mujoco.mjtGeom.mjGEOM_ELLIPSOID:
            return float(np.linalg.norm(up * size))
        case mujoco.mjtGeom.mjGEOM_CYLINDER:
            return float(size[0] * np.linalg.norm(up[:2]) + size[1] * abs(up[2]))
        case mujoco.mjtGeom.mjGEOM_CAPSULE:
            return float(size[0] + size[1] * abs(up[2]))
    return float(size[0])


def _ground_round(robot: Robot, places: Array) -> Array:
    """[points, places]: its heights under a robot that stands there, whichever way it faces."""
    description, scanner = robot.description, make_scanner(robot)
    assert scanner is not None
    links = description.ground.data.xpos[list(description.links), :2]
    offsets = np.linspace(-1, 1, 7) * (1.3 * np.linalg.norm(links - links[0], axis=1).max()).round(3)
    x, y = places.T[..., None] + np.reshape(np.meshgrid(offsets, offsets), (2, 1, -1))
    return scanner(x, y).T


def _standing_at(robot: Robot, places: Array, headings: Array) -> dict[str, Array]:
    w, x, y, z = robot.description.ground.data.xquat[robot.description.links[0]]
    cosine, sine = np.cos(headings / 2), np.sin(headings / 2)
    heights = _ground_round(robot, places).max(axis=0) + standing_height(robot)
    turned = cosine * x - sine * y, cosine * y + sine * x, cosine * z + sine * w, cosine * w - sine * z
    return {"base_position": np.column_stack([places, heights]), "base_orientation": np.column_stack(turned)}


@lru_cache(maxsize=4)
def _sites(robot: Robot, terrain: Terrain) -> tuple[Array, Array]:
    """The more level half of the places on a map or in a scene, and the corners of the area that a robot may roam."""
    ground, outward = robot.description.ground, np.array([[-1], [1]]) * terrain.platform
    is_on_floor = terrain.columns == (SCENE,) and bool(ground.planes)
    # A robot keeps off an edge that it would fall from.
    bounds = ground.bounds[:, :2] + outward * (1 if is_on_floor else -0.25)
    lowest, highest = bounds - outward * 0.25
    if (lowest > highest).any():
        length, width = np.ptp(ground.bounds[:, :2], axis=0)
        raise InputError(
            f"The terrain is {length:.3g} by {width:.3g} m, which is less than its platform of {terrain.platform} m. "
            "Give it a larger resolution, or a smaller platform."
        )
    places = np.array(list(product(*np.linspace(lowest, highest, _SITES_ALONG_A_SIDE).T)))
    heights = _ground_round(robot, places)
    has_ground = heights.min(axis=0) > ground.void
    if not has_ground.any():
        raise InputError(f"The scene of {robot.name} has no ground that is wide enough to start on. Give it a floor.")
    spans = np.ptp(heights, axis=0)[has_ground]
    return places[has_ground][spans <= np.median(spans)], bounds
