"""Gives a URDF link's shapes to its MuJoCo body."""

import itertools
from contextlib import suppress
from pathlib import Path

import mujoco
import numpy as np

from rlspark.errors import InputError
from rlspark.policy.parameters import Array
from rlspark.sim.files.records import Contact, RobotFiles
from rlspark.sim.files.urdf.elements import Link, Shape
from rlspark.sim.files.urdf.meshes import THICKNESS, read_surfaces

# PyBullet's, for a link that states none.
DEFAULT_FRICTION = 0.5

# MuJoCo draws groups 0 to 2 unless it is told otherwise.
_VISUAL_GROUP, _HIDDEN_GROUP = 2, 3
_CUBE = np.array(list(itertools.product((-1, 1), repeat=3)))


class Shapes:
    """Adds geoms to the bodies of `spec`, and each mesh once."""

    def __init__(self, spec: mujoco.MjSpec, files: RobotFiles) -> None:
        self._spec, self._files = spec, files
        self._hulls: set[str] = set()
        self._surfaces: dict[tuple[object, ...], list[tuple[str, Array | None]]] = {}

    def add(self, body: mujoco.MjsBody, link: Link, visual: bool) -> None:
        for shape in link.visuals if visual else ():
            for mesh, own_colour in self._visual_meshes(shape) if shape.keys else [("", None)]:
                geom = _add_geom(body, shape, mesh)
                geom.contype, geom.conaffinity, geom.group = 0, 0, _VISUAL_GROUP
                geom.rgba = next(each for each in (own_colour, shape.colour, geom.rgba) if each is not None)
        group = _HIDDEN_GROUP if body.geoms else 0
        for shape in link.collisions:
            for mesh in [self._hull(key, shape.size) for key in shape.keys] or [""]:
                geom = _add_geom(body, shape, mesh)
                geom.group = group
                _set_friction(geom, link.contact)

    def extent(self, link: Link) -> Array:
        """The sides of the box around a link's collision shapes, along the link's axes."""
        points = []
        for shape in link.collisions:
            radius, half_length = shape.size[:2]
            halves = {"cylinder": (radius, radius, half_length), "capsule": (radius, radius, half_length + radius)}
            corners = [self._corners(key, shape.size) for key in shape.keys]
            corners = corners or [_CUBE * halves.get(shape.kind, shape.size)]
            points.append(np.concatenate(corners) @ shape.pose.rotation.T + shape.pose.position)
        return np.asarray(np.ptp(np.concatenate(points), axis=0) + THICKNESS)

    def _corners(self, key: str, scale: Array) -> Array:
        return np.asarray(np.frombuffer(self._files.assets[key], np.float32).reshape(-1, 3) * scale)

    def _hull(self, key: str, scale: Array) -> str:
        if (name := f"{key} at {scale.tolist()}") not in self._hulls:
            self._hulls.add(name)
            self._add_mesh(name, self._corners(key, scale))
        return name

    def _visual_meshes(self, shape: Shape) -> list[tuple[str, Array | None]]:
        """The name and the colour of each surface. There are none if the file is missing or broken."""
        path = self._files.visuals.get(shape.keys[0])
        if (key := (path, *shape.size)) not in self._surfaces:
            found = self._surfaces.setdefault(key, [])
            with suppress(InputError):
                for surface in read_surfaces(Path(path), with_colours=True) if path else ():
                    vertices = surface.vertices * shape.size
                    faces = surface.faces if shape.size.prod() > 0 else surface.faces[:, ::-1]
                    if _area(vertices[faces]) > THICKNESS**2:  # MuJoCo refuses slivers.
                        found.append((name := f"{shape.keys[0]}.{len(found)}", surface.colour))
                        # It asks for four vertices, even of a surface that is one triangle.
                        self._add_mesh(name, np.concatenate([vertices, vertices[:1]]), userface=faces.ravel())
        return self._surfaces[key]

    def _add_mesh(self, name: str, vertices: Array, **more: Array) -> None:
        # A shell needs no volume, and no mass comes from a shape.
        shell = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
        self._spec.add_mesh(name=name, uservert=vertices.ravel(), inertia=shell, **more)


def _area(triangles: Array) -> float:
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    return float(np.linalg.norm(normals, axis=1).sum() / 2)


def _add_geom(body: mujoco.MjsBody, shape: Shape, mesh: str) -> mujoco.MjsGeom:
    return body.add_geom(
        type=getattr(mujoco.mjtGeom, f"mjGEOM_{shape.kind.upper()}"),
        pos=shape.pose.position,
        quat=shape.pose.quaternion,
        size=np.maximum(shape.size, THICKNESS / 2),
        meshname=mesh,
        mass=0,
    )


def _set_friction(geom: mujoco.MjsGeom, contact: Contact) -> None:
    """In PyBullet the floor's friction, 1, multiplies the link's. Without priority, MuJoCo would take the larger."""
    sliding = DEFAULT_FRICTION if contact.lateral_friction is None else contact.lateral_friction
    geom.friction = sliding, contact.spinning_friction or 0, contact.rolling_friction or 0
    geom.condim = 6 if contact.rolling_friction else 4 if contact.spinning_friction else 3 if sliding else 1
    geom.priority = 1
