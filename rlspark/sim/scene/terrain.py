"""Puts a `Terrain`'s shapes on the scene's floor, with that floor's contacts."""

import mujoco
import numpy as np

from rlspark.errors import InputError
from rlspark.sim.scene.draft import Draft
from rlspark.sim.terrain.ground import CONTACT_FIELDS, Ground
from rlspark.sim.terrain.settings import SCENE, Terrain
from rlspark.sim.terrain.tiles import Field, Tiles

_Geom = mujoco.mjtGeom
_BASE_METRES = 0.5
# Neighbouring stairs differ in shade, so that a film shows their edges.
_SHADES = (0.72, 0.66, 0.56, 1), (0.56, 0.5, 0.42, 1)


def add_terrain(draft: Draft, terrain: Terrain | None) -> None:
    if terrain is None:
        return
    ground = Ground(draft.model, draft.links, has_boxes=True)
    if ground.unseen:
        names = ", ".join(draft.model.geom(geom).name or f"geom {geom}" for geom in ground.unseen[:5])
        draft.repairs.append(f"A height scan sees planes, boxes and level height fields, and so misses {names}.")
    if terrain.columns == (SCENE,):
        if not ground.parts:
            raise InputError(f'{draft.name} has no fixed boxes or height fields, so its terrain cannot be "{SCENE}".')
        return
    floor, level = _floor(draft, ground)
    contacts = {name: getattr(draft.model, f"geom_{name}")[floor] for name in CONTACT_FIELDS}
    tiles, world = Tiles(terrain), draft.spec.worldbody
    boxes = tiles.boxes()
    shades = np.cumsum(np.diff(boxes[:, 1, 2], prepend=0) != 0) % len(_SHADES)
    for (lowest, highest), shade in zip(boxes + np.array([0, 0, level]), shades, strict=True):
        shape = {"pos": (lowest + highest) / 2, "size": (highest - lowest) / 2, "rgba": _SHADES[shade]}
        world.add_geom(draft.empty.default, type=_Geom.mjGEOM_BOX, **shape, **contacts)
    if (field := tiles.field()) is not None:
        shape = {"hfieldname": _add_field(draft.spec, field), "pos": (*field.centre, level + field.heights.min())}
        world.add_geom(draft.empty.default, type=_Geom.mjGEOM_HFIELD, rgba=_SHADES[0], **shape, **contacts)
    draft.compile()


def _floor(draft: Draft, ground: Ground) -> tuple[int, float]:
    """Its geom and its height."""
    model = draft.model
    levels = {geom: ground.plane(geom)[1] for geom in ground.planes if ground.plane(geom)[0][2] > 1 - 1e-9}
    if not levels:
        raise InputError(
            f"A terrain is built on a level plane, and the floor of {draft.name} is none. "
            f"Give the robot's file without its scene, or take the scene's own ground with the kind \"{SCENE}\"."
        )
    floor = max(levels, key=levels.__getitem__)
    meets = (model.geom_contype & model.geom_conaffinity[floor]) | (model.geom_conaffinity & model.geom_contype[floor])
    for pair in np.column_stack([model.pair_geom1, model.pair_geom2]):
        if floor in pair and not meets[other := pair.sum() - floor]:
            raise InputError(
                f"In {draft.name}, {model.geom(other).name} meets the floor only through a <pair>, so it would fall "
                "through a terrain. Give the two a contype and a conaffinity that match."
            )
    return floor, levels[floor]


def _add_field(spec: mujoco.MjSpec, field: Field) -> str:
    """MuJoCo scales the heights to span its third size."""
    rows, columns = field.heights.shape
    halves = (columns - 1) * field.spacing / 2, (rows - 1) * field.spacing / 2
    size = *halves, max(float(np.ptp(field.heights)), 1e-6), _BASE_METRES
    asset = spec.add_hfield(name="rlspark_terrain", nrow=rows, ncol=columns, size=size)
    asset.userdata = field.heights.ravel()
    return str(asset.name)
