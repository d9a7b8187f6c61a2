"""`Terrain`: what a user may say about the ground."""

import hashlib
import os
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta
from numpy.typing import ArrayLike

from rlspark.errors import InputError, unknown_name
from rlspark.settings import Settings, Whole, setting
from rlspark.sim.simulation import Array
from rlspark.sim.terrain.height_maps import read_heights

FLAT, MAP, SCENE = "flat", "map", "scene"
# For each kind with levels, the setting that gives its hardest, and that setting's unit.
DIFFICULTIES = {
    "slope_up": ("slope", "deg"),
    "slope_down": ("slope", "deg"),
    "roughness": ("roughness", "m"),
    "stairs_up": ("step_height", "m"),
    "stairs_down": ("step_height", "m"),
    "blocks": ("block_height", "m"),
    "gaps": ("gap", "m"),
}
KINDS = (FLAT, *DIFFICULTIES, MAP, SCENE)
# Stairs take longest to learn, so they have the most columns.
WALKABLE = (*[FLAT] * 3, "slope_up", "slope_down", "roughness", *["stairs_up"] * 8, *["stairs_down"] * 6, "blocks")
_MIXED = (*WALKABLE, "gaps")
MAX_TILES = 400

Metres = Annotated[float, Meta(ge=0.001, le=10)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Terrain(Settings):
    """The ground of a `Robot`: tiles in levels of difficulty, a height map, or the scene's own boxes and height fields.

    Each size is that of the hardest level, and the levels are evenly spaced up to it. The defaults suit a robot of
    Go2's size. `height_map` is an array of metres, or the path of a .npy file or a grey PNG. Its rows go from +y to -y.
    """

    kinds: tuple[str, ...] | None = setting(
        None,
        "A column of tiles for each: flat, slope_up, slope_down, roughness, stairs_up, stairs_down, blocks or gaps. "
        "One that is repeated gets more worlds. By default a mix of all. "
        '"scene" takes the ground of the robot\'s file.',
    )
    levels: Annotated[int, Meta(ge=1, le=50)] = setting(10, "The tiles in each column.")
    step_height: Metres = setting(0.21, "The rise of a stair.")
    tread: tuple[Metres, Metres] = setting((0.23, 0.37), "The range of a stair's depth, drawn for each flight.")
    slope: Annotated[float, Meta(gt=0, le=60)] = setting(30.0, "In degrees.")
    roughness: Metres = setting(0.11, "From the lowest point of rough ground to the highest.")
    block_height: Metres = setting(0.18, "That of the highest block.")
    gap: Metres = setting(0.2, "The width of a gap.")
    platform: Annotated[float, Meta(ge=0.05, le=20)] = setting(1.4, "The side of the level square where it starts.")
    seed: Whole = setting(0, "Decides the treads, the roughness, the blocks and the gaps.")
    height_map: ArrayLike | str | os.PathLike[str] | None = field(default=None, repr=False)
    resolution: Metres = setting(0.05, "Metres between two points of the height map.")
    map_height: Annotated[float, Meta(gt=0, le=1000)] | None = setting(None, "Metres from a PNG's black to its white.")
    map_digest: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kinds is not None:
            # On the command line, names with commas between them are one text.
            vars(self)["kinds"] = tuple(each.strip() for text in self.kinds for each in text.split(","))
            self._check_kinds()
        if self.tread[0] > self.tread[1]:
            raise InputError(f"Terrain's tread is {self.tread}. Give the lower bound first.")
        if (tiles := self.levels * sum(kind in DIFFICULTIES for kind in self.columns)) > MAX_TILES:
            raise InputError(
                f"The terrain has {tiles} tiles, and the limit is {MAX_TILES}. Give fewer levels or kinds."
            )
        if self.height_map is not None:
            heights = read_heights(self.height_map, self.map_height, self.resolution)
            digest = hashlib.sha256(repr(heights.shape).encode() + heights.tobytes()).hexdigest()[:16]
            vars(self).update(_heights=heights, map_digest=digest)
        elif self.map_height is not None:
            raise InputError("map_height is that of a PNG. Give height_map too.")

    @property
    def columns(self) -> tuple[str, ...]:
        """The kind of each."""
        return (MAP,) if self.height_map is not None else self.kinds or _MIXED

    @property
    def has_tiles(self) -> bool:
        return self.columns not in ((MAP,), (SCENE,))

    @property
    def map_heights(self) -> Array:
        """The height map in metres."""
        heights: Array = vars(self)["_heights"]
        return heights

    def difficulties(self, kind: str) -> list[float]:
        """The size of each level of a kind. One that has no levels has the one size 0."""
        if kind not in DIFFICULTIES:
            return [0.0]
        hardest = getattr(self, DIFFICULTIES[kind][0])
        return [round(hardest * (level + 1) / self.levels, 4) for level in range(self.levels)]

    def _check_kinds(self) -> None:
        kinds = self.kinds or ()
        if self.height_map is not None:
            raise InputError("A height map takes the place of the tiles. Give one of height_map and kinds.")
        if not kinds:
            raise InputError("Terrain's kinds is empty. Leave it out for a mix of all kinds.")
        for kind in set(kinds) - {FLAT, SCENE, *DIFFICULTIES}:
            raise unknown_name("kind of terrain", kind, [FLAT, *DIFFICULTIES, SCENE])
        if SCENE in kinds and len(kinds) > 1:
            raise InputError(f'The kind "{SCENE}" takes the place of the tiles, so give it alone, not in {kinds}.')
