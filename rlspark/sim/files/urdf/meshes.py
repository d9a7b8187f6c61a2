"""Reads a URDF's meshes: Collada through pycollada, and STL, OBJ, PLY and glTF through trimesh."""

import io
from collections.abc import Iterator
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.sim.files.documents import read_bytes

# In metres. MuJoCo refuses a shape with no volume, so a flat one gets this.
THICKNESS = 1e-5


class Surface(NamedTuple):
    """Triangles of one colour, which belong to the file's object of the number `part`."""

    part: int
    vertices: Array
    faces: Array
    colour: Array | None


def read_surfaces(path: Path, with_colours: bool) -> list[Surface]:
    return _surfaces(read_bytes(path), path, with_colours)


def hull_of(content: bytes, path: Path) -> Array:
    """The corners of one convex hull round all of a file's objects."""
    surfaces = _surfaces(content, path, with_colours=False)
    return _hull(np.concatenate([surface.vertices[np.unique(surface.faces)] for surface in surfaces]))


def _surfaces(content: bytes, path: Path, with_colours: bool) -> list[Surface]:
    read = _read_collada if path.suffix.lower() == ".dae" else _read_other
    try:
        surfaces = [surface for surface in read(content, path, with_colours) if len(surface.faces)]
    except Exception as error:  # Each format's reader has errors of its own.
        raise InputError(f"{path} cannot be read as a mesh ({error}). Save it as STL, OBJ or Collada.") from None
    if not surfaces or not all(np.isfinite(surface.vertices).all() for surface in surfaces):
        hint = "Fetch it with git lfs pull." if content.startswith(b"version https://git-lfs") else "Export it again."
        raise InputError(f"{path} has no triangles, or corners that are no numbers. {hint}")
    return surfaces


def read_hulls(path: Path) -> list[Array]:
    """The corners of each object's convex hull. A concave shape is published as a file of convex objects."""
    return _hulls_of(path, sha256(read_bytes(path)).digest())


@lru_cache(maxsize=256)
def _hulls_of(path: Path, digest: bytes) -> list[Array]:
    parts: dict[int, list[Array]] = {}
    for surface in read_surfaces(path, with_colours=False):
        parts.setdefault(surface.part, []).append(surface.vertices[np.unique(surface.faces)])
    return [_hull(np.concatenate(points)) for points in parts.values()]


def _hull(points: Array) -> Array:
    from scipy.spatial import ConvexHull

    centred = points - points.mean(axis=0)
    for axis in np.linalg.eigh(centred.T @ centred)[1].T:
        # A file may be in millimetres, and single precision must still tell the two faces apart.
        if np.ptp(points @ axis) < (thickness := THICKNESS * max(1, np.abs(points).max())):
            points = np.concatenate([points - axis * thickness / 2, points + axis * thickness / 2])
    return np.unique(points[ConvexHull(points).vertices].astype(np.float32), axis=0)


def _read_collada(content: bytes, path: Path, with_colours: bool) -> Iterator[Surface]:
    """With its nodes' transforms and its unit. As in ROS, its `up_axis` turns nothing."""
    import collada

    if not with_colours:  # pycollada leaves out a shape whose material is broken.
        content = _without_materials(content)
    document = collada.Collada(io.BytesIO(content), ignore=[collada.DaeError])
    if len(document.geometries) < len(list(document.xmlnode.iter(document.tag("mesh")))):
        raise document.errors[0]
    for part, geometry in enumerate(document.scene.objects("geometry")):
        for primitive in geometry.primitives():
            if isinstance(primitive, collada.lineset.BoundLineSet) or not len(primitive):
                continue
            triangles = primitive.triangleset() if hasattr(primitive, "triangleset") else primitive
            diffuse = primitive.material and primitive.material.effect.diffuse
            vertices = np.asarray(triangles.vertex, float) * (document.assetInfo.unitmeter or 1)
            colour = np.array([*diffuse[:3], 1]) if isinstance(diffuse, tuple) else None
            yield Surface(part, vertices, triangles.vertex_index, colour)


def _without_materials(collada: bytes) -> bytes:
    root = ElementTree.fromstring(collada)
    for binding in root.iterfind(".//{*}bind_material"):
        binding.clear()
    return bytes(ElementTree.tostring(root))


def _read_other(content: bytes, path: Path, with_colours: bool) -> Iterator[Surface]:
    import trimesh

    scene = trimesh.load_scene(
        io.BytesIO(content),
        file_type=path.suffix[1:].lower(),
        resolver=trimesh.resolvers.FilePathResolver(str(path)),
        process=False,
        skip_materials=not with_colours,
        group_material=with_colours,
        split_objects=True,
        split_groups=True,
    )
    for part, mesh in enumerate(scene.dump()):
        if isinstance(mesh, trimesh.Trimesh):
            material = getattr(mesh.visual, "material", None) if with_colours else None
            yield Surface(part, mesh.vertices, mesh.faces, material.main_color / 255 if material else None)
