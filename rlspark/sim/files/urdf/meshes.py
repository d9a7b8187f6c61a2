"""Reads a URDF's meshes through trimesh: STL, OBJ, Collada, PLY and glTF."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from rlspark.core.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.sim.files.documents import read_bytes


def read_parts(path: Path) -> list[Any]:
    """The file's objects as `trimesh.Trimesh`, each in its place and in metres."""
    import trimesh

    content = io.BytesIO(read_bytes(path))
    try:
        scene = trimesh.load_scene(content, path.suffix[1:].lower(), process=False, split_objects=True)
        if path.suffix.lower() == ".dae" and scene.units:
            scene = scene.convert_units("meters")
        parts = [part for part in scene.dump() if isinstance(part, trimesh.Trimesh) and len(part.faces)]
    except Exception as error:  # Each format's reader has errors of its own.
        raise InputError(f"{path} cannot be read as a mesh ({error}). Save it as STL, OBJ or Collada.") from None
    if not parts:
        raise InputError(f"{path} has no triangles.")
    return parts


def read_hulls(path: Path) -> list[Array]:
    """The corners of each object's convex hull."""
    return [np.asarray(part.convex_hull.vertices, np.float32) for part in read_parts(path)]
