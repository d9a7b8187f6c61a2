"""The corners of a model's collision shapes, from which a task measures a foot, a finger or an object."""

from collections.abc import Sequence
from itertools import product

import mujoco
import numpy as np

from rlspark.sim.simulation import Array

_Shape = mujoco.mjtGeom
_SKY_METRES = 1e3


def solid_geoms(model: mujoco.MjModel) -> Array:
    """For each geom, whether it can touch anything."""
    is_solid = (model.geom_contype | model.geom_conaffinity) != 0
    is_solid[model.pair_geom1] = is_solid[model.pair_geom2] = True
    return np.asarray(is_solid)


def outline(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> tuple[Array, float]:
    """Points in the world, and the radius by which the shape is rounded beyond them."""
    corners, radius = _own_outline(model, geom)
    return data.geom_xpos[geom] + corners @ data.geom_xmat[geom].reshape(3, 3).T, radius


def lowest_point(model: mujoco.MjModel, data: mujoco.MjData, body: int) -> float:
    """The height of a body's underside, or of its origin if it has no solid shape."""
    heights = []
    for geom in np.flatnonzero(solid_geoms(model) & (model.geom_bodyid == body)).tolist():
        points, radius = outline(model, data, geom)
        up, size = data.geom_xmat[geom, 6:], model.geom_size[geom]
        if model.geom_type[geom] == int(_Shape.mjGEOM_CYLINDER):
            radius = size[0] * np.hypot(*up[:2])
        elif model.geom_type[geom] == int(_Shape.mjGEOM_ELLIPSOID):
            radius = float(np.linalg.norm(up * size))
        heights.append(points[:, 2].min() - radius)
    return float(min(heights, default=data.xpos[body, 2]))


def height_under(
    model: mujoco.MjModel, data: mujoco.MjData, links: Sequence[int], place: Array, fixed: bool = False
) -> float | None:
    """Of the highest surface at an x and y that is not one of `links`. With `fixed`, only what cannot move counts."""
    start, down = np.array([*place, _SKY_METRES]), np.array([0.0, 0.0, -1.0])
    is_scene = solid_geoms(model) & ~np.isin(model.geom_bodyid, links)
    depths = []
    for geom in np.flatnonzero(is_scene & ((model.body_treeid[model.geom_bodyid] < 0) | (not fixed))):
        match kind := _Shape(model.geom_type[geom]):
            case _Shape.mjGEOM_MESH:
                depths.append(mujoco.mj_rayMesh(model, data, geom, start, down))
            case _Shape.mjGEOM_HFIELD:
                depths.append(mujoco.mj_rayHfield(model, data, geom, start, down))
            case _:
                # A plane is drawn with a size, and collides without one.
                size = model.geom_size[geom] * (kind != _Shape.mjGEOM_PLANE)
                depths.append(mujoco.mju_rayGeom(data.geom_xpos[geom], data.geom_xmat[geom], size, start, down, kind))
    return max((_SKY_METRES - float(depth) for depth in depths if depth >= 0), default=None)


def _own_outline(model: mujoco.MjModel, geom: int) -> tuple[Array, float]:
    size, kind = model.geom_size[geom], _Shape(model.geom_type[geom])
    if kind == _Shape.mjGEOM_MESH:
        mesh = model.geom_dataid[geom]
        return model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]], 0.0
    if kind in (_Shape.mjGEOM_CAPSULE, _Shape.mjGEOM_CYLINDER):
        return np.outer((-1, 1), (0, 0, size[1])), float(size[0]) if kind == _Shape.mjGEOM_CAPSULE else 0.0
    if kind == _Shape.mjGEOM_BOX:
        return np.array(list(product((-1, 1), repeat=3))) * size, 0.0
    return np.zeros((1, 3)), float(size[0])
