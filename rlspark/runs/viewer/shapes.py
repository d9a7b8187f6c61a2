"""MuJoCo's geoms as triangles, which a browser can draw without MuJoCo."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import mujoco
import numpy as np
import trimesh
from scipy.spatial import ConvexHull

from rlspark.robots.rotations import rotate
from rlspark.sim.bullet.meshes import triangles
from rlspark.sim.simulation import Array

Colour = tuple[float, float, float, float]

_Geom = mujoco.mjtGeom
_ROUND = (_Geom.mjGEOM_SPHERE, _Geom.mjGEOM_CAPSULE, _Geom.mjGEOM_ELLIPSOID)
_UNSET_COLOUR = (0.5, 0.5, 0.5, 1)
# MuJoCo's own viewer hides the groups from this one on, so files keep their collision shapes there.
_FIRST_HIDDEN_GROUP = 3
_WALL_HALF_METRES = 5.0
# A collision shape would otherwise flicker where it lies on a visual one.
_SWELL_METRES = 0.0003
_BOX_FACES = trimesh.creation.box().faces
_BOX_CORNERS = 2 * trimesh.creation.box().vertices


class Texture(NamedTuple):
    pixels: Array
    coordinates: Array
    """For each vertex, across and down the picture, from 0 to 1."""


class Shape(NamedTuple):
    """Triangles in the frame of a body."""

    body: int
    vertices: Array
    faces: Array
    colour: Colour
    is_smooth: bool = False
    texture: Texture | None = None


def visual_shapes(model: mujoco.MjModel) -> list[Shape]:
    """What MuJoCo's own viewer shows, but for the floor."""
    shown = np.flatnonzero(model.geom_group < _FIRST_HIDDEN_GROUP).tolist()
    seen = [geom for geom in shown if _colour(model, geom)[3] > 0]
    return merged(_visual_shape(model, geom) for geom in seen if not _is_floor(model, geom))


def collision_shapes(model: mujoco.MjModel, bodies: Iterable[int], colour: Colour) -> list[Shape]:
    """Those of these bodies. A mesh collides as its convex hull, so that is its shape here."""
    is_solid = (model.geom_contype | model.geom_conaffinity) != 0
    is_solid[model.pair_geom1] = is_solid[model.pair_geom2] = True
    shapes = []
    for geom in np.flatnonzero(is_solid & np.isin(model.geom_bodyid, list(bodies))).tolist():
        vertices, faces = _triangles(model, geom)
        if _Geom(model.geom_type[geom]) == _Geom.mjGEOM_MESH:
            vertices, faces = _hull(vertices)
        vertices = vertices + _SWELL_METRES * np.sign(vertices - vertices.mean(axis=0))
        shapes.append(_on_body(model, geom, vertices, faces, colour))
    return merged(shapes)


def floor_height(model: mujoco.MjModel) -> float | None:
    return max((float(model.geom_pos[geom, 2]) for geom in range(model.ngeom) if _is_floor(model, geom)), default=None)


def capsule(start: Array, end: Array, radius: float) -> tuple[Array, Array]:
    """The vertices and the faces. It is a sphere if the ends are the same."""
    directions = _unit_sphere()[0]
    ends = np.where((directions @ (end - start) > 0)[:, None], end, start)
    return _hull(ends + radius * directions)


def merged(shapes: Iterable[Shape]) -> list[Shape]:
    """Joins those that move and look alike. A browser draws a terrain's thousands of boxes far faster as one mesh."""
    groups: dict[object, list[Shape]] = {}
    for number, shape in enumerate(shapes):
        key = number if shape.texture else (shape.body, shape.colour, shape.is_smooth)
        groups.setdefault(key, []).append(shape)
    return [_joined(group) for group in groups.values()]


def _joined(shapes: list[Shape]) -> Shape:
    firsts = np.cumsum([0, *(len(shape.vertices) for shape in shapes[:-1])])
    vertices = np.concatenate([shape.vertices for shape in shapes])
    faces = np.concatenate([shape.faces + first for shape, first in zip(shapes, firsts, strict=True)])
    return shapes[0]._replace(vertices=vertices.astype(np.float32), faces=faces.astype(np.uint32))


def _is_floor(model: mujoco.MjModel, geom: int) -> bool:
    is_level = not model.geom_quat[geom, 1:3].any()
    is_fixed = model.geom_bodyid[geom] == 0
    return bool(_Geom(model.geom_type[geom]) == _Geom.mjGEOM_PLANE and is_level and is_fixed)


def _visual_shape(model: mujoco.MjModel, geom: int) -> Shape:
    vertices, faces = _triangles(model, geom)
    colour, pixels = _colour(model, geom), _pixels(model, geom)
    if pixels is None:
        return _on_body(model, geom, vertices, faces, colour)
    mesh = model.geom_dataid[geom]
    if _Geom(model.geom_type[geom]) != _Geom.mjGEOM_MESH or model.mesh_texcoordadr[mesh] < 0:
        red, green, blue = (pixels.mean(axis=(0, 1)) / 255 * colour[:3]).tolist()
        return _on_body(model, geom, vertices, faces, (red, green, blue, colour[3]))
    # MuJoCo lets a vertex have other texture coordinates in each of its faces, and a browser does not.
    corners = model.mesh_facetexcoord[model.mesh_faceadr[mesh] :][: len(faces)]
    pairs, faces = np.unique(np.column_stack([faces.ravel(), corners.ravel()]), axis=0, return_inverse=True)
    texture = Texture(pixels, model.mesh_texcoord[model.mesh_texcoordadr[mesh] + pairs[:, 1]])
    return _on_body(model, geom, vertices[pairs[:, 0]], faces.reshape(-1, 3), colour)._replace(texture=texture)


def _on_body(model: mujoco.MjModel, geom: int, vertices: Array, faces: Array, colour: Colour) -> Shape:
    placed = model.geom_pos[geom] + rotate(np.roll(model.geom_quat[geom], -1), vertices)
    return Shape(int(model.geom_bodyid[geom]), placed, faces, colour, is_smooth=_Geom(model.geom_type[geom]) in _ROUND)


def _colour(model: mujoco.MjModel, geom: int) -> Colour:
    """As in MuJoCo, a geom's own colour comes before its material's."""
    own, material = model.geom_rgba[geom], model.geom_matid[geom]
    takes_material = material >= 0 and tuple(own) == _UNSET_COLOUR
    red, green, blue, alpha = (model.mat_rgba[material] if takes_material else own).clip(0, 1).tolist()
    return red, green, blue, alpha


def _pixels(model: mujoco.MjModel, geom: int) -> Array | None:
    """The geom's texture as RGB, if it has one."""
    if (material := model.geom_matid[geom]) < 0:
        return None
    texture = model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]
    if texture < 0 or model.tex_nchannel[texture] < 3:
        return None
    shape = model.tex_height[texture], model.tex_width[texture], model.tex_nchannel[texture]
    return np.asarray(model.tex_data[model.tex_adr[texture] :][: np.prod(shape)].reshape(shape)[..., :3])


def _triangles(model: mujoco.MjModel, geom: int) -> tuple[Array, Array]:
    """The vertices and the faces, in the geom's own frame."""
    size = model.geom_size[geom]
    match _Geom(model.geom_type[geom]):
        case _Geom.mjGEOM_MESH | _Geom.mjGEOM_SDF:
            return triangles(model, geom)
        case _Geom.mjGEOM_HFIELD:
            return _height_field(model, model.geom_dataid[geom])
        case _Geom.mjGEOM_BOX:
            return _BOX_CORNERS * size, _BOX_FACES
        case _Geom.mjGEOM_PLANE:
            return _BOX_CORNERS * (size[0] or _WALL_HALF_METRES, size[1] or _WALL_HALF_METRES, 1e-3), _BOX_FACES
        case _Geom.mjGEOM_CYLINDER:
            cylinder = trimesh.creation.cylinder(radius=size[0], height=2 * size[1])
            return cylinder.vertices, cylinder.faces
        case _Geom.mjGEOM_CAPSULE:
            return capsule(np.array([0, 0, -size[1]]), np.array([0, 0, size[1]]), size[0])
        case _Geom.mjGEOM_ELLIPSOID:
            return _unit_sphere()[0] * size, _unit_sphere()[1]
    return _unit_sphere()[0] * size[0], _unit_sphere()[1]


def _height_field(model: mujoco.MjModel, field: int) -> tuple[Array, Array]:
    rows, columns = model.hfield_nrow[field], model.hfield_ncol[field]
    half_x, half_y, top, _ = model.hfield_size[field]
    x, y = np.meshgrid(np.linspace(-half_x, half_x, columns), np.linspace(-half_y, half_y, rows))
    heights = top * model.hfield_data[model.hfield_adr[field] :][: rows * columns]
    cells = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
    two_triangles = np.array([0, 1, columns + 1, 0, columns + 1, columns])
    return np.column_stack([x.ravel(), y.ravel(), heights]), (cells + two_triangles).reshape(-1, 3)


def _hull(points: Array) -> tuple[Array, Array]:
    hull = ConvexHull(points, qhull_options="QJ")
    first, second, third = points[hull.simplices.T]
    # A browser draws only the side from which a face's corners run anticlockwise.
    faces_out = (np.cross(second - first, third - first) * hull.equations[:, :3]).sum(axis=1) > 0
    used, faces = np.unique(np.where(faces_out[:, None], hull.simplices, hull.simplices[:, ::-1]), return_inverse=True)
    return points[used], faces.reshape(-1, 3)


@cache
def _unit_sphere() -> tuple[Array, Array]:
    sphere = trimesh.creation.icosphere(subdivisions=3)
    return sphere.vertices, sphere.faces
