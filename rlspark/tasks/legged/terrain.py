"""`Walk`'s argument `terrain`, as a `Terrain` that suits the robot's size."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from rlspark.errors import InputError, unknown_name
from rlspark.sim.terrain.height_maps import is_height_map
from rlspark.sim.terrain.settings import DIFFICULTIES, FLAT, SCENE, WALKABLE, Terrain

ROUGH = "rough"
# Those of Go2, which `Terrain`'s defaults are for: the height of its hips, and how far its feet are from its centre.
_LENGTH, _FOOTPRINT = 0.27, 0.24


def terrain_for(given: object, length: float, footprint: float) -> Terrain | None:
    if given is None or isinstance(given, Terrain):
        return given
    settings = _as_settings(given)
    if settings is None:
        return None
    kinds: dict[str, Any] = {} if "height_map" in settings else {"kinds": WALKABLE}
    return Terrain(**_scaled(length / _LENGTH, footprint / _FOOTPRINT) | kinds | settings)


def _as_settings(given: object) -> dict[str, Any] | None:
    if isinstance(given, Mapping):
        for name in given.keys() - (known := [field.name for field in fields(Terrain) if field.init]):
            raise unknown_name("setting of Terrain", str(name), known)
        return dict(given)
    if isinstance(given, os.PathLike) or (isinstance(given, str) and is_height_map(given)):
        return {"height_map": given}
    if isinstance(given, str) and "," not in given:
        if given not in (known := [ROUGH, FLAT, SCENE, *DIFFICULTIES]):
            raise unknown_name("terrain", given, known)
        return {ROUGH: {}, FLAT: None}.get(given, {"kinds": given})
    if isinstance(given, str | tuple | list):
        return {"kinds": given}
    raise InputError(
        f'terrain must be "{ROUGH}", some kinds, a height map\'s path, a dict or a Terrain, not {given!r}.'
    )


def _scaled(size: float, footprint: float) -> dict[str, Any]:
    """Stairs are built for people, so a robot that is large enough for them gets hardly larger ones."""
    usual = Terrain()
    rise = min(size**0.7, size**0.3)
    sizes = {name: getattr(usual, name) * rise for name in ("step_height", "roughness", "block_height", "gap")}
    treads = usual.tread[0] * min(1.3 * size, 1), usual.tread[1] * min(1.3 * size, max(size, 1) ** 0.2)
    rounded = {name: round(value, 3) for name, value in sizes.items()}
    return rounded | {
        "tread": tuple(round(each, 3) for each in treads),
        "platform": round(usual.platform * footprint, 2),
    }
