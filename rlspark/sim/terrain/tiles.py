"""The shapes of a `Terrain`. Each tile is a square course round a level platform, so every way out crosses it.

Stairs, blocks and gaps are boxes, which every version of MuJoCo collides alike. Slopes and roughness are one height
field. Levels go along x and columns along y. The flat tile is the floor on the origin's side of them.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rlspark.sim.simulation import Array
from rlspark.sim.terrain.settings import DIFFICULTIES, FLAT, Terrain

STAIRS = 5
FLAT_HALF_METRES = 50.0
_SMOOTH = ("slope_up", "slope_down", "roughness")
_POINTS = 80
"""Of the height field, along the side of a tile."""
_BLOCKS, _GAPS = 40, 3
# A height field is this far above the floor, so that no foot touches both.
_LIFT_METRES = 0.05
# A thin box would push a foot that has sunk into it out of its bottom.
_BURIED_METRES = 0.3


class Field(NamedTuple):
    """`heights` has a row for each y and a column for each x, both rising."""

    heights: Array
    centre: tuple[float, float]
    spacing: float


class Tiles:
    """Heights are measured from the floor.

    Attributes:
        crossing: A robot that is this far from a tile's centre, along x or y, has crossed its course.
        half: Half of the side of a tile. Its rim is level, and wide enough for a scan.
        centres: [columns, levels, 2]
    """

    def __init__(self, terrain: Terrain) -> None:
        self._terrain, self._inner = terrain, terrain.platform / 2
        self._run = (STAIRS - 1) * terrain.tread[1]
        self.crossing = self._inner + self._run + terrain.platform / 3
        self.halfway = self._inner + self._run / 2
        self.half = self.crossing + terrain.platform * 0.65
        kinds = terrain.columns
        self._smooth = [column for column, kind in enumerate(kinds) if kind in _SMOOTH]
        self._boxed = [column for column, kind in enumerate(kinds) if kind in DIFFICULTIES and kind not in _SMOOTH]
        built = self._smooth + self._boxed
        self.centres = np.zeros((len(kinds), terrain.levels, 2))
        self.centres[..., 0] = -FLAT_HALF_METRES
        self.centres[built, :, 0] = 2 * self.half * (1 + np.arange(terrain.levels))
        self.centres[built, :, 1] = 2 * self.half * (np.arange(len(built))[:, None] - (len(built) - 1) / 2)

    def is_flat(self, positions: Array) -> Array:
        """Which of these points, [..., 2 or 3], are on the flat tile."""
        return np.asarray((positions[..., 0] < self.half) & self._terrain.has_tiles)

    def boxes(self) -> Array:
        """[boxes, 2, 3]: the lowest corner of each, and the highest."""
        builders = {"stairs_up": self._pit, "stairs_down": self._mound, "blocks": self._blocks, "gaps": self._gaps}
        boxes = [
            np.add(box, (*self.centres[column, level], 0))
            for column in self._boxed
            for level, (size, random) in enumerate(self._levels(column))
            for box in builders[self._terrain.columns[column]](size, random)
        ]
        return np.reshape(boxes, (-1, 2, 3)).round(4)

    def field(self) -> Field | None:
        terrain = self._terrain
        if terrain.height_map is not None:
            length = (terrain.map_heights.shape[1] - 1) * terrain.resolution
            return Field(terrain.map_heights[::-1] + _LIFT_METRES, (self.half + length / 2, 0.0), terrain.resolution)
        if not self._smooth:
            return None
        tiles = [
            [self._surface(terrain.columns[each], *level) for level in self._levels(each)] for each in self._smooth
        ]
        x, y = self.centres[self._smooth].mean(axis=(0, 1)).round(6)
        return Field(np.block(tiles).round(4) + _LIFT_METRES, (x, y), 2 * self.half / _POINTS)

    def _levels(self, column: int) -> Iterator[tuple[float, np.random.Generator]]:
        terrain = self._terrain
        assert terrain.columns[column] != FLAT
        for level, size in enumerate(terrain.difficulties(terrain.columns[column])):
            yield size, np.random.default_rng([terrain.seed, column, level])

    def _surface(self, kind: str, size: float, random: np.random.Generator) -> Array:
        offsets = np.abs(np.arange(_POINTS) - (_POINTS - 1) / 2) * (2 * self.half / _POINTS)
        outward = np.maximum(offsets, offsets[:, None]) - self._inner
        if kind == "roughness":
            return np.where(outward > 0, _bumps(random), 0.5) * size
        climbed = outward.clip(0, self._run)
        return np.asarray(math.tan(math.radians(size)) * (climbed if kind == "slope_up" else self._run - climbed))

    def _edges(self, random: np.random.Generator) -> Array:
        """[stairs, 2, 2]: the corners of the rectangle at each riser. Each of its sides is a flight of its own."""
        treads = random.uniform(*self._terrain.tread, (2, 2))
        return np.asarray((self._inner + np.arange(STAIRS)[:, None, None] * treads) * [[-1], [1]])

    def _mound(self, rise: float, random: np.random.Generator) -> Iterator[Array]:
        for below, edges in enumerate(self._edges(random)[::-1]):
            yield _box(edges, (below + 1) * rise)

    def _pit(self, rise: float, random: np.random.Generator) -> Iterator[Array]:
        for below, edges in enumerate(self._edges(random)):
            yield from _ring(edges, _square(self.half), (below + 1) * rise)

    def _blocks(self, height: float, random: np.random.Generator) -> Iterator[Array]:
        for _ in range(_BLOCKS):
            halves = random.uniform(0.12, 0.35, 2) * self._terrain.platform
            outward = random.uniform(self._inner + halves[0], self._inner + self._run) * random.choice((-1, 1))
            centre = np.array([outward, random.uniform(-1, 1) * abs(outward)])
            corners = np.array([centre - halves, centre + halves])
            yield _box(np.roll(corners, random.integers(2), axis=1), height * random.uniform(0.4, 1))

    def _gaps(self, gap: float, random: np.random.Generator) -> Iterator[Array]:
        """They are as deep as the platform is wide, so no leg reaches the bottom."""
        top, pitch = self._terrain.platform, self._run / _GAPS
        brinks = self._inner + pitch * (np.arange(_GAPS) + random.uniform(0, 0.3, _GAPS))
        yield _box(_square(brinks[0]), top)
        for near, far in pairwise([*brinks, self.half]):
            if near + gap < far:
                yield from _ring(_square(near + gap), _square(far), top)


def _bumps(random: np.random.Generator) -> Array:
    """From 0 to 1. One half has a new height at each point, and the other at every second."""
    heights = random.random((_POINTS, _POINTS))
    coarse = heights[: _POINTS // 2 + 1]
    coarse[1::2] = (coarse[:-1:2] + coarse[2::2]) / 2
    coarse[:, 1:-1:2] = (coarse[:, :-2:2] + coarse[:, 2::2]) / 2
    return heights


def _square(half: float) -> Array:
    return np.array([[-half, -half], [half, half]])


def _box(corners: Array, top: float) -> Array:
    return np.column_stack([corners, [-_BURIED_METRES, top]])


def _ring(inner: Array, outer: Array, top: float) -> Iterator[Array]:
    """Four boxes that fill what is between two rectangles."""
    (west, south), (east, north) = inner
    (far_west, far_south), (far_east, far_north) = outer
    yield _box(np.array([[far_west, far_south], [west, far_north]]), top)
    yield _box(np.array([[east, far_south], [far_east, far_north]]), top)
    yield _box(np.array([[west, far_south], [east, south]]), top)
    yield _box(np.array([[west, north], [east, far_north]]), top)
