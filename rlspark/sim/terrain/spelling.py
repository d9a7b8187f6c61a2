"""The ways in which a terrain is written on the command line or as an argument."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from rlspark.errors import InputError, unknown_name
from rlspark.sim.terrain.height_maps import is_height_map
from rlspark.sim.terrain.settings import DIFFICULTIES, FLAT, SCENE, WALKABLE, Terrain

ROUGH = "rough"


def terrain_of(given: object, **defaults: Any) -> Terrain | None:
    """From "rough", some kinds, the path of a height map or a dict of settings. "flat" is no terrain."""
    if isinstance(given, Terrain):
        return given
    if given is None or (isinstance(given, str) and given == FLAT):
        return None
    settings = _as_settings(given)
    if "height_map" not in settings:
        defaults["kinds"] = WALKABLE
    return Terrain(**defaults | settings)


def _as_settings(given: object) -> dict[str, Any]:
    if isinstance(given, Mapping):
        for name in given.keys() - (known := [field.name for field in fields(Terrain) if field.init]):
            raise unknown_name("setting of Terrain", str(name), known)
        return dict(given)
    if isinstance(given, os.PathLike) or (isinstance(given, str) and is_height_map(given)):
        return {"height_map": given}
    if isinstance(given, str) and "," not in given:
        if given not in (known := [ROUGH, FLAT, SCENE, *DIFFICULTIES]):
            raise unknown_name("terrain", given, known)
        return {} if given == ROUGH else {"kinds": given}
    if isinstance(given, str | tuple | list):
        return {"kinds": given}
    raise InputError(f'terrain must be "{ROUGH}", some kinds, the path of a map, a dict or a Terrain, not {given!r}.')
