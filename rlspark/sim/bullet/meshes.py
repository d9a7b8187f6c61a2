"""A description's meshes, as Bullet takes them."""

from functools import lru_cache

import mujoco
import numpy as np
from scipy.spatial import ConvexHull, HalfspaceIntersection, KDTree

from rlspark.sim.simulation import Array

MARGIN = 0.001
"""What PyBullet adds around a hull and around a link's shapes, and rounds a cylinder's edges by."""


def triangles(model: mujoco.MjModel, geom: int) -> tuple[Array, Array]:
    """The vertices and the faces."""
    mesh = model.geom_dataid[geom]
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]].astype(float)
    return vertices, model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]


def shrunk_hull(model: mujoco.MjModel, geom: int) -> tuple[Array, Array]:
    """The convex hull less the `MARGIN`, which would jam links that the maker has set a hair apart."""
    return _shrunk(triangles(model, geom)[0].tobytes())


@lru_cache(256)
def _shrunk(vertices: bytes) -> tuple[Array, Array]:
    hull = ConvexHull(np.frombuffer(vertices).reshape(-1, 3), qhull_options="Q12")
    centre = hull.points[hull.vertices].mean(axis=0)
    depth = -(hull.equations @ np.append(centre, 1)).max()
    planes = np.unique(hull.equations, axis=0) + np.array([0, 0, 0, min(MARGIN, depth / 2)])
    # Q12 lets Qhull merge the many planes and corners that nearly coincide.
    corners = HalfspaceIntersection(planes, centre, qhull_options="Q12").intersections
    # Shrinking splits a corner into several, and each would slow every collision.
    nearest = KDTree(corners).query(hull.points[hull.vertices])[1]
    shrunk = ConvexHull(np.unique(corners[nearest].round(6), axis=0), qhull_options="QJ")
    used, faces = np.unique(shrunk.simplices, return_inverse=True)
    return shrunk.points[used], faces.reshape(-1, 3)
